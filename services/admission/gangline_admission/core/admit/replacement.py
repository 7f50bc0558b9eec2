"""Moving a gang that has run long enough on fallback capacity to better capacity."""

from collections.abc import Sequence

from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.blocking import BlockAdmission
from gangline_admission.core.admit.flavors import flavor_order
from gangline_admission.core.admit.nomination import Nominator
from gangline_admission.core.admit.verdict import Nomination
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.books import Books, about
from gangline_admission.core.quota import Queue
from gangline_admission.core.suppose import Suppose
from gangline_ledger.gang import Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Cause, Stop


def replace_if_better(books: Books, scene: Scene, gang: Gang) -> None:
    """Only for capacity that is free, and only ever forwards in the gang's order of flavors."""
    if gang.phase is not Phase.RUNNING or not scene.can_remove(gang) or books.barrier(gang):
        return
    # One that was adopted before its LocalQueue existed is in no ClusterQueue.
    queue = books.capacity.forest.queues.get(gang.request.cluster_queue or "")
    if queue is None or queue.name != gang.cluster_queue:
        return
    if not (present := _distance(gang, queue, gang.slices)):
        return
    nomination = _whole(scene, gang, queue, without=[gang])
    if nomination is None or (distance := _distance(gang, queue, nomination.slices)) >= present:
        return
    guard = Bookings(scene, books.lines).prepare(gang, queue)
    if guard and guard(nomination.slices, ()):
        return
    if BlockAdmission(books, scene).blockers(gang, nomination.slices, [gang]):
        return
    # An ended gang's pods go one by one, and a restart for the first would miss the rest.
    holders = (other for name in books.capacity.holders for other in books.capacity.holding(name))
    ended = [other for other in holders if other.phase is Phase.ENDING and not other.going]
    soon = _whole(scene, gang, queue, without=[gang, *ended]) if ended else None
    if soon and _distance(gang, queue, soon.slices) < distance:
        return
    grant = nomination.grant(gang, queue)
    books.record(f.CapacityReserved(**about(gang), grant=grant, victims=(gang.uid,)))
    books.record(f.StopOrdered(**about(gang), cause=Cause(type=Stop.REPLACED)))
    scene.add_reservation(gang, grant)
    scene.planning.remove(gang)


def _whole(scene: Scene, gang: Gang, queue: Queue, without: Sequence[Gang]) -> Nomination | None:
    """Where it would go, if it could keep all its pods."""
    with Suppose(scene.capacity, without):
        nomination = Nominator(scene, gang, queue, preempt=False).nominate()
    pods, present = (sum(p.count for p in slices) for slices in (nomination.slices, gang.slices))
    return nomination if nomination.viable and pods >= present else None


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
