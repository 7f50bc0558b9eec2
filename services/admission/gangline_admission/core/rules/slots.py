"""Nodes for a started gang's gated pods: their planned slots, or new ones if those are lost."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gangline_admission.core.admit.fitting import assign_machines, split_by_machine
from gangline_admission.core.nodes import Misfit
from gangline_admission.core.rules.case import Case
from gangline_admission.core.sizes import fits_one_decision
from gangline_admission.core.suppose import Suppose
from gangline_schemas import facts as f
from gangline_schemas.gangs import Machine, Slice
from gangline_schemas.inputs import PodSeen


def nodes_for(
    case: Case, group: Sequence[Slice], placed: Sequence[PodSeen], count: int
) -> Sequence[str | None] | f.GangReshaped:
    """A node for each of `count` pods, a new plan if the old slots are lost, or nothing yet."""
    if group[0].placement is None or not group[0].placement.pinned:
        return [None] * count
    gang, nodes = case.gang, case.books.capacity.nodes
    need = case.books.capacity.need_of(gang, group[0])
    filled = Counter(node for pod in placed if (node := pod.node or pod.pinned_to))
    unfilled = _planned(group) - filled
    slots = sorted(unfilled.elements())
    others = [piece for piece in gang.slices if not any(piece is own for own in group)]
    with _holding_only(case, others):
        if len(slots) >= count and nodes.accepts(gang.uid, need, Counter(slots[:count])):
            return slots[:count]
        with _with_reservations(case):
            found = nodes.place(gang.uid, need, count, case.settings.packing, slots)
            moved = None if isinstance(found, Misfit) else _replanned(case, group, filled, found)
    if isinstance(found, Misfit) or moved is None or not fits_one_decision([*others, *moved]):
        case.unplaced = True
        return []
    if Counter(found) <= unfilled:
        return sorted(Counter(found).elements())
    order = list(dict.fromkeys((piece.pod_set, piece.span) for piece in gang.slices))
    merged = tuple(sorted((*others, *moved), key=lambda p: order.index((p.pod_set, p.span))))
    return f.GangReshaped(**case.about, slices=merged, billing=case.books.billing(gang, merged))


def _planned(slices: Sequence[Slice]) -> Counter[str]:
    return sum((Counter(p.placement.nodes) for p in slices if p.placement), Counter[str]())


@contextmanager
def _holding_only(case: Case, slices: Sequence[Slice]) -> Iterator[None]:
    """The gang's other slots are free meanwhile, or its pods would compete with their own."""
    gang, capacity = case.gang, case.books.capacity
    capacity.nodes.set_plan(gang.uid, ())
    capacity.plan(gang.uid, gang, slices)
    try:
        yield
    finally:
        capacity.plan(gang.uid, gang, gang.slices)


@contextmanager
def _with_reservations(case: Case) -> Iterator[None]:
    """A replacement pod may not take what a preemption has freed for another gang."""
    books = case.books
    with Suppose(books.capacity) as reservations:
        for other in (books.ledger.gangs[uid] for uid in sorted(books.reserved)):
            if other.reservation and other.uid != case.gang.uid:
                reservations.add(other, "", other.reservation.slices)
        yield


def _replanned(
    case: Case, group: Sequence[Slice], filled: Counter[str], found: dict[str, int]
) -> tuple[Slice, ...] | None:
    """The same pods on new nodes, unless a pool has no place for those."""
    nodes = filled + Counter(found)
    machines: Mapping[str, Machine | None] = dict.fromkeys(nodes)
    if flavor := case.books.capacity.pools.flavor_in(group[0].flavors.values()):
        machines = _machines(case, group, flavor, nodes)
    if len(machines) < len(nodes):
        return None
    first, *rest = split_by_machine(group[0], nodes, machines, pinned=True)
    # Pods that do not exist yet stay charged, and are planned when they appear.
    missing = sum(piece.count for piece in group) - nodes.total()
    return (first.model_copy(update={"count": first.count + missing}), *rest)


def _machines(
    case: Case, group: Sequence[Slice], flavor: str, nodes: Counter[str]
) -> dict[str, Machine]:
    """A lost machine's place in its partition goes to the new one."""
    gang, pools = case.gang, case.books.capacity.pools
    held = {node: machine for _, node, machine in pools.machines(gang.slices)}
    own = {node: machine for _, node, machine in pools.machines(group)}
    shared = {node for _, node, _ in pools.machines(p for p in gang.slices if p not in group)}
    in_use = nodes.keys() | shared
    lost = [(machine, 1) for node, machine in own.items() if node not in in_use]
    kept = {node: held[node] for node in nodes if node in held}
    return assign_machines(nodes, kept, [*lost, *pools.open_to(gang, flavor)])
