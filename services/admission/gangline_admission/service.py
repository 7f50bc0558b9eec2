"""The admission service: follow the journal, claim it, and then take one step after another."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Protocol

import structlog

from gangline_admission import replay
from gangline_admission.accepted import Accepted
from gangline_admission.applier.applier import Applier
from gangline_admission.core.core import Core
from gangline_admission.core.state import Input, State, decode
from gangline_admission.journal_writer import Deposed, JournalWriter
from gangline_admission.retention import Keeper
from gangline_kube.cluster import Cluster, Unreachable
from gangline_kube.outages import Outages
from gangline_kube.rate_limit import Limited, RateLimiter
from gangline_kube.resources import NAMESPACES
from gangline_ledger.fence import Fence
from gangline_ledger.gang import Gang
from gangline_ledger.ledger import Ledger
from gangline_log import snapshots
from gangline_log.journal import check_cluster
from gangline_log.log import Log, LogGap, LogUnavailable, Record
from gangline_runtime.clock import Clock
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas.journal import Claim, Step
from gangline_schemas.topics import INPUTS, Topic

_BATCHES_AHEAD = 4
# A trimmed log is verified from its first fresh step, so there is one at least this often.
_FRESH_EVERY_MS = 7 * 86_400_000
# What a replayed step is taken to have added to the log, towards the next snapshot.
_TYPICAL_STEP_BYTES = 2000


class Admission:
    def __init__(
        self,
        log: Log,
        cluster: Cluster,
        clock: Clock,
        *,
        nonce: str,
        views: bool = True,
        on_step: Callable[[Step], None] | None = None,
        outages: Outages | None = None,
    ) -> None:
        """`nonce` must differ from that of every other process that ever leads this log."""
        self._log, self._cluster, self._clock = log, cluster, clock
        self._nonce, self._views, self._on_step = nonce, views, on_step
        # The whole process's, since a standby often takes over just as an outage ends.
        self._outages = outages or Outages()
        self.state = State()
        self.fence = Fence()
        # Whether it has replayed the journal, and so could lead at once.
        self.caught_up = False
        # Set while it leads and has caught up.
        self.accepted: Accepted | None = None
        self.step_seconds = 0.0

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    async def run(self, turn: asyncio.Event | None = None) -> None:
        """Stand by until `turn` is set, and then lead until deposed."""
        system = await persist(
            lambda: self._cluster.get(NAMESPACES, "", "kube-system"), Unreachable
        )
        keeper = None
        while keeper is None:
            # Trimming can pass a slow standby, which then begins again from a later snapshot.
            with suppress(_LeftBehind):
                keeper = await persist(
                    lambda: self._take_over(system["metadata"]["uid"], turn), LogUnavailable
                )
        structlog.get_logger().info("leading", epoch=self.fence.epoch, gangs=len(self.ledger.gangs))
        journal = JournalWriter(self._log, self.fence)
        batches: asyncio.Queue[list[Record]] = asyncio.Queue(maxsize=_BATCHES_AHEAD)
        try:
            await run_together(
                journal.read_back(),
                self._pump(batches),
                self._lead(journal, batches, keeper),
                keeper.run(),
            )
        finally:
            self.accepted = None

    async def _take_over(self, cluster: str, turn: asyncio.Event | None) -> Keeper:
        await check_cluster(self._log, cluster)
        snapshot = await snapshots.latest(self._log)
        try:
            async with replay.replica(self._log, snapshot) as copy:
                self.state = copy.state
                await copy.catch_up()
                self.caught_up = True
                while turn and not turn.is_set():
                    self.fence = copy.fence
                    with suppress(TimeoutError):
                        await asyncio.wait_for(turn.wait(), 1)
                    await copy.catch_up()
                await self._claim(copy, cluster)
                self.fence = copy.fence
        except LogGap:
            if (await snapshots.latest(self._log)).fence.offset > snapshot.fence.offset:
                raise _LeftBehind from None
            raise
        replayed = self.fence.number - snapshot.fence.number
        return Keeper(self._log, snapshot.fence.time_ms, replayed * _TYPICAL_STEP_BYTES)

    async def _claim(self, copy: replay.Replica, cluster: str) -> None:
        claim = Claim(
            cluster=cluster,
            log=copy.fence.log or self._nonce,
            epoch=copy.fence.epoch + 1,
            nonce=self._nonce,
            time_ms=self._clock.now_ms(),
        )
        await self._log.append(Topic.JOURNAL, [claim.encode()])
        # The old leader's last steps may land before the claim, and they count.
        async for entry in copy.cursor.entries():
            if isinstance(entry, Step):
                await copy.take(entry)
        if (copy.fence.epoch, copy.fence.nonce) != (claim.epoch, claim.nonce):
            raise Deposed

    async def _pump(self, batches: asyncio.Queue[list[Record]]) -> None:
        async with self._log.follow(self.fence.positions) as reader:
            while True:
                await batches.put(await persist(reader.read, LogUnavailable))

    async def _lead(
        self, journal: JournalWriter, batches: asyncio.Queue[list[Record]], keeper: Keeper
    ) -> None:
        await self._observe_backlog(journal, batches, keeper)
        core = Core(self.state)
        accepted = self.accepted = Accepted(self.state, core.books)
        settings = self.ledger.policies.settings
        limiter = RateLimiter(settings.qps, settings.burst)
        urgent = Limited(self._cluster, limiter, urgent=True)
        applier = Applier(urgent, self._log, accepted, self._outages)
        effects: list[Effect] = [applier]
        if self._views:
            from gangline_admission.views import Views

            effects.append(
                Views(Limited(self._cluster, limiter), self._clock, accepted, applier.is_busy)
            )

        async def decide(core: Core) -> None:
            fresh_ms = None
            while True:
                records = await _next_records(batches, wait=not core.busy)
                inputs, now_ms = _decoded(records), self._now_ms()
                if fresh_ms and now_ms - fresh_ms > _FRESH_EVERY_MS:
                    core, fresh_ms = Core(self.state), None
                    accepted.books = core.books
                accepted.in_flight, began = True, perf_counter()
                facts = core.step(inputs, now_ms)
                self.step_seconds = perf_counter() - began
                step = journal.draft(now_ms, self._after(records), facts, fresh=fresh_ms is None)
                fresh_ms = fresh_ms or now_ms
                await self._commit(journal, keeper, step, records)
                before = accepted.publish(step)
                settings = self.ledger.policies.settings
                if (limiter.qps, limiter.burst) != (settings.qps, settings.burst):
                    limiter.configure(settings.qps, settings.burst)
                for effect in effects:
                    effect.notice(step, inputs, before)
                if core.busy:
                    await asyncio.sleep(0)

        await run_together(decide(core), *(effect.run() for effect in effects))

    async def _observe_backlog(
        self, journal: JournalWriter, batches: asyncio.Queue[list[Record]], keeper: Keeper
    ) -> None:
        """Nothing is decided from part of what happened while nobody led."""
        for topic in INPUTS:
            end = (await persist(partial(self._log.bounds, topic), LogUnavailable)).end
            while self.fence.positions[topic] < end:
                records = await _next_records(batches, wait=True)
                facts = self.state.observe(_decoded(records))
                step = journal.draft(self._now_ms(), self._after(records), facts, fresh=False)
                await self._commit(journal, keeper, step, records)

    async def _commit(
        self, journal: JournalWriter, keeper: Keeper, step: Step, records: Sequence[Record]
    ) -> None:
        size = await journal.commit(step)
        self.fence = journal.fence
        keeper.after_step(self.state, self.fence, size + sum(len(r.value) for r in records))
        if self._on_step:
            self._on_step(step)

    def _now_ms(self) -> int:
        return max(self.fence.time_ms, self._clock.now_ms())

    def _after(self, records: Sequence[Record]) -> dict[Topic, int]:
        return self.fence.positions | {record.topic: record.offset + 1 for record in records}


class Effect(Protocol):
    """Something that follows accepted steps into the cluster."""

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None: ...

    async def run(self) -> None: ...


class _LeftBehind(Exception):
    pass


async def _next_records(batches: asyncio.Queue[list[Record]], *, wait: bool) -> list[Record]:
    records = list(await batches.get()) if wait else []
    while not batches.empty():
        records += batches.get_nowait()
    return records


def _decoded(records: Sequence[Record]) -> list[Input]:
    ordered = sorted(records, key=lambda record: INPUTS.index(record.topic))
    return [decode(*record) for record in ordered]
