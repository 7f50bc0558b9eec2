import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from gangline_log import kafka_clients, kafka_topics
from gangline_log.connect import open_log
from gangline_log.log import LogGap, LogUnavailable, Record
from gangline_log.urls import parse_log_url
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic
from gangline_stack.processes import free_port
from tests.support.kafka import fresh_url, running_broker
from tests.support.waiting import eventually_async


@asynccontextmanager
async def admin_of(url):
    admin = AIOKafkaAdminClient(bootstrap_servers=parse_log_url(url).address)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def make_topic(url, topic, partitions=1, settings=None):
    name = parse_log_url(url).name(topic)
    async with admin_of(url) as admin:
        await admin.create_topics([NewTopic(name, partitions, 1, topic_configs=settings)])


async def settings_of(url, topic):
    resource = ConfigResource(ConfigResourceType.TOPIC, parse_log_url(url).name(topic))
    async with admin_of(url) as admin:
        [answer] = await admin.describe_configs([resource])
    return {entry[0]: entry[1] for entry in answer.resources[0][-1]}


async def test_an_unreachable_broker_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(LogUnavailable, match=f"Kafka at {address}"):
        async with open_log(f"kafka://{address}", create=True):
            pass


@pytest.mark.real
async def test_topics_are_made_with_their_settings(kafka_url):
    async with open_log(kafka_url, create=True) as log:
        assert await log.topic_problems() == []
    assert (await settings_of(kafka_url, Topic.JOURNAL))["retention.ms"] == "-1"
    assert (await settings_of(kafka_url, Topic.AUDIT))["retention.ms"] == "2592000000"
    assert (await settings_of(kafka_url, Topic.USAGE))["cleanup.policy"] == "compact"


@pytest.mark.real
async def test_a_missing_topic_is_named_and_nothing_is_created(kafka_url):
    prefix = parse_log_url(kafka_url).prefix
    with pytest.raises(GanglineError, match=f"no topic {prefix}journal"):
        async with open_log(kafka_url):
            pass
    async with admin_of(kafka_url) as admin:
        assert not [name for name in await admin.list_topics() if name.startswith(prefix)]


@pytest.mark.real
async def test_a_short_retention_is_named_with_its_fix(kafka_url):
    await make_topic(kafka_url, Topic.JOBS, settings={"retention.ms": "1000"})
    async with open_log(kafka_url, create=True) as log:
        [problem] = await log.topic_problems()
    assert "jobs has retention.ms=1000" in problem
    assert problem.endswith("--add-config retention.ms=-1")


@pytest.mark.real
@pytest.mark.parametrize(
    ("partitions", "policy", "named"), [(3, "delete", "3 partitions"), (1, "compact", "=compact")]
)
async def test_a_journal_that_cannot_keep_its_order_is_refused(
    kafka_url, partitions, policy, named
):
    await make_topic(kafka_url, Topic.JOURNAL, partitions, {"cleanup.policy": policy})
    with pytest.raises(GanglineError, match=named):
        async with open_log(kafka_url, create=True):
            pass


async def take(reader, count):
    records = []
    while len(records) < count:
        records += await asyncio.wait_for(reader.read(), 60)
    return records


@pytest.mark.real
async def test_own_records_keep_their_place_among_those_of_another_writer(kafka_url):
    async with (
        open_log(kafka_url, create=True) as ours,
        open_log(kafka_url) as theirs,
        ours.follow({Topic.JOURNAL: 0}) as reader,
    ):
        writers = [theirs if number % 7 in (3, 4) else ours for number in range(40)]
        for number, log in enumerate(writers):
            await log.append(Topic.JOURNAL, [b"%d" % number])
        assert await take(reader, 40) == [Record(Topic.JOURNAL, n, b"%d" % n) for n in range(40)]


@pytest.mark.real
async def test_trimming_what_a_reader_has_had_from_this_process_is_no_gap(kafka_url):
    async with open_log(kafka_url, create=True) as ours, ours.follow({Topic.JOBS: 0}) as reader:
        for number in range(5):
            await ours.append(Topic.JOBS, [b"ours"])
            await take(reader, 1)
            await ours.trim(Topic.JOBS, number + 1)
        async with open_log(kafka_url) as theirs:
            await theirs.append(Topic.JOBS, [b"theirs"])
        assert await take(reader, 1) == [Record(Topic.JOBS, 5, b"theirs")]


