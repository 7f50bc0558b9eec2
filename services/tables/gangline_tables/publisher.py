"""Writes `audit`, `quotas` and `usage` from the journal.

What it writes is a function of the journal alone, and `progress` is written after it. So a writer
may die at any point, and two may overlap: the next goes on from `progress`, and repeats a little.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol, Self

from gangline_ledger.tally import Tally
from gangline_ledger.usage.fold import audit_events, fold
from gangline_ledger.usage.totals import DailyUsage, Keyed, Quotas
from gangline_log import history
from gangline_log.journal import Cursor
from gangline_log.log import Log, LogUnavailable, Record
from gangline_log.snapshots import Snapshot
from gangline_log.tables import stored
from gangline_runtime.retrying import persist
from gangline_schemas.errors import GanglineError
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_schemas.totals import DayUsage, Progress, QuotaUse, Reached, UsageRow

_EVENTS_PER_WRITE = 1000
_STEPS_PER_MARK = 5000


class KeyedLog(Log, Protocol):
    """A Log that can also write records with keys."""

    async def put(self, topic: Topic, records: Sequence[Keyed]) -> None: ...


class Publisher:
    """Turns each step of the journal into records on the public topics."""

    def __init__(self, log: KeyedLog, base: Snapshot, done: Progress, queues: set[str]) -> None:
        self._log, self._done = log, done
        self._cursor, self._tally = Cursor(log, base.fence), Tally.load(base)
        self._quotas, self._usage = Quotas(self._tally, queues), DailyUsage()
        self._events: list[Keyed] = []
        # Where each table's topic ends, unless someone else has written to it.
        self._ends: dict[Topic, int] = {}
        # The step and index of each row of a second life.
        self._unbilled: set[tuple[int, int]] = set()

    @classmethod
    async def resume(cls, log: KeyedLog) -> Self:
        ends = {topic: (await log.bounds(topic)).end for topic in (Topic.QUOTAS, Topic.USAGE)}
        done = await history.progress(log)
        base = await history.snapshot_up_to(log, done.step, done.time_ms)
        queues = {use.cluster_queue async for _, use in stored(log, Topic.QUOTAS, QuotaUse)}
        publisher = cls(log, base, done, queues)
        publisher._ends = ends
        async for _, usage in stored(log, Topic.USAGE, DayUsage):
            publisher._usage.recover(usage)
        second_lives = await history.second_life_rows(log)
        publisher._usage.take_back(second_lives)
        publisher._unbilled = {(row.step, row.index) for row in second_lives}
        if base.fence.number > done.step:
            await publisher._count_saved_rows()
        return publisher

    async def _count_saved_rows(self) -> None:
        """The journal was trimmed before there were tables, as in a log moved from SQLite."""
        fence, rows = self._cursor.fence, list[UsageRow]()
        async for row in history.saved_rows(self._log, fence.number):
            if rows and rows[0].step != row.step:
                self._usage.take(fence.cluster, rows)
                rows = []
            rows.append(row)
        self._usage.take(fence.cluster, rows)

    async def take(self, records: Sequence[Record]) -> None:
        """Journal records, which may repeat earlier ones or leave some out."""
        for record in records:
            if record.offset > self._cursor.fence.offset:
                await self.catch_up()
            if record.offset == self._cursor.fence.offset:
                entry = self._cursor.take(record)
                if isinstance(entry, Step):
                    await self._take_step(entry)
        await self._publish()

    async def catch_up(self) -> None:
        async for step in self._cursor.steps():
            await self._take_step(step)
            if step.number - self._done.step >= _STEPS_PER_MARK:
                await self.mark()
        await self._publish()

    async def mark(self, trends: Reached | None = None) -> None:
        """Record how far it and the trends have come, which lets the journal be trimmed."""
        await self._publish()
        fence, done = self._cursor.fence, self._done.evolve(trends=trends or self._done.trends)
        if fence.number > done.step:
            done = done.evolve(step=fence.number, time_ms=fence.time_ms)
        if done.step and done != self._done:
            await self._log.append(Topic.PROGRESS, [done.encode()])
            self._done = done

    async def overwritten(self) -> bool:
        """Whether another writer, such as one that woke from a pause, has touched the tables."""
        return any([(await self._log.bounds(t)).end != end for t, end in self._ends.items()])

    async def _take_step(self, step: Step) -> None:
        numbers, rows = fold(self._tally, step)
        self._quotas.take(step)
        if step.number > self._done.step:
            billed = [row for row in rows if (row.step, row.index) not in self._unbilled]
            self._usage.take(step.cluster, billed)
            self._events += ((e.partitionkey, e.encode()) for e in audit_events(step, numbers))
        elif step.time_ms > self._done.time_ms:
            raise GanglineError(
                "The tables were made from an earlier journal, whose topic was deleted. Delete"
                " the topics progress, attempts, quotas, usage and trends too, or name another"
                " prefix."
            )
        if len(self._events) >= _EVENTS_PER_WRITE:
            await self._publish()

    async def _publish(self) -> None:
        fence = self._cursor.fence
        events, self._events = self._events, []
        for topic, records in (
            (Topic.AUDIT, events),
            (Topic.QUOTAS, self._quotas.changes(fence.cluster)),
            (Topic.USAGE, self._usage.changes(fence.time_ms)),
        ):
            await persist(partial(self._log.put, topic, records), LogUnavailable)
            if topic in self._ends:
                self._ends[topic] += len(records)
