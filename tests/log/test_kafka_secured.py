"""Against a broker of its own, with TLS, SASL and ACLs."""

import asyncio
import logging
import traceback

import pytest
from structlog.testing import capture_logs

from gangline_log import kafka_clients
from gangline_log.connect import open_log
from gangline_log.kafka_settings import KafkaSettings
from gangline_log.log import LogUnavailable, Record
from gangline_log.urls import parse_log_url
from gangline_runtime.retrying import persist
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic
from tests.support.kafka import allow, fresh_url, running_broker, unsigned_token
from tests.support.waiting import eventually_async

pytestmark = pytest.mark.real

JOURNAL = Topic.JOURNAL


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("secured-kafka"), secure=True) as broker:
        yield broker


@pytest.fixture
def security(broker):
    return broker.security


@pytest.fixture
def configure(monkeypatch, security):
    def configure(**variables):
        for name, value in {"CA_FILE": security.ca_file, **variables}.items():
            monkeypatch.setenv(f"GANGLINE_KAFKA_{name}", str(value))

    return configure


async def round_trip(url):
    async with open_log(url, create=True) as log:
        await log.append(JOURNAL, [b"step"])
        async with log.follow({JOURNAL: 0}) as reader:
            return [record.value for record in await asyncio.wait_for(reader.read(), 60)]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
async def test_a_password_works_over_tls(security, configure, mechanism):
    configure(SASL_MECHANISM=mechanism, USERNAME=security.username, PASSWORD=security.password)
    assert await round_trip(fresh_url(security.sasl_address)) == [b"step"]


async def test_a_client_certificate_works(security, configure):
    configure(CERT_FILE=security.client_file)
    assert await round_trip(fresh_url(security.certificate_address)) == [b"step"]


async def test_a_token_from_a_file_works(security, configure, tmp_path):
    (tmp_path / "token").write_text(unsigned_token(security.username) + "\n")
    configure(SASL_MECHANISM="OAUTHBEARER", TOKEN_FILE=tmp_path / "token")
    assert await round_trip(fresh_url(security.sasl_address)) == [b"step"]


async def test_a_token_from_a_command_works_with_extensions(security, configure):
    command = f"echo {unsigned_token(security.username)}"
    extensions = "logicalCluster=lkc-1, identityPoolId=pool-2"
    configure(SASL_MECHANISM="OAUTHBEARER", TOKEN_COMMAND=command, SASL_EXTENSIONS=extensions)
    provider = KafkaSettings.from_environment().client_options()["sasl_oauth_token_provider"]
    assert provider.extensions() == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    assert await round_trip(fresh_url(security.sasl_address)) == [b"step"]


async def test_a_wrong_password_is_named_as_the_cause_and_never_shown(security, configure, caplog):
    wrong = "correct-horse-battery"
    configure(SASL_MECHANISM="SCRAM-SHA-512", USERNAME=security.username, PASSWORD=wrong)
    caplog.set_level(logging.INFO, "aiokafka")
    with pytest.raises(LogUnavailable, match="Authentication failed") as raised:
        await round_trip(fresh_url(security.sasl_address))
    assert wrong not in "".join(traceback.format_exception(raised.value)) + caplog.text


async def test_an_untrusted_broker_is_named_as_the_cause(security, configure):
    configure(CA_FILE="", TLS="true")
    with pytest.raises(LogUnavailable, match="certificate verify failed"):
        await round_trip(fresh_url(security.certificate_address))


async def test_topics_made_beforehand_need_only_the_documented_acls(broker, security, configure):
    user = security.limited_username
    url = fresh_url(security.sasl_address)
    prefix = parse_log_url(url).prefix
    async with open_log(f"kafka://{broker.address}/{prefix}", create=True):
        pass
    configure(SASL_MECHANISM="SCRAM-SHA-512", USERNAME=user, PASSWORD=security.password)
    with pytest.raises(GanglineError, match="refused to create topic"):
        await round_trip(url)

    await allow(broker, user, f"{prefix}journal", "Read", "Write", "Delete")
    await allow(broker, user, prefix, "Describe", "DescribeConfigs")
    assert await round_trip(url) == [b"step"]
    async with open_log(url) as log:
        assert await log.topic_problems() == []
        await log.trim(JOURNAL, 1)
        with pytest.raises(LogUnavailable, match="access is denied"):
            await log.append(Topic.JOBS, [b"job"])
        async with log.follow({Topic.JOBS: 0}) as reader:
            with pytest.raises(LogUnavailable, match="access is denied"):
                await asyncio.wait_for(reader.read(), 60)

            await allow(broker, user, f"{prefix}jobs", "Read", "Write")
            async with open_log(url) as other:
                await persist(lambda: other.append(Topic.JOBS, [b"job"]), LogUnavailable)
            records = await asyncio.wait_for(persist(reader.read, LogUnavailable), 60)
            assert records == [Record(Topic.JOBS, 0, b"job")]


async def test_a_reader_and_a_writer_outlive_a_killed_broker(broker, monkeypatch):
    url = fresh_url(broker.address)
    async with (
        open_log(url, create=True) as log,
        open_log(url) as other,
        other.follow({JOURNAL: 0}) as reader,
    ):
        await log.append(JOURNAL, [b"before"])
        assert await reader.read() == [Record(JOURNAL, 0, b"before")]

        with capture_logs() as lines, monkeypatch.context() as patch:
            broker.kill()
            patch.setattr(kafka_clients, "DEADLINE_S", 0.5)
            with pytest.raises(LogUnavailable, match=broker.address):
                await log.append(JOURNAL, [b"never sent"])
            await eventually_async(lambda: lines)
        assert lines[0]["address"] == broker.address

        await asyncio.to_thread(broker.restart)
        await log.append(JOURNAL, [b"after"])
        assert await asyncio.wait_for(reader.read(), 60) == [Record(JOURNAL, 1, b"after")]