@pytest.mark.real
@pytest.mark.parametrize("codec", ["lz4", "snappy", "zstd"])
async def test_records_that_the_broker_compressed_are_read(kafka_url, codec):
    await make_topic(kafka_url, Topic.JOBS, settings={"compression.type": codec})
    async with open_log(kafka_url, create=True) as log:
        await log.append(Topic.JOBS, [b"job" * 100])
        async with log.follow({Topic.JOBS: 0}) as reader:
            assert await take(reader, 1) == [Record(Topic.JOBS, 0, b"job" * 100)]


@pytest.mark.real
async def test_the_topics_take_records_from_a_host_whose_clock_is_hours_ahead(kafka_url):
    url, ahead_ms = parse_log_url(kafka_url), int(time.time() + 7200) * 1000
    async with (
        open_log(kafka_url, create=True) as log,
        AIOKafkaProducer(bootstrap_servers=url.address) as producer,
    ):
        await producer.send_and_wait(url.name(Topic.JOBS), b"job", timestamp_ms=ahead_ms)
        assert (await log.bounds(Topic.JOBS)).end == 1


@pytest.mark.real
async def test_wanting_more_replicas_in_sync_than_there_are_is_named(kafka_url):
    await make_topic(
        kafka_url, Topic.JOBS, settings={"min.insync.replicas": "2", "retention.ms": "-1"}
    )
    async with open_log(kafka_url, create=True) as log:
        [problem] = await log.topic_problems()
    assert problem.endswith("--add-config min.insync.replicas=1")


@pytest.mark.real
@pytest.mark.parametrize(
    "made_again", [True, pytest.param(False, marks=pytest.mark.soak)], ids=["again", "for good"]
)
async def test_a_deleted_topic_is_named_and_not_waited_for(kafka_url, monkeypatch, made_again):
    async with open_log(kafka_url, create=True) as log, log.follow({Topic.JOBS: 0}) as reader:
        await log.append(Topic.JOBS, [b"a", b"b"])
        await take(reader, 2)
        async with admin_of(kafka_url) as admin:
            await admin.delete_topics([parse_log_url(kafka_url).name(Topic.JOBS)])
        if made_again:
            await make_topic(kafka_url, Topic.JOBS)
            with pytest.raises(LogGap, match="jobs has no offset 2"):
                await take(reader, 1)
            return
        with monkeypatch.context() as patch, pytest.raises(GanglineError):
            patch.setattr(kafka_clients, "DEADLINE_S", 1)
            await log.append(Topic.JOBS, [b"c"])
        for attempt in (log.append(Topic.JOBS, [b"c"]), take(reader, 1)):
            with pytest.raises(GanglineError, match=r"has no topic \S+jobs"):
                await attempt


@pytest.mark.real
@pytest.mark.soak
async def test_three_brokers_replicate_and_outlive_the_journals_leader(tmp_path):
    with running_broker(tmp_path, nodes=3) as broker:
        url = fresh_url(broker.address)
        async with (
            open_log(url, create=True) as log,
            open_log(url) as other,
            other.follow({Topic.JOURNAL: 0}) as reader,
        ):
            assert (await settings_of(url, Topic.JOURNAL))["min.insync.replicas"] == "2"
            await log.append(Topic.JOURNAL, [b"before"])
            async with admin_of(url) as admin:
                [journal] = await admin.describe_topics([parse_log_url(url).name(Topic.JOURNAL)])
            broker.kill(journal["partitions"][0]["leader"])

            async def appended():
                try:
                    await log.append(Topic.JOURNAL, [b"after"])
                except LogUnavailable:
                    return False
                return True

            await eventually_async(appended, timeout=120)
            records = await take(reader, 2)
    assert [record.value for record in records[:2]] == [b"before", b"after"]


def refuse(monkeypatch, setting):
    """Our broker has no policy, so it is sent a value that it refuses for that setting."""
    settings = kafka_topics._settings
    monkeypatch.setattr(kafka_topics, "_settings", lambda *a: settings(*a) | {setting: "some"})


@pytest.mark.real
async def test_a_topic_is_made_without_a_setting_that_it_can_do_without(kafka_url, monkeypatch):
    refuse(monkeypatch, "segment.bytes")
    async with open_log(kafka_url, create=True) as log:
        assert await log.topic_problems() == []


@pytest.mark.real
async def test_an_essential_setting_that_is_refused_is_named(kafka_url, monkeypatch):
    refuse(monkeypatch, "cleanup.policy")
    with pytest.raises(GanglineError, match=r"Allow cleanup\.policy=some, or make"):
        async with open_log(kafka_url, create=True):
            pass
