"""Victims under a ClusterQueue's own policies: within it, to reclaim, and to borrow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage, usage_of
from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.capacity.capacity import is_pooled
from gangline_scheduler.capacity.fitting import Choices, Fit, FitOptions, Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.capacity.spares import Spare, whole_of
from gangline_scheduler.preempt import domains, fair_sharing
from gangline_scheduler.preempt.cycles import FOR_ANY_CAUSE, could_form_a_cycle
from gangline_scheduler.preempt.victims import Preemption, Victim, choose_victims, dispensability
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.reasons import Basis


class _Candidate(NamedTuple):
    victim: Victim
    # 1: the request fits a subtree that the victim is outside. 2: another queue. 3: its own.
    rank: int
    # The victim's queue and the cohorts above it, short of the one shared with the preemptor.
    branch: tuple[QuotaNode, ...]
    only_without_borrowing: bool = False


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
    pools, gone = snapshot.capacity.pools, {victim.gang.uid: victim.gang for victim in taken}

    def order(candidate: _Candidate) -> tuple[bool, int, int, tuple[int, bool, int]]:
        gang = candidate.victim.gang
        lead = pools.lead_over(fitter.gang, gang)
        return gang.phase in LIVE, -lead, candidate.rank, dispensability(gang)

    found = _candidates(snapshot, fitter, fitter.wanted(choices), contested)
    # What a pool's rules have taken pods from can still be stopped.
    shrunk = {whole_of(gang).uid for gang in gone.values()}
    left = (c for c in found if c.victim.gang.uid not in gone and not _spare_of(c, shrunk))
    candidates = sorted(left, key=order)
    if not candidates:
        return None
    gangs = [candidate.victim.gang for candidate in candidates]
    if on_nodes:
        # Placing after each of many victims is slow, so first see whether any number will do.
        with Overlay(snapshot.capacity, without=[*gangs, *gone.values()]):
            if (best := fitter.fit(choices)).shortfalls:
                return Preemption(best)

    def search(indexes: Sequence[int]) -> Preemption | None:
        return _search(fitter, choices, [candidates[i] for i in indexes], contested, taken)

    if not on_nodes:
        return search(range(len(candidates)))
    # All of its place in the order, but for when it was admitted.
    standings = ((*key[:-1], *key[-1][:-1]) for key in map(order, candidates))
    return domains.cheapest(fitter, choices, gangs, standings, search)


def _search(
    fitter: Fitter,
    choices: Choices,
    candidates: list[_Candidate],
    contested: list[FlavorResource],
    taken: Sequence[Victim],
) -> Preemption | None:
    if strategies := fitter.capacity.policies.settings.fair_strategies:
        contest = fair_sharing.Contest(fitter, fitter.wanted(choices), contested)
        gangs = [candidate.victim.gang for candidate in candidates]
        return choose_victims(fitter, choices, contest.victims(gangs, strategies), taken=taken)
    for borrow in _passes(fitter.queue, candidates, contested):
        eligible = _still_eligible(candidates, contested, borrow)
        if chosen := choose_victims(fitter, choices, eligible, FitOptions(borrow=borrow), taken):
            return chosen
    return None


def _spare_of(candidate: _Candidate, uids: set[str]) -> bool:
    gang = candidate.victim.gang
    return isinstance(gang, Spare) and gang.whole.uid in uids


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


def _candidates(
    snapshot: Snapshot, fitter: Fitter, wanted: Usage, contested: list[FlavorResource]
) -> Iterator[_Candidate]:
    gang, own, policy = fitter.gang, fitter.queue, fitter.queue.policy
    for victim in _holding(snapshot, own, contested, gang):
        if _permits(policy.preempt_within, gang, victim):
            yield _Candidate(Victim(victim, "InClusterQueue"), 3, ())
    if policy.reclaim == "Never":
        return
    entitled = False
    for subtree in own.path():
        entitled = entitled or not any(subtree.borrows(pair, n) for pair, n in wanted.items() if n)
        wanted = {pair: max(0, n - subtree.unused_guarantee(pair)) for pair, n in wanted.items()}
        for sibling in subtree.parent.children if subtree.parent else ():
            if sibling is subtree:
                continue
            for queue, branch in _borrowers(sibling, contested, ()):
                for victim in _holding(snapshot, queue, contested, gang):
                    cycle = could_form_a_cycle(gang, victim, FOR_ANY_CAUSE)
                    if _permits(policy.reclaim, gang, victim) and not cycle:
                        yield _reclaiming(fitter, victim, entitled, branch)


def _reclaiming(
    fitter: Fitter, victim: Gang, entitled: bool, branch: tuple[QuotaNode, ...]
) -> _Candidate:
    policy, priority = fitter.queue.policy, victim.request.priority
    to_borrow = (
        policy.preempt_to_borrow
        and priority < fitter.gang.request.priority
        and (policy.preempt_to_borrow_up_to is None or priority <= policy.preempt_to_borrow_up_to)
    )
    basis: Basis = "InCohortReclamation"
    if to_borrow and not entitled:
        basis = "InCohortReclaimWhileBorrowing"
    rank = 1 if entitled else 2
    return _Candidate(Victim(victim, basis), rank, branch, not (entitled or to_borrow))


def _borrowers(
    node: QuotaNode, contested: list[FlavorResource], above: tuple[QuotaNode, ...]
) -> Iterator[tuple[Queue, tuple[QuotaNode, ...]]]:
    if not node.borrows_any(contested):
        return
    if isinstance(node, Queue) and not node.inactive:
        yield node, (*above, node)
    for child in node.children:
        yield from _borrowers(child, contested, (*above, node))


def _holding(
    snapshot: Snapshot, queue: Queue, contested: list[FlavorResource], preemptor: Gang
) -> Iterator[Gang]:
    for gang in snapshot.capacity.holding(queue.name):
        usage = usage_of(gang.slices)
        protected = is_pooled(gang.slices) and _pool_protects(snapshot, gang, preemptor)
        if any(map(usage.get, contested)) and not protected and snapshot.can_remove(gang):
            yield from snapshot.victims_in(gang)


def _pool_protects(snapshot: Snapshot, holder: Gang, preemptor: Gang) -> bool:
    """A pool's rules rank first. Mixed with a queue's policy, they could also form a cycle."""
    outranks = snapshot.capacity.pools.lead_over(preemptor, holder) < 0
    return outranks or could_form_a_cycle(preemptor, holder, FOR_ANY_CAUSE)


def _permits(policy: str, gang: Gang, victim: Gang) -> bool:
    if policy == "Any":
        return True
    if policy == "LowerOrNewerEqualPriority":
        return gang.queue_key < whole_of(victim).victim_key
    return policy == "LowerPriority" and victim.request.priority < gang.request.priority


def _passes(
    queue: Queue, candidates: list[_Candidate], contested: list[FlavorResource]
) -> list[bool]:
    """Whether the preemptor may borrow, for each pass in turn."""
    ranks = {candidate.rank for candidate in candidates}
    if ranks == {3}:
        return [True]
    if queue.policy.preempt_to_borrow:
        return [True, False]
    if any(queue.used.get(pair, 0) >= queue.total.get(pair, 0) for pair in contested):
        return [True]
    return [True, False] if 1 in ranks else [False, True]


def _still_eligible(
    candidates: list[_Candidate], contested: list[FlavorResource], borrow: bool
) -> Iterator[Victim]:
    """Lazily, since each victim taken may bring its queue back within its own quota."""
    for candidate in candidates:
        if borrow and candidate.only_without_borrowing:
            continue
        if all(node.borrows_any(contested) for node in candidate.branch):
            yield candidate.victim
