"""The settings that each topic needs: making topics with them, and checking those that exist."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from gangline_log.urls import KafkaUrl
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import MAX_RECORD_BYTES, Topic

COMPACTED = frozenset({Topic.QUOTAS, Topic.USAGE, Topic.TRENDS})
AUDIT_RETENTION_MS = 30 * 24 * 3_600_000
_MESSAGE_BYTES = MAX_RECORD_BYTES + 1_000
_BROKERS_CHOICE = -1
# Without these, the broker would delete records that the state is rebuilt from.
_ESSENTIAL = {"cleanup.policy", "retention.ms", "retention.bytes"}
_CHECK_RIGHTS = "Check GANGLINE_KAFKA_REPLICATION_FACTOR and the ACLs"


class _Refused(GanglineError):
    """The broker will not create a topic."""


class Problem(NamedTuple):
    """A topic setting that is wrong, in words that say how to mend it."""

    text: str
    breaks_order: bool = False  # The services must not run on such a topic.


def required_settings(topic: Topic) -> dict[str, str]:
    if topic in COMPACTED:
        return {"cleanup.policy": "compact"}
    if topic is Topic.AUDIT:
        return {"cleanup.policy": "delete"}
    return {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "unclean.leader.election.enable": "false",
    }


def _in_sync(replicas: int) -> str:
    return "2" if replicas >= 3 else "1"


def _settings(topic: Topic, replicas: int) -> dict[str, str]:
    settings = required_settings(topic)
    settings["max.message.bytes"] = str(2**20)
    # Trimming frees whole segments only, and compaction leaves the newest alone.
    settings["segment.bytes"] = str(2**26 if topic in COMPACTED else 2**27)
    # Kafka 4 refuses a producer's timestamp that is an hour ahead of the broker's clock.
    settings["message.timestamp.type"] = "LogAppendTime"
    if topic is Topic.AUDIT:
        settings["retention.ms"] = str(AUDIT_RETENTION_MS)
    if replicas != _BROKERS_CHOICE:
        settings["min.insync.replicas"] = _in_sync(replicas)
    return settings


async def existing_topics(admin: AIOKafkaAdminClient, url: KafkaUrl) -> dict[Topic, list[Any]]:
    """Each topic's partitions. Asking for topics by name could make the broker create them."""
    found = {entry["topic"]: entry["partitions"] for entry in await admin.describe_topics()}
    return {topic: found[url.name(topic)] for topic in Topic if found.get(url.name(topic))}


async def create_missing(admin: AIOKafkaAdminClient, url: KafkaUrl, replicas: int | None) -> None:
    existing = await existing_topics(admin, url)
    if replicas is None:
        # `min.insync.replicas` depends on the broker's choice, which a client may not be allowed
        # to ask for. A table, which can be rebuilt, goes first and shows it.
        if Topic.USAGE not in existing:
            existing = await _create(admin, url, [Topic.USAGE], _BROKERS_CHOICE)
        replicas = len(existing[Topic.USAGE][0]["replicas"])
    if missing := [topic for topic in Topic if topic not in (*existing, Topic.TRENDS)]:
        await _create(admin, url, missing, replicas)
    if Topic.TRENDS not in existing:
        # A log from before this topic may not allow it, and admission must go on all the same.
        with suppress(_Refused):
            await _create(admin, url, [Topic.TRENDS], replicas)


async def _create(
    admin: AIOKafkaAdminClient, url: KafkaUrl, topics: Collection[Topic], replicas: int
) -> dict[Topic, list[Any]]:
    wanted = {url.name(topic): _settings(topic, replicas) for topic in topics}
    for name, refusal in (await _refusals(admin, wanted, replicas)).items():
        allowed = await _allowed_settings(admin, name, wanted[name], replicas)
        essential = [
            f"{k}={v}" for k, v in wanted[name].items() if k in _ESSENTIAL - allowed.keys()
        ]
        if essential or await _refusals(admin, {name: allowed}, replicas):
            bare = await _refusals(admin, {name: {}}, replicas, trial=True)
            fix = f"Allow {', '.join(essential)}" if essential and not bare else _CHECK_RIGHTS
            raise _Refused(
                f"Kafka at {url.address} refused to create topic {name}: {refusal}\n"
                f"{fix}, or make the topics beforehand."
            )
    while not (existing := await existing_topics(admin, url)).keys() >= set(topics):
        await asyncio.sleep(0.02)
    return existing


