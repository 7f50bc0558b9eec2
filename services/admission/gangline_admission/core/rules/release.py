"""Quota is held until an attempt's pods are gone, and returned exactly once."""

from gangline_admission.core.capacity import is_placed
from gangline_admission.core.eligibility import is_managed
from gangline_admission.core.rules.case import STUCK_AFTER_MS, Case, belongs
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas.inputs import PodSeen, Timer
from gangline_schemas.reasons import Stop

_NAMED = 10
_MOST_DOUBLINGS = 6


def ended(case: Case) -> f.Fact | None:
    gang = case.gang
    status = case.notes.last_status if case.deleted else case.status
    if status and (status.outcome or case.deleted):
        ran = status.stamp and status.stamp.order == (gang.attempt, False)
        if gang.phase is Phase.ADMITTED and ran and status.started_ms:
            # It came and went before its start was seen, and is billed all the same.
            return f.GangStarted(**case.about, started_ms=min(status.started_ms, case.now_ms))
        if status.outcome:
            return f.GangEnded(**case.about, outcome=status.outcome, finished_ms=status.finished_ms)
    if case.deleted or (
        gang.phase is Phase.WAITING and not is_managed(gang.ref.namespace, case.books.policies)
    ):
        return f.GangEnded(**case.about, outcome="Deleted")
    return None


def pods_gone(case: Case) -> f.Fact | None:
    gang, stuck = case.gang, case.stuck_pods
    if pods := case.pods:
        return _terminating(case, pods)
    if gang.phase is Phase.DRAINING:
        # The pod watch can lag, so the workload's own status must show the stop too.
        status = case.status
        if status.active or not (status.settled or case.settings.observe):
            return None
        if status.terminating > len(stuck):
            # It counts the pods of earlier attempts too, and nothing else would time those.
            if others := [pod for pod in case.all_pods if pod not in stuck]:
                return _terminating(case, others)
            if not case.due(Timer.STUCK) or _early_ms(case) > 0:
                return _unseen(case)
    names = sorted(pod.name for pod in stuck if belongs(pod, gang))
    if names and not isinstance(case.latest, f.PodsStuck):
        named = tuple(names[:_NAMED])
        return f.PodsStuck(**case.about, pods=named, count=len(names), backoff_ms=_yield_ms(case))
    return released(case)


def _yield_ms(case: Case) -> int | None:
    """Started again beside its stuck pods, a victim would be evicted as they go, for ever."""
    gang = case.gang
    preempted = gang.phase is Phase.DRAINING and gang.cause and gang.cause.type is Stop.PREEMPTED
    if not preempted or gang.inactive or not is_placed(gang.slices):
        return None
    earlier = dict(gang.stops).get(Stop.PREEMPTED, 1) - 1
    return STUCK_AFTER_MS << min(earlier, _MOST_DOUBLINGS)


def _terminating(case: Case, pods: list[PodSeen]) -> f.Fact | None:
    gang = case.gang
    if any(pod.gone_by_ms is None for pod in pods):
        return time_some(case) if gang.outcome == "Deleted" else None
    stuck_at_ms = _last_stuck_ms(pods)
    if stuck_at_ms > (gang.stuck_at_ms or 0) or gang.others_run_on:
        return f.PodsTerminating(**case.about, stuck_at_ms=stuck_at_ms)
    return None


def time_some(case: Case) -> f.Fact | None:
    """A deadline for the pods that terminate while their siblings run on."""
    stuck_at_ms = _last_stuck_ms(case.pods)
    if stuck_at_ms <= (case.gang.stuck_at_ms or 0):
        return None
    return f.PodsTerminating(**case.about, stuck_at_ms=stuck_at_ms, all_of_them=False)


def _last_stuck_ms(pods: list[PodSeen]) -> int:
    return max((p.gone_by_ms + STUCK_AFTER_MS for p in pods if p.gone_by_ms is not None), default=0)


def _unseen(case: Case) -> f.Fact | None:
    """It counts a terminating pod that we cannot tell is its own, which may never go."""
    if case.gang.stuck_at_ms is None:
        return f.PodsTerminating(**case.about, stuck_at_ms=case.now_ms + STUCK_AFTER_MS)
    if due := case.due(Timer.STUCK):
        return f.PodsTerminating(**case.about, stuck_at_ms=due.at_ms + _early_ms(case))
    return None


def _early_ms(case: Case) -> int:
    """How much of the minute since its stop is left, if the evictor's clock is ahead of ours."""
    return (case.gang.stopped_ms or 0) + STUCK_AFTER_MS - case.now_ms


def released(case: Case, latest_ms: int | None = None) -> f.Fact:
    """`latest_ms` is a time by which the attempt is known to have been over."""
    gang = case.gang
    evicted = (
        gang.stopped_ms is not None and gang.stopped_ms >= gang.admitted_ms and bool(gang.cause)
    )
    return f.GangReleased(**case.about, billing=case.returning((), latest_ms), evicted=evicted)
