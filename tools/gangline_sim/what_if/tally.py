"""Waits, use and stops, counted in the same way for what happened and for what would have."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from gangline_ledger.charges import usage_of
from gangline_ledger.gang import ORPHAN_PREFIX
from gangline_ledger.ledger import Ledger
from gangline_schemas import facts as f
from gangline_schemas.gangs import Ref
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.reasons import Stop

# A real wait includes the time that admission took to react.
NOTICEABLE_MS = 1000


class Level:
    """An amount that changes in steps."""

    def __init__(self) -> None:
        self.points: list[tuple[int, int]] = []

    def add(self, at_ms: int, amount: int) -> None:
        self.points.append((at_ms, amount + (self.points[-1][1] if self.points else 0)))

    def steps(self) -> Iterator[tuple[int, int]]:
        """Each time at which it changed, and by how much."""
        return ((at, to - level) for (_, level), (at, to) in pairwise([(0, 0), *self.points]))

    @property
    def area(self) -> int:
        return sum(level * (to - at) for (at, level), (to, _) in pairwise(self.points))


# By ClusterQueue and resource, over all flavors.
Levels = defaultdict[tuple[str, str], Level]


@dataclass(slots=True)
class Fate:
    """How long one gang waited, and how often it started and was stopped."""

    ref: Ref
    queue: str
    waiting_since_ms: int | None = None
    waited_ms: int = 0
    starts_ms: list[int] = field(default_factory=list)
    preemptions: int = 0
    # Every stop, preemptions included.
    stops: int = 0
    ended_ms: int | None = None
    # Whether a change affects it, and a replay with no change does not match its history.
    inexact: bool = False

    def differs_from(self, other: "Fate") -> bool:
        return (
            abs(self.waited_ms - other.waited_ms) >= NOTICEABLE_MS
            or self.stops != other.stops
            or (self.waiting_since_ms is None) != (other.waiting_since_ms is None)
        )


class Tally:
    """The fates of all gangs in one run, and their use of quota."""

    def __init__(self, ledger: Ledger, began_ms: int) -> None:
        self.gangs: dict[str, Fate] = {}
        self.waiting = Level()
        self.used: Levels = defaultdict(Level)
        self.quota: Levels = defaultdict(Level)
        self.waiting.add(began_ms, 0)
        for queue in ledger.policies.all(ClusterQueue):
            self._add_quota(queue, began_ms, 1)
        self._boosts: dict[str, f.BoostChanged] = {}
        for boost in ledger.policies.allowances.boosts.values():
            self.count(boost, began_ms)
        for gang in ledger.gangs.values():
            if not gang.uid.startswith(ORPHAN_PREFIX):
                fate = self.gangs[gang.uid] = Fate(gang.ref, gang.cluster_queue or "")
                self._set_waiting(fate, began_ms, not gang.grant and not gang.inactive)
                for (_, resource), amount in usage_of(gang.slices).items():
                    self.used[fate.queue, resource].add(began_ms, amount)
        self._holding = {uid for uid, gang in ledger.gangs.items() if gang.grant}
        self._inactive = {uid for uid, gang in ledger.gangs.items() if gang.inactive}
        self._ending = {uid for uid, gang in ledger.gangs.items() if gang.outcome}

    def count(self, fact: f.Fact, at_ms: int) -> None:
        if isinstance(fact, f.PolicyChanged):
            for policy, sign in ((fact.old, -1), (fact.new, 1)):
                if isinstance(policy, ClusterQueue):
                    self._add_quota(policy, at_ms, sign)
        elif isinstance(fact, f.BoostChanged):
            old = self._boosts.get(fact.name) or fact.evolve(extra=())
            for boost, sign in ((old, -1), (fact, 1)):
                for each in boost.extra:
                    self.quota[boost.cluster_queue, each.resource].add(at_ms, sign * each.amount)
            self._boosts[fact.name] = fact
        elif isinstance(fact, f.GangFact) and not fact.gang.startswith(ORPHAN_PREFIX):
            fate = self.gangs.setdefault(fact.gang, Fate(fact.ref, ""))
            self._follow(fate, fact, at_ms)
            busy = (self._holding, self._inactive, self._ending)
            self._set_waiting(fate, at_ms, not any(fact.gang in each for each in busy))
            if isinstance(fact, f.GangAdmitted | f.GangAdopted | f.GangReshaped | f.GangReleased):
                for charge in fact.billing.charges:
                    self.used[fact.billing.cluster_queue, charge.resource].add(at_ms, charge.amount)

    def close(self, at_ms: int) -> None:
        """A gang that still waits has waited until now."""
        for fate in self.gangs.values():
            if fate.waiting_since_ms is not None:
                fate.waited_ms += at_ms - fate.waiting_since_ms
        for level in (self.waiting, *self.used.values(), *self.quota.values()):
            level.add(at_ms, 0)

    def _follow(self, fate: Fate, fact: f.GangFact, at_ms: int) -> None:
        match fact:
            case f.GangQueued() | f.GangChanged():
                fate.queue = fact.request.cluster_queue or ""
            case f.GangAdmitted() | f.GangAdopted():
                self._holding.add(fact.gang)
                fate.starts_ms.append(at_ms)
            case f.GangStopped():
                fate.stops += 1
                fate.preemptions += fact.cause.type is Stop.PREEMPTED
            case f.GangReleased():
                self._holding.discard(fact.gang)
            case f.GangDeactivated():
                self._inactive.add(fact.gang)
            case f.GangReactivated():
                self._inactive.discard(fact.gang)
            case f.GangEnded():
                self._ending.add(fact.gang)
        if fact.gang in self._ending and fact.gang not in self._holding:
            fate.ended_ms = at_ms

    def _set_waiting(self, fate: Fate, at_ms: int, waiting: bool) -> None:
        if waiting and fate.waiting_since_ms is None:
            fate.waiting_since_ms = at_ms
            self.waiting.add(at_ms, 1)
        elif not waiting and fate.waiting_since_ms is not None:
            fate.waited_ms += at_ms - fate.waiting_since_ms
            fate.waiting_since_ms = None
            self.waiting.add(at_ms, -1)

    def _add_quota(self, queue: ClusterQueue, at_ms: int, sign: int) -> None:
        for flavor in (flavor for group in queue.groups for flavor in group.flavors):
            for resource, quota in flavor.quotas.items():
                self.quota[queue.name, resource].add(at_ms, sign * quota.nominal)
