"""Victims under a ClusterQueue's own policies: within it, to reclaim, and to borrow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline_admission.core.admit import fair_sharing
from gangline_admission.core.admit.fitting import Fit, Fitter, Pick, Terms
from gangline_admission.core.admit.rings import FOR_ANY_CAUSE, could_be_a_ring
from gangline_admission.core.admit.victims import (
    Attempt,
    Preemption,
    Scene,
    Victim,
    dispensability,
)
from gangline_admission.core.capacity import is_pooled
from gangline_admission.core.quota import Holder, Queue
from gangline_admission.core.suppose import Suppose
from gangline_ledger.charges import Pair, Usage, usage_of
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas.reasons import Basis


class _Candidate(NamedTuple):
    victim: Victim
    # 1: the request fits a subtree that the victim is outside. 2: another queue. 3: its own.
    rank: int
    # The victim's queue and the cohorts above it, short of the one shared with the preemptor.
    branch: tuple[Holder, ...]
    only_without_borrowing: bool = False


def preempt(
    scene: Scene, fitter: Fitter, picks: Sequence[Pick], short: Fit, taken: Sequence[Victim] = ()
) -> Preemption | None:
    """The victims, or else with none, why even all permitted ones would not be enough.

    `taken` are those that a pool's rules give up, which were not enough by themselves.
    """
    policy = fitter.queue.policy
    if policy.preempt_within == "Never" and policy.reclaim == "Never":
        return None
    contested, on_nodes = _contested(fitter, picks, short)
    pools, gone = scene.capacity.pools, {victim.gang.uid: victim.gang for victim in taken}

    def order(candidate: _Candidate) -> tuple[bool, int, int, tuple[int, int]]:
        gang = candidate.victim.gang
        lead = pools.lead_over(fitter.gang, gang)
        return gang.phase in LIVE, -lead, candidate.rank, dispensability(gang)

    found = _candidates(scene, fitter, fitter.wanted(picks), contested)
    candidates = sorted((c for c in found if c.victim.gang.uid not in gone), key=order)
    if not candidates:
        return None
    gangs = [candidate.victim.gang for candidate in candidates]
    if on_nodes:
        # Placing after each of many victims is slow, so first see whether any number will do.
        with Suppose(scene.capacity, without=[*gangs, *gone.values()]):
            if (best := fitter.fit(picks)).shortfalls:
                return Preemption(best)
    if strategies := scene.capacity.policies.settings.fair_strategies:
        return fair_sharing.preempt(fitter, picks, gangs, contested, strategies, taken)
    for borrow in _passes(fitter.queue, candidates, contested):
        with Suppose(scene.capacity) as suppose:
            attempt = Attempt(fitter, picks, suppose, Terms(borrow=borrow), taken)
            if attempt.take_until_it_fits(_still_eligible(candidates, contested, borrow)):
                return attempt.spare()
    return None


def _contested(fitter: Fitter, picks: Sequence[Pick], short: Fit) -> tuple[list[Pair], bool]:
    """The pairs that victims must hold, and whether room on nodes is among what is short."""
    contested, on_nodes = [], False
    for pick in picks:
        for option in pick.options:
            pairs = [pair for pair, each in fitter.per_pod(pick, option).items() if each]
            fixed = fitter.capacity.fixed_flavor(option.flavors.values()) is not None
            crowded = fixed and bool(fitter.fit(picks, Terms(quota=False)).shortfalls)
            on_nodes |= crowded
            contested += pairs if crowded or option.span else []
    wanted = fitter.wanted(picks)
    contested += [pair for pair, n in wanted.items() if n and n > fitter.queue.available(pair)]
    contested += [(s.flavor, s.resource) for s in short.shortfalls if s.flavor and s.resource]
    return list(dict.fromkeys(contested)), on_nodes


def _candidates(
    scene: Scene, fitter: Fitter, wanted: Usage, contested: list[Pair]
) -> Iterator[_Candidate]:
    gang, own, policy = fitter.gang, fitter.queue, fitter.queue.policy
    for victim in _holding(scene, own, contested, gang):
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
                for victim in _holding(scene, queue, contested, gang):
                    ring = could_be_a_ring(gang, victim, FOR_ANY_CAUSE)
                    if _permits(policy.reclaim, gang, victim) and not ring:
                        yield _reclaiming(fitter, victim, entitled, branch)


def _reclaiming(
    fitter: Fitter, victim: Gang, entitled: bool, branch: tuple[Holder, ...]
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
    return _Candidate(
        Victim(victim, basis), 1 if entitled else 2, branch, not (entitled or to_borrow)
    )


def _borrowers(
    holder: Holder, contested: list[Pair], above: tuple[Holder, ...]
) -> Iterator[tuple[Queue, tuple[Holder, ...]]]:
    if not holder.borrows_any(contested):
        return
    if isinstance(holder, Queue) and not holder.inactive:
        yield holder, (*above, holder)
    for child in holder.children:
        yield from _borrowers(child, contested, (*above, holder))


def _holding(scene: Scene, queue: Queue, contested: list[Pair], preemptor: Gang) -> Iterator[Gang]:
    for gang in scene.capacity.holding(queue.name):
        usage = usage_of(gang.slices)
        protected = is_pooled(gang.slices) and _pool_protects(scene, gang, preemptor)
        if any(usage.get(pair) for pair in contested) and not protected and scene.can_remove(gang):
            yield gang


def _pool_protects(scene: Scene, holder: Gang, preemptor: Gang) -> bool:
    """A pool's rules rank first. Mixed with a queue's policy, they could also form a ring."""
    outranks = scene.capacity.pools.lead_over(preemptor, holder) < 0
    return outranks or could_be_a_ring(preemptor, holder, FOR_ANY_CAUSE)


def _permits(policy: str, gang: Gang, victim: Gang) -> bool:
    if policy == "Any":
        return True
    if policy == "LowerOrNewerEqualPriority":
        return gang.place < victim.place
    return policy == "LowerPriority" and victim.request.priority < gang.request.priority


def _passes(queue: Queue, candidates: list[_Candidate], contested: list[Pair]) -> list[bool]:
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
    candidates: list[_Candidate], contested: list[Pair], borrow: bool
) -> Iterator[Victim]:
    """Lazily, since each victim taken may bring its queue back within its own quota."""
    for candidate in candidates:
        if borrow and candidate.only_without_borrowing:
            continue
        if all(holder.borrows_any(contested) for holder in candidate.branch):
            yield candidate.victim
