"""What running gangs will free as they reach their time limits."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from gangline_ledger.charges import Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import Capacity, is_pooled
from gangline_scheduler.capacity.nodes.room import Room
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import QuotaNode
from gangline_schemas.base import Amounts


class Ends:
    """Running gangs in the order of their planned ends. It is good until capacity changes.

    A head waits for a few of thousands, so each is looked at only once it is reached.
    """

    def __init__(
        self, capacity: Capacity, root: QuotaNode, ends: Iterator[tuple[float, Gang]]
    ) -> None:
        self._capacity, self._root, self._rest = capacity, root, ends
        self.times_ms: list[float] = []
        self.gangs: list[Gang] = []
        self._held: list[tuple[Usage, dict[str, Amounts]]] = []
        self._freed: dict[int, dict[str, Usage]] = {0: {}}
        # By node: the ends that leave it, and its room now and after each.
        self._leaving: dict[str, list[int]] = {}
        self._rooms: dict[str, list[Room]] = {}

    def reach(self, count: int) -> int:
        """So many, or else as many as there are."""
        while len(self.gangs) < count and (end := next(self._rest, None)):
            self.times_ms.append(end[0])
            self.gangs.append(end[1])
        return min(count, len(self.gangs))

    def with_ties(self, count: int) -> int:
        """So many, and those that end at the same known time as the last."""
        at_ms = self.times_ms[count - 1]
        while at_ms < inf and self.reach(count + 1) > count and self.times_ms[count] == at_ms:
            count += 1
        return count

    def held_by(self, index: int) -> tuple[Usage, dict[str, Amounts]]:
        """A gang's quota, and what it takes on each node."""
        while len(self._held) <= index:
            gang = self.gangs[len(self._held)]
            self._capacity.work += 10
            on_nodes = self._capacity.nodes.freed_by(gang.uid, gang.attempt)
            for node in on_nodes:
                self._leaving.setdefault(node, []).append(len(self._held))
            self._held.append((usage_of(self._capacity.held(gang)), on_nodes))
        return self._held[index]

    def room_after(self, count: int, node: str) -> Room | None:
        """A node's room, but with its cards and claimed devices as they are now."""
        if len(self._held) < count:
            self.held_by(count - 1)
        if not (rooms := self._rooms.get(node)):
            if (room := self._capacity.nodes.room(node)) is None:
                return None
            rooms = self._rooms[node] = [room]
        leaving = self._leaving.get(node, ())
        gone = bisect_left(leaving, count)
        while len(rooms) <= gone:
            self._capacity.work += 5
            index = leaving[len(rooms) - 1]
            room = with_more(rooms[-1], self._held[index][1][node], -1)
            # A gang keeps its machine even if the pool has been deleted.
            opens = room.claimed and is_pooled(self.gangs[index].slices)
            rooms.append(replace(room, claimed=False) if opens else room)
        return rooms[gone]

    def quota_after(self, count: int) -> Overlay:
        """With the quota that the first so many return to the cohort tree."""
        then, queues = Overlay(self._capacity), self._capacity.trees.queues
        for name, usage in self._freed_by(count).items():
            if name in queues and queues[name].root is self._root:
                self._capacity.work += 8
                then.use(queues[name], usage, -1)
        return then

    def _freed_by(self, count: int) -> dict[str, Usage]:
        if count not in self._freed:
            known = max(each for each in self._freed if each < count)
            sums = {name: dict(usage) for name, usage in self._freed[known].items()}
            for index in range(known, count):
                total = sums.setdefault(self.gangs[index].cluster_queue or "", {})
                for pair, amount in self.held_by(index)[0].items():
                    total[pair] = total.get(pair, 0) + amount
            self._freed[count] = sums
        return self._freed[count]


def with_more(room: Room, amounts: Amounts, times: int) -> Room:
    requested = dict(room.requested)
    for name, amount in amounts.items():
        requested[name] = requested.get(name, 0) + times * amount
    return replace(room, requested=requested)
