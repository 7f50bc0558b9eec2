"""Nodes for a started gang's gated pods: their planned slots, or new ones if those are lost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gangline_scheduler.capacity.fitting import assign_machines, split_by_machine
from gangline_scheduler.capacity.nodes import Need
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.seating import Seating
from gangline_scheduler.sizes import fits_one_decision
from gangline_schemas import facts as f
from gangline_schemas.gangs import Machine, Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.matching import NodeTerm, Requirement


def nodes_for(
    ctx: GangContext, group: Sequence[Slice], placed: Sequence[PodSeen], gated: Sequence[PodSeen]
) -> Sequence[str | None] | f.GangReshaped:
    """A node for each gated pod, a new plan if the old slots are lost, or nothing yet."""
    if group[0].placement is None or not group[0].placement.pinned:
        return [None] * len(gated)
    gang, capacity = ctx.gang, ctx.state.capacity
    need = _as_created(capacity.need_of(gang, group[0]), gated)
    wary = _avoiding_rejections(ctx, need)
    others = [piece for piece in gang.slices if not any(piece is own for own in group)]
    # The gang's own slots are free meanwhile, or its pods would compete with them.
    with Overlay(capacity).keep_only(gang, others):
        for each in (need,) if wary is need else (wary, need):
            seating, moved = Seating(ctx, each, group, placed, gated), None
            if seats := seating.as_planned():
                return seats.gated
            with _others_reservations(ctx):
                if seats := seating.afresh():
                    found = Counter([*seats.gated, *seats.later])
                    moved = _replanned(ctx, group, seating.filled + found)
                    break
    if seats is None or moved is None or not fits_one_decision([*others, *moved]):
        ctx.unplaced = True
        return []
    if found <= seating.unfilled:
        return seats.gated
    order = list(dict.fromkeys((piece.pod_set, piece.span) for piece in gang.slices))
    merged = tuple(sorted((*others, *moved), key=lambda p: order.index((p.pod_set, p.span))))
    return f.GangReshaped(**ctx.about, slices=merged, billing=ctx.step.billing(gang, merged))


def _others_reservations(ctx: GangContext) -> Overlay:
    """A replacement pod may not take what a preemption has freed for another gang."""
    overlay = Overlay(ctx.state.capacity)
    for other, reservation in ctx.state.reservations():
        if other.uid != ctx.gang.uid:
            overlay.add(other, "", reservation.slices)
    return overlay


def _as_created(need: Need, pods: Sequence[PodSeen]) -> Need:
    """A webhook may have made the pods larger than their template."""
    real = Counter(need.real)
    for shape in {pod.shape.encode(): pod.shape for pod in pods}.values():
        real |= Counter(pod_total(shape))
    return need if real <= Counter(need.real) else replace(need, real=dict(real))


def _avoiding_rejections(ctx: GangContext, need: Need) -> Need:
    """The same need, kept off the nodes whose kubelets have rejected one of the gang's pods."""
    failures = ctx.notes.failures or ()
    names = sorted({each.node for each in failures if each.node and each.health.rejected})
    if not names:
        return need
    elsewhere = Requirement(key="metadata.name", operator="NotIn", values=tuple(names))
    terms = need.constraints.affinity or (NodeTerm(),)
    affinity = tuple(term.evolve(fields=(*term.fields, elsewhere)) for term in terms)
    return replace(need, constraints=need.constraints.evolve(affinity=affinity))


def _replanned(
    ctx: GangContext, group: Sequence[Slice], nodes: Counter[str]
) -> tuple[Slice, ...] | None:
    """The same pods on new nodes, unless a pool has no place for those."""
    machines: Mapping[str, Machine | None] = dict.fromkeys(nodes)
    if flavor := ctx.state.capacity.pools.flavor_in(group[0].flavors.values()):
        machines = _machines(ctx, group, flavor, nodes)
    if len(machines) < len(nodes):
        return None
    first, *rest = split_by_machine(group[0], nodes, machines, pinned=True)
    # Pods that do not exist yet stay charged, and are planned when they appear.
    missing = sum(piece.count for piece in group) - nodes.total()
    return (first.evolve(count=first.count + missing), *rest)


def _machines(
    ctx: GangContext, group: Sequence[Slice], flavor: str, nodes: Counter[str]
) -> dict[str, Machine]:
    """A lost machine's place in its partition goes to the new one."""
    gang, pools = ctx.gang, ctx.state.capacity.pools
    held = {node: machine for _, node, machine in pools.machines(gang.slices)}
    own = {node: machine for _, node, machine in pools.machines(group)}
    shared = {node for _, node, _ in pools.machines(p for p in gang.slices if p not in group)}
    in_use = nodes.keys() | shared
    lost = [(machine, 1) for node, machine in own.items() if node not in in_use]
    kept = {node: held[node] for node in nodes if node in held}
    return assign_machines(nodes, kept, [*lost, *pools.open_to(gang, flavor)])
