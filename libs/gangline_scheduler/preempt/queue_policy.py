"""Victims under a ClusterQueue's own policies: within it, to reclaim, and to borrow."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from heapq import merge
from itertools import islice, takewhile
from typing import Any

from gangline_ledger.charges import FlavorResource
from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.capacity.fitting import Choices, Fit, FitOptions, Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.capacity.spares import Spare, whole_of
from gangline_scheduler.preempt import domains, fair_sharing
from gangline_scheduler.preempt.candidates import Candidate, Offer, offers, usage_ranker
from gangline_scheduler.preempt.victims import Preemption, Victim, choose_victims, dispensability
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.topology import required_levels

# Supposing every candidate gone is slow. A search does it once it has taken this many in vain.
_TAKEN_IN_VAIN = 24
# And a reason does it only for so many candidates.
_FEW_CANDIDATES = 200

Order = Callable[[Candidate], tuple[Any, ...]]


def preempt(
    snapshot: Snapshot, fitter: Fitter, choices: Choices, short: Fit, taken: Sequence[Victim]
) -> Preemption | None:
    """The victims, or else with none, why even all permitted ones would not be enough.

    `taken` are those that a pool's rules give up, which were not enough by themselves.
    """
    policy = fitter.queue.policy
    if policy.preempt_within == "Never" and policy.reclaim == "Never":
        return None
    contested, on_nodes = _contested(fitter, choices, short)
    offered = list(offers(snapshot, fitter, fitter.wanted(choices), contested))
    search = _Search(fitter, choices, contested, taken)
    if _ranks_them_all(fitter):
        return _among_all(snapshot, search, offered, on_nodes=on_nodes)

    def gangs() -> Iterator[Gang]:
        return (each.victim.gang for offer in offered for each in offer())

    found = search.run(offered, _usual_order, gangs if on_nodes else None)
    if found or not (on_nodes and fitter.words):
        return found
    # A StrictFIFO head withholds quota unless it is hopeless, so that must be known.
    few = list(islice(gangs(), None if policy.strategy == "StrictFIFO" else _FEW_CANDIDATES + 1))
    too_many = len(few) > _FEW_CANDIDATES and policy.strategy != "StrictFIFO"
    return search.hopeless(few) if few and not too_many else None


def _usual_order(candidate: Candidate) -> tuple[bool, int, tuple[int, bool, int]]:
    gang = candidate.victim.gang
    return gang.phase in LIVE, candidate.rank, dispensability(gang)


def _ranks_them_all(fitter: Fitter) -> bool:
    """Whether anything but the usual order decides, so that every candidate must be looked at."""
    pod_sets, capacity = fitter.gang.request.spec.pod_sets, fitter.capacity
    return bool(capacity.pools.types) or any(required_levels(s.constraints) for s in pod_sets)


def _among_all(
    snapshot: Snapshot, search: "_Search", offered: Sequence[Offer], *, on_nodes: bool
) -> Preemption | None:
    fitter, choices = search.fitter, search.choices
    pools, gone = snapshot.capacity.pools, {v.gang.uid: v.gang for v in search.taken}

    def order(candidate: Candidate) -> tuple[bool, int, int, tuple[int, bool, int]]:
        gang = candidate.victim.gang
        lead = pools.lead_over(fitter.gang, gang)
        return gang.phase in LIVE, -lead, candidate.rank, dispensability(gang)

    found = (candidate for offer in offered for candidate in offer())
    # What a pool's rules have taken pods from can still be stopped.
    shrunk = {whole_of(gang).uid for gang in gone.values()}
    left = (c for c in found if c.victim.gang.uid not in gone and not _spare_of(c, shrunk))
    candidates = sorted(left, key=order)
    if not candidates:
        return None
    if snapshot.capacity.policies.settings.usage_sharing:
        candidates = _heaviest_users_first(snapshot, candidates, lambda c: order(c)[:3])
    gangs = [candidate.victim.gang for candidate in candidates]
    if on_nodes and (hopeless := search.hopeless([*gangs, *gone.values()])):
        return hopeless

    def in_this_order(indexes: Sequence[int]) -> Preemption | None:
        by_queue: dict[str | None, list[Candidate]] = {}
        for index in indexes:
            by_queue.setdefault(gangs[index].cluster_queue, []).append(candidates[index])
        places = {gangs[index].uid: (place,) for place, index in enumerate(indexes)}
        listed = [partial(iter, each) for each in by_queue.values()]
        return search.run(listed, lambda candidate: places[candidate.victim.gang.uid])

    if not on_nodes:
        return in_this_order(range(len(candidates)))
    # All of its place in the order, but for when it was admitted.
    standings = ((*key[:-1], *key[-1][:-1]) for key in map(order, candidates))
    return domains.cheapest(fitter, choices, gangs, standings, in_this_order)


class _Search:
    """Takes victims in a given order until one choice of flavors fits."""

    def __init__(
        self,
        fitter: Fitter,
        choices: Choices,
        contested: list[FlavorResource],
        taken: Sequence[Victim],
    ) -> None:
        self.fitter, self.choices, self._contested, self.taken = fitter, choices, contested, taken

    def run(
        self,
        offered: Sequence[Offer],
        order: Order,
        everyone: Callable[[], Iterator[Gang]] | None = None,
    ) -> Preemption | None:
        """Given `everyone`, a long search first sees whether any number of victims will do."""
        fitter, choices = self.fitter, self.choices
        if not (firsts := [(first, offer) for offer in offered if (first := next(offer(), None))]):
            return None
        if strategies := fitter.capacity.policies.settings.fair_strategies:
            contest = fair_sharing.Contest(fitter, fitter.wanted(choices), self._contested)
            gangs = [(each.victim.gang for each in offer()) for _, offer in firsts]
            victims = self._unless_hopeless(contest.victims(gangs, strategies), everyone)
            return choose_victims(fitter, choices, victims, taken=self.taken)
        for borrow in _passes(fitter.queue, {first.rank for first, _ in firsts}, self._contested):
            # Only `borrowWithinCohort` tells the candidates of one queue apart.
            sorts = fitter.queue.policy.preempt_to_borrow
            usable = (o for c, o in firsts if sorts or not (borrow and c.only_without_borrowing))
            victims = self._unless_hopeless(self._eligible(usable, order, borrow), everyone)
            options = FitOptions(borrow=borrow)
            if chosen := choose_victims(fitter, choices, victims, options, self.taken):
                return chosen
        return None

    def hopeless(self, gangs: Iterable[Gang], *, words: bool = True) -> Preemption | None:
        """Why it would not fit even without all of these."""
        with Overlay(self.fitter.capacity, without=gangs):
            best = self.fitter.fit(self.choices, FitOptions(words=words))
        return Preemption(best) if best.shortfalls else None

    def _eligible(self, offered: Iterable[Offer], order: Order, borrow: bool) -> Iterator[Victim]:
        """Lazily, since each victim taken may bring its queue back within its own quota."""

        def borrows(candidate: Candidate) -> bool:
            return all(node.borrows_any(self._contested) for node in candidate.branch)

        for candidate in merge(*(takewhile(borrows, offer()) for offer in offered), key=order):
            if borrows(candidate) and not (borrow and candidate.only_without_borrowing):
                yield candidate.victim

    def _unless_hopeless(
        self, victims: Iterator[Victim], everyone: Callable[[], Iterator[Gang]] | None
    ) -> Iterator[Victim]:
        gone = set[str]()
        for victim in victims:
            if everyone and len(gone) == _TAKEN_IN_VAIN:
                others = [gang for gang in everyone() if gang.uid not in gone]
                if self.hopeless(others, words=False):
                    return
            gone.add(victim.gang.uid)
            yield victim


def _spare_of(candidate: Candidate, uids: set[str]) -> bool:
    gang = candidate.victim.gang
    return isinstance(gang, Spare) and gang.whole.uid in uids


def _heaviest_users_first(
    snapshot: Snapshot, candidates: list[Candidate], tier: Callable[[Candidate], Hashable]
) -> list[Candidate]:
    """The victims of a queue that is ordered by usage change places only with each other."""
    capacity = snapshot.capacity
    peers: dict[Hashable, list[int]] = {}
    for index, each in enumerate(candidates):
        if capacity.trees.queues[name := each.victim.gang.cluster_queue or ""].policy.by_usage:
            peers.setdefault((name, tier(each)), []).append(index)
    usage, ordered = usage_ranker(snapshot), list(candidates)
    for indexes in peers.values():
        theirs = [candidates[index] for index in indexes]
        theirs.sort(key=lambda candidate: usage(candidate.victim.gang), reverse=True)
        for index, each in zip(indexes, theirs, strict=True):
            ordered[index] = each
    return ordered


def _contested(fitter: Fitter, choices: Choices, short: Fit) -> tuple[list[FlavorResource], bool]:
    """The pairs that victims must hold, and whether room on nodes is among what is short."""
    contested, on_nodes = [], False
    for choice in choices:
        for option in choice.options:
            pairs = [pair for pair, each in fitter.per_pod(choice, option).items() if each]
            fixed = fitter.capacity.fixed_flavor(option.flavors.values()) is not None
            crowded = fixed and bool(
                fitter.fit(choices, FitOptions(quota=False, words=False)).shortfalls
            )
            on_nodes |= crowded
            contested += pairs if crowded or option.span else []
    wanted = fitter.wanted(choices)
    contested += [pair for pair, n in wanted.items() if n and n > fitter.queue.available(pair)]
    contested += [(s.flavor, s.resource) for s in short.shortfalls if s.flavor and s.resource]
    return list(dict.fromkeys(contested)), on_nodes


def _passes(queue: Queue, ranks: set[int], contested: list[FlavorResource]) -> list[bool]:
    """Whether the preemptor may borrow, for each pass in turn."""
    if ranks == {3}:
        return [True]
    if queue.policy.preempt_to_borrow:
        return [True, False]
    if any(queue.used.get(pair, 0) >= queue.total.get(pair, 0) for pair in contested):
        return [True]
    return [True, False] if 1 in ranks else [False, True]
