"""The flavors that a running gang may grow on, and whether its request may join the queue."""

from collections.abc import Iterator

from gangline_ledger.charges import pod_counts, usage_of
from gangline_ledger.checks import checked_counts
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.quota import CohortTrees, Queue
from gangline_schemas.facts import Demand
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Shortfall, Wait


def admitted_slices(gang: Gang, pod_set: str) -> list[Slice]:
    """Its templates select the flavors of these, so its new pods can run on no others."""
    return [
        piece for piece in (gang.grant.slices if gang.grant else ()) if piece.pod_set == pod_set
    ]


def growth_refusal(gang: Gang, trees: CohortTrees) -> Reason | None:
    """Why a request for more pods stays out of the queue, where it could block it for ever."""
    if gang.growth is None or gang.reservation:
        return None
    queue = trees.queues.get(gang.cluster_queue or "")
    if queue is None:
        detail = "it was not admitted by a ClusterQueue that exists; stop it to queue it again"
        return Reason(type=Wait.QUEUE_MISSING, detail=detail)
    if outgrows_its_checks(gang):
        detail = (
            "its admission checks passed for fewer pods; to have them asked about this size, "
            "run `gangline hold` and then `gangline release`"
        )
        return Reason(type=Wait.ADMISSION_CHECK, detail=detail)
    shortfalls: list[Shortfall] = []
    for pod_set, demand in zip(gang.request.spec.pod_sets, gang.growth.demands, strict=True):
        if demand.count:
            if not (found := _beyond_limits(gang, queue, pod_set.name, demand)):
                return None
            shortfalls += found
    return Reason(type=Wait.NEVER_FITS, shortfalls=tuple(shortfalls))


def outgrows_its_checks(gang: Gang) -> bool:
    if not (gang.checks and gang.grant and gang.growth):
        return False
    checked, held = checked_counts(gang), pod_counts(gang.slices)
    asked = zip(gang.request.spec.pod_sets, gang.growth.demands, strict=True)
    return any(held[each.name] + demand.count > checked[each.name] for each, demand in asked)


def _beyond_limits(gang: Gang, queue: Queue, pod_set: str, demand: Demand) -> list[Shortfall]:
    """The limits that the pods which it has and the fewest that it asks for would pass together."""
    held, pods = usage_of(gang.slices), demand.min_count or demand.count
    shortfalls, possible = list[Shortfall](), 0
    for flavors in _options(gang, pod_set):
        room = pods
        for resource, flavor in flavors.items():
            pair, each = (flavor, resource), demand.charged.get(resource, 0)
            has, limit = held.get(pair, 0), queue.potential(pair) if pair in queue.quotas else 0
            if each and has + each * pods > limit:
                room = min(room, max(0, limit - has) // each)
                where = Shortfall(cause="Limit", pod_set=pod_set, flavor=flavor, resource=resource)
                shortfalls.append(where.evolve(needed=has + each * pods, available=limit))
        possible += room
    return shortfalls if possible < pods else []


def _options(gang: Gang, pod_set: str) -> Iterator[dict[str, str]]:
    for piece in admitted_slices(gang, pod_set)[:1]:
        names = gang.request.spec.options.flavor_order if piece.span else None
        for name in names or (piece.span,):
            yield {r: name if name and f == piece.span else f for r, f in piece.flavors.items()}
