"""Fixtures for tests that need Kafka."""

import json
import os
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from uuid import uuid4

import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import CreateAclsRequest

from tests.support.cluster import needs_programs

_OPERATIONS = {"Read": 3, "Write": 4, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}
_RESOURCES = {"topic": 2, "group": 3}


@contextmanager
def running_broker(folder, **options):
    """A broker of the test's own, for restarts and security settings."""
    from tests.support.brokers import Brokers

    with needs_programs():
        broker = Brokers(folder, **options)
    with broker:
        yield broker


def fresh_url(address):
    return f"kafka://{address}/test-{uuid4().hex[:12]}"


async def allow(broker, user, prefix, *operations, on="topic"):
    prefixed, allowed = 4, 3
    client = AIOKafkaClient(bootstrap_servers=broker.address)
    await client.bootstrap()
    for operation in operations:
        who = f"User:{user}", "*"
        acl = (_RESOURCES[on], prefix, prefixed, *who, _OPERATIONS[operation], allowed)
        await client.send(0, CreateAclsRequest(*acl))
    await client.close()


def unsigned_token(user):
    """Which a secured test broker takes for any user."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": user, "iat": now, "exp": now + 3600}
    return "".join(
        f"{urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip('=')}." for p in parts
    )


def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    """HOST:PORT of a shared broker."""
    if address := os.environ.get("GANGLINE_TEST_KAFKA"):
        yield address.removeprefix("kafka://")
    elif _docker_answers():
        # Inside a container it would try the bridge's gateway, where the port is not published.
        os.environ.setdefault("TESTCONTAINERS_CONNECTION_MODE", "docker_host")
        os.environ.setdefault("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1")
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer("confluentinc/cp-kafka:8.0.0").with_kraft()
        container.with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
        # On loopback alone, which `with_bind_ports` cannot say.
        container.ports[str(container.port)] = ("127.0.0.1", None)
        try:
            yield container.start(timeout=180).get_bootstrap_server()
        finally:
            container.stop()
    else:
        with running_broker(tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.address


@pytest.fixture
def kafka_url(kafka_address):
    """A log's URL, with a prefix that no other test uses. Its topics do not exist yet."""
    return fresh_url(kafka_address)
