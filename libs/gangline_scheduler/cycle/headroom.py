"""When a blocked gang will fit, where sums tell that exactly and nothing need be placed.

They do for a gang whose pods are all alike, take one flavor and may go on any nodes that hold them.
It fits if some flavor has the quota, and the pods that each node holds add up to enough.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gangline_ledger.charges import FlavorResource, Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import Capacity, nodes_of
from gangline_scheduler.capacity.nodes import Need
from gangline_scheduler.capacity.nodes.choosing import held_by
from gangline_scheduler.capacity.nodes.coarse import coarse_amounts
from gangline_scheduler.capacity.nodes.levels import levels_of
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.ends import Ends, with_more
from gangline_scheduler.cycle.outlook import is_additive
from gangline_scheduler.queues.waking import Ask, RoomFor
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Slice

# More might be too many nodes to name in one decision.
_MOST_PODS = 1000
# After so many ends in vain, it is worth a look at every node to see whether any could ever do.
_MANY_ENDS = 500
# With room on so many nodes more than it needs, a gang of no more pods cannot crowd it out.
_SPARE_NODES = 128


def asks_of(snapshot: Snapshot, gang: Gang, queue: Queue) -> list[Ask] | None:
    """None if sums do not tell whether it fits."""
    capacity = snapshot.capacity
    capacity.work += 60
    pieces = FlavorAssigner(snapshot, gang, queue).alternatives()
    if pieces is None or not is_additive(capacity):
        return None
    asks = []
    for piece in pieces:
        flavors, room = piece.flavors.values(), None
        if capacity.fixed_flavor(flavors) and not capacity.provisioned(queue, flavors):
            need = capacity.need_of(gang, piece)
            has_cards = capacity.nodes.has_cards()
            if need.devices or levels_of(need).labels or piece.count > _MOST_PODS or has_cards:
                return None
            room = RoomFor(capacity.nodes.coarse_key(need), 0, need)
        usage = {pair: n for pair, n in usage_of([piece]).items() if n}
        if all(n <= queue.potential(pair) for pair, n in usage.items()):
            asks.append(Ask(usage, piece.count, room))
    return asks


class Headroom:
    """What one blocked gang has on each of its flavors after each of some `Ends`."""

    def __init__(
        self, capacity: Capacity, head: Gang, queue: Queue, asks: Iterable[Ask], ends: Ends
    ) -> None:
        self._ends = ends
        self._tallies = [_Tally(capacity, head, queue, ask, ends) for ask in asks]

    def fewest_ends(self) -> int | None:
        """After which it fits. That is 0 if it does now, and None if it never will."""
        ends, enough, stride = self._ends, 0, 1
        while not any(each.may_fit(enough) for each in self._tallies):
            enough += 1
            if enough == _MANY_ENDS:
                self._tallies = [each for each in self._tallies if each.has_host()]
            if not self._tallies or ends.reach(enough) < enough:
                return None
        # A limit on borrowing or lending may keep some of what is returned from it.
        least = enough
        while not self._fits(enough):
            least, enough, stride = enough + 1, ends.reach(enough + stride), stride * 2
            if enough < least:
                return None
        return bisect_left(range(enough), True, lo=least, key=self._fits)

    def can_judge(self, gang: Gang) -> bool:
        """Where room is ample it is not counted, which will do unless the other gang is large."""
        pods = sum(demand.count for demand in gang.demands)
        return pods <= _SPARE_NODES or not any(each.ample for each in self._tallies)

    def fits_beside(self, count: int, gang: Gang, slices: Sequence[Slice]) -> bool:
        """Whether it fits after so many ends, if a gang takes these slices."""
        return any(each.fits_beside(count, gang, slices) for each in self._tallies)

    def rules_out(self, count: int, queue: Queue, ask: Ask) -> bool:
        """Whether it cannot fit after so many ends, beside any gang that asks this or more."""
        return all(each.rules_out(count, queue, ask) for each in self._tallies)

    def could_use(self, count: int, nodes: Iterable[str]) -> bool:
        """Whether any of these nodes holds a pod of it after so many ends."""
        return any(each.pods_on(node, count) for node in nodes for each in self._tallies)

    def _fits(self, count: int) -> bool:
        return any(each.fits(count) for each in self._tallies)


class _Tally:
    """The sums for one flavor."""

    def __init__(self, capacity: Capacity, head: Gang, queue: Queue, ask: Ask, ends: Ends) -> None:
        self._capacity, self._queue, self._ends = capacity, queue, ends
        self._usage, self._pods = ask.usage, ask.pods
        need = ask.room.need if ask.room else None
        self.ample = need is not None and capacity.nodes.has_room_on(need, ask.pods + _SPARE_NODES)
        self._need = None if self.ample else need
        self._gauge = Gauge(self._need) if self._need else None
        now = capacity.nodes.survey(head.uid, self._need).domains.by_depth[0] if self._need else ()
        self._groups_now = [group for domain in now for group in domain.groups]
        # After each number of ends, how many of its pods the nodes hold.
        self._held = [held_by(self._groups_now)]
        # The other nodes that hold any, and after how many ends each first does.
        self._useful_after: dict[str, int] = {}
        # The least that it lacks of each quota after so many ends.
        lacks = ((pair, n - queue.available(pair)) for pair, n in self._usage.items())
        self._short, self._returned = {pair: n for pair, n in lacks if n > 0}, 0
        self._spare: dict[int, Usage] = {}
        self._shorts: dict[tuple[int, Queue, FlavorResource, int], bool] = {}
        self._passing: dict[tuple[int, bytes], int] = {}

    def may_fit(self, count: int) -> bool:
        """As if all that is returned were its to take. The counts must come in order."""
        while self._short and self._returned < count:
            self._capacity.work += 1
            usage = self._ends.held_by(self._returned)[0]
            lacks = ((pair, n - usage.get(pair, 0)) for pair, n in self._short.items())
            self._short, self._returned = {p: n for p, n in lacks if n > 0}, self._returned + 1
        return not self._short and self._held_after(count) >= self._pods

    def has_host(self) -> bool:
        return self._need is None or self._capacity.nodes.has_host(self._need)

    def fits(self, count: int) -> bool:
        return self._held_after(count) >= self._pods and all(
            n >= 0 for n in self._spare_after(count).values()
        )

    def fits_beside(self, count: int, gang: Gang, slices: Sequence[Slice]) -> bool:
        self._capacity.work += 10
        queue = self._capacity.trees.queues[gang.cluster_queue or ""]
        return (
            self.fits(count)
            and self._held_after(count) - self._displaced(count, gang, slices) >= self._pods
            and not self._lacks_quota_beside(count, queue, usage_of(slices))
        )

    def rules_out(self, count: int, queue: Queue, ask: Ask) -> bool:
        self._capacity.work += 3
        if not self.fits(count) or self._lacks_quota_beside(count, queue, ask.usage):
            return True
        if not (self._need and ask.room) or self._held_after(count) - self._pods >= ask.pods:
            return False
        if (count, ask.room.key) not in self._passing:
            self._passing[count, ask.room.key] = self._most_passing(count, ask.room.need)
        return self._passing[count, ask.room.key] < ask.pods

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
                    self._useful_after.setdefault(node, index + 1)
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

    def _most_passing(self, count: int, other: Need) -> int:
        """A bound on how many pods of about this size fit now, and leave it enough room then.

        It can afford to lose pods on only as many nodes as it has pods to spare.
        """
        nodes, amounts = self._capacity.nodes, coarse_amounts(other.real)
        gauge = Gauge(replace(other, real=amounts))
        useful = {name for group in self._groups_now for name in group.names}
        useful.update(node for node, after in self._useful_after.items() if after <= count)
        barred = []
        for node in useful:
            self._capacity.work += 5
            now = nodes.room(node)
            if now and (fitting := gauge.capacity(now)) and nodes.allows(node, other):
                barred.append(fitting - self._harmless(count, node, amounts, fitting))
        spare = self._held_after(count) - self._pods
        return nodes.at_most(other) - sum(sorted(barred, reverse=True)[spare:])

    def _harmless(self, count: int, node: str, amounts: Amounts, most: int) -> int:
        """How many pods of these amounts a node takes, and then holds no fewer of its own."""
        room = self._ends.room_after(count, node)
        assert room
        pods = self._pods_in(node, room)

        def displaces(others: int) -> bool:
            return self._pods_in(node, with_more(room, amounts, others)) < pods

        return bisect_left(range(1, most + 1), True, key=displaces)

    def _lacks_quota_beside(self, count: int, queue: Queue, usage: Usage) -> bool:
        """Without a lending limit, one more than is spare is too much, and answers for all."""
        return any(
            self._is_short(count, queue, pair, spare + 1)
            or self._is_short(count, queue, pair, usage[pair])
            for pair, spare in self._spare_after(count).items()
            if usage.get(pair, 0) > spare
        )

    def _is_short(self, count: int, queue: Queue, pair: FlavorResource, taken: int) -> bool:
        if (key := (count, queue, pair, taken)) not in self._shorts:
            with self._ends.quota_after(count).use(queue, {pair: taken}):
                self._shorts[key] = self._queue.available(pair) < self._usage[pair]
        return self._shorts[key]

    def _spare_after(self, count: int) -> Usage:
        if count not in self._spare:
            with self._ends.quota_after(count):
                available = self._queue.available
                self._spare[count] = {p: available(p) - n for p, n in self._usage.items()}
        return self._spare[count]
