"""A leader's loop: read inputs, decide, journal the step, and only then act on it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter

from gangline_admission.committed import CommittedState
from gangline_admission.effects import Effects
from gangline_admission.journal_writer import JournalWriter
from gangline_admission.retention import Retention
from gangline_ledger.fence import Fence
from gangline_log.log import Log, LogUnavailable, Record
from gangline_runtime.clock import Clock
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_scheduler import Input, Scheduler, StoredState, decode
from gangline_schemas.facts import Fact
from gangline_schemas.journal import Step
from gangline_schemas.topics import INPUTS

_BATCHES_AHEAD = 4
# A trimmed log is verified from its first fresh step, so there is one at least this often.
_FRESH_EVERY_MS = 7 * 86_400_000


class Leader:
    """One term of leading: it turns inputs into journalled steps."""

    def __init__(
        self,
        log: Log,
        clock: Clock,
        state: StoredState,
        fence: Fence,
        retention: Retention,
        on_step: Callable[[Step], None] | None,
    ) -> None:
        """`fence` stands just after this process's claim."""
        self._log, self._clock, self._state = log, clock, state
        self._retention, self._on_step = retention, on_step
        self._journal = JournalWriter(log, fence)
        self._batches: asyncio.Queue[list[Record]] = asyncio.Queue(maxsize=_BATCHES_AHEAD)
        self.fence = fence
        self.committed: CommittedState | None = None

    async def run(self, effects_of: Callable[[CommittedState], Effects]) -> None:
        """Until deposed."""
        try:
            await run_together(
                self._journal.read_back(),
                self._pump(),
                self._lead(effects_of),
                self._retention.run(),
            )
        finally:
            self.committed = None

    async def _pump(self) -> None:
        async with self._log.follow(self.fence.positions) as reader:
            while True:
                await self._batches.put(await persist(reader.read, LogUnavailable))

    async def _lead(self, effects_of: Callable[[CommittedState], Effects]) -> None:
        await self._observe_backlog()
        self.committed = CommittedState(await self._new_scheduler())
        effects = effects_of(self.committed)
        await run_together(self._decide(self.committed, effects), effects.run())

    async def _new_scheduler(self) -> Scheduler:
        scheduler = Scheduler(self._state, load=False)
        await _in_turns(scheduler.loading())
        return scheduler

    async def _observe_backlog(self) -> None:
        """Nothing is decided from part of what happened while nobody led."""
        for topic in INPUTS:
            end = (await persist(partial(self._log.bounds, topic), LogUnavailable)).end
            while self.fence.positions[topic] < end:
                records = await self._next_records(wait=True)
                facts = self._state.observe(_decoded(records))
                await self._commit(self._now_ms(), records, facts, fresh=False)

    async def _decide(self, committed: CommittedState, effects: Effects) -> None:
        scheduler, fresh_ms = committed.scheduler, None
        while True:
            records = await self._next_records(wait=not scheduler.busy)
            inputs, now_ms = _decoded(records), self._now_ms()
            if fresh_ms and now_ms - fresh_ms > _FRESH_EVERY_MS:
                scheduler, fresh_ms = await self._new_scheduler(), None
                committed.scheduler = scheduler
            committed.in_flight, began = True, perf_counter()
            await _in_turns(scheduler.preparing(inputs, now_ms))
            facts = scheduler.decide()
            committed.step_seconds = perf_counter() - began
            step = await self._commit(now_ms, records, facts, fresh=fresh_ms is None)
            fresh_ms = fresh_ms or now_ms
            effects.follow(step, inputs)
            if scheduler.busy:
                await asyncio.sleep(0)

    async def _commit(
        self, now_ms: int, records: Sequence[Record], facts: list[Fact], *, fresh: bool
    ) -> Step:
        positions = self.fence.positions | {record.topic: record.offset + 1 for record in records}
        step = self._journal.draft(now_ms, positions, facts, fresh)
        size = await self._journal.commit(step) + sum(len(record.value) for record in records)
        self.fence = self._journal.fence
        self._retention.after_step(self._state, self.fence, size)
        if self._on_step:
            self._on_step(step)
        return step

    async def _next_records(self, *, wait: bool) -> list[Record]:
        records = list(await self._batches.get()) if wait else []
        while not self._batches.empty():
            records += self._batches.get_nowait()
        return records

    def _now_ms(self) -> int:
        return max(self.fence.time_ms, self._clock.now_ms())


async def _in_turns(pieces: Iterator[None]) -> None:
    """The Lease must be renewed, and health checks answered, however large the cluster is."""
    for _ in pieces:
        await asyncio.sleep(0)


def _decoded(records: Sequence[Record]) -> list[Input]:
    ordered = sorted(records, key=lambda record: INPUTS.index(record.topic))
    return [decode(*record) for record in ordered]
