import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from gangline_ledger.trends import Window
from gangline_ledger.wording import timestamp
from gangline_log import history
from gangline_log.connect import open_log
from gangline_log.urls import parse_log_url
from gangline_process.process import Process
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from gangline_tables.main import serve_tables
from tests.support import billing as b
from tests.support.kafka import fresh_url, running_broker
from tests.support.trends import folded_hours, published_hours, trends_are_published
from tests.support.waiting import eventually_async

EXAMPLE = Path(__file__).parents[2] / "examples/read_audit.py"
TABLES = """
import asyncio, sys
from gangline_tables.app import run as run_tables

async def main():
    ready = asyncio.Event()
    announce = asyncio.create_task(ready.wait())
    announce.add_done_callback(lambda _: print("ready", file=sys.stderr, flush=True))
    await run_tables(sys.argv[1], ready)

asyncio.run(main())
"""
# To the clock by which aiokafka times a consumer's idleness, a second is an hour.
HURRIED = """
import time, types
from aiokafka.consumer import subscription_state
subscription_state.time = types.SimpleNamespace(monotonic=lambda: 3600 * time.monotonic())
"""
LOSING = """
import faust, itertools
from gangline_tables import app
app._TRENDS_ROUND_S, turns, send = 3600, itertools.count(), faust.Table.on_key_set
faust.Table.on_key_set = lambda *arguments: next(turns) % 2 and send(*arguments)
"""


@pytest.fixture(scope="module")
def source():
    return run(b.worked_example())


@pytest.fixture
async def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    async def start(url, prelude="", **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", prelude + TABLES, url),
            stderr=asyncio.subprocess.PIPE,
            env=os.environ | variables,
            cwd=folder,
        )
        started.push_async_callback(kill, process)
        await asyncio.wait_for(process.stderr.readuntil(b"ready\n"), 90)
        return process

    async with AsyncExitStack() as started:
        yield start
    assert list(folder.iterdir()) == []


