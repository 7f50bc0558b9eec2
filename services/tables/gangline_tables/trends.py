"""Keeps the table of each queue's hours, whose changelog is the `trends` topic.

Faust does not say whether a changelog write landed. So the keeper reads the topic back, writes
again whatever is missing or stale there, and only then lets `progress` pass those steps.
"""

import asyncio
from collections.abc import Iterable
from typing import Protocol, Self

import orjson
import structlog

from gangline_ledger.ledger import Ledger
from gangline_ledger.trends import Trends, Window, hour_of
from gangline_log.journal import Cursor
from gangline_log.log import Log, Record
from gangline_log.snapshots import Snapshot
from gangline_log.tables import stored
from gangline_log.trends import writers_base
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_schemas.totals import Reached
from gangline_schemas.trends import TRENDS_KEPT_MS, QueueHour

_STEPS_PER_TURN = 20
_ROUNDS_BEFORE_WARNING = 5


class HourTable(Protocol):
    """Encoded values by window. Each change is sent to the topic, and may be lost on the way."""

    def get(self, window: Window) -> bytes | None: ...

    def put(self, window: Window, value: bytes | None) -> None:
        """None deletes it."""

    def windows(self) -> Iterable[Window]: ...


class TrendKeeper:
    """One writer's turn at the table."""

    def __init__(self, log: Log, table: HourTable, base: Snapshot) -> None:
        self._log, self._table = log, table
        self._cursor = Cursor(log, base.fence)
        self._trends = Trends(Ledger.load(base), base.fence, table.get)
        self._busy = asyncio.Lock()
        self._read_to = self._first_ms = self._lost_rounds = 0
        # The windows whose value is not known to be their last record on the topic.
        self._unconfirmed = set(table.windows())
        self._written: Reached | None = None
        self.confirmed: Reached | None = None

    @classmethod
    async def resume(cls, log: Log, table: HourTable) -> Self:
        keeper = cls(log, table, await writers_base(log))
        await keeper._read_back()
        return keeper

    def take(self, record: Record) -> None:
        """The agent's part. It passes over a repeat, and leaves a gap to the next round."""
        if record.offset == self._cursor.fence.offset and not self._busy.locked():
            entry = self._cursor.take(record)
            if isinstance(entry, Step):
                self._fold(entry)

    async def round(self) -> None:
        """Confirm the last round's writes, and make this one's."""
        async with self._busy:
            await self._confirm()
            async for step in self._cursor.steps():
                self._fold(step)
                if not step.number % _STEPS_PER_TURN:
                    await asyncio.sleep(0)
            self._write()

    async def _confirm(self) -> None:
        read_to = self._read_to
        await self._read_back()
        if not self._unconfirmed:
            self.confirmed = self._written
        lost = self._unconfirmed and self._read_to == read_to
        self._lost_rounds = self._lost_rounds + 1 if lost else 0
        if self._lost_rounds >= _ROUNDS_BEFORE_WARNING:
            fix = "check the brokers, and that this user may Write the topic trends"
            structlog.get_logger().warning("the trends do not reach their topic", fix=fix)

    def _fold(self, step: Step) -> None:
        with self._cursor.folding():
            self._trends.take(step)

    def _write(self) -> None:
        fence = self._cursor.fence
        values = {window: self._table.get(window) for window in self._unconfirmed}
        for value in self._trends.changes():
            if value.step > self._step_of(window := Window.of(value)):
                values[window] = value.encode()
        if (first_ms := self._kept_from_ms()) > self._first_ms:
            self._first_ms = first_ms
            values |= {each: None for each in self._table.windows() if each.hour_ms < first_ms}
        self._unconfirmed = {window for window in values if window.hour_ms >= first_ms}
        for window, encoded in sorted(values.items()):
            self._table.put(window, encoded if window in self._unconfirmed else None)
        self._written = Reached(step=fence.number, time_ms=fence.time_ms)

    async def _read_back(self) -> None:
        """A deposed writer may have put an old value over a newer, and Faust keeps the last."""
        end = (await self._log.bounds(Topic.TRENDS)).end
        async for offset, value in stored(self._log, Topic.TRENDS, QueueHour, self._read_to):
            window, end = Window.of(value), max(end, offset + 1)
            ours = self._step_of(window)
            if value.step > ours and window.hour_ms >= self._kept_from_ms():
                self._table.put(window, value.encode())
            if value.step < ours:
                self._unconfirmed.add(window)
            else:
                self._unconfirmed.discard(window)
        self._read_to = end

    def _kept_from_ms(self) -> int:
        return hour_of(self._cursor.fence.time_ms) - TRENDS_KEPT_MS

    def _step_of(self, window: Window) -> int:
        value = self._table.get(window)
        return orjson.loads(value)["step"] if value else 0
