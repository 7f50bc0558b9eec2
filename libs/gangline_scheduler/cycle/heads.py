"""The heads of a round, their order, and the quota that they keep from later ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.preempt import fair_sharing


class Head(NamedTuple):
    """A queue's next gang, with the assignment that was found for it."""

    gang: Gang
    queue: Queue
    assignment: Assignment
    # False for a StrictFIFO head that is asked again only because its cohort is deciding.
    awake: bool


def in_order(heads: Iterable[Head], capacity: Capacity) -> Iterator[Head]:
    """Those that borrow least go first. Lazily, since shares change with each admission."""
    ordered = sorted(heads, key=lambda h: (h.assignment.borrowing_height, h.gang.queue_key))
    if not capacity.policies.settings.fair_strategies:
        yield from ordered
        return
    by_queue = {head.queue.name: head for head in ordered}
    bids = {name: _bid(head) for name, head in by_queue.items()}
    for head in ordered:
        # Each head gives its cohort tree a turn, and shares decide who in it takes that.
        bid = fair_sharing.winner(capacity, head.queue.root, bids)
        assert bid
        del bids[bid.queue.name]
        yield by_queue[bid.queue.name]


def _bid(head: Head) -> fair_sharing.Bid:
    """A head with no claim adds nothing to its cohort's share, or its siblings would pay for it."""
    usage = head.assignment.usage if head.assignment.mode > Mode.NO_FIT else {}
    return fair_sharing.Bid(head.queue, usage, head.gang.queue_key)


def owed(head: Head) -> Usage:
    """Quota that a head is owed and cannot reclaim, which later heads of the round may not take."""
    queue, found = head.queue, head.assignment
    if found.mode is not Mode.NO_VICTIMS or queue.policy.reclaim == "Any" or not queue.parent:
        return {}
    return {pair: _reach(queue, pair, n, found.borrowing_height) for pair, n in found.usage.items()}


def _reach(queue: QuotaNode, pair: FlavorResource, amount: int, borrowing_height: int) -> int:
    quota = queue.quotas[pair]
    limit = quota.borrowing_limit if borrowing_height else 0
    if limit is None:
        return amount
    return max(0, min(amount, quota.nominal + limit - queue.used.get(pair, 0)))
