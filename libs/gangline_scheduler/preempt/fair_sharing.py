"""Fair sharing: the lowest share is admitted first, and the highest gives up victims."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from math import inf
from operator import ge
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage, usage_of
from gangline_ledger.gang import LIVE, Gang, QueueKey
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.fitting import Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.preempt.cycles import FOR_A_SHARE, could_form_a_cycle
from gangline_scheduler.preempt.victims import Victim, dispensability
from gangline_schemas.policy import FairStrategy


class Bid(NamedTuple):
    """What a queue's head would add to its share."""

    queue: Queue
    usage: Usage
    queue_key: QueueKey


class _Standing(NamedTuple):
    """A share for comparing: those of weight 0 are all infinite, so what they borrow decides."""

    weightless: bool
    share: float


def _standing(node: QuotaNode) -> _Standing:
    if node.policy.weight:
        return _Standing(False, node.share())
    borrowed = node.unweighted_share()
    return _Standing(borrowed > 0, borrowed)


def winner(capacity: Capacity, node: QuotaNode, bids: dict[str, Bid]) -> Bid | None:
    """Siblings compete at each level, bottom up, each with its best head added."""
    if isinstance(node, Queue):
        return bids.get(node.name)
    finalists = []
    for child in node.children:
        if bid := winner(capacity, child, bids):
            with Overlay(capacity).use(bid.queue, bid.usage):
                rank = child.borrows_any(bid.usage), _standing(child), bid.queue_key
            finalists.append((rank, bid))
    return min(finalists, key=lambda entry: entry[0])[1] if finalists else None


def most_borrowed(
    capacity: Capacity, queue: Queue, pair: FlavorResource, *, any_victim: bool
) -> float:
    """A bound on what a queue may borrow of a quota and still take any of it from another queue.

    Fair sharing levels the shares, so a tie with the highest is the usual case. It allows only a
    victim that leaves its queue's share as it was. Nested cohorts have no bound.
    """
    root = queue.root
    if queue.parent is not root or not all(child.policy.weight for child in root.children):
        return inf
    shares = {child: child.share() for child in root.children if child is not queue}
    if not (highest := max(shares.values(), default=0)):
        return 0
    lendable = sum(root.potential(each) for each in root.total if each[1] == pair[1])
    # The half covers rounding, and amounts are whole.
    most = int(highest * queue.policy.weight * lendable / 1000 * (1 + 1e-9) + 0.5)
    if any_victim or not most or (ours := 1000 * most / lendable / queue.policy.weight) < highest:
        return most

    def keeps_its_share(other: QuotaNode) -> bool:
        if not isinstance(other, Queue):
            return True
        with Overlay(capacity).use(other, {pair: 1}, -1):
            return ours <= other.share()

    tied = (child for child, share in shares.items() if share >= ours)
    return most if any(map(keeps_its_share, tied)) else most - 1


class _Line:
    """One queue's candidates, of which the first can be looked at before it is taken."""

    def __init__(self, gangs: Iterator[Gang]) -> None:
        self._rest, self._sifted = gangs, False
        self.first = next(gangs, None)

    def pop(self) -> Gang:
        assert self.first
        gang, self.first = self.first, next(self._rest, None)
        return gang

    def keep(self, wanted: Callable[[Gang], bool]) -> None:
        if self.first and not self._sifted:
            self._rest, self._sifted = filter(wanted, chain([self.first], self._rest)), True
            self.first = next(self._rest, None)


