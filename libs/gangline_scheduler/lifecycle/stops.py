"""Starts and stops: seeing our own on the workload, and the reasons to order a stop."""

from gangline_ledger.deadlines import backoff_ms
from gangline_ledger.gang import Phase
from gangline_scheduler.capacity.nodes.views import CORDON
from gangline_scheduler.lifecycle import release
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.queues.eligibility import local_queue
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas import facts as f
from gangline_schemas.inputs import GangStatus, NodeSeen
from gangline_schemas.matching import Taint, untolerated
from gangline_schemas.policy import ClusterQueue, Settings
from gangline_schemas.reasons import Cause, Stop


def start_seen(ctx: GangContext) -> f.Fact | None:
    stamp, gang = ctx.status.stamp, ctx.gang
    if stamp is None or stamp.order != (gang.attempt, False):
        return None
    # Kubernetes' own start time, which is in whole seconds, unless it is an earlier attempt's.
    started_ms = ctx.status.started_ms
    if started_ms is None or started_ms + 1000 <= gang.admitted_ms:
        started_ms = ctx.now_ms
    return f.GangStarted(**ctx.about, started_ms=min(started_ms, ctx.now_ms))


def started_by_another(ctx: GangContext) -> f.Fact | None:
    return ctx.stop(Stop.NOT_ADMITTED) if jumped_the_start(ctx.status, ctx.state) else None


def jumped_the_start(status: GangStatus, state: SchedulerState) -> bool:
    """Unsuspended before our start, it has neither its flavor nor its gate, so it starts over."""
    return not status.suspended and status.evictable and not state.pause()


def stop_seen(ctx: GangContext) -> f.Fact | None:
    stamp = ctx.status.stamp
    stamped = stamp is not None and stamp.order == (ctx.gang.attempt, True)
    if not (stamped or (ctx.settings.observe and ctx.status.suspended)):
        return None
    return f.GangStopped(**ctx.about, cause=ctx.gang.cause or Cause(type=Stop.SUSPENDED))


def suspended_by_another(ctx: GangContext) -> f.Fact | None:
    if not ctx.status.suspended:
        return None
    # A pod group looks suspended once it has lost the only pods that its start had reached.
    if (reason := ctx.seen.spec.inadmissible) and reason.type == "Incomplete":
        return ctx.stop(Stop.SPEC_CHANGED, reason.message)
    return ctx.stop(Stop.SUSPENDED)


def deactivated(ctx: GangContext) -> f.Fact | None:
    return ctx.stop(Stop.DEACTIVATED) if ctx.gang.inactive else None


def queue_drains(ctx: GangContext) -> f.Fact | None:
    gang, policies = ctx.gang, ctx.state.policies
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    if queue and queue.stop_policy == "HoldAndDrain":
        return ctx.stop(Stop.CLUSTER_QUEUE_STOPPED)
    local = local_queue(gang.ref.namespace, gang.request.spec, policies)
    if local and local.stop_policy == "HoldAndDrain":
        return ctx.stop(Stop.LOCAL_QUEUE_STOPPED)
    return None


def write_refused(ctx: GangContext) -> f.Fact | None:
    refusal, gang = ctx.notes.refusal, ctx.gang
    # Once the start or the pins have gone through after all, an old refusal means nothing.
    written = gang.started_ms is not None and not gang.pins
    if refusal is None or refusal.attempt != gang.attempt or written:
        return None
    return ctx.stop(Stop.FAILED_TO_START, refusal.message, backoff_ms(gang, ctx.settings.readiness))


def no_longer_evictable(ctx: GangContext) -> f.Fact | None:
    harmful = not (ctx.status.evictable or ctx.status.suspended)
    if harmful and ctx.gang.grant is None:
        return release.released(ctx)  # It waits again, and so is adopted.
    return f.StopWithdrawn(**ctx.about) if harmful and ctx.gang.phase is Phase.STOPPING else None


def drain_taints(node: NodeSeen, settings: Settings) -> list[Taint]:
    taints = [taint for taint in node.taints if taint.key in settings.drain_taints]
    return [*taints, CORDON] if node.cordoned and settings.drain_on_cordon else taints


def node_drains(ctx: GangContext) -> f.Fact | None:
    """Stop the whole gang before it loses a pod, unless its pods could come straight back."""
    settings, gang = ctx.settings, ctx.gang
    if not (settings.drain_on_cordon or settings.drain_taints):
        return None
    constraints = {pod_set.name: pod_set.constraints for pod_set in gang.request.spec.pod_sets}
    added = tuple(toleration for piece in gang.slices for toleration in piece.tolerations)
    for pod in ctx.pods:
        node = ctx.state.cache.nodes.get(pod.node or "")
        own = constraints.get(pod.member.pod_set) if pod.member else None
        if node is None or own is None or own.node_name:
            continue
        if taint := untolerated(drain_taints(node, settings), own.tolerations + added):
            return ctx.stop(Stop.NODE_DRAINING, f"{node.name} has {taint.key}")
    return None
