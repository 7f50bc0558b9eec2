"""Fair sharing: the lowest share is admitted first, and the highest gives up victims."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gangline_admission.core.admit.fitting import Fitter, Pick, Terms
from gangline_admission.core.admit.rings import FOR_A_SHARE, could_be_a_ring
from gangline_admission.core.admit.victims import Attempt, Preemption, Victim, dispensability
from gangline_admission.core.quota import Holder, Queue
from gangline_admission.core.suppose import Suppose
from gangline_ledger.charges import Pair, Usage, usage_of
from gangline_ledger.gang import LIVE, Gang, Place
from gangline_schemas.policy import FairStrategy


class Bid(NamedTuple):
    queue: Queue
    usage: Usage
    place: Place


class _Standing(NamedTuple):
    """A share for comparing: those of weight 0 are all infinite, so what they borrow decides."""

    weightless: bool
    share: float


def _standing(holder: Holder) -> _Standing:
    if holder.policy.weight:
        return _Standing(False, holder.share())
    borrowed = holder.unweighted_share()
    return _Standing(borrowed > 0, borrowed)


def winner(holder: Holder, bids: dict[str, Bid]) -> Bid | None:
    """Siblings compete at each level, bottom up, each with its best head added."""
    if isinstance(holder, Queue):
        return bids.get(holder.name)
    finalists = []
    for child in holder.children:
        if bid := winner(child, bids):
            with _using(bid.queue, bid.usage):
                finalists.append(((child.borrows_any(bid.usage), _standing(child), bid.place), bid))
    return min(finalists, key=lambda entry: entry[0])[1] if finalists else None


def preempt(
    fitter: Fitter,
    picks: Sequence[Pick],
    candidates: Sequence[Gang],
    contested: list[Pair],
    strategies: Sequence[FairStrategy],
    taken: Sequence[Victim],
) -> Preemption | None:
    with Suppose(fitter.capacity) as suppose:
        attempt = Attempt(fitter, picks, suppose, Terms(), taken)
        contest = _Contest(fitter.gang, fitter.queue, fitter.wanted(picks), contested)
        return (
            attempt.spare()
            if attempt.take_until_it_fits(contest.victims(candidates, strategies))
            else None
        )


class _Contest:
    def __init__(self, gang: Gang, own: Queue, wanted: Usage, contested: list[Pair]) -> None:
        self._gang, self._own, self._wanted = gang, own, wanted
        self._path = list(own.path())
        with _using(own, wanted):
            self._within_nominal = not own.borrows_any(contested)

    def victims(
        self, candidates: Sequence[Gang], strategies: Sequence[FairStrategy]
    ) -> Iterator[Victim]:
        """Lazily, since shares change with each victim taken."""
        rejected: list[Gang] = []
        for queue, gangs in self._targets(candidates):
            if queue is self._own:
                yield Victim(gangs.pop(0), "InClusterQueue")
            elif self._within_nominal:
                yield Victim(gangs.pop(0), "InCohortReclamation")
            else:
                gangs[:] = (g for g in gangs if not could_be_a_ring(self._gang, g, FOR_A_SHARE))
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
            with _using(self._own, self._wanted):
                queue = self._highest(self._own.root, by_queue)
            if queue is None:
                return
            yield queue, by_queue[queue.name]

    def _highest(self, holder: Holder, by_queue: dict[str, list[Gang]]) -> Queue | None:
        """Descend by highest share to a borrowing queue, or our own, that has a candidate."""
        if isinstance(holder, Queue):
            return holder if by_queue.get(holder.name) else None
        ranked = []
        for child in holder.children:
            weightless, share = _standing(child)
            if (share or child in self._path) and (queue := self._highest(child, by_queue)):
                gang = by_queue[queue.name][0]
                tie = child is queue, gang.phase in LIVE, queue is self._own, dispensability(gang)
                ranked.append(((not weightless, -share, tie), queue))
        return min(ranked, key=lambda entry: entry[0])[1] if ranked else None

    def _allows(self, strategy: FairStrategy, target: Queue, victim: Gang) -> bool:
        """Compare the two children of the lowest cohort that holds both queues."""
        theirs = next(holder for holder in target.path() if holder.parent in self._path)
        ours = next(holder for holder in self._path if holder.parent is theirs.parent)
        with _using(self._own, self._wanted):
            our_share = _standing(ours)
            if strategy == "LessThanInitialShare":
                return our_share < _standing(theirs)
            with _using(target, usage_of(victim.slices), -1):
                return our_share <= _standing(theirs)


@contextmanager
def _using(queue: Queue, usage: Usage, sign: int = 1) -> Iterator[None]:
    queue.use(usage, sign)
    try:
        yield
    finally:
        queue.use(usage, -sign)
