"""A gang's charge follows its pods: finished ones return their share, and extra ones add to it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gangline_admission.core.admit.fitting import Fitter, Terms
from gangline_admission.core.capacity import is_pooled, nodes_of
from gangline_admission.core.rules import release
from gangline_admission.core.rules.case import Case
from gangline_admission.core.suppose import Suppose
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.reasons import Stop


def counts(slices: Iterable[Slice]) -> Counter[str]:
    total: Counter[str] = Counter()
    for piece in slices:
        total[piece.pod_set] += piece.count
    return total


def resized(case: Case) -> f.Fact | None:
    gang, needed = case.gang, case.status.needed
    if gang.pins:
        return None  # A pin that is on its way needs its slice.
    held = counts(gang.slices)
    granted = gang.grant.slices if gang.grant else ()
    if any(min(needed.get(name, 0), count) > held[name] for name, count in counts(granted).items()):
        return _regrown(case, granted)
    if all(needed.get(name, count) >= count for name, count in held.items()):
        return None
    kept = {name: needed.get(name, count) for name, count in held.items()}
    # A terminating pod holds back a finished one's share, and may never go.
    return _shrunk(case, kept, gang.slices) or release.time_some(case)


def _regrown(case: Case, granted: tuple[Slice, ...]) -> f.Fact | None:
    """Its own restart brought finished pods back, and what they returned may be another's now."""
    billing = case.books.billing(case.gang, granted)
    taken = is_pooled(granted) or _lacks_quota(case, billing)
    if not taken and case.books.reserved:
        with case.books.planning():
            taken = _lacks_quota(case, billing) or _lacks_nodes(case, granted)
    if taken:
        return case.stop(Stop.SPEC_CHANGED, "it restarted pods whose share it had returned")
    return f.GangReshaped(**case.about, slices=granted, billing=billing)


def _lacks_quota(case: Case, billing: f.Billing) -> bool:
    queue = case.books.capacity.forest.queues.get(billing.cluster_queue)
    return queue is not None and any(
        charge.amount > queue.available((charge.flavor, charge.resource))
        for charge in billing.charges
    )


def _lacks_nodes(case: Case, granted: Sequence[Slice]) -> bool:
    """Whether a preemptor has been promised the nodes that its returning pods had."""
    gang, capacity = case.gang, case.books.capacity
    reserving = (case.books.ledger.gangs[uid].reservation for uid in case.books.reserved)
    promised = nodes_of(piece for grant in reserving if grant for piece in grant.slices)
    queue = capacity.forest.queues.get(gang.cluster_queue or "")
    if queue is None or promised.isdisjoint(nodes_of(granted)):
        return False
    with Suppose(capacity, without=[gang]):
        return not Fitter(capacity, gang, queue).accepts(granted, Terms(quota=False))


def scaled_up(case: Case) -> f.Fact | None:
    """Its controller made more pods before our stop landed, and they hold quota until they go."""
    gang = case.gang
    if not (gang.cause and gang.cause.type is Stop.SPEC_CHANGED):
        return None
    loose = Counter(pod.member.pod_set for pod in case.pods if pod.member and not pod.gated)
    extra = loose - counts(gang.slices)
    slices = tuple(
        piece.model_copy(update={"count": piece.count + extra.pop(piece.pod_set, 0)})
        for piece in gang.slices
    )
    if slices == gang.slices:
        return None
    return f.GangReshaped(**case.about, slices=slices, billing=case.books.billing(gang, slices))


def orphans_left(case: Case) -> f.Fact | None:
    running_on = case.gang.outcome == "Deleted" and any(p.gone_by_ms is None for p in case.pods)
    if not (running_on and case.gang.grant):
        return None
    # The pod watch may have been behind when it shrank, and what is seen late is charged again.
    late = len(case.pods) > counts(case.gang.slices).total()
    return _shrunk(case, {}, case.gang.grant.slices if late else case.gang.slices)


def _shrunk(case: Case, needed: Mapping[str, int], whole: Sequence[Slice]) -> f.Fact | None:
    gang, pods = case.gang, case.pods
    slices: list[Slice] = []
    for name in counts(whole):
        own = [pod for pod in pods if pod.member and pod.member.pod_set == name]
        pieces = [piece for piece in whole if piece.pod_set == name]
        slices += _keep(pieces, own, max(needed.get(name, 0), len(own)))
    if counts(slices).total() == counts(gang.slices).total():
        return None
    billing = case.returning(tuple(slices))
    return f.GangReshaped(**case.about, slices=tuple(slices), billing=billing)


def _keep(pieces: Sequence[Slice], pods: Sequence[PodSeen], count: int) -> list[Slice]:
    """The slots where pods still are, and then the earliest, up to a count."""
    slots: Counter[tuple[int, str | None]] = Counter()
    for index, piece in enumerate(pieces):
        nodes = piece.placement.nodes if piece.placement else {}
        slots.update({(index, node): n for node, n in nodes.items()})
        slots[index, None] = piece.count - sum(nodes.values())
    present = Counter((pod.member and pod.member.span, pod.node or pod.pinned_to) for pod in pods)
    by_span = Counter(pod.member and pod.member.span for pod in pods)
    kept: Counter[tuple[int, str | None]] = Counter()
    for (index, node), size in slots.items():
        span = pieces[index].span
        kept[index, node] = here = min(size, present[span, node] if node else by_span[span])
        by_span[span] -= here
    left = count - kept.total()
    for slot, size in slots.items():
        more = max(0, min(left, size - kept[slot]))
        kept[slot], left = kept[slot] + more, left - more
    result = []
    for index, piece in enumerate(pieces):
        own = {node: n for (owner, node), n in kept.items() if owner == index and n}
        nodes = {node: n for node, n in own.items() if node}
        placement = piece.placement and piece.placement.model_copy(update={"nodes": nodes})
        if own:
            result.append(
                piece.model_copy(update={"count": sum(own.values()), "placement": placement})
            )
    return result
