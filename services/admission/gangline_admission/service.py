"""The admission service: follow the journal as a standby, claim it, and then lead."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from gangline_admission.committed import CommittedState
from gangline_admission.effects import Effects
from gangline_admission.journal_writer import Deposed
from gangline_admission.leader import Leader
from gangline_admission.retention import Retention
from gangline_kube.cluster import Cluster, Unreachable
from gangline_kube.outages import Outages
from gangline_kube.resources import NAMESPACES
from gangline_ledger.fence import Fence
from gangline_ledger.ledger import Ledger
from gangline_log import replay, snapshots
from gangline_log.journal import check_cluster
from gangline_log.log import Log, LogGap, LogUnavailable
from gangline_runtime.clock import Clock
from gangline_runtime.retrying import persist
from gangline_scheduler import StoredState
from gangline_schemas.journal import Claim, Step
from gangline_schemas.topics import Topic

# What a replayed step is taken to have added to the log, towards the next snapshot.
_TYPICAL_STEP_BYTES = 2000


class Admission:
    """One replica of admission, whether it stands by or leads."""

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
        self.state = StoredState()
        # Whether it has replayed the journal, and so could lead at once.
        self.caught_up = False
        self._followed = Fence()
        self._leader: Leader | None = None

    @property
    def fence(self) -> Fence:
        return self._leader.fence if self._leader else self._followed

    @property
    def committed(self) -> CommittedState | None:
        """Set while it leads and has read its backlog."""
        return self._leader.committed if self._leader else None

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    async def run(self, turn: asyncio.Event | None = None) -> None:
        """Stand by until `turn` is set, and then lead until deposed."""
        get_system = partial(self._cluster.get, NAMESPACES, "", "kube-system")
        cluster = (await persist(get_system, Unreachable))["metadata"]["uid"]
        retention = None
        while retention is None:
            # Trimming can pass a slow standby, which then begins again from a later snapshot.
            with suppress(_LeftBehind):
                retention = await persist(lambda: self._take_over(cluster, turn), LogUnavailable)
        structlog.get_logger().info("leading", epoch=self.fence.epoch, gangs=len(self.ledger.gangs))
        self._leader = Leader(
            self._log, self._clock, self.state, self.fence, retention, self._on_step
        )
        await self._leader.run(self._effects)

    def _effects(self, committed: CommittedState) -> Effects:
        return Effects(
            self._cluster, self._log, self._clock, committed, self._outages, views=self._views
        )

    async def _take_over(self, cluster: str, turn: asyncio.Event | None) -> Retention:
        await check_cluster(self._log, cluster)
        snapshot = await snapshots.latest(self._log)
        try:
            async with replay.replica(self._log, snapshot) as copy:
                self.state = copy.state
                await copy.catch_up()
                self.caught_up = True
                while turn and not turn.is_set():
                    self._followed = copy.fence
                    with suppress(TimeoutError):
                        await asyncio.wait_for(turn.wait(), 1)
                    await copy.catch_up()
                await self._claim(copy, cluster)
                self._followed = copy.fence
        except LogGap:
            if (await snapshots.latest(self._log)).fence.offset > snapshot.fence.offset:
                raise _LeftBehind from None
            raise
        replayed = self.fence.number - snapshot.fence.number
        return Retention(self._log, snapshot.fence.time_ms, replayed * _TYPICAL_STEP_BYTES)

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


class _LeftBehind(Exception):
    pass
