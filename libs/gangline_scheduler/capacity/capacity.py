"""Quota, pools and nodes as one account."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gangline_ledger.charges import usage_of
from gangline_ledger.checks import checks_on, provisions
from gangline_ledger.gang import EMPTYING, LIVE, Gang
from gangline_ledger.ledger import Ledger
from gangline_scheduler.capacity.devices.asks import ask_of
from gangline_scheduler.capacity.nodes import Need, Nodes, Role, Slots
from gangline_scheduler.capacity.planned_ends import PlannedEnds
from gangline_scheduler.capacity.pools import Pools
from gangline_scheduler.capacity.quota import CohortTrees, Queue
from gangline_scheduler.capacity.spares import Spare, slots_of, split, whole_of
from gangline_scheduler.pieces import Costs, at_once
from gangline_schemas.devices import DeviceDemand
from gangline_schemas.gangs import Slice
from gangline_schemas.matching import device_tolerations
from gangline_schemas.policy import AdmissionCheck, Flavor, RuntimeClass, Topology


class Holder(NamedTuple):
    """A gang that holds quota, or else its spare pods. The least is preempted first."""

    live: bool
    priority: int
    whole: bool
    negated_order: int
    uid: str


def _holders_in(gang: Gang | None) -> Iterator[tuple[str, Holder]]:
    if gang and gang.grant:
        live, priority = gang.phase in LIVE, gang.request.priority
        for whole in (False, True) if gang.elastic and live else (True,):
            yield (
                gang.grant.cluster_queue,
                Holder(live, priority, whole, -gang.admitted_order, gang.uid),
            )


class Capacity:
    """What admitted gangs hold now. Reservations are laid over it while deciding."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.policies = ledger.policies
        self.nodes = Nodes()
        # By elastic gang, the parts of it that are supposed gone. The whole may be one of them.
        self._gone: dict[str, dict[str, Gang]] = {}
        # Counted work, apart from the nodes' own. A unit takes about a microsecond.
        self.work = 0
        # Kept only once it has been asked for.
        self._ends: PlannedEnds | None = None
        self._clear()

    def load(self) -> Costs:
        """Takes in the ledger's gangs. Call it once, before anything else."""
        yield from self._charge_all()
        for gang in self.ledger.gangs.values():
            self.plan(gang.uid, gang, gang.slices)
            yield 1 + sum(80 + 5 * len(p.placement.nodes) for p in gang.slices if p.placement)
        if self.trees.backfilling:
            self._ends = PlannedEnds(self.ledger)
            for gang in self.ledger.gangs.values():
                self._ends.update(None, gang)
                yield 10 if gang.grant else 1

    @property
    def all_work(self) -> int:
        return self.work + self.nodes.work

    def rebuild(self) -> None:
        """Follow a change in policy."""
        self._clear()
        at_once(self._charge_all())

    def _clear(self) -> None:
        self.trees = CohortTrees(self.policies)
        self.pools = Pools(self.policies, self.nodes)
        default = self.policies.settings.default_capacity
        flavors = self.policies.all(Flavor)
        self._fixed = {f.name for f in flavors if (f.capacity or default) == "fixed"}
        self._fixed |= self.pools.types.keys()
        # By ClusterQueue, the uids of the gangs that are charged to it.
        self.holders: dict[str, set[str]] = {}
        # And the same in the order in which preemption takes them.
        self.by_dispensability: dict[str, list[Holder]] = {}
        self._ends = None

    def _charge_all(self) -> Costs:
        for gang in self.ledger.gangs.values():
            self._enter(gang)
            self._rank(None, gang)
            yield 40 if gang.grant else 2

    def update(self, old: Gang | None, new: Gang | None) -> None:
        self._rank(old, new)
        if self._ends:
            self._ends.update(old, new)
        if old and new and old.slices is new.slices and old.request is new.request:
            if old.phase not in EMPTYING and new.phase in EMPTYING:
                self.plan(new.uid, new, self.held(new))
            return
        if old and old.grant:
            self.holders[old.grant.cluster_queue].discard(old.uid)
            self.charge(old.uid, old, old.grant.cluster_queue, self.held(old), -1)
            if is_placed(old.slices):
                self.nodes.set_plan(old.uid, ())
        if new and new.grant:
            self._enter(new)
            self.plan(new.uid, new, self.held(new))

    def held(self, gang: Gang) -> Sequence[Slice]:
        """A gang's slices, less those that are supposed gone."""
        if not (gone := self._gone.get(gang.uid)):
            return gang.slices
        if gang.uid in gone:
            return ()
        return split(gang.slices, slots_of(p for part in gone.values() for p in part.slices))[1]

    def suppose_gone(self, part: Gang, *, gone: bool) -> None:
        """For an overlay. An elastic gang and its parts overlap, and may go in any order."""
        gang = self.ledger.gangs[whole_of(part).uid]
        uid, queue = gang.uid, gang.cluster_queue or ""
        self.charge(uid, gang, queue, self.held(gang), -1)
        parts = self._gone.setdefault(uid, {})
        if gone:
            parts[part.uid] = part
        elif parts.pop(part.uid) and not parts:
            del self._gone[uid]
        self.charge(uid, gang, queue, rest := self.held(gang), 1)
        if isinstance(part, Spare):
            for pod in part.pods:
                _ = self.nodes.drop_pod(pod.uid) if gone else self.nodes.set_pod(pod)
        elif gone:
            self.nodes.hide(uid, gang.attempt)
        else:
            self.nodes.show(uid)
        if is_placed(gang.slices):
            self.nodes.set_plan(uid, ())
            self.plan(uid, gang, rest)

    def _rank(self, old: Gang | None, new: Gang | None) -> None:
        for queue, holder in _holders_in(old):
            ranked = self.by_dispensability[queue]
            del ranked[bisect_left(ranked, holder)]
        for queue, holder in _holders_in(new):
            insort(self.by_dispensability.setdefault(queue, []), holder)

    def planned_ends(self) -> PlannedEnds:
        self._ends = self._ends or PlannedEnds(self.ledger, self.ledger.gangs.values())
        return self._ends

    def _enter(self, gang: Gang) -> None:
        if gang.grant:
            self.holders.setdefault(gang.grant.cluster_queue, set()).add(gang.uid)
            self.charge(gang.uid, gang, gang.grant.cluster_queue, self.held(gang), 1)

    def charge(
        self, owner: str, gang: Gang, queue: str, slices: Sequence[Slice], sign: int
    ) -> None:
        self.work += 30
        if node := self.trees.queues.get(queue):
            node.use(usage := usage_of(slices), sign)
            if owner == gang.uid:
                node.hold(gang.request.priority, usage, sign)
                if self.policies.settings.fair_strategies:
                    node.count_size(usage, sign, divisible=gang.elastic)
        if self.pools.types:
            self.pools.use(owner, gang, slices, sign)

    def plan(self, key: str, gang: Gang, slices: Sequence[Slice]) -> None:
        if is_placed(slices):
            slots = [
                Slots(Role(piece.pod_set, piece.span), self.need_of(gang, piece), place.nodes)
                for piece in slices
                if (place := piece.placement)
            ]
            emptying = key == gang.uid and gang.phase in EMPTYING
            self.nodes.set_plan(key, slots, gang.attempt if emptying else None)

    def holding(self, queue: str) -> list[Gang]:
        return [self.ledger.gangs[uid] for uid in sorted(self.holders.get(queue, ()))]

    def fixed_flavor(self, names: Iterable[str]) -> str | None:
        """The one of these that ties pods to today's nodes, a pool's before any other."""
        fixed = [name for name in names if name in self._fixed]
        return (self.pools.flavor_in(fixed) or fixed[0]) if fixed else None

    def provisioned(self, queue: Queue, flavors: Collection[str]) -> bool:
        """Whether an admission check gets the nodes for these. It never gets a pool's machines."""
        if not queue.policy.checks or self.pools.flavor_in(flavors):
            return False
        names = checks_on(queue.policy, flavors)
        return any(provisions(self.policies.get(AdmissionCheck, name)) for name in names)

    def warm(self) -> Costs:
        """Only a fixed flavor is sure to look at the nodes."""
        return self.nodes.warm(self.policies.settings.packing) if self._fixed else iter(())

    def has_fixed_flavor(self, queue: Queue) -> bool:
        return bool(self._fixed) and any(flavor in self._fixed for flavor, _ in queue.quotas)

    def need_of(self, gang: Gang, piece: Slice, *, pooled: bool = False) -> Need:
        """One pod as the scheduler will see it, with what its flavors and RuntimeClass add."""
        index = [pod_set.name for pod_set in gang.request.spec.pod_sets].index(piece.pod_set)
        pod_set = gang.request.spec.pod_sets[index]
        selector = {**pod_set.constraints.node_selector, **piece.node_labels}
        tolerations = pod_set.constraints.tolerations + piece.tolerations
        tolerations += device_tolerations(piece.amounts)
        if runtime := self.policies.get(RuntimeClass, pod_set.shape.runtime_class):
            selector |= runtime.node_selector
            tolerations += runtime.tolerations
        constraints = pod_set.constraints.evolve(node_selector=selector, tolerations=tolerations)
        real, exclusive = gang.request.demands[index].real, pooled or is_pooled([piece])
        topology = self.topology_of(piece.flavors.values())
        need = Need(
            real, pod_set.shape, constraints, exclusive, topology.levels if topology else ()
        )
        return _with_claims(need, gang.request.demands[index].devices)

    def topology_of(self, flavors: Iterable[str]) -> Topology | None:
        for name in sorted(flavors):
            flavor = self.policies.get(Flavor, name)
            if topology := self.policies.get(Topology, flavor.topology if flavor else None):
                return topology
        return None


def _with_claims(need: Need, devices: DeviceDemand | None) -> Need:
    if devices is None:
        return need
    unmodelled = need.constraints.unmodelled or devices.unmodelled
    constraints = need.constraints.evolve(unmodelled=unmodelled)
    return replace(need, constraints=constraints, devices=ask_of(devices))


def coming_slices(gang: Gang) -> Sequence[Slice]:
    """Those whose pods the scheduler has, or will have next."""
    return gang.reservation.slices if gang.reservation else gang.slices


def pods_in(slices: Iterable[Slice]) -> int:
    return sum(piece.count for piece in slices)


def nodes_of(slices: Iterable[Slice]) -> set[str]:
    return {node for piece in slices if piece.placement for node in piece.placement.nodes}


def is_pinned(slices: Iterable[Slice]) -> bool:
    return all(piece.placement and piece.placement.pinned for piece in slices if piece.count)


def is_placed(slices: Iterable[Slice]) -> bool:
    return any(piece.placement for piece in slices)


def is_pooled(slices: Iterable[Slice]) -> bool:
    return any(piece.placement and piece.placement.machine for piece in slices)
