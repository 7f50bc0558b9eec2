"""The AsyncAPI document of the topics that other programs may read."""

from typing import Any, NamedTuple

from pydantic.json_schema import models_json_schema

from gangline_schemas.audit import CONTENT_TYPE, AuditEvent
from gangline_schemas.base import FORMAT, Model
from gangline_schemas.topics import DEFAULT_PREFIX, Topic
from gangline_schemas.totals import DayUsage, QuotaUse
from gangline_schemas.trends import QueueHour


class _Channel(NamedTuple):
    record: type[Model]
    content_type: str
    cleanup: str
    key: str
    description: str


_CHANNELS = {
    Topic.AUDIT: _Channel(
        AuditEvent,
        CONTENT_TYPE,
        "delete",
        "A gang's uid, or a policy object's KIND/NAME.",
        "One CloudEvent for each fact, at least once and in order for each key."
        " Drop a record whose id you have seen.",
    ),
    Topic.QUOTAS: _Channel(
        QuotaUse,
        "application/json",
        "compact",
        "The ClusterQueue's name.",
        "What each ClusterQueue is charged now. The last record of a key counts.",
    ),
    Topic.USAGE: _Channel(
        DayUsage,
        "application/json",
        "compact",
        "DAY/PROJECT/CLUSTERQUEUE",
        "Resource-hours by day, project and queue. The record of a key with the highest step"
        " counts, and one without a value deletes its key.",
    ),
    Topic.TRENDS: _Channel(
        QueueHour,
        "application/json",
        "compact",
        "HOUR/CLUSTERQUEUE, as in 2026-03-01T14:00:00Z/vision",
        "Each queue's waits, starts, evictions and GPU use by the hour. The record of a key with"
        " the highest step counts, and one without a value deletes its key.",
    ),
}


def document() -> dict[str, Any]:
    _, schemas = models_json_schema(
        [(channel.record, "serialization") for channel in _CHANNELS.values()],
        ref_template="#/components/schemas/{model}",
    )
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Gangline",
            "version": str(FORMAT),
            "description": f"The prefix `{DEFAULT_PREFIX}` is the default one.",
        },
        "channels": {topic.value: _channel(topic, each) for topic, each in _CHANNELS.items()},
        "operations": {
            f"send{topic.title()}": {"action": "send", "channel": {"$ref": f"#/channels/{topic}"}}
            for topic in _CHANNELS
        },
        "components": {"schemas": _plain(schemas["$defs"])},
    }


def _channel(topic: Topic, channel: _Channel) -> dict[str, Any]:
    name = channel.record.__name__
    message = {
        "contentType": channel.content_type,
        "payload": {"$ref": f"#/components/schemas/{name}"},
        "bindings": {"kafka": {"key": {"type": "string", "description": channel.key}}},
    }
    return {
        "address": f"{DEFAULT_PREFIX}{topic}",
        "description": channel.description,
        "messages": {name: message},
        "bindings": {
            "kafka": {"partitions": 1, "topicConfiguration": {"cleanup.policy": [channel.cleanup]}}
        },
    }


def _plain(schema: Any) -> Any:
    """Pydantic writes OpenAPI's `discriminator`, which AsyncAPI spells differently."""
    if isinstance(schema, dict):
        return {key: _plain(value) for key, value in schema.items() if key != "discriminator"}
    return [_plain(item) for item in schema] if isinstance(schema, list) else schema
