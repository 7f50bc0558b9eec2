"""Capacity as it will be once the first so many running gangs have reached their time limits.

A large gang may wait for hundreds to end, and supposing each of them gone is slow. Only the nodes
that could then take one of its pods matter to it. So only the gangs on those are taken off their
nodes, and the quota of them all is returned as one sum.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf

from gangline_ledger.charges import usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import Capacity, nodes_of
from gangline_scheduler.capacity.nodes.coarse import coarse_amounts
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.ends import Ends
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import MAX_PODS, Slice
from gangline_schemas.reasons import Shortfall


def is_additive(capacity: Capacity) -> bool:
    """Whether sums tell what is free. They do not for a pool's machines or for claimed devices."""
    return not (capacity.pools.types or capacity.nodes.inventory)


class Outlook:
    """What one blocked gang will find after each of some `Ends`."""

    def __init__(self, capacity: Capacity, head: Gang, queue: Queue, ends: Ends) -> None:
        self._capacity, self._head, self._queue, self._ends = capacity, head, queue, ends
        pod_sets = zip(head.request.spec.pod_sets, head.demands, strict=True)
        self._coarse = {each.name: coarse_amounts(demand.real) for each, demand in pod_sets}
        self._names, self._unlisted = {name for c in self._coarse.values() for name in c}, False
        self._placed = capacity.has_fixed_flavor(queue)
        # By node: the ends that leave it, what is free once they have, and which made it useful.
        self._leaving: dict[str, list[int]] = {}
        self._free: dict[str, Amounts] = {}
        self._useful_after: dict[str, int] = {}
        # After each number of ends, at most how many more pods of each pod set fit than now.
        self._gains: list[Counter[str]] = [Counter()]

    def after(self, count: int) -> Overlay:
        """As the head finds it. Another gang would find some nodes fuller than they will be."""
        if not is_additive(self._capacity):
            return Overlay(self._capacity, without=self._ends.gangs[:count])
        self.sweep_to(count)
        then = self._ends.quota_after(count)
        useful = (node for node, after in self._useful_after.items() if after <= count)
        for index in sorted({i for node in useful for i in self._leaving[node] if i < count}):
            then.take_off_nodes(self._ends.gangs[index])
        return then

    def guess(self, count: int, shortfalls: Sequence[Shortfall]) -> int:
        """After how many ends one of the shortfalls that `count` of them leave may be made up."""
        quota = (s for s in shortfalls if s.cause == "Quota")
        short = {(s.flavor or "", s.resource or ""): s.needed - s.available for s in quota}
        self.sweep_to(count)
        wanted = {
            s.pod_set: self._gains[count][s.pod_set] + s.needed - s.available
            for s in shortfalls
            if s.cause == "Nodes"
        }
        while (short or wanted) and self._ends.reach(count + 1) > count:
            usage, count = self._ends.held_by(count)[0], count + 1
            short = {pair: n - usage.get(pair, 0) for pair, n in short.items()}
            self.sweep_to(count)
            gains = self._gains[count]
            if any(n <= 0 for n in short.values()) or any(gains[s] >= n for s, n in wanted.items()):
                break
        return count

    def leaves_room(
        self, count: int, booked: Sequence[Slice], gang: Gang, slices: Sequence[Slice]
    ) -> bool:
        """Whether a gang is sure to leave the head the very quota and nodes that it was booked."""
        if not is_additive(self._capacity) or not nodes_of(booked).isdisjoint(nodes_of(slices)):
            return False
        with self._ends.quota_after(count) as then:
            then.use(self._capacity.trees.queues[gang.cluster_queue or ""], usage_of(slices))
            return all(
                n <= self._queue.available(pair) for pair, n in usage_of(booked).items() if n
            )

    def takes_room(
        self, count: int, booked: Sequence[Slice], gang: Gang, slices: Sequence[Slice]
    ) -> bool:
        """Whether a gang is sure to leave too little for a head that has one way to fit."""
        flavors = {flavor for flavor, _ in self._queue.quotas}
        whole = all(each.min_count is None for each in self._head.demands)
        if not is_additive(self._capacity) or len(flavors) > 1 or not whole or self._head.growth:
            return False
        with self._ends.quota_after(count) as then:
            then.use(self._capacity.trees.queues[gang.cluster_queue or ""], usage_of(slices))
            if any(n > self._queue.available(pair) for pair, n in usage_of(booked).items() if n):
                return True
        self.sweep_to(count)
        return any(self._pods_left(count, each, gang, slices) < each.count for each in booked)

    def _pods_left(self, count: int, booked: Slice, gang: Gang, slices: Sequence[Slice]) -> float:
        """A bound on how many pods of a booked slice fit after so many ends, beside a gang."""
        capacity, coarse = self._capacity, self._coarse[booked.pod_set]
        # The nodes count a resource that they do not list in their own way.
        if booked.placement is None or self._unlisted:
            return inf
        pods = capacity.nodes.at_most(capacity.need_of(self._head, booked))
        pods += self._gains[count][booked.pod_set]
        real = {
            s.name: d.real for s, d in zip(gang.request.spec.pod_sets, gang.demands, strict=True)
        }
        for node in booked.placement.nodes.keys() & nodes_of(slices):
            free = capacity.nodes.free(node)
            for index in (index for index in self._leaving.get(node, ()) if index < count):
                _add(free, self._ends.held_by(index)[1][node], 1)
            pods -= _pods_in(free, coarse)
            for piece in slices:
                if piece.placement:
                    _add(free, real[piece.pod_set], -piece.placement.nodes.get(node, 0))
            pods += _pods_in(free, coarse)
        return pods

    def sweep_to(self, count: int) -> None:
        while (index := len(self._gains) - 1) < count:
            gains = self._gains[-1]
            for node, amounts in self._ends.held_by(index)[1].items() if self._placed else ():
                self._capacity.work += 5
                if node not in self._free:
                    self._free[node], self._leaving[node] = self._capacity.nodes.free(node), []
                    self._unlisted |= not self._names <= self._free[node].keys()
                free = self._free[node]
                before = [_pods_in(free, coarse) for coarse in self._coarse.values()]
                _add(free, amounts, 1)
                self._leaving[node].append(index)
                for (name, coarse), had in zip(self._coarse.items(), before, strict=True):
                    if pods := _pods_in(free, coarse):
                        self._useful_after.setdefault(node, index + 1)
                        gains = gains + Counter({name: pods - had})
            self._gains.append(gains)


def _add(free: Amounts, amounts: Amounts, times: int) -> None:
    for name, amount in amounts.items():
        if name in free:
            free[name] += times * amount


def _pods_in(free: Amounts, coarse: Amounts) -> int:
    """A resource that the node does not list may still be had there, through a claim."""
    limits = (free[name] // each for name, each in coarse.items() if name in free)
    return max(0, min(free.get("pods", MAX_PODS), *limits, MAX_PODS))
