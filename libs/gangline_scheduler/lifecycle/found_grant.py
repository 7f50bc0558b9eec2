"""What to charge a gang that was found running: the grant that it bears, or the likeliest one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gangline_ledger.gang import Gang
from gangline_scheduler.assign.flavors import mismatch
from gangline_scheduler.capacity.fitting import Option, assign_machines, slice_of, split_by_machine
from gangline_scheduler.capacity.nodes import Misfit
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.sizes import fits_one_decision
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.gangs import Constraints, Grant, Machine, Placement, Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.policy import ClusterQueue, Flavor, ResourceGroup


def found_grant(
    state: SchedulerState, gang: Gang, left: Grant | None, pods: Sequence[PodSeen]
) -> Grant:
    """`left` is what our start left on the workload."""
    names = {pod_set.name for pod_set in gang.request.spec.pod_sets}
    if left and all(piece.pod_set in names for piece in left.slices):
        slices = _with_room(state, gang, _located(_as_ungated(left.slices, pods), pods))
        grant = left.evolve(slices=tuple(_by_partition(state, gang, slices)))
    else:
        grant = _likely_grant(state, gang, pods)
    if fits_one_decision(grant.slices):
        return grant
    # It must be charged all the same, and its pods hold their nodes without being listed.
    bare = (_on_nodes(p, p.placement, {}) if p.placement else p for p in grant.slices)
    return grant.evolve(slices=tuple(bare))


def _as_ungated(slices: Sequence[Slice], pods: Sequence[PodSeen]) -> Sequence[Slice]:
    """An elastic gang may have grown or shrunk since its start. Its gated pods must ask again."""
    if not any(piece.elastic for piece in slices):
        return slices
    left, sized = _ungated(pods), []
    last = {(piece.pod_set, piece.span): piece for piece in slices}
    for piece in slices:
        role = piece.pod_set, piece.span
        count = left[role] if piece is last[role] else min(piece.count, left[role])
        left[role] -= count
        sized.append(piece.evolve(count=count))
    return sized


def _ungated(pods: Sequence[PodSeen]) -> Counter[tuple[str, str | None]]:
    members = (pod.member for pod in pods if not pod.gated and pod.gone_by_ms is None)
    return Counter((member.pod_set, member.span) for member in members if member)


def _nodes_of(pods: Sequence[PodSeen], pod_set: str, span: str | None) -> list[str]:
    own = (p for p in pods if p.member and (p.member.pod_set, p.member.span) == (pod_set, span))
    return sorted(node for pod in own if (node := pod.node or pod.pinned_to))


def _located(slices: Sequence[Slice], pods: Sequence[PodSeen]) -> Iterator[Slice]:
    """A grant on a workload has no node lists, so they come from where its pods are."""
    nodes = {(p.pod_set, p.span): _nodes_of(pods, p.pod_set, p.span) for p in slices}
    for piece in slices:
        rest = nodes[piece.pod_set, piece.span]
        here = dict(Counter(rest[: piece.count]))
        del rest[: piece.count]
        placement = piece.placement and piece.placement.evolve(nodes=here)
        yield piece.evolve(placement=placement)


def _with_room(state: SchedulerState, gang: Gang, slices: Iterable[Slice]) -> tuple[Slice, ...]:
    """Plan the pods that have no node yet, or the next admission could take theirs."""
    capacity, packing, planned = state.capacity, state.policies.settings.packing, []
    with Overlay(capacity) as so_far:
        for piece in slices:
            planned.append(piece)
            if (place := piece.placement) is None:
                continue
            missing = piece.count - sum(place.nodes.values())
            found = capacity.nodes.place(gang.uid, capacity.need_of(gang, piece), missing, packing)
            if not isinstance(found, Misfit):
                so_far.add(gang, "", [_on_nodes(piece, place, found)])
                planned[-1] = _on_nodes(piece, place, Counter(place.nodes) + Counter(found))
    return tuple(planned)


def _by_partition(state: SchedulerState, gang: Gang, slices: Iterable[Slice]) -> Iterator[Slice]:
    """A stamp names no machines. Each counts once, in its slice's partition if that has room."""
    pools, machines = state.capacity.pools, dict[str, Machine]()
    rooms: dict[str, Counter[Machine]] = {}
    for piece in slices:
        place, flavor = piece.placement, pools.flavor_in(piece.flavors.values())
        if not (flavor and place and place.machine and place.nodes):
            yield piece
            continue
        if flavor not in rooms:
            rooms[flavor] = Counter(dict(pools.open_to(gang, flavor)))
        room = rooms[flavor]
        for node in sorted(place.nodes.keys() - machines.keys()):
            machines[node] = next((m for m in (place.machine, *room) if room[m] > 0), place.machine)
            room[machines[node]] -= 1
        first, *rest = split_by_machine(piece, place.nodes, machines, place.pinned)
        yield first.evolve(count=first.count + piece.count - sum(place.nodes.values()))
        yield from rest


