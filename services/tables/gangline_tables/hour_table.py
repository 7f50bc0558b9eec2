"""Faust's windowed table of each queue's hours, with the `trends` topic as its changelog."""

import asyncio
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import faust
from faust.serializers.codecs import Codec
from faust.windows import TumblingWindow
from pydantic import ValidationError

from gangline_ledger.trends import Window
from gangline_ledger.wording import timestamp
from gangline_schemas.trends import HOUR_MS, QueueHour

_HOURS = TumblingWindow(HOUR_MS / 1000)
# A queue, and its window's range in seconds.
_FaustKey = tuple[str, tuple[float, float]]


class _Keys(Codec):
    """HOUR/CLUSTERQUEUE, so that the public topic's keys do not depend on Faust."""

    def _dumps(self, key: _FaustKey) -> bytes:
        queue, (start_s, _) = key
        return f"{timestamp(int(start_s) * 1000)}/{queue}".encode()

    def _loads(self, data: bytes) -> _FaustKey | None:
        try:
            hour, queue = data.decode().split("/", 1)
            return queue, _HOURS.current(datetime.fromisoformat(hour).timestamp())
        except ValueError:
            return None


class _Values(Codec):
    """They stay encoded, since few change again. A record that is not ours counts as none."""

    def _dumps(self, value: bytes) -> bytes:
        return value

    def _loads(self, data: bytes) -> bytes | None:
        try:
            QueueHour.model_validate_json(data)
        except ValidationError:
            return None
        return data


class _Table(faust.Table[Any, Any]):
    def partition_for_key(self, key: Any) -> int:
        """The topic has one, and Faust would ask the agent's current event for it."""
        return 0


class FaustHourTable:
    """An HourTable. Faust fills it from the topic whenever this replica's turn begins."""

    def __init__(self, app: faust.App, topic: str) -> None:
        self.recovered = asyncio.Event()
        keys, values = _Keys(), _Values()
        self._table = table = _Table(app, name="trends", partitions=1)
        table.key_serializer, table.value_serializer = keys, values
        # Faust's own expiry goes by this host's clock, and deletes nothing from the topic.
        self._hours = table.using_window(_HOURS)
        table.changelog_topic = app.topic(
            topic, key_serializer=keys, value_serializer=values, acks=False, allow_empty=True
        )
        table.on_recover(self._on_recovered)
        app.tables.add(table)

    async def _on_recovered(self) -> None:
        self.recovered.set()

    def get(self, window: Window) -> bytes | None:
        return self._table.get((window.queue, _range_of(window)))

    def put(self, window: Window, value: bytes | None) -> None:
        if value:
            self._hours[window.queue][_range_of(window)] = value
        elif self.get(window):
            del self._hours[window.queue][_range_of(window)]

    def windows(self) -> Iterable[Window]:
        keys = (key for key, value in self._table.data.items() if key and value)
        return [Window(int(start_s) * 1000, queue) for queue, (start_s, _) in keys]


def _range_of(window: Window) -> tuple[float, float]:
    return _HOURS.current(window.hour_ms / 1000)
