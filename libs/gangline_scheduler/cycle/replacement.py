"""Moving a gang that has run long enough on fallback capacity to better capacity."""

from collections.abc import Sequence

from gangline_ledger.gang import Gang, Phase
from gangline_scheduler.assign.assignment import Assignment
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.assign.flavors import flavor_order
from gangline_scheduler.capacity.capacity import pods_in
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.blocking import BlockAdmission
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Cause, Stop


def replace_if_better(step: StepBuffer, snapshot: Snapshot, gang: Gang) -> None:
    """Only for capacity that is free, and only ever forwards in the gang's order of flavors."""
    state = step.state
    removable = gang.phase is Phase.RUNNING and snapshot.can_remove(gang)
    if not removable or gang.growth or gang.shrinking or state.inadmissible_reason(gang):
        return
    # Its own stuck pods would hold the nodes that it counts on, each time anew.
    if gang.stuck_in_a_move:
        return
    # One that was adopted before its LocalQueue existed is in no ClusterQueue.
    queue = state.capacity.trees.queues.get(gang.request.cluster_queue or "")
    if queue is None or queue.name != gang.cluster_queue:
        return
    if not (present := _distance(gang, queue, gang.slices)):
        return
    assignment = _whole(snapshot, gang, queue, without=[gang])
    if assignment is None or (distance := _distance(gang, queue, assignment.slices)) >= present:
        return
    check = Bookings(snapshot, state.pending).prepare(gang, queue)
    if check and check(assignment.slices, ()):
        return
    if BlockAdmission(state, snapshot).blockers(gang, assignment.slices, [gang]):
        return
    # An ended gang's pods go one by one, and a restart for the first would miss the rest.
    holders = (other for name in state.capacity.holders for other in state.capacity.holding(name))
    ended = [other for other in holders if other.phase is Phase.ENDING and not other.going]
    soon = _whole(snapshot, gang, queue, without=[gang, *ended]) if ended else None
    if soon and _distance(gang, queue, soon.slices) < distance:
        return
    grant = assignment.grant(gang, queue)
    step.record(f.CapacityReserved(**gang.about, grant=grant, victims=(gang.uid,)))
    step.record(f.StopOrdered(**gang.about, cause=Cause(type=Stop.REPLACED)))
    snapshot.add_reservation(gang, grant)
    snapshot.planning.remove(gang)


def _whole(
    snapshot: Snapshot, gang: Gang, queue: Queue, without: Sequence[Gang]
) -> Assignment | None:
    """Where it would go, if it could keep all its pods."""
    with Overlay(snapshot.capacity, without):
        assignment = FlavorAssigner(snapshot, gang, queue, preempt=False).assign()
    whole = pods_in(assignment.slices) >= pods_in(gang.slices)
    return assignment if assignment.viable and whole else None


def _distance(gang: Gang, queue: Queue, slices: Sequence[Slice]) -> int:
    """How far its pods are from their first choice of flavor, in all."""
    ranks = {
        name: rank
        for group in queue.policy.groups
        for rank, name in enumerate(flavor_order(gang, group)[0])
    }
    return sum(
        piece.count * ranks.get(name, len(ranks))
        for piece in slices
        for name in set(piece.flavors.values())
    )
