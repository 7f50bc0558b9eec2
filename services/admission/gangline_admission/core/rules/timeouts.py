"""Readiness, and what each deadline means when the evictor reports it."""

from gangline_admission.core.rules.case import Case
from gangline_ledger.deadlines import TIMEOUTS, backoff_ms, timeout_ms
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas.inputs import Timer
from gangline_schemas.reasons import Cause, Deactivation, Stop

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
    if case.gang.scheduled or not case.settings.readiness.unscheduled_timeout_ms:
        return None
    bound = sum(pod.node is not None for pod in case.pods)
    enough = bound >= sum(case.status.needed.values())
    return f.GangScheduled(**case.about) if enough else None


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
