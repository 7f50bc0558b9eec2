"""Giving each gated pod its node, or its flavor, once all the pods that are needed exist."""

from collections import Counter
from collections.abc import Sequence

from gangline_admission.core.admit.fitting import assign_machines, split_by_machine
from gangline_admission.core.capacity import Suppose
from gangline_admission.core.nodes import Misfit
from gangline_admission.core.rules.case import Case
from gangline_admission.core.sizes import fits_one_decision
from gangline_schemas import facts as f
from gangline_schemas.gangs import Machine, Pin, Slice
from gangline_schemas.inputs import PodSeen

# One fact's pins must fit in a record. A larger gang is released in several goes.
_MAX_PINS = 2000


def lifted(case: Case) -> f.Fact | None:
    pods = case.books.cache.pods
    if not case.gang.pins or any(
        pin.uid in pods and _awaits(pods[pin.uid]) for pin in case.gang.pins
    ):
        return None
    return f.GatesLifted(**case.about)


def pin(case: Case) -> f.Fact | None:
    gang = case.gang
    if gang.pins or not any(piece.gated for piece in gang.slices) or case.settings.observe:
        return None
    if not any(map(_awaits, case.all_pods)):
        return None
    live = [pod for pod in case.pods if pod.gone_by_ms is None and pod.member]
    pins: list[Pin] = []
    for name in dict.fromkeys(piece.pod_set for piece in gang.slices if piece.gated):
        pieces = [piece for piece in gang.slices if piece.pod_set == name]
        pods = [pod for pod in live if pod.member and pod.member.pod_set == name]
        gated = sorted(
            (pod for pod in pods if pod.gated), key=lambda pod: (pod.created_ms, pod.name)
        )
        if len(gated) == len(pods) < sum(piece.count for piece in pieces):
            continue
        for span in dict.fromkeys(piece.span for piece in pieces):
            group = [piece for piece in pieces if piece.span == span]
            placed = [p for p in pods if not p.gated and p.member and p.member.span == span]
            room = max(0, sum(piece.count for piece in group) - len(placed))
            taking, gated = gated[:room], gated[room:]
            nodes = _nodes_for(case, group, placed, len(taking)) if taking else []
            if isinstance(nodes, f.GangReshaped):
                return nodes
            pins += (
                Pin(uid=pod.uid, name=pod.name, pod_set=name, node=node, span=span)
                for pod, node in zip(taking, nodes, strict=False)
            )
    if not pins:
        return None
    # A creation time is in whole seconds, so only what follows that second is surely our delay.
    newest_ms = max(case.books.cache.pods[pin.uid].created_ms for pin in pins) + 1000
    del pins[_MAX_PINS:]
    while not fits_one_decision(pins):
        del pins[len(pins) // 2 :]
    return f.PodsPinned(
        **case.about, pins=tuple(pins), waiting_since_ms=min(newest_ms, case.now_ms)
    )


def _awaits(pod: PodSeen) -> bool:
    return pod.gated and pod.gone_by_ms is None


def _nodes_for(
    case: Case, group: Sequence[Slice], placed: Sequence[PodSeen], count: int
) -> Sequence[str | None] | f.GangReshaped:
    """A node for each of `count` pods, a new plan if the old slots are lost, or nothing yet."""
    first = group[0]
    if first.placement is None or not first.placement.pinned:
        return [None] * count
    gang, capacity = case.gang, case.books.capacity
    planned = sum(
        (Counter(piece.placement.nodes) for piece in group if piece.placement), Counter[str]()
    )
    filled = Counter(node for pod in placed if (node := pod.node or pod.pinned_to))
    open_slots = sorted((planned - filled).elements())
    others = [piece for piece in gang.slices if not any(piece is own for own in group)]
    need = capacity.need_of(gang, first)
    capacity.nodes.set_plan(gang.uid, ())
    capacity.plan(gang.uid, gang, others)
    try:
        with Suppose(capacity) as reservations:
            wanted = open_slots[:count]
            if len(wanted) == count and capacity.nodes.accepts(gang.uid, need, Counter(wanted)):
                return wanted
            for other in (case.books.ledger.gangs[uid] for uid in sorted(case.books.reserved)):
                if other.reservation and other.uid != gang.uid:
                    reservations.add(other, "", other.reservation.slices)
            found = capacity.nodes.place(gang.uid, need, count, case.settings.packing, open_slots)
            slices = None if isinstance(found, Misfit) else _replanned(case, group, filled, found)
    finally:
        capacity.plan(gang.uid, gang, gang.slices)
    if isinstance(found, Misfit) or slices is None or not fits_one_decision([*others, *slices]):
        case.unplaced = True
        return []
    if not Counter(found) - (planned - filled):
        return sorted(Counter(found).elements())
    order = {
        name: n for n, name in enumerate(dict.fromkeys((p.pod_set, p.span) for p in gang.slices))
    }
    merged = tuple(sorted((*others, *slices), key=lambda piece: order[piece.pod_set, piece.span]))
    return f.GangReshaped(**case.about, slices=merged, billing=case.books.billing(gang, merged))


def _replanned(
    case: Case, group: Sequence[Slice], filled: Counter[str], found: dict[str, int]
) -> tuple[Slice, ...] | None:
    """The same pods on new nodes. A lost machine's place in its partition goes to the new one."""
    nodes = filled + Counter(found)
    machines: dict[str, Machine | None] = dict.fromkeys(nodes)
    pools = case.books.capacity.pools
    if flavor := pools.flavor_in(group[0].flavors.values()):
        held = {node: machine for _, node, machine in pools.machines(case.gang.slices)}
        own = {node: machine for _, node, machine in pools.machines(group)}
        shared = {
            n
            for piece in case.gang.slices
            if piece not in group
            for _, n, _ in pools.machines([piece])
        }
        lost = [
            (machine, 1)
            for node, machine in own.items()
            if node not in nodes and node not in shared
        ]
        kept = {node: held[node] for node in nodes if node in held}
        machines = dict(assign_machines(nodes, kept, [*lost, *pools.open_to(case.gang, flavor)]))
        if len(machines) < len(nodes):
            return None
    first, *rest = split_by_machine(group[0], nodes, machines, pinned=True)
    # Pods that do not exist yet stay charged, and are planned when they appear.
    missing = sum(piece.count for piece in group) - nodes.total()
    return (first.model_copy(update={"count": first.count + missing}), *rest)
