"""Readiness, and what each deadline means when the evictor reports it."""

from typing import Literal

from gangline_ledger import deadlines
from gangline_ledger.gang import Phase
from gangline_scheduler.lifecycle.context import GangContext
from gangline_schemas import facts as f
from gangline_schemas.inputs import Timer
from gangline_schemas.reasons import Cause, Deactivation, Reason, Stop, Wait

_STOPS = {
    Timer.UNSCHEDULED: Stop.UNSCHEDULED_TIMEOUT,
    Timer.READY: Stop.READY_TIMEOUT,
    Timer.RECOVERY: Stop.RECOVERY_TIMEOUT,
}


def readiness(ctx: GangContext) -> f.Fact | None:
    # One that can never be evicted has no timeout to run, and must not hold others up.
    ready = ctx.status.ready or not ctx.status.evictable
    if ready == (ctx.gang.phase is Phase.RUNNING):
        return None
    if ctx.gang.proposed:
        return f.StopWithdrawn(**ctx.about)
    return f.GangReady(**ctx.about) if ready else f.GangUnready(**ctx.about)


def scheduled(ctx: GangContext) -> f.Fact | None:
    """Note when its pods have nodes, where a timeout depends on that."""
    gang = ctx.gang
    spared = gang.phase is Phase.RECOVERING and deadlines.times_out_only_without_a_node(gang)
    starting = gang.phase is Phase.STARTING and ctx.settings.readiness.unscheduled_timeout_ms
    if not (spared or (starting and not gang.scheduled)):
        return None
    bound = sum(pod.node is not None and pod.gone_by_ms is None for pod in ctx.pods)
    needed = sum(ctx.status.needed.values())
    if gang.scheduled == (bound >= (min(needed, 1) if spared else needed)):
        return None
    return f.GangUnready(**ctx.about) if gang.scheduled else f.GangScheduled(**ctx.about)


def timed_out(ctx: GangContext) -> f.Fact | None:
    gang, settings = ctx.gang, ctx.settings.readiness
    due = ctx.due(*deadlines.TIMEOUTS)
    if due is None:
        return f.StopWithdrawn(**ctx.about) if gang.proposed else None
    if gang.proposed and gang.cause and gang.cause.type is _STOPS[due.timer]:
        return None
    pods = ctx.pods
    bound, needed = sum(pod.node is not None for pod in pods), sum(ctx.status.needed.values())
    cause = Cause(
        type=_STOPS[due.timer],
        detail=f"{bound} of {needed} had a node" if pods else None,
        timeout_ms=deadlines.timeout_ms(gang, due.timer, settings),
        backoff_ms=deadlines.backoff_ms(gang, settings)
        if due.backoff_ms is None
        else due.backoff_ms,
    )
    return f.StopProposed(**ctx.about, cause=cause)


def out_of_time(ctx: GangContext) -> f.Fact | None:
    return deactivate(ctx, "MaximumExecutionTimeExceeded") if ctx.due(Timer.EXECUTION) else None


def out_of_retries(ctx: GangContext) -> f.Fact | None:
    limit, gang = ctx.settings.readiness.backoff_limit, ctx.gang
    spent = limit is not None and gang.requeue_at_ms is not None and gang.failures > limit
    return deactivate(ctx, "RequeuingLimitExceeded") if spent else None


def owner_backs_off(ctx: GangContext) -> f.Fact | None:
    """A pod waits out the backoff, and shares the retries, of those that its owner made before."""
    gang, limit = ctx.gang, ctx.settings.readiness.backoff_limit
    shared = ctx.state.ledger.backoffs.of(gang)
    if shared is None or gang.inactive or gang.reservation:
        return None
    if limit is not None and shared.failures > limit:
        return deactivate(ctx, "RequeuingLimitExceeded")
    if shared.until_ms <= max(ctx.notes.now_ms(ctx.now_ms, Timer.BACKOFF), gang.requeue_at_ms or 0):
        return None
    reason = Reason(type=Wait.BACKOFF, count=shared.failures, until_ms=shared.until_ms)
    return f.GangDeferred(**ctx.about, reason=reason)


def backoff_over(ctx: GangContext) -> f.Fact | None:
    return f.GangRequeued(**ctx.about, after="Backoff") if ctx.due(Timer.BACKOFF) else None


def waited_too_long(ctx: GangContext) -> f.Fact | None:
    """Asked after the admission cycle, so that our own outage never costs a gang its turn."""
    due = ctx.due(Timer.STARTING, Timer.REQUEUE)
    if due is None:
        return None
    why: Literal["StartingTimeout", "RequeueTimeout"]
    why = "StartingTimeout" if due.timer is Timer.STARTING else "RequeueTimeout"
    if ctx.gang.retries < ctx.gang.request.spec.options.max_retries:
        return f.GangRequeued(**ctx.about, after=why)
    return deactivate(ctx, why)


def deactivate(ctx: GangContext, why: Deactivation) -> f.Fact:
    return f.GangDeactivated(**ctx.about, why=why, release=ctx.status.release)
