"""Readiness, and what each deadline means when the evictor reports it."""

from typing import Literal

from gangline_ledger import deadlines
from gangline_ledger.gang import Phase
from gangline_scheduler.lifecycle import growth
from gangline_scheduler.lifecycle.context import GangContext
from gangline_schemas import facts as f
from gangline_schemas.inputs import PodSeen, Timer
from gangline_schemas.kinds import READY_WITH_PODS
from gangline_schemas.reasons import Cause, Deactivation, Reason, Stop, Wait

# A gang that stays ready for this long after a crash has its whole recovery timeout again.
_STEADY_MS = 60_000
_STOPS = {
    Timer.UNSCHEDULED: Stop.UNSCHEDULED_TIMEOUT,
    Timer.READY: Stop.READY_TIMEOUT,
    Timer.RECOVERY: Stop.RECOVERY_TIMEOUT,
}


def readiness(ctx: GangContext) -> f.Fact | None:
    # One that can never be evicted has no timeout to run, and must not hold others up.
    ready = ctx.status.ready or not ctx.status.evictable or growth.has_enough_ready(ctx)
    if ready == (ctx.gang.phase is Phase.RUNNING):
        return None
    if ctx.gang.proposed:
        return f.StopWithdrawn(**ctx.about)
    gang, since_ms = ctx.gang, ctx.now_ms - ctx.gang.clock_ms
    if ready:
        crashed = gang.phase is Phase.RECOVERING and _has_crashed(ctx)
        return f.GangReady(**ctx.about, unready_ms=since_ms if crashed else None)
    if _pods_are_well(ctx):
        return None
    unready_ms = gang.unready_ms if since_ms < _STEADY_MS and _has_crashed(ctx) else None
    return f.GangUnready(**ctx.about, detail=ctx.state.cache.troubles(gang), unready_ms=unready_ms)


def _pods_are_well(ctx: GangContext) -> bool:
    """A controller counts a pod that has exited well as unready, until its phase follows."""
    pods, needed = ctx.pods, sum(ctx.status.needed.values())
    # Once the workload has counted its last pod out and still needs one, that one is missing.
    finishing = bool(ctx.notes.finishing and (pods or ctx.status.active or not needed))
    enough = len(pods) >= max(1, needed) or finishing
    return enough and all(pod.health and pod.health.ready and not pod.gone_by_ms for pod in pods)


def _has_all_its_pods_well(ctx: GangContext) -> bool:
    return len(ctx.pods) >= sum(ctx.status.needed.values()) and _pods_are_well(ctx)


def _has_crashed(ctx: GangContext) -> bool:
    exits = (each for each in ctx.notes.failures or () if each.attempt == ctx.gang.attempt)
    restarted = any(pod.health and pod.health.restarts for pod in ctx.pods)
    return restarted or any(each.health.exit_code for each in exits)


def scheduled(ctx: GangContext) -> f.Fact | None:
    """Note when its pods have nodes, where a timeout depends on that."""
    gang = ctx.gang
    spared = gang.phase is Phase.RECOVERING and deadlines.times_out_only_without_a_node(gang)
    starting = gang.phase is Phase.STARTING and ctx.settings.readiness.unscheduled_timeout_ms
    if not (spared or (starting and not gang.scheduled)):
        return None
    bound = sum(pod.node is not None and pod.gone_by_ms is None for pod in ctx.pods)
    needed = growth.required(ctx).total()
    if gang.scheduled == (bound >= (min(needed, 1) if spared else needed)):
        return None
    return f.GangUnready(**ctx.about) if gang.scheduled else f.GangScheduled(**ctx.about)


def timed_out(ctx: GangContext) -> f.Fact | None:
    gang, settings = ctx.gang, ctx.settings.readiness
    due = ctx.due(*deadlines.TIMEOUTS)
    is_up = due and gang.ref.kind in READY_WITH_PODS and _has_all_its_pods_well(ctx)
    if due is None or is_up:
        return f.StopWithdrawn(**ctx.about) if gang.proposed else None
    if gang.proposed and gang.cause and gang.cause.type is _STOPS[due.timer]:
        return None
    pods, allowed_ms = ctx.pods, deadlines.timeout_ms(gang, due.timer, settings) or 0
    given_ms = allowed_ms + (gang.extended_ms or 0)
    if given_ms < settings.max_timeout_ms and _awaits_nodes(pods):
        by_ms = min(allowed_ms, settings.max_timeout_ms - given_ms)
        return f.TimeoutExtended(**ctx.about, by_ms=by_ms)
    bound, needed = sum(pod.node is not None for pod in pods), growth.required(ctx).total()
    found = f"{bound} of {needed} had a node" if pods else None, ctx.state.cache.troubles(gang)
    cause = Cause(
        type=_STOPS[due.timer],
        detail="; ".join(filter(None, found)) or None,
        timeout_ms=given_ms,
        backoff_ms=deadlines.backoff_ms(gang, settings)
        if due.backoff_ms is None
        else due.backoff_ms,
    )
    return f.StopProposed(**ctx.about, cause=cause)


def _awaits_nodes(pods: list[PodSeen]) -> bool:
    """Evicted now, it would see the new nodes removed, and its next attempt would start cold."""
    healths = [pod.health for pod in pods if pod.health]
    broken = any(each.reason not in (None, "Unschedulable") for each in healths)
    return not broken and any(each.scale_up for each in healths)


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
