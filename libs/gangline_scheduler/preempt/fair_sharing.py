"""Fair sharing: the lowest share is admitted first, and the highest gives up victims."""

from collections.abc import Iterator, Sequence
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


class Contest:
    """Offers victims from the highest shares, as far as the preemption strategies allow."""

    def __init__(self, fitter: Fitter, wanted: Usage, contested: list[FlavorResource]) -> None:
        self._gang, self._own, self._wanted = fitter.gang, fitter.queue, wanted
        self._capacity, self._path = fitter.capacity, list(self._own.path())
        self._contested = contested

    def victims(
        self, candidates: Sequence[Gang], strategies: Sequence[FairStrategy]
    ) -> Iterator[Victim]:
        """Lazily, since shares change with each victim taken."""
        with Overlay(self._capacity).use(self._own, self._wanted):
            within_nominal = not self._own.borrows_any(self._contested)
        rejected: list[Gang] = []
        for queue, gangs in self._targets(candidates):
            if queue is self._own:
                yield Victim(gangs.pop(0), "InClusterQueue")
            elif within_nominal:
                yield Victim(gangs.pop(0), "InCohortReclamation")
            else:
                gangs[:] = (g for g in gangs if not could_form_a_cycle(self._gang, g, FOR_A_SHARE))
                while gangs and not self._allows(strategies[0], queue, gangs[0]):
                    rejected.append(gangs.pop(0))
                if gangs:
                    yield Victim(gangs.pop(0), "InCohortFairSharing")
        for strategy in strategies[1:]:
            for queue, gangs in self._targets(rejected):
                if self._allows(strategy, queue, gangs[0]):
                    yield Victim(gangs[0], "InCohortFairSharing")
                gangs.clear()

    def _targets(self, candidates: Sequence[Gang]) -> Iterator[tuple[Queue, list[Gang]]]:
        by_queue: dict[str, list[Gang]] = {}
        for gang in candidates:
            by_queue.setdefault(gang.cluster_queue or "", []).append(gang)
        while True:
            with Overlay(self._capacity).use(self._own, self._wanted):
                queue = self._highest(self._own.root, by_queue)
            if queue is None:
                return
            yield queue, by_queue[queue.name]

    def _highest(self, node: QuotaNode, by_queue: dict[str, list[Gang]]) -> Queue | None:
        """Descend by highest share to a borrowing queue, or our own, that has a candidate."""
        if isinstance(node, Queue):
            return node if by_queue.get(node.name) else None
        ranked = []
        for child in node.children:
            weightless, share = _standing(child)
            if (share or child in self._path) and (queue := self._highest(child, by_queue)):
                gang = by_queue[queue.name][0]
                tie = child is queue, gang.phase in LIVE, queue is self._own, dispensability(gang)
                ranked.append(((not weightless, -share, tie), queue))
        return min(ranked, key=lambda entry: entry[0])[1] if ranked else None

    def _allows(self, strategy: FairStrategy, target: Queue, victim: Gang) -> bool:
        """Compare the two children of the lowest cohort that holds both queues."""
        theirs = next(node for node in target.path() if node.parent in self._path)
        ours = next(node for node in self._path if node.parent is theirs.parent)
        with Overlay(self._capacity).use(self._own, self._wanted):
            our_share = _standing(ours)
            if strategy == "LessThanInitialShare":
                return our_share < _standing(theirs)
            with Overlay(self._capacity).use(target, usage_of(self._capacity.held(victim)), -1):
                return our_share <= _standing(theirs)