async def _allowed_settings(
    admin: AIOKafkaAdminClient, name: str, settings: dict[str, str], replicas: int
) -> dict[str, str]:
    """Hosted brokers each forbid some, and do not all say which."""
    return {
        key: value
        for key, value in settings.items()
        if not await _refusals(admin, {name: {key: value}}, replicas, trial=True)
    }


async def _refusals(
    admin: AIOKafkaAdminClient,
    topics: dict[str, dict[str, str]],
    replicas: int,
    trial: bool = False,
) -> dict[str, str]:
    """Create topics with their settings, and return the broker's words for each that it refused."""
    # NewTopic takes the broker's replication factor only beside an empty assignment.
    assignments: dict[int, Any] | None = {} if replicas == _BROKERS_CHOICE else None
    new = [NewTopic(name, 1, replicas, assignments, settings) for name, settings in topics.items()]
    refusals = {}
    for name, code, message in (await admin.create_topics(new, validate_only=trial)).topic_errors:
        if for_code(code).retriable:
            raise for_code(code)(name)
        if code not in (0, TopicAlreadyExistsError.errno):
            refusals[name] = message or for_code(code).__name__
    return refusals


def missing_topic(url: KafkaUrl, topic: Topic) -> str:
    if topic is Topic.TRENDS:
        return (
            f"Kafka at {url.address} has no topic {url.name(topic)} that this user may describe. "
            "Allow the services to create it, or make it with one partition and "
            "cleanup.policy=compact."
        )
    return (
        f"Kafka at {url.address} has no topic {url.name(topic)} that this user may describe. "
        "Start `gangline run` first, or check the URL's prefix and the ACLs."
    )


async def find_problems(admin: AIOKafkaAdminClient, url: KafkaUrl) -> list[Problem]:
    existing = await existing_topics(admin, url)
    problems = [Problem(missing_topic(url, topic)) for topic in Topic if topic not in existing]
    by_name = {url.name(topic): topic for topic in existing}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in by_name]
    for answer in await admin.describe_configs(resources):
        for code, _, _, name, entries in answer.resources:
            topic = by_name[name]
            if (count := len(existing[topic])) != 1:
                text = f"Topic {name} has {count} partitions. Make it again with --partitions 1."
                problems.append(Problem(text, breaks_order=True))
            if not code:
                settings = {entry[0]: entry[1] for entry in entries}
                replicas = len(existing[topic][0]["replicas"])
                problems += _wrong_settings(url, topic, settings, replicas)
            elif for_code(code).retriable:
                raise for_code(code)(name)
            else:
                text = f"Cannot check the settings of topic {name}. Grant DescribeConfigs on it."
                problems.append(Problem(text))
    return problems


def _wrong_settings(
    url: KafkaUrl, topic: Topic, actual: Mapping[str, str], replicas: int
) -> Iterator[Problem]:
    wanted = required_settings(topic)
    if topic not in COMPACTED:
        if int(actual.get("max.message.bytes", _MESSAGE_BYTES)) < _MESSAGE_BYTES:
            wanted["max.message.bytes"] = str(2**20)
        if actual.get("min.insync.replicas") == "1":
            wanted["min.insync.replicas"] = _in_sync(replicas)
    if int(actual.get("min.insync.replicas", 1)) > replicas:
        wanted["min.insync.replicas"] = _in_sync(replicas)
    name = url.name(topic)
    for setting, value in wanted.items():
        if actual.get(setting, value) != value:
            yield Problem(
                f"Topic {name} has {setting}={actual[setting]}. Fix it: kafka-configs.sh "
                f"--bootstrap-server {url.address} --alter --topic {name} "
                f"--add-config {setting}={value}",
                breaks_order=setting == "cleanup.policy" and topic not in COMPACTED,
            )
