"""What the lifecycle rules share."""

from functools import cached_property
from math import inf
from typing import NamedTuple

from gangline_ledger.deadlines import STUCK_AFTER_MS, deadlines, is_stuck
from gangline_ledger.gang import ORPHAN_PREFIX, Gang
from gangline_scheduler.state.buffer import StepBuffer
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.inputs import Due, GangSeen, GangStatus, PodSeen, Timer
from gangline_schemas.reasons import Cause, Stop


class _End(NamedTuple):
    at_ms: int
    # If not, the end came at that time or later.
    seen: bool = True


class GangContext:
    """One gang under review, with its workload, its pods and its deadlines."""

    def __init__(
        self, step: StepBuffer, gang: Gang, reread: bool = False, latest: f.Fact | None = None
    ) -> None:
        state = self.state = step.state
        self.step, self.gang, self.now_ms = step, gang, step.now_ms
        self.settings = state.policies.settings
        self.notes = state.cache.notes(gang.uid)
        self.deleted = gang.uid not in state.cache.gangs
        # Whether its spec, or the policy that it is read under, may have changed.
        self.reread = reread
        # Set when gated pods found no room, so that a change in the nodes brings us back.
        self.unplaced = False
        # The fact that this review has just recorded.
        self.latest = latest

    def follow(self, fact: f.Fact) -> None:
        self.gang, self.latest = self.state.ledger.gangs[self.gang.uid], fact
        # Whatever was edited while it held quota counts now.
        self.reread |= isinstance(fact, f.GangReleased | f.GangAdopted)

    @property
    def seen(self) -> GangSeen:
        return self.state.cache.gangs[self.gang.uid]

    @property
    def status(self) -> GangStatus:
        return self.seen.status

    @property
    def about(self) -> f.About:
        return self.gang.about

    @cached_property
    def all_pods(self) -> list[PodSeen]:
        """The pods that bear this gang's uid, of any attempt."""
        cache, uid = self.state.cache, self.gang.uid
        if uid.startswith(ORPHAN_PREFIX):
            pod = cache.pods.get(uid.removeprefix(ORPHAN_PREFIX))
            return [pod] if pod else []
        return [pod for _, pod in sorted(cache.members.get(uid, {}).items())]

    @property
    def pods(self) -> list[PodSeen]:
        """The pods that this attempt is charged for."""
        stuck = {pod.uid for pod in self.stuck_pods}
        return [pod for pod in self.all_pods if self.gang.owns(pod) and pod.uid not in stuck]

    @cached_property
    def stuck_pods(self) -> list[PodSeen]:
        now_ms = self.notes.now_ms(self.now_ms, Timer.STUCK)
        return [pod for pod in self.all_pods if is_stuck(pod, now_ms)]

    def due(self, *timers: Timer) -> Due | None:
        """The first of these that the evictor has reported, and that still stands."""
        if not self.notes.due:
            return None
        standing = deadlines(self.gang, self.state.policies)
        for timer in timers:
            due = self.notes.due.get(timer)
            if due and due.attempt == self.gang.attempt and due.at_ms >= standing.get(timer, inf):
                return due
        return None

    def stop(
        self, why: Stop, detail: str | None = None, backoff_ms: int | None = None
    ) -> f.Fact | None:
        """An order to stop, unless that would do harm or is not ours to give."""
        if self.settings.observe or not (self.status.evictable or self.status.suspended):
            return None
        cause = Cause(type=why, detail=detail, backoff_ms=backoff_ms)
        return f.StopOrdered(**self.about, cause=cause)

    def returning(self, kept: tuple[Slice, ...], latest_ms: int | None = None) -> f.Billing:
        """The bill for the pods that have gone, which they had by `latest_ms` if that is given."""
        gang, latest_ms = self.gang, min(latest_ms or self.now_ms, self.now_ms)
        end = self._pods_end() if gang.finished_ms is None or kept else _End(gang.finished_ms)
        billing = self.step.billing(gang, kept, at_ms=min(end.at_ms, latest_ms))
        if end.seen or gang.started_ms is None or billing.at_ms >= latest_ms:
            return billing
        return billing.evolve(unknown_until_ms=latest_ms)

    def _pods_end(self) -> _End:
        gang, notes, gap = self.gang, self.notes, self.state.cache.gap
        started_ms, ended_ms, lost = gang.started_ms or 0, notes.last_pod_ended_ms, notes.lost
        stuck_ms = [pod.gone_by_ms or 0 for pod in self.stuck_pods if gang.owns(pod)]
        if stuck_ms:
            ended_ms = max(ended_ms or 0, *stuck_ms)
        ours = lost is not None and lost.attempt in (None, gang.attempt)
        if lost and ours and lost.last_seen_ms >= max(stuck_ms, default=0):
            return _End(max(lost.last_seen_ms, ended_ms or 0), seen=False)
        if ended_ms is not None and ended_ms >= started_ms:
            return _End(ended_ms)
        if gang.stuck_at_ms is not None and not gang.others_run_on:
            return _End(gang.stuck_at_ms - STUCK_AFTER_MS)
        if gang.started_ms is not None and started_ms < gap.to_ms and not self.all_pods:
            # None of its pods was ever seen, so it may have come and gone in the gap.
            return _End(gap.from_ms, seen=False)
        if gang.stopped_ms is not None and gang.stopped_ms >= gang.admitted_ms:
            return _End(gang.stopped_ms)
        return _End(notes.gone_ms if self.deleted and notes.gone_ms else self.now_ms)