def _on_nodes(piece: Slice, place: Placement, nodes: Mapping[str, int]) -> Slice:
    return piece.evolve(placement=place.evolve(nodes=dict(nodes)))


def _likely_grant(state: SchedulerState, gang: Gang, pods: Sequence[PodSeen]) -> Grant:
    """For what someone else started: the flavors that its selectors and nodes point to."""
    request = gang.request
    queue = state.policies.get(ClusterQueue, request.cluster_queue)
    slices: list[Slice] = []
    for pod_set, demand in zip(request.spec.pod_sets, request.demands, strict=True):
        elastic = request.spec.options.elastic
        # A gang that is made of plain pods is found with only those that run.
        counted = elastic and request.spec.templates is not None
        count = _ungated(pods)[pod_set.name, None] if counted else demand.count
        nodes = Counter(_nodes_of(pods, pod_set.name, None)[:count])
        node = next((state.cache.nodes[name] for name in nodes if name in state.cache.nodes), None)
        labels = (node.labels if node else {}) | pod_set.constraints.node_selector
        flavors = {
            resource: _likely_flavor(state, group, pod_set.constraints, labels)
            for group in (queue.groups if queue else ())
            for resource in group.resources
            if resource in demand.charged
        }
        amounts = {name: demand.charged_on(flavor, name) for name, flavor in flavors.items()}
        piece = slice_of(pod_set.name, count, Option(flavors), amounts, state.policies)
        slices += _on_machines(state, gang, piece.evolve(elastic=elastic), nodes)
    return Grant(cluster_queue=request.cluster_queue or "", slices=tuple(slices))


def _likely_flavor(
    state: SchedulerState, group: ResourceGroup, constraints: Constraints, labels: Mapping[str, str]
) -> str:
    def doubt(name: str) -> tuple[bool, bool, int]:
        flavor = state.policies.get(Flavor, name) or Flavor(name=name)
        matches = flavor.node_labels.items() <= labels.items()
        unsuited = mismatch(flavor, constraints) is not None
        return not matches, unsuited, -len(flavor.node_labels) * matches

    return min((entry.flavor for entry in group.flavors), key=doubt)


def _on_machines(
    state: SchedulerState, gang: Gang, piece: Slice, nodes: Counter[str]
) -> Sequence[Slice]:
    """Count its machines in the partitions that have room, and any beyond those in the first."""
    pools = state.capacity.pools
    flavor = pools.flavor_in(piece.flavors.values())
    if flavor is None or not nodes or not pools.types[flavor][1].partitions:
        return [piece]
    pool, kind = pools.types[flavor]
    overflow = Machine(pool=pool, partition=kind.partitions[0].name, rule=0, priority=0)
    machines = assign_machines(nodes, {}, [*pools.open_to(gang, flavor), (overflow, len(nodes))])
    first, *rest = split_by_machine(piece, nodes, machines, pinned=False)
    return [first.evolve(count=first.count + piece.count - nodes.total()), *rest]
