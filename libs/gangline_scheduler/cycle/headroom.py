"""When a blocked gang will fit, where sums tell that exactly and nothing need be placed.

They do for a gang whose pods are all alike, take one flavor and may go on any nodes that hold them.
It fits if some flavor has the quota, and the pods that each node holds add up to enough.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangline_ledger.charges import Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import Capacity, nodes_of
from gangline_scheduler.capacity.nodes import Need
from gangline_scheduler.capacity.nodes.levels import levels_of
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.ends import Ends, with_more
from gangline_scheduler.cycle.outlook import is_additive
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Slice

# More might be too many nodes to name in one decision.
_MOST_PODS = 1000


class Option(NamedTuple):
    """What a gang needs on one flavor."""

    usage: Usage
    pods: int
    # None where today's nodes do not count.
    need: Need | None


def options_of(snapshot: Snapshot, head: Gang, queue: Queue) -> list[Option] | None:
    """None if sums do not tell whether it fits."""
    capacity = snapshot.capacity
    capacity.work += 60
    pieces = FlavorAssigner(snapshot, head, queue).alternatives()
    if pieces is None or not is_additive(capacity):
        return None
    options = []
    for piece in pieces:
        flavors, usage, need = piece.flavors.values(), usage_of([piece]), None
        if capacity.fixed_flavor(flavors) and not capacity.provisioned(queue, flavors):
            need = capacity.need_of(head, piece)
            has_cards = capacity.nodes.largest_card({}, (), None) is not None
            if need.devices or levels_of(need).labels or piece.count > _MOST_PODS or has_cards:
                return None
        if all(n <= queue.potential(pair) for pair, n in usage.items() if n):
            options.append(Option({pair: n for pair, n in usage.items() if n}, piece.count, need))
    return options


class Headroom:
    """What one blocked gang has on each of its flavors after each of some `Ends`."""

    def __init__(
        self, capacity: Capacity, head: Gang, queue: Queue, options: Iterable[Option], ends: Ends
    ) -> None:
        self._ends = ends
        self._tallies = [_Tally(capacity, head, queue, option, ends) for option in options]

    def fewest_ends(self) -> int | None:
        """After which it fits. That is 0 if it does now, and None if it never will."""
        ends, enough, stride = self._ends, 0, 1
        while not any(each.may_fit(enough) for each in self._tallies):
            enough += 1
            if not self._tallies or ends.reach(enough) < enough:
                return None
        # A limit on borrowing or lending may keep some of what is returned from it.
        least = enough
        while not self._fits(enough):
            least, enough, stride = enough + 1, ends.reach(enough + stride), stride * 2
            if enough < least:
                return None
        return bisect_left(range(enough), True, lo=least, key=self._fits)

    def fits_beside(self, count: int, gang: Gang, slices: Sequence[Slice]) -> bool:
        """Whether it fits after so many ends, if a gang takes these slices."""
        return any(each.fits_beside(count, gang, slices) for each in self._tallies)

    def could_use(self, count: int, nodes: Iterable[str]) -> bool:
        """Whether any of these nodes holds a pod of it after so many ends."""
        return any(each.pods_on(node, count) for node in nodes for each in self._tallies)

    def _fits(self, count: int) -> bool:
        return any(each.fits(count) for each in self._tallies)


class _Tally:
    """The sums for one flavor."""

    def __init__(
        self, capacity: Capacity, head: Gang, queue: Queue, option: Option, ends: Ends
    ) -> None:
        self._capacity, self._queue, self._ends = capacity, queue, ends
        self._usage, self._pods, self._need = option
        self._gauge = Gauge(self._need) if self._need else None
        pods = capacity.nodes.survey(head.uid, self._need).fitting() if self._need else self._pods
        # After each number of ends, how many of its pods the nodes hold.
        self._held = [pods]
        # The least that it lacks of each quota after so many ends.
        lacks = ((pair, n - queue.available(pair)) for pair, n in self._usage.items())
        self._short, self._returned = {pair: n for pair, n in lacks if n > 0}, 0
        self._spare: dict[int, Usage] = {}

    def may_fit(self, count: int) -> bool:
        """As if all that is returned were its to take. The counts must come in order."""
        while self._short and self._returned < count:
            self._capacity.work += 1
            usage = self._ends.held_by(self._returned)[0]
            lacks = ((pair, n - usage.get(pair, 0)) for pair, n in self._short.items())
            self._short, self._returned = {p: n for p, n in lacks if n > 0}, self._returned + 1
        return not self._short and self._held_after(count) >= self._pods

    def fits(self, count: int) -> bool:
        return self._held_after(count) >= self._pods and all(
            n >= 0 for n in self._spare_after(count).values()
        )

    def fits_beside(self, count: int, gang: Gang, slices: Sequence[Slice]) -> bool:
        self._capacity.work += 10
        return (
            self.fits(count)
            and self._held_after(count) - self._displaced(count, gang, slices) >= self._pods
            and self._has_quota_beside(count, gang, usage_of(slices))
        )

    def pods_on(self, node: str, count: int) -> int:
        return self._pods_in(node, self._ends.room_after(count, node)) if self._need else 0

    def _pods_in(self, node: str, room: Room | None) -> int:
        assert self._need and self._gauge
        self._capacity.work += 3
        pods = self._gauge.capacity(room) if room else 0
        return pods if pods and self._capacity.nodes.allows(node, self._need) else 0

    def _held_after(self, count: int) -> int:
        if self._need is None:
            return self._pods
        while (index := len(self._held) - 1) < count:
            total = self._held[-1]
            for node in self._ends.held_by(index)[1]:
                if pods := self.pods_on(node, index + 1):
                    total += pods - self.pods_on(node, index)
            self._held.append(total)
        return self._held[count]

    def _displaced(self, count: int, gang: Gang, slices: Sequence[Slice]) -> int:
        """How many fewer of its pods the nodes hold beside a gang."""
        lost = 0
        for node in nodes_of(slices):
            if (pods := self.pods_on(node, count)) and (room := self._ends.room_after(count, node)):
                pod_sets = zip(gang.request.spec.pod_sets, gang.request.demands, strict=True)
                real = {each.name: demand.real for each, demand in pod_sets}
                for piece in slices:
                    there = piece.placement.nodes.get(node, 0) if piece.placement else 0
                    room = with_more(room, real[piece.pod_set] | {"pods": 1}, there)
                lost += pods - self._pods_in(node, room)
        return lost

    def _has_quota_beside(self, count: int, gang: Gang, usage: Usage) -> bool:
        if all(usage.get(pair, 0) <= n for pair, n in self._spare_after(count).items()):
            return True
        with self._ends.quota_after(count) as then:
            then.use(self._capacity.trees.queues[gang.cluster_queue or ""], usage)
            return all(n <= self._queue.available(pair) for pair, n in self._usage.items())

    def _spare_after(self, count: int) -> Usage:
        if count not in self._spare:
            with self._ends.quota_after(count):
                available = self._queue.available
                self._spare[count] = {p: available(p) - n for p, n in self._usage.items()}
        return self._spare[count]
