"""Quota is held until an attempt's pods are gone, and returned exactly once."""

from gangline_ledger.deadlines import STUCK_AFTER_MS, deadlines
from gangline_ledger.gang import Gang, Phase
from gangline_scheduler.capacity.capacity import is_placed
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.queues.eligibility import is_managed
from gangline_schemas import facts as f
from gangline_schemas.inputs import PodSeen, Timer
from gangline_schemas.reasons import Stop

_NAMED = 10
_MOST_DOUBLINGS = 6


def ended(ctx: GangContext) -> f.Fact | None:
    gang = ctx.gang
    status = ctx.notes.last_status if ctx.deleted else ctx.status
    if status and (status.outcome or ctx.deleted):
        ran = status.stamp and status.stamp.order == (gang.attempt, False)
        if gang.phase is Phase.ADMITTED and ran and status.started_ms:
            # It came and went before its start was seen, and is billed all the same.
            return f.GangStarted(**ctx.about, started_ms=min(status.started_ms, ctx.now_ms))
        if status.outcome:
            detail = ctx.state.cache.troubles(gang) if status.outcome == "Failed" else None
            return f.GangEnded(
                **ctx.about, outcome=status.outcome, finished_ms=status.finished_ms, detail=detail
            )
    if ctx.deleted or (
        gang.phase is Phase.WAITING and not is_managed(gang.ref.namespace, ctx.state.policies)
    ):
        return f.GangEnded(**ctx.about, outcome="Deleted")
    return None


def pods_left_over(ctx: GangContext) -> f.Fact | None:
    """Some operators leave a finished job's workers running, which would hold quota for ever."""
    running = sum(pod.gone_by_ms is None for pod in ctx.pods)
    due = running and ctx.due(Timer.CLEANUP)
    return f.CleanupOrdered(**ctx.about, count=running) if due else None


def pods_gone(ctx: GangContext) -> f.Fact | None:
    gang, stuck = ctx.gang, ctx.stuck_pods
    if pods := ctx.pods:
        return _terminating(ctx, pods)
    if gang.phase is Phase.DRAINING:
        # The pod watch can lag, so the workload's own status must show the stop too.
        status = ctx.status
        if status.active or not (status.settled or ctx.settings.observe):
            return None
        if status.terminating > len(stuck):
            # It counts the pods of earlier attempts too, and nothing else would time those.
            if others := [pod for pod in ctx.all_pods if pod not in stuck]:
                return _terminating(ctx, others)
            if not ctx.due(Timer.STUCK) or _early_ms(ctx) > 0:
                return _unseen(ctx)
    names = sorted(pod.name for pod in stuck if gang.owns(pod))
    if names and not isinstance(ctx.latest, f.PodsStuck):
        named = tuple(names[:_NAMED])
        return f.PodsStuck(**ctx.about, pods=named, count=len(names), backoff_ms=_yield_ms(ctx))
    return released(ctx)


def _yield_ms(ctx: GangContext) -> int | None:
    """Started again beside its stuck pods, a victim would be evicted as they go, for ever."""
    gang = ctx.gang
    preempted = gang.phase is Phase.DRAINING and gang.cause and gang.cause.type is Stop.PREEMPTED
    if not preempted or gang.inactive or not is_placed(gang.slices):
        return None
    earlier = max(gang.times_preempted - 1, 0)
    return STUCK_AFTER_MS << min(earlier, _MOST_DOUBLINGS)


def _terminating(ctx: GangContext, pods: list[PodSeen]) -> f.Fact | None:
    gang = ctx.gang
    if any(pod.gone_by_ms is None for pod in pods):
        if gang.outcome and _is_victim(gang):
            return _not_yet_collected(ctx, pods)
        return time_some(ctx) if gang.outcome == "Deleted" else None
    stuck_at_ms = _last_stuck_ms(pods)
    if stuck_at_ms > (gang.stuck_at_ms or 0) or gang.others_run_on:
        return f.PodsTerminating(**ctx.about, stuck_at_ms=stuck_at_ms)
    return None


def _is_victim(gang: Gang) -> bool:
    return bool(gang.shrinking or (gang.cause and gang.cause.type is Stop.PREEMPTED))


def _not_yet_collected(ctx: GangContext, pods: list[PodSeen]) -> f.Fact | None:
    """An ended victim's pods count as going for a while, or its preemptor would lose its room."""
    gang = ctx.gang
    if isinstance(ctx.latest, f.GangEnded):
        deleted_ms = max(ctx.now_ms, deadlines(gang, ctx.state.policies).get(Timer.CLEANUP, 0))
        return f.PodsTerminating(**ctx.about, stuck_at_ms=deleted_ms + STUCK_AFTER_MS)
    if not gang.going:
        return time_some(ctx)
    at_ms = max(gang.stuck_at_ms or 0, _last_stuck_ms(pods))
    orphaned = f.PodsTerminating(**ctx.about, stuck_at_ms=at_ms, all_of_them=False)
    return orphaned if ctx.due(Timer.STUCK) else None


def time_some(ctx: GangContext) -> f.Fact | None:
    """A deadline for the pods that terminate while their siblings run on."""
    stuck_at_ms = _last_stuck_ms(ctx.pods)
    if stuck_at_ms <= (ctx.gang.stuck_at_ms or 0):
        return None
    return f.PodsTerminating(**ctx.about, stuck_at_ms=stuck_at_ms, all_of_them=False)


def _last_stuck_ms(pods: list[PodSeen]) -> int:
    return max((p.gone_by_ms + STUCK_AFTER_MS for p in pods if p.gone_by_ms is not None), default=0)


def _unseen(ctx: GangContext) -> f.Fact | None:
    """A deadline for a terminating pod that the workload counts and that we cannot identify."""
    if ctx.gang.stuck_at_ms is None:
        return f.PodsTerminating(**ctx.about, stuck_at_ms=ctx.now_ms + STUCK_AFTER_MS)
    if due := ctx.due(Timer.STUCK):
        return f.PodsTerminating(**ctx.about, stuck_at_ms=due.at_ms + _early_ms(ctx))
    return None


def _early_ms(ctx: GangContext) -> int:
    """How much of the minute since its stop is left, if the evictor's clock is ahead of ours."""
    return (ctx.gang.stopped_ms or 0) + STUCK_AFTER_MS - ctx.now_ms


def released(ctx: GangContext, latest_ms: int | None = None) -> f.Fact:
    """`latest_ms` is a time by which the attempt is known to have been over."""
    gang = ctx.gang
    stopped = gang.stopped_ms is not None and gang.stopped_ms >= gang.admitted_ms
    evicted = stopped and bool(gang.cause)
    return f.GangReleased(**ctx.about, billing=ctx.returning((), latest_ms), evicted=evicted)
