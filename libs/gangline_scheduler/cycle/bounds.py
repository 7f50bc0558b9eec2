"""Cheap upper bounds on what a gang could be given, which come before placement and preemption.

A bound may promise too much, which costs one fruitless assignment. It must never promise too
little, since the gang would then sleep though it could start. So whatever gives a gang a new way
to fit must raise these bounds, or be listed in `_is_bounded`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from gangline_ledger.charges import FlavorResource
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.flavors import flavor_order, mismatch
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.fitting import Option, slice_of
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.preempt.fair_sharing import most_borrowed
from gangline_scheduler.queues.classes import Bucket
from gangline_scheduler.queues.pending import PendingQueues
from gangline_scheduler.queues.waking import Lack, Measure, QuotaFor, RoomFor, Sleep
from gangline_schemas.facts import Demand
from gangline_schemas.policy import Flavor, ResourceGroup


class Bounds:
    """The measures of one queue. It is good while capacity stands still."""

    def __init__(self, capacity: Capacity, pending: PendingQueues, queue: Queue) -> None:
        self._capacity, self._pending, self._queue = capacity, pending, queue
        self._waiting, self._policy = pending.by_name[queue.name], queue.policy
        self._levels: dict[Measure, float] = {}
        self._entitlements: dict[tuple[FlavorResource, bool], float] = {}
        # What the latest call of `lack` found enough of.
        self._met: list[Lack] = []

    def is_over(self, sleep: Sleep) -> bool:
        self._capacity.work += 1
        for lack in sleep:
            if (self._waiting.freed or isinstance(lack.measure, str)) and self._is_met(lack):
                return True
        return False

    def _is_met(self, lack: Lack) -> bool:
        if (level := self._levels.get(lack.measure)) is None:
            level = self._levels[lack.measure] = self._measure(lack.measure)
        return level >= lack.amount

    def lack(self, gang: Gang, demands: Sequence[Demand]) -> Sleep | None:
        """What one of a gang's pod sets lacks on each flavor, if that much can be shown."""
        self._capacity.work += 20
        self._met = []
        for index, demand in enumerate(demands) if self._is_bounded(gang) else ():
            groups = [
                g for g in self._policy.groups if not demand.charged.keys().isdisjoint(g.resources)
            ]
            for group in groups:
                lacks = list(self._by_flavor(gang, index, demand, group, alone=len(groups) == 1))
                if None not in lacks:
                    return tuple(filter(None, lacks))
        return None

    def lack_of_least(self, bucket: Bucket, gang: Gang) -> Sleep | None:
        """A bucket that lacked nothing still does while the same amounts are there."""
        self._capacity.work += len(bucket.had)
        if bucket.had and all(map(self._is_met, bucket.had)):
            return None
        sleep = self.lack(gang, bucket.least)
        bucket.had = self._met if sleep is None else []
        return sleep

    def has_no_victims(self, gang: Gang) -> bool:
        """Whether it is sure to have only what is free."""
        if not self._is_bounded(gang):
            return False
        return not (self._waiting.preempts and self._may_have_victims(gang.request.priority))

    def _unmet(self, lack: Lack) -> Lack | None:
        if not self._is_met(lack):
            return lack
        self._met.append(lack)
        return None

    def _is_bounded(self, gang: Gang) -> bool:
        """A rollout and a pool's rules have victims of their own, and growth its own demands."""
        pooled = self._capacity.pools.flavor_in(flavor for flavor, _ in self._queue.quotas)
        return not (gang.request.spec.revision or pooled or gang.growth)

    def _by_flavor(
        self, gang: Gang, index: int, demand: Demand, group: ResourceGroup, *, alone: bool
    ) -> Iterator[Lack | None]:
        pod_set = gang.request.spec.pod_sets[index]
        names, spans = flavor_order(gang, group)
        pods = demand.count if demand.min_count is None else demand.min_count
        pods = min(pods, 1) if spans else pods
        capacity, priority = self._capacity, gang.request.priority if self._waiting.preempts else 0
        amounts = {name: demand.charged[name] for name in group.resources if name in demand.charged}
        for name in names:
            if mismatch(
                capacity.policies.get(Flavor, name) or Flavor(name=name), pod_set.constraints
            ):
                continue
            wanted = (
                Lack(QuotaFor((name, r), priority, spans), n * pods) for r, n in amounts.items()
            )
            lack = next((each for each in wanted if each.amount and self._unmet(each)), None)
            # A flavor of another resource group may add tolerations, and so open more nodes.
            alone = alone and not pod_set.constraints.pod_set_group
            placed = capacity.fixed_flavor([name]) and not capacity.provisioned(self._queue, [name])
            if lack is None and alone and placed:
                option = Option(dict.fromkeys(amounts, name))
                piece = slice_of(pod_set.name, pods, option, amounts, capacity.policies)
                need = replace(capacity.need_of(gang, piece), real=demand.real)
                room = RoomFor(capacity.nodes.coarse_key(need), priority, need)
                lack = self._unmet(Lack(room, pods))
            yield lack

    def _measure(self, measure: Measure) -> float:
        if isinstance(measure, QuotaFor):
            return self._quota(*measure)
        if isinstance(measure, RoomFor):
            preempts = self._may_have_victims(measure.priority)
            return inf if preempts else self._capacity.nodes.at_most(measure.need)
        return self._pending.count(measure, self._waiting)

    def _quota(self, pair: FlavorResource, priority: int, spans: bool) -> float:
        """What is free, what its own victims hold, and what it could take from other queues."""
        queue, policy = self._queue, self._policy
        own = sum(usage.get(pair, 0) for usage in _held(queue, policy.preempt_within, priority))
        free = queue.available(pair) + own
        if policy.reclaim == "Never":
            return free
        if (pair, spans) not in self._entitlements:
            self._entitlements[pair, spans] = self._entitlement(pair, spans)
        if (most := self._entitlements[pair, spans] + own) <= free:
            return free
        if policy.reclaim == "Any" and most < inf:
            return most
        others = (other for other in queue.root.queues() if other is not queue)
        theirs = sum(u.get(pair, 0) for q in others for u in _held(q, policy.reclaim, priority))
        return min(free + theirs, most)

    def _entitlement(self, pair: FlavorResource, spans: bool) -> float:
        """The most that it may ask for, if it is to have victims in other queues."""
        queue = self._queue
        if self._capacity.policies.settings.fair_strategies:
            return _unused(queue, pair) + most_borrowed(
                self._capacity, queue, pair, any_victim=spans
            )
        if self._policy.preempt_to_borrow:
            return inf
        most, kept = -inf, 0
        for node in queue.path():
            # At the root there is nobody left to reclaim from.
            if node.parent:
                most = max(most, _unused(node, pair) + kept)
            kept += node.unused_guarantee(pair)
        return most

    def _may_have_victims(self, priority: int) -> bool:
        queue, policy = self._queue, self._policy
        if any(any(usage.values()) for usage in _held(queue, policy.preempt_within, priority)):
            return True
        others = (other for other in queue.root.queues() if other is not queue)
        return policy.reclaim != "Never" and any(q.borrows_any(q.used) for q in others)


def _unused(node: QuotaNode, pair: FlavorResource) -> int:
    return node.total.get(pair, 0) - node.used.get(pair, 0)


def _held(queue: Queue, policy: str, priority: int) -> list[dict[FlavorResource, int]]:
    """What the gangs hold that a preemption policy could give to one of this priority."""
    below = {"Never": -inf, "LowerPriority": priority, "LowerOrNewerEqualPriority": priority + 1}
    return [usage for p, usage in queue.by_priority.items() if p < below.get(policy, inf)]