async def kill(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


async def all_published(log):
    last = json.loads((await b.values(log, Topic.JOURNAL))[-1])["number"]

    async def done():
        return (await history.progress(log)).step == last

    await eventually_async(done)


async def assert_tables_agree(log):
    await all_published(log)
    once = dict.fromkeys(await b.values(log, Topic.AUDIT))
    assert [json.loads(value) for value in once] == await b.trail(log)
    await eventually_async(lambda: trends_are_published(log))
    assert await published_hours(log) == await folded_hours(log)
    assert json.loads((await b.values(log, Topic.QUOTAS))[-1])["used"] == []

    days = {day["day"]: day for day in map(json.loads, await b.values(log, Topic.USAGE))}
    report = await b.usage_of(log, 2**42, by="day,project,queue")
    assert len(report.rows) == 4
    for row in report.rows:
        lines = [x for x in days[row.group["day"]]["lines"] if x["resource"] == row.resource]
        table = [sum(float(x[name]) for x in lines) for name in ("hours", "lostHours", "cost")]
        assert table == pytest.approx([*map(float, (row.hours, row.lost_hours, row.cost))])


def test_fausts_kafka_driver_loads():
    from faust.transport.drivers import by_url

    assert by_url("kafka://").__module__ == "faust.transport.drivers.aiokafka"


async def test_the_tables_refuse_an_embedded_log(tmp_path):
    with pytest.raises(GanglineError, match="run only on Kafka"):
        await serve_tables(Process(f"sqlite:///{tmp_path}/log.db"))


@pytest.mark.real
async def test_the_tables_agree_with_the_commands_after_a_kill(kafka_url, source, start):
    journal = await b.values(source, Topic.JOURNAL)
    released = next(n for n, value in enumerate(journal) if b"GangReleased" in value) + 1
    async with open_log(kafka_url, create=True) as log:
        first = await start(kafka_url, BROKER_URL="amqp://127.0.0.1:1")  # Another program's.
        await log.append(Topic.JOURNAL, journal[:released])
        await eventually_async(lambda: b.values(log, Topic.USAGE))
        process = psutil.Process(first.pid)
        assert process.memory_info().rss < 150 * 2**20
        assert not [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        await kill(first)
        await log.append(Topic.JOURNAL, journal[released:-3])
        await start(kafka_url)
        await log.append(Topic.JOURNAL, journal[-3:])
        await assert_tables_agree(log)
        expected = await b.trail(log)

    url = parse_log_url(kafka_url)
    async with AIOKafkaConsumer(bootstrap_servers=url.address) as consumer:
        consumer.assign([partition := TopicPartition(url.name(Topic.AUDIT), 0)])
        consumer.seek(partition, 0)
        record = await consumer.getone()
    assert record.key.decode() == expected[0]["partitionkey"]
    assert dict(record.headers) == {"content-type": b"application/cloudevents+json"}

    example = await asyncio.create_subprocess_exec(
        *(sys.executable, EXAMPLE, url.address, "--topic", url.name(Topic.AUDIT)),
        stdout=asyncio.subprocess.PIPE,
    )
    lines = (await example.communicate())[0].decode().splitlines()
    assert [line.split(" ", 4)[4] for line in lines] == [e["data"]["message"] for e in expected]


@pytest.mark.real
@pytest.mark.soak
async def test_trends_heal_after_kills_lost_writes_and_a_stale_one(kafka_url, start):
    whole = (await asyncio.to_thread(b.long_history, "100d"))[0]
    journal, saved = await b.values(whole, Topic.JOURNAL), await b.values(whole, Topic.SNAPSHOTS)
    third = len(journal) // 3
    async with open_log(kafka_url, create=True) as log:

        async def reach(end):
            await log.append(Topic.JOURNAL, journal[(await log.bounds(Topic.JOURNAL)).end : end])
            while saved and json.loads(saved[0])["position"] <= end:
                await log.append(Topic.SNAPSHOTS, [saved.pop(0)])

        await reach(third)
        first = await start(kafka_url)
        await eventually_async(lambda: trends_are_published(log))
        await kill(first)
        stale = list((await published_hours(log)).values())[-1]

        # This one dies with half of its writes lost, before it has read any back.
        written = (await log.bounds(Topic.TRENDS)).end
        await reach(2 * third)
        second = await start(kafka_url, LOSING)
        await eventually_async(lambda: wrote_after(log, written))
        await kill(second)
        assert await published_hours(log) != await folded_hours(log)

        await start(kafka_url)
        await reach(len(journal))
        await eventually_async(lambda: trends_are_published(log))
        expected = await folded_hours(whole)
        assert await published_hours(log) == expected

        assert expected[Window.of(stale)].step > stale.step
        key = f"{timestamp(stale.hour_ms)}/main"
        await log.put(Topic.TRENDS, [("hello", b"world"), (key, stale.encode())])
        written = (await log.bounds(Topic.TRENDS)).end
        await eventually_async(lambda: wrote_after(log, written))
        assert await published_hours(log) == expected

    url = parse_log_url(kafka_url)
    async with AIOKafkaConsumer(bootstrap_servers=url.address) as consumer:
        consumer.assign([partition := TopicPartition(url.name(Topic.TRENDS), 0)])
        consumer.seek(partition, written)
        assert (await consumer.getone()).key.decode() == key


async def wrote_after(log, offset):
    return (await log.bounds(Topic.TRENDS)).end > offset


@pytest.mark.real
@pytest.mark.soak
@pytest.mark.parametrize("victim", [0, 1])
async def test_either_of_two_replicas_can_die_however_long_the_other_stood_by(
    kafka_url, source, start, victim
):
    journal = await b.values(source, Topic.JOURNAL)
    async with open_log(kafka_url, create=True) as log:
        replicas = [await start(kafka_url, HURRIED), await start(kafka_url, HURRIED)]
        await asyncio.sleep(5)
        await log.append(Topic.JOURNAL, journal[: len(journal) // 2])
        await all_published(log)
        await kill(replicas[victim])
        await log.append(Topic.JOURNAL, journal[len(journal) // 2 :])
        await assert_tables_agree(log)


@pytest.mark.real
@pytest.mark.soak
async def test_the_tables_work_over_tls_with_scram(tmp_path, source, start):
    with running_broker(tmp_path, secure=True) as broker:
        security, url = broker.security, fresh_url(broker.address)
        await start(
            url.replace(broker.address, security.sasl_address),
            GANGLINE_KAFKA_CA_FILE=str(security.ca_file),
            GANGLINE_KAFKA_SASL_MECHANISM="SCRAM-SHA-512",
            GANGLINE_KAFKA_USERNAME=security.username,
            GANGLINE_KAFKA_PASSWORD=security.password,
        )
        async with open_log(url) as log:
            await log.append(Topic.JOURNAL, await b.values(source, Topic.JOURNAL))
            await assert_tables_agree(log)
