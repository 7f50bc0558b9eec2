"""A pod-set group: workers, placed so that their leader still fits in the same domain."""

from gangline_scheduler.capacity.nodes.levels import Site, levels_of
from gangline_scheduler.capacity.nodes.needs import Misfit, Need, Scope
from gangline_scheduler.capacity.nodes.nodes import Nodes
from gangline_scheduler.capacity.nodes.room import Room
from gangline_schemas.gangs import MAX_PODS
from gangline_schemas.policy import Packing


def place_workers(
    nodes: Nodes,
    gang: str,
    need: Need,
    count: int,
    leader: Need,
    packing: Packing,
    *,
    words: bool = True,
) -> dict[str, int] | Misfit:
    """The workers' nodes. The leader is to be placed next, near them."""
    alone = nodes.place(gang, need, count, packing, words=words)
    if isinstance(alone, Misfit):
        return alone
    if isinstance(nowhere := nodes.place(gang, leader, 1, packing, words=words), Misfit):
        return Misfit(count - 1, nowhere.causes, "no node has room for their leader")
    levels = levels_of(need)
    if (found := _seat(nodes, gang, need, count, leader)) is None:
        site = (nodes.site(min(alone), levels) or ())[: levels.required]
        holder = f"one {levels.name(site)}, holds" if site else "the nodes hold"
        return Misfit(count - 1, {}, f"{holder} these pods, but not together with their leader")
    site, seat = found
    inside = Scope(within=site)
    # Where it can, the leader makes do with what is left, so that the workers stay close.
    chosen = nodes.place(gang, need, count, packing, scope=inside)
    assert not isinstance(chosen, Misfit)
    with nodes.supposing(gang, need, chosen):
        if nodes.survey(gang, leader, scope=inside._replace(near=chosen)).choose(1, packing):
            return chosen
    with nodes.supposing(gang, leader, {seat: 1}):
        return nodes.place(gang, need, count, packing, scope=inside._replace(near=[seat]))


def _seat(nodes: Nodes, gang: str, need: Need, count: int, leader: Need) -> tuple[Site, str] | None:
    """The best domain with a node where the leader leaves room for all the workers."""
    workers = nodes.survey(gang, need)
    # Copied first, since supposing the leader somewhere changes what a survey reads.
    tops = nodes.survey(gang, leader).domains.by_depth[0]
    groups = {name: group for top in tops for group in top.all_groups() for name in group.names}
    before = {name: workers.capacity(name) for name in groups}
    seats: dict[Site, list[str]] = {}
    for name, group in sorted(groups.items()):
        for depth in range(len(group.site) + 1):
            seats.setdefault(group.site[:depth], []).append(name)
    after: dict[Room, int] = {}

    def displaced(name: str) -> int:
        room = groups[name].room
        if before[name] and room not in after:
            with nodes.supposing(gang, leader, {name: 1}):
                there = nodes.survey(gang, need, scope=Scope(only={name: MAX_PODS}))
                after[room] = there.capacity(name)
        return before[name] and before[name] - after[room]

    for domain in workers.domains.candidates(count):
        for name in seats.get(domain.site, ()):
            if domain.most - displaced(name) >= count:
                return domain.site, name
    return None
