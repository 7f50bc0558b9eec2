"""Readiness, and what each deadline means when the evictor reports it."""

from gangline_admission.core.rules.case import Case
from gangline_ledger.deadlines import (
    TIMEOUTS,
    backoff_ms,
    timeout_ms,
    times_out_only_without_a_node,
)
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas.inputs import Timer
from gangline_schemas.reasons import Cause, Deactivation, Reason, Stop, Wait

_STOPS = {
    Timer.UNSCHEDULED: Stop.UNSCHEDULED_TIMEOUT,
    Timer.READY: Stop.READY_TIMEOUT,
    Timer.RECOVERY: Stop.RECOVERY_TIMEOUT,
}


def readiness(case: Case) -> f.Fact | None:
    # One that can never be evicted has no timeout to run, and must not hold others up.
    ready = case.status.ready or not case.status.evictable
    if ready == (case.gang.phase is Phase.RUNNING):
        return None
    if case.gang.proposed:
        return f.StopWithdrawn(**case.about)
    return f.GangReady(**case.about) if ready else f.GangUnready(**case.about)


def scheduled(case: Case) -> f.Fact | None:
    """Note when its pods have nodes, where a timeout depends on that."""
    gang = case.gang
    spared = gang.phase is Phase.RECOVERING and times_out_only_without_a_node(gang)
    starting = gang.phase is Phase.STARTING and case.settings.readiness.unscheduled_timeout_ms
    if not (spared or (starting and not gang.scheduled)):
        return None
    bound = sum(pod.node is not None and pod.gone_by_ms is None for pod in case.pods)
    needed = sum(case.status.needed.values())
    if gang.scheduled == (bound >= (min(needed, 1) if spared else needed)):
        return None
    return f.GangUnready(**case.about) if gang.scheduled else f.GangScheduled(**case.about)


def timed_out(case: Case) -> f.Fact | None:
    gang, settings = case.gang, case.settings.readiness
    due = case.due(*TIMEOUTS)
    if due is None:
        return f.StopWithdrawn(**case.about) if gang.proposed else None
    if gang.proposed and gang.cause and gang.cause.type is _STOPS[due.timer]:
        return None
    pods = case.pods
    bound, needed = sum(pod.node is not None for pod in pods), sum(case.status.needed.values())
    cause = Cause(
        type=_STOPS[due.timer],
        detail=f"{bound} of {needed} had a node" if pods else None,
        timeout_ms=timeout_ms(gang, due.timer, settings),
        backoff_ms=backoff_ms(gang, settings) if due.backoff_ms is None else due.backoff_ms,
    )
    return f.StopProposed(**case.about, cause=cause)


def out_of_time(case: Case) -> f.Fact | None:
    return deactivate(case, "MaximumExecutionTimeExceeded") if case.due(Timer.EXECUTION) else None


def out_of_retries(case: Case) -> f.Fact | None:
    limit, gang = case.settings.readiness.backoff_limit, case.gang
    spent = limit is not None and gang.requeue_at_ms is not None and gang.failures > limit
    return deactivate(case, "RequeuingLimitExceeded") if spent else None


def owner_backs_off(case: Case) -> f.Fact | None:
    """A pod waits out the backoff, and shares the retries, of those that its owner made before."""
    gang, limit = case.gang, case.settings.readiness.backoff_limit
    shared = case.books.ledger.backoffs.of(gang)
    if shared is None or gang.inactive or gang.reservation:
        return None
    if limit is not None and shared.failures > limit:
        return deactivate(case, "RequeuingLimitExceeded")
    if shared.until_ms <= max(
        case.notes.now_ms(case.now_ms, Timer.BACKOFF), gang.requeue_at_ms or 0
    ):
        return None
    reason = Reason(type=Wait.BACKOFF, count=shared.failures, until_ms=shared.until_ms)
    return f.GangDeferred(**case.about, reason=reason)


def backoff_over(case: Case) -> f.Fact | None:
    return f.GangRequeued(**case.about, after="Backoff") if case.due(Timer.BACKOFF) else None


def waited_too_long(case: Case) -> f.Fact | None:
    """Asked after the admission cycle, so that our own outage never costs a gang its turn."""
    due = case.due(Timer.STARTING, Timer.REQUEUE)
    if due is None:
        return None
    starting = due.timer is Timer.STARTING
    if case.gang.retries < case.gang.request.spec.options.max_retries:
        return f.GangRequeued(
            **case.about, after="StartingTimeout" if starting else "RequeueTimeout"
        )
    return deactivate(case, "StartingTimeout" if starting else "RequeueTimeout")


def deactivate(case: Case, why: Deactivation) -> f.Fact:
    return f.GangDeactivated(**case.about, why=why, release=case.status.release)
