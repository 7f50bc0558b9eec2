"""Choosing among the nodes that have room, once their topology domain is settled."""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from gangline_scheduler.capacity.nodes.levels import Site
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_schemas.policy import Packing


class Group(NamedTuple):
    """Interchangeable nodes, in name order. Each holds `capacity` pods."""

    room: Room
    site: Site
    names: Sequence[str]
    capacity: int
    preferred: bool = False
    # The gang is there already.
    own: bool = False


def held_by(groups: Iterable[Group]) -> int:
    return sum(group.capacity * len(group.names) for group in groups)


def pack(groups: list[Group], count: int, gauge: Gauge, packing: Packing) -> dict[str, int]:
    """Gives each pod to the best node for it. The groups must hold them all."""

    def entry(group: int, index: int, pods: int) -> tuple[bool, tuple[int, int], str, int, int]:
        room, _, names, _, preferred, _ = groups[group]
        if (room, pods) not in ranks:
            ranks[room, pods] = gauge.rank(room, pods, packing)
        return not preferred, ranks[room, pods], names[index], group, index

    ranks: dict[tuple[Room, int], tuple[int, int]] = {}
    heap = [entry(group, 0, 1) for group in range(len(groups))]
    heapify(heap)
    chosen: dict[str, int] = {}
    while count:
        _, _, name, group, index = heappop(heap)
        capacity = groups[group].capacity
        if name not in chosen and index + 1 < len(groups[group].names):
            heappush(heap, entry(group, index + 1, 1))
        # The fullest node only gets fuller, so it stays the best until it is full.
        pods = min(count, capacity) if packing.strategy == "MostAllocated" else 1
        chosen[name] = chosen.get(name, 0) + pods
        count -= pods
        if chosen[name] < capacity:
            heappush(heap, entry(group, index, chosen[name] + 1))
    return chosen


def fewest_machines(groups: list[Group], count: int) -> dict[str, int]:
    """Fills the gang's own machines, then the largest, and ends on the smallest that will do."""
    left = [(group, 0) for group in groups]
    chosen: dict[str, int] = {}
    while count:
        *_, name, best = min(
            (not g.own, -min(g.capacity, count), not g.preferred, g.capacity, g.names[index], i)
            for i, (g, index) in enumerate(left)
        )
        group, index = left.pop(best)
        chosen[name] = min(group.capacity, count)
        count -= chosen[name]
        if index + 1 < len(group.names):
            left.append((group, index + 1))
    return chosen
