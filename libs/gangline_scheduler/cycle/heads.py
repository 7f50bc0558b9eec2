"""The gangs that a round asks, their order, and the quota that they keep from later ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.quota import Queue, QuotaNode
from gangline_scheduler.cycle import explanation
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.preempt import fair_sharing
from gangline_scheduler.queues.pending import PendingQueue
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.snapshot import Snapshot


class Head(NamedTuple):
    """A queue's next gang, with the assignment that was found for it."""

    gang: Gang
    queue: Queue
    waiting: PendingQueue
    assignment: Assignment
    # False for a StrictFIFO head that is asked again only because its cohort is deciding.
    awake: bool


def ask(state: SchedulerState, snapshot: Snapshot, bookings: Bookings) -> Iterator[Head]:
    """The next gang of each queue that is awake, and of the StrictFIFO ones in their cohorts."""
    pending, queues = state.pending, state.capacity.trees.queues
    pending.awake = {n for n in pending.awake if n in queues and pending.by_name[n].next()}
    roots = {queues[name].root for name in pending.awake}
    strict = {q.name for root in roots for q in root.strict if pending.by_name[q.name].heads}
    for name in sorted(pending.awake | strict):
        waiting, queue = pending.by_name[name], queues[name]
        place = waiting.next()
        gang = state.ledger.gangs[(place or waiting.heads[0]).uid]
        if explanation.strictly_ahead(state, gang):
            waiting.point(waiting.class_of[gang.uid], None)
            continue
        check = bookings.prepare(gang, queue)
        assignment = FlavorAssigner(snapshot, gang, queue, backfill_check=check).assign()
        yield Head(gang, queue, waiting, assignment, place is not None)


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
