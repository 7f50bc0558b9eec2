"""Nodes in the order of packing, so that a placement among thousands compares only the best."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_schemas.policy import Packing


class Ranking:
    """By how well one pod of a coarse size packs, so that gangs which all differ share it."""

    def __init__(self, gauge: Gauge, packing: Packing, rooms: Iterable[tuple[str, Room]]) -> None:
        self._gauge, self._packing = gauge, packing
        self._entries = sorted(self._entry(name, room) for name, room in rooms)

    def __iter__(self) -> Iterator[str]:
        return (name for _, name in self._entries)

    def add(self, name: str, room: Room) -> None:
        insort(self._entries, self._entry(name, room))

    def remove(self, name: str, room: Room) -> None:
        del self._entries[bisect_left(self._entries, self._entry(name, room))]

    def _entry(self, name: str, room: Room) -> tuple[tuple[int, int], str]:
        return self._gauge.rank(room, 1, self._packing), name
