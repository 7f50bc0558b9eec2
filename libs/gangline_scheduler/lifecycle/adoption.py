"""The cluster is the truth: what runs without the log's knowledge is charged, never stopped.

The exception is a workload that we saw waiting, or that bears another's stamp, and that someone
started by hand.
"""

from collections.abc import Iterator

from gangline_ledger.charges import usage_of
from gangline_ledger.deadlines import is_stuck
from gangline_ledger.gang import ORPHAN_PREFIX
from gangline_scheduler.lifecycle import release
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.found_grant import found_grant
from gangline_scheduler.queues.eligibility import resolve
from gangline_scheduler.state.buffer import StepBuffer
from gangline_schemas import facts as f
from gangline_schemas.gangs import Constraints, GangSpec, PodSet, Ref
from gangline_schemas.inputs import PodSeen
from gangline_schemas.reasons import Cause, Stop


def found_running(ctx: GangContext) -> f.Fact | None:
    gang, status, stamp = ctx.gang, ctx.status, ctx.status.stamp
    if stamp and stamp.attempt > gang.attempt and (stamp.phase == "start" or not status.settled):
        return _adopt(ctx, stamp.attempt)
    if status.suspended:
        return None
    if stamp and stamp.order == (gang.attempt, False) and isinstance(ctx.latest, f.GangReleased):
        return _adopt(ctx, stamp.attempt)
    attempt = ctx.state.next_attempt(gang)
    trusted = isinstance(ctx.latest, f.GangQueued) and not status.copied and stamp is None
    if trusted or not status.evictable or ctx.state.pause():
        return _adopt(ctx, attempt)
    cause = Cause(type=Stop.NOT_ADMITTED)
    return f.StopOrdered(gang=gang.uid, ref=gang.ref, attempt=attempt, cause=cause)


def overtaken(ctx: GangContext) -> f.Fact | None:
    """The workload shows a later attempt than the log, which must have been restored."""
    stamp = ctx.status.stamp
    if stamp is None or stamp.attempt <= ctx.gang.attempt:
        return None
    # The later attempt is billed from its own start, so this one must not run on past it.
    return release.released(ctx, latest_ms=ctx.status.started_ms)


def started_by_another_log(ctx: GangContext) -> f.Fact | None:
    """A start that was on its way when the last log was lost. It is adopted with its own grant."""
    gang, status = ctx.gang, ctx.status
    started = status.stamp and status.stamp.order == (gang.attempt, False) and not status.suspended
    if started and status.grant and usage_of(status.grant.slices) != usage_of(gang.slices):
        return release.released(ctx)
    return None


def orphan_facts(step: StepBuffer, pod: PodSeen) -> Iterator[f.Fact]:
    """Charge a pod that appeared late or outlived its gang, as a gang that has already ended."""
    state, member, uid = step.state, pod.member, ORPHAN_PREFIX + pod.uid
    if member is None or member.attempt is None or not member.queue or uid in state.ledger.gangs:
        return
    owner = state.ledger.gangs.get(member.gang)
    stuck = is_stuck(pod, max(step.now_ms, state.cache.stuck_ms))
    if stuck or (owner and owner.grant and owner.owns(pod)):
        return
    constraints = Constraints(node_selector=member.node_selector)
    pod_set = PodSet(name=member.pod_set, count=1, shape=pod.shape, constraints=constraints)
    spec = GangSpec(queue=member.queue, pod_sets=(pod_set,))
    request = resolve(pod.namespace, spec, {}, state.capacity)
    if request.cluster_queue is None:
        return
    ref = Ref(kind="Pod", namespace=pod.namespace, name=pod.name)
    about = f.About(gang=uid, ref=ref, attempt=member.attempt)
    yield f.GangQueued(**about, created_ms=pod.created_ms, position=0, request=request)
    gang = state.ledger.gangs[uid]
    grant = found_grant(state, gang, None, [pod])
    yield f.GangAdopted(**about, grant=grant, billing=step.billing(gang, grant.slices))
    yield f.GangEnded(**about, outcome="Stray")


def _adopt(ctx: GangContext, attempt: int) -> f.Fact:
    state, gang, status = ctx.state, ctx.gang, ctx.status
    pods = [pod for pod in ctx.all_pods if pod.member and pod.member.attempt in (None, attempt)]
    left = status.grant if status.stamp and status.stamp.attempt == attempt else None
    grant = found_grant(state, gang, left, pods)
    since_ms = min(status.started_ms or ctx.now_ms, ctx.now_ms)
    billing = ctx.step.billing(gang, grant.slices, grant.cluster_queue, since_ms)
    return f.GangAdopted(gang=gang.uid, ref=gang.ref, attempt=attempt, grant=grant, billing=billing)
