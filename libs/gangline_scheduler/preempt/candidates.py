"""The gangs that a ClusterQueue's policies let one gang preempt, from the most dispensable.

A search needs only the first few of thousands, so each queue offers its own as they are asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import Holder, is_pooled
from gangline_scheduler.capacity.fitting import Fitter
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.capacity.spares import whole_of
from gangline_scheduler.preempt.cycles import FOR_ANY_CAUSE, could_form_a_cycle
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.order import Rank, is_by_usage, rank_of, usage_group
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.reasons import Basis


class Candidate(NamedTuple):
    """A victim, and the terms on which it may be taken."""

    victim: Victim
    # 1: the request fits a subtree that the victim is outside. 2: another queue. 3: its own.
    rank: int
    # The victim's queue and the cohorts above it, short of the one shared with the preemptor.
    branch: tuple[QuotaNode, ...]
    only_without_borrowing: bool = False


# Gives one queue's candidates in order, from the start each time that it is called.
Offer = Callable[[], Iterator[Candidate]]


def offers(
    snapshot: Snapshot, fitter: Fitter, wanted: Usage, contested: list[FlavorResource]
) -> Iterator[Offer]:
    gang, own, policy = fitter.gang, fitter.queue, fitter.queue.policy

    def within() -> Iterator[Candidate]:
        for victim in _permitted(snapshot, own, contested, gang, policy.preempt_within):
            yield Candidate(Victim(victim, "InClusterQueue"), 3, ())

    def reclaimed(
        queue: Queue, entitled: bool, branch: tuple[QuotaNode, ...]
    ) -> Iterator[Candidate]:
        for victim in _permitted(snapshot, queue, contested, gang, policy.reclaim):
            if not could_form_a_cycle(gang, victim, FOR_ANY_CAUSE):
                yield _reclaiming(fitter, victim, entitled, branch)

    yield within
    if policy.reclaim == "Never":
        return
    entitled = False
    for subtree in own.path():
        entitled = entitled or not any(subtree.borrows(pair, n) for pair, n in wanted.items() if n)
        wanted = {pair: max(0, n - subtree.unused_guarantee(pair)) for pair, n in wanted.items()}
        for sibling in subtree.parent.children if subtree.parent else ():
            if sibling is not subtree:
                for queue, branch in _borrowers(sibling, contested, ()):
                    yield partial(reclaimed, queue, entitled, branch)


def _reclaiming(
    fitter: Fitter, victim: Gang, entitled: bool, branch: tuple[QuotaNode, ...]
) -> Candidate:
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
    return Candidate(Victim(victim, basis), rank, branch, not (entitled or to_borrow))


def _borrowers(
    node: QuotaNode, contested: list[FlavorResource], above: tuple[QuotaNode, ...]
) -> Iterator[tuple[Queue, tuple[QuotaNode, ...]]]:
    if not node.borrows_any(contested):
        return
    if isinstance(node, Queue) and not node.inactive:
        yield node, (*above, node)
    for child in node.children:
        yield from _borrowers(child, contested, (*above, node))


def usage_ranker(snapshot: Snapshot) -> Callable[[Gang], Rank]:
    ledger = snapshot.capacity.ledger
    rank = cache(partial(rank_of, ledger=ledger, now_ms=snapshot.now_ms))
    return lambda gang: rank(usage_group(gang, ledger.policies))


def _holders(snapshot: Snapshot, queue: Queue, preemptor: Gang, policy: str) -> Iterable[Holder]:
    """Those whose priority is low enough. A queue that goes by usage offers the heaviest first."""

    def is_low_enough(holder: Holder) -> bool:
        lead = preemptor.request.priority - holder.priority
        return not holder.live or policy == "Any" or lead >= (policy == "LowerPriority")

    capacity = snapshot.capacity
    holders = takewhile(is_low_enough, capacity.by_dispensability.get(queue.name, ()))
    if not is_by_usage(queue.policy, capacity.policies):
        return holders
    usage, gangs = usage_ranker(snapshot), capacity.ledger.gangs
    ordered = sorted(holders, key=lambda h: (not h.live, usage(gangs[h.uid])), reverse=True)
    capacity.work += len(ordered)
    return ordered


def _permitted(
    snapshot: Snapshot, queue: Queue, contested: list[FlavorResource], preemptor: Gang, policy: str
) -> Iterator[Gang]:
    capacity = snapshot.capacity
    for holder in _holders(snapshot, queue, preemptor, policy) if policy != "Never" else ():
        capacity.work += 6
        gang = capacity.ledger.gangs[holder.uid]
        if not (
            _permits(policy, preemptor, gang) and any(map(usage_of(gang.slices).get, contested))
        ):
            continue
        protected = is_pooled(gang.slices) and _pool_protects(snapshot, gang, preemptor)
        if not protected and snapshot.can_remove(gang):
            yield from [gang] if holder.whole else list(snapshot.victims_in(gang))[:-1]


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
