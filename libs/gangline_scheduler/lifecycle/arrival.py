"""Which workloads become gangs."""

from gangline_scheduler.lifecycle.workload_edits import edited_spec
from gangline_scheduler.queues.eligibility import is_managed, resolve
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.facts import GangQueued
from gangline_schemas.inputs import GangSeen, GangStatus


def queued(state: SchedulerState, uid: str) -> GangQueued | None:
    seen = state.cache.gangs.get(uid)
    if seen is None or not is_managed(seen.ref.namespace, state.policies):
        return None
    # With no queue, only one that the hold has suspended is ours.
    if not (seen.spec.queue or seen.status.suspended or seen.status.stamp):
        return None
    if _is_over(seen.status) or _is_empty_group(state, seen) or state.cache.heir_of(uid):
        return None
    spec = edited_spec(state.cache, seen)
    return GangQueued(
        gang=uid,
        ref=seen.ref,
        attempt=0,
        created_ms=seen.created_ms,
        position=state.cache.first_offsets[uid],
        request=resolve(seen.ref.namespace, spec, seen.status.needed, state.capacity),
    )


def _is_over(status: GangStatus) -> bool:
    """Whether it has run, has no pod left, and only lacks the condition that says how it ended.

    A Job shows this between FailureTarget and Failed, when its gang may already be forgotten.
    """
    return status.started_ms is not None and not (status.evictable or status.active)


def _is_empty_group(state: SchedulerState, seen: GangSeen) -> bool:
    """A watcher that missed a group's end shows it as short of pods, which is nothing to adopt."""
    # A started pod that waits at its placement gate is not active, but is a member.
    if seen.ref.kind != "PodGroup" or state.cache.members.get(seen.uid):
        return False
    status = seen.status
    return not (status.suspended or status.active or status.terminating or status.awaiting_start)
