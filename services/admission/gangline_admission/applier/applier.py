"""Writes each gang's start, stop and pins.

Every write is decided again from the live object, goes only over a lower stamp, and is
conditional on the version that was read. So a repeated, delayed or deposed writer does no harm.
"""

from collections.abc import Awaitable, Mapping, Sequence

import structlog

from gangline_admission.applier.cleanup import delete_running_pods
from gangline_admission.applier.pinning import pin_all
from gangline_admission.applier.shrinking import delete_surrendered
from gangline_admission.applier.timeout_guard import TimeoutGuard
from gangline_admission.committed import CommittedState
from gangline_admission.live import read_live
from gangline_kube.cluster import Cluster, ClusterError, Conflict, Object, Refused, Unreachable
from gangline_kube.objects import version_of
from gangline_kube.outages import Outages
from gangline_ledger.gang import LEAVING, STARTED, Gang, Phase
from gangline_log.log import Log, LogUnavailable
from gangline_runtime.tasks import run_together
from gangline_runtime.work_queue import WorkQueue
from gangline_scheduler import Input
from gangline_schemas.inputs import GangSeen, WriteRefused
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_workloads.kinds import Kind, kind_for

_WORKERS = 16
_CONFLICTS_IN_A_ROW = 3


class Applier:
    """Makes each gang's workload match its committed state."""

    def __init__(
        self, cluster: Cluster, log: Log, committed: CommittedState, outages: Outages
    ) -> None:
        self._cluster, self._log, self._committed = cluster, log, committed
        self._timeout_guard = TimeoutGuard(cluster, committed, outages)
        self._queue: WorkQueue[str] = WorkQueue(self._work, _WORKERS)
        for uid in sorted(committed.gangs):
            self._consider(uid)

    def is_busy(self) -> bool:
        return bool(len(self._queue))

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None:
        self._timeout_guard.start_clocks(step)
        for uid in before:
            self._consider(uid)
        for *_, record in inputs:
            if isinstance(record, GangSeen) and self._was_undone(record):
                self._consider(record.uid)

    async def run(self) -> None:
        await run_together(self._queue.run(), self._timeout_guard.contact.run())

    def _was_undone(self, seen: GangSeen) -> bool:
        """What needs another write yields no fact.

        A start may miss a new pod, someone may revert a stop, and a Job that begins to end just
        after its stop needs its start time back.
        """
        gang, status = self._committed.gangs.get(seen.uid), seen.status
        if gang and gang.phase in LEAVING and not (status.suspended and status.evictable):
            return True
        return bool(status.awaiting_start)

    def _consider(self, uid: str) -> None:
        gang = self._committed.gangs.get(uid)
        if self._committed.reports.policies.settings.observe:
            return
        self._timeout_guard.follow(uid, gang)
        if gang and self._needs_a_write(gang):
            self._queue.add(uid)

    def _needs_a_write(self, gang: Gang) -> bool:
        if gang.phase not in STARTED:
            return gang.phase is Phase.ADMITTED or gang.phase in LEAVING or bool(gang.cleanup)
        return bool(gang.proposed or gang.pins or gang.surrendered) or self._awaits_start(gang)

    def _awaits_start(self, gang: Gang) -> bool:
        seen = self._committed.reports.workloads.get(gang.uid)
        return bool(seen and seen.status.awaiting_start)

    async def _work(self, uid: str) -> bool:
        for _ in range(_CONFLICTS_IN_A_ROW):
            gang = self._committed.gangs.get(uid)
            if gang is None or not self._needs_a_write(gang):
                return True
            try:
                return await self._write(gang)
            except Conflict:
                continue
            except (ClusterError, LogUnavailable) as error:
                if isinstance(error, Unreachable):
                    self._timeout_guard.contact.broke()
                structlog.get_logger().warning(
                    "write failed", gang=str(gang.ref), attempt=gang.attempt, cause=str(error)
                )
                break
        return False

    async def _write(self, gang: Gang) -> bool:
        if gang.cleanup:
            await delete_running_pods(self._cluster, gang)
            return True
        if gang.surrendered and gang.phase in STARTED:
            await delete_surrendered(self._cluster, gang, self._committed.reports.pods)
        if gang.pins:
            return await self._unless_refused(gang, pin_all(self._cluster, gang))
        timed_out = gang.proposed and self._timeout_guard.is_due(gang)
        if gang.proposed and not (timed_out or self._awaits_start(gang)):
            return False
        kind = kind_for(gang.ref, gang.request.spec)
        live = await read_live(self._cluster, gang)
        if self._committed.gangs.get(gang.uid) is not gang:
            return False
        seen = self._projected(gang, kind, live) if live else None
        if live is None or seen is None or seen.uid != gang.uid or seen.status.outcome:
            return True
        stamp = seen.status.stamp.order if seen.status.stamp else (0, True)
        if gang.proposed and seen.status.awaiting_start and self._timeout_guard.reprieve(gang):
            timed_out = False
        timed_out = timed_out and await self._timeout_guard.was_judged_as_it_is(gang, seen)
        if self._committed.gangs.get(gang.uid) is not gang:
            return False
        if timed_out or gang.phase in LEAVING:
            return stamp > (gang.attempt, True) or await self._stop(gang, kind, live, seen)
        started = stamp > (gang.attempt, False) or await self._start(gang, kind, live, seen)
        return started and not gang.proposed

    def _projected(self, gang: Gang, kind: Kind, live: Object) -> GangSeen:
        known = self._committed.reports.workloads.get(gang.uid)
        same = known and known.source == kind.name and known.version == version_of(live)
        return known if known and same else kind.project(live)

    async def _start(self, gang: Gang, kind: Kind, live: Object, seen: GangSeen) -> bool:
        assert gang.grant
        stamp = seen.status.stamp
        if gang.phase in STARTED or (stamp and stamp.order == (gang.attempt, False)):
            if not seen.status.awaiting_start:
                return True
        elif not self._committed.reports.may_start(gang, seen):
            return False
        start = kind.start(self._cluster, live, gang.attempt, gang.grant)
        return await self._unless_refused(gang, start)

    async def _stop(self, gang: Gang, kind: Kind, live: Object, seen: GangSeen) -> bool:
        status = seen.status
        if not status.suspended and (not status.evictable or (gang.proposed and status.ready)):
            return False
        if gang.proposed and status.suspended and status.stamp and status.stamp.phase == "start":
            return False  # Someone else suspended it, which is no failure.
        await kind.stop(self._cluster, live, gang.attempt)
        return True

    async def _unless_refused(self, gang: Gang, write: Awaitable[None]) -> bool:
        """A refusal goes to the scheduler, which ends the attempt and frees its quota."""
        try:
            await write
        except Refused as error:
            refusal = WriteRefused(gang=gang.uid, attempt=gang.attempt, message=str(error)[:500])
            await self._log.append(Topic.TIMERS, [refusal.encode()])
            return False
        return True
