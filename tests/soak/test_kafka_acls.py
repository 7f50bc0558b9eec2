"""Each service and command works with only the ACLs that the manual gives it."""

import asyncio
import re

import pytest

from gangline_log.connect import open_log
from gangline_log.urls import parse_log_url
from gangline_schemas.topics import Topic
from gangline_stack.nodes import default_nodes
from tests.manual.pages import REPOSITORY
from tests.soak.trial import QUEUES, Trial
from tests.support.cluster import running_control_plane
from tests.support.gangline import SERVICES, Gangline
from tests.support.kafka import allow, fresh_url, running_broker, unsigned_token

pytestmark = [pytest.mark.real, pytest.mark.soak]


def documented_acls():
    """By the first word of each row, the topics for each operation."""
    section = (REPOSITORY / "docs/kafka.md").read_text().partition("## ACLs")[2]
    section = section.replace("the inputs", "`policy` `nodes` `pods` `jobs` `timers`")
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")]
    return {
        re.findall(r"\w+", who)[0].lower(): {
            operation: re.findall(r"`(\w+)`", cell)
            for operation, cell in zip(("Read", "Write", "Delete"), cells, strict=True)
        }
        for who, *cells in rows[1:]
    }


async def prepare(broker, url):
    prefix = parse_log_url(url).prefix
    async with open_log(url, create=True):
        for user, rights in documented_acls().items():
            await allow(broker, user, prefix, "Describe", "DescribeConfigs")
            for operation, topics in rights.items():
                for topic in topics:
                    await allow(broker, user, prefix + topic, operation)
        await allow(broker, "tables", f"{prefix}tables", "Read", on="group")


def login(broker, url, user):
    return {
        "GANGLINE_LOG": url.replace(broker.address, broker.security.sasl_address),
        "GANGLINE_KAFKA_CA_FILE": str(broker.security.ca_file),
        "GANGLINE_KAFKA_SASL_MECHANISM": "OAUTHBEARER",
        "GANGLINE_KAFKA_TOKEN": unsigned_token(user),
    }


def grow_until_trimmed(gangline):
    async def trimmed(log):
        return (await log.bounds(Topic.SNAPSHOTS)).first > 0

    for edit in range(200):
        labels = {f"label-{number}": f"{edit:060}" for number in range(2000)}
        metadata = {"name": "large", "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        gangline.kubectl.apply(namespace, "--server-side")
        if gangline.read(trimmed):
            return
    pytest.fail("The log was never trimmed.")


def test_the_documented_acls_are_enough(tmp_path):
    with (
        running_broker(tmp_path / "kafka", secure=True) as broker,
        running_control_plane(tmp_path / "plane") as plane,
        Gangline(plane, tmp_path, url := fresh_url(broker.address)) as gangline,
    ):
        asyncio.run(prepare(broker, url))
        plane.add_nodes(default_nodes())
        gangline.install().kubectl.apply(QUEUES)
        gangline.configure(gangline={"history": "1s"})
        for service in (*SERVICES, "tables"):
            gangline.start(service, wait=False, env=login(broker, url, service))
        trial = Trial(gangline)
        trial.expect_service()
        trial.expect_audit()
        grow_until_trimmed(gangline)
        for service in gangline.services.values():
            service.stop()
            service.start()
        for service in gangline.services.values():
            service.wait_ready()
            assert not re.search("denied|authoriz", service.output(), re.IGNORECASE)

        reader, backup = login(broker, url, "reading"), tmp_path / "backup"
        for command in ("status", "usage", "audit", "nodes", "trends", "history steady-0"):
            assert gangline.cli(*command.split(), env=reader).stdout
        gangline.cli("log", "export", backup, env=reader)
        asyncio.run(prepare(broker, other := fresh_url(broker.address)))
        gangline.cli("log", "import", backup, env=login(broker, other, "log"))
        assert "steady-0" in gangline.cli("status", env=login(broker, other, "reading")).stdout