class Contest:
    """Offers victims from the highest shares, as far as the preemption strategies allow."""

    def __init__(self, fitter: Fitter, wanted: Usage, contested: list[FlavorResource]) -> None:
        self._gang, self._own, self._wanted = fitter.gang, fitter.queue, wanted
        self._capacity, self._path = fitter.capacity, list(self._own.path())
        self._contested = contested

    def victims(
        self, by_queue: Iterable[Iterator[Gang]], strategies: Sequence[FairStrategy]
    ) -> Iterator[Victim]:
        """Lazily, since shares change with each victim taken. Each queue's come in order."""
        with Overlay(self._capacity).use(self._own, self._wanted):
            within_nominal = not self._own.borrows_any(self._contested)
        rejected: dict[str, Gang] = {}
        for queue, line in self._targets(by_queue):
            if queue is self._own:
                yield Victim(line.pop(), "InClusterQueue")
            elif within_nominal:
                yield Victim(line.pop(), "InCohortReclamation")
            else:
                line.keep(lambda gang: not could_form_a_cycle(self._gang, gang, FOR_A_SHARE))
                if first := line.first:
                    self._skip_forbidden(strategies[0], queue, line)
                    if line.first is not first:
                        rejected.setdefault(queue.name, first)
                if line.first:
                    yield Victim(line.pop(), "InCohortFairSharing")
        for strategy in strategies[1:]:
            for queue, line in self._targets(iter([gang]) for gang in rejected.values()):
                gang = line.pop()
                if self._allows(strategy, queue, self._usage_of(gang)):
                    yield Victim(gang, "InCohortFairSharing")

    def _skip_forbidden(self, strategy: FairStrategy, target: Queue, line: _Line) -> None:
        """Only what is borrowed bears on a share, so most victims of a queue get one answer."""
        if not self._allows(strategy, target, {}):
            line.first = None
        borrowed = [pair for pair in target.used if any(n.borrows(pair) for n in target.path())]
        forbidden: list[list[int]] = []

        def is_allowed(usage: Usage) -> bool:
            amounts = [usage.get(pair, 0) for pair in borrowed]
            if any(all(map(ge, amounts, least)) for least in forbidden):
                return False
            if not (allowed := self._allows(strategy, target, usage)):
                forbidden.append(amounts)
            return allowed

        if not line.first or is_allowed(self._usage_of(line.first)):
            return
        # A queue has thousands of gangs and a few sizes.
        sizes = map(dict, sorted(target.sizes))
        if not any(is_allowed(s) for s in sizes if not s.keys().isdisjoint(self._contested)):
            line.first = None
        while line.first and not is_allowed(self._usage_of(line.first)):
            line.pop()

    def _usage_of(self, victim: Gang) -> Usage:
        return usage_of(self._capacity.held(victim))

    def _targets(self, offered: Iterable[Iterator[Gang]]) -> Iterator[tuple[Queue, _Line]]:
        lines = map(_Line, offered)
        by_queue = {line.first.cluster_queue or "": line for line in lines if line.first}
        while True:
            with Overlay(self._capacity).use(self._own, self._wanted):
                queue = self._highest(self._own.root, by_queue)
            if queue is None:
                return
            yield queue, by_queue[queue.name]

    def _highest(self, node: QuotaNode, by_queue: dict[str, _Line]) -> Queue | None:
        """Descend by highest share to a borrowing queue, or our own, that has a candidate."""
        if isinstance(node, Queue):
            return node if node.name in by_queue and by_queue[node.name].first else None
        ranked = []
        for child in node.children:
            if (queue := self._highest(child, by_queue)) is None:
                continue
            weightless, share = _standing(child)
            if (share or child in self._path) and (gang := by_queue[queue.name].first):
                tie = child is queue, gang.phase in LIVE, queue is self._own, dispensability(gang)
                ranked.append(((not weightless, -share, tie), queue))
        return min(ranked, key=lambda entry: entry[0])[1] if ranked else None

    def _allows(self, strategy: FairStrategy, target: Queue, freed: Usage) -> bool:
        """Compare the two children of the lowest cohort that holds both queues."""
        self._capacity.work += 25
        theirs = next(node for node in target.path() if node.parent in self._path)
        ours = next(node for node in self._path if node.parent is theirs.parent)
        with Overlay(self._capacity).use(self._own, self._wanted):
            our_share = _standing(ours)
            if strategy == "LessThanInitialShare":
                return our_share < _standing(theirs)
            with Overlay(self._capacity).use(target, freed, -1):
                return our_share <= _standing(theirs)
