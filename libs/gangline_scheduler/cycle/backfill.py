"""Backfill: a queue's first blocked gang is booked a start, and later gangs may not delay it.

Under another order, only a gang that has waited for its queue's maximum is booked. A gang that is
over a budget and runs only on what is idle may delay no waiting gang at all.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from math import inf
from sys import maxsize
from typing import NamedTuple

from gangline_ledger.charges import usage_of
from gangline_ledger.deadlines import planned_end_ms, time_limit_ms
from gangline_ledger.gang import Gang
from gangline_ledger.policy_wording import describe_spent
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.assign.evaluator import BackfillCheck
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import is_placed
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.outlook import Ends, Outlook
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.order import PLAIN
from gangline_scheduler.queues.pending import PendingQueues
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Wait


class Booking(NamedTuple):
    """When a queue's blocked head will fit, going by time limits."""

    head: Gang
    queue: Queue
    # None when it waits for a gang that has no time limit.
    at_ms: int | None
    # The gangs that will be gone by then.
    gone: tuple[Gang, ...]
    # Where it would go.
    slices: tuple[Slice, ...]
    outlook: Outlook


class Bookings:
    """Each queue's booking, worked out when first needed and good until capacity changes."""

    def __init__(self, snapshot: Snapshot, pending: PendingQueues) -> None:
        self._snapshot, self._pending = snapshot, pending
        self._found: dict[str, Booking | None] = {}
        self._ends: dict[Hashable, Ends] = {}

    def forget(self) -> None:
        self._ends.clear()
        self._found.clear()

    def prepare(self, gang: Gang, queue: Queue) -> BackfillCheck | None:
        """What a gang must respect. Call it before supposing anything about that gang."""
        capacity, standing = self._snapshot.capacity, self._pending.standing(gang.uid)
        if standing and standing.group.idle_only:
            return partial(self._unless_idle, gang, queue)
        backfilling = capacity.trees.backfilling
        if backfilling and not capacity.has_fixed_flavor(queue):
            backfilling = [q for q in queue.root.queues() if q.policy.books_starts]
        if not backfilling:
            return None

        def check(slices: Sequence[Slice], victims: Sequence[Victim]) -> Reason | None:
            """Objects to slices that would delay a booking of an earlier gang."""
            borrows, placed = queue.borrowing_height(usage_of(slices)) > 0, is_placed(slices)
            bookings = []
            for other in backfilling:
                # Another queue's own nominal quota is its own, but shared quota and nodes are not.
                shares = other is queue or placed or (borrows and other.root is queue.root)
                booking = self._ahead_of(gang, queue, other) if shares else None
                bookings += [booking] if booking and self._binds(booking) else []
            # The earliest is named, since a gang that ends by then delays none of them.
            for booking in sorted(bookings, key=lambda each: each.at_ms or 0):
                if self._delays(booking, gang, slices, victims):
                    head = booking.head.ref
                    return Reason(type=Wait.WOULD_DELAY_HEAD, gangs=(head,), until_ms=booking.at_ms)
            return None

        return check

    def _ahead_of(self, gang: Gang, own: Queue, queue: Queue) -> Booking | None:
        """Within a queue its own order decides who is ahead, and between queues age does."""
        waiting, gangs = self._pending.by_name[queue.name], self._snapshot.capacity.ledger.gangs
        place, key = self._pending.place(gang.uid), gang.queue_key
        if place and not place.overdue and own.policy.strategy == "ShortestFirst":
            # Its bucket is answered for by its shortest gang, whatever the ages of the others.
            key = key._replace(queued_ms=maxsize)
        for head in waiting.heads if queue.policy.strategy == "Backfill" else waiting.overdue:
            ahead = head < place if place and queue is own else gangs[head.uid].queue_key < key
            if not ahead or self._is_idle_only(head.uid):
                break
            if booking := self._booking(gangs[head.uid], queue):
                return booking
        return None

    def _unless_idle(
        self, gang: Gang, own: Queue, slices: Sequence[Slice], victims: Sequence[Victim]
    ) -> Reason | None:
        """Objects to slices that need a preemption, or that a gang within its budget waits for."""
        capacity = self._snapshot.capacity
        spent = capacity.policies.allowances.spent_for(gang)
        assert spent
        reason = Reason(type=Wait.BUDGET, detail=describe_spent(spent), until_ms=spent.until_ms)
        if victims:
            return reason
        for queue in capacity.trees.queues.values() if is_placed(slices) else own.root.queues():
            for bucket in self._pending.by_name[queue.name].buckets.values():
                head = capacity.ledger.gangs[bucket.heads[0].uid]
                if not self._is_idle_only(head.uid) and self._waits_for(head, queue, gang, slices):
                    return reason.evolve(gangs=(head.ref,))
        return None

    def _waits_for(self, head: Gang, queue: Queue, gang: Gang, slices: Sequence[Slice]) -> bool:
        """With no booked time to go by, whatever leaves a head further from fitting delays it."""
        booking = self._booking(head, queue)
        if booking and self._delays(booking, gang, slices, ()):
            return True
        if booking and booking.at_ms is not None:
            return False
        before = self._assign(head, queue)
        with Overlay(self._snapshot.capacity) as then:
            then.add(gang, gang.cluster_queue or "", slices)
            after = self._assign(head, queue)
        could_start = booking is not None or before.viable
        return could_start and not after.viable and after.shortfalls != before.shortfalls

    def _is_idle_only(self, uid: str) -> bool:
        return (self._pending.standing(uid) or PLAIN).group.idle_only

    def _booking(self, head: Gang, queue: Queue) -> Booking | None:
        if head.uid not in self._found:
            self._found[head.uid] = self._book(head, queue)
        return self._found[head.uid]

    def _binds(self, booking: Booking) -> bool:
        """With no limits to go by, bypass goes on for a time, and then the queue drains."""
        if booking.at_ms is not None or (self._pending.standing(booking.head.uid) or PLAIN).overdue:
            return True
        waited_ms = self._snapshot.now_ms - booking.head.waiting_since_ms
        return waited_ms >= booking.queue.policy.max_bypass_ms

    def _delays(
        self, booking: Booking, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim]
    ) -> bool:
        limit_ms, at_ms = time_limit_ms(gang, self._snapshot.capacity.policies), booking.at_ms
        if at_ms is not None and limit_ms is not None and self._snapshot.now_ms + limit_ms <= at_ms:
            return False
        outlook, count = booking.outlook, len(booking.gone)
        if outlook.leaves_room(count, booking.slices, gang, slices):
            return False
        if victims:
            gone = (*booking.gone, *(victim.gang for victim in victims))
            supposed = Overlay(self._snapshot.capacity, without=gone)
        elif outlook.takes_room(count, booking.slices, gang, slices):
            return True
        else:
            supposed = outlook.after(count)
        with supposed as then:
            then.add(gang, gang.cluster_queue or "", slices)
            return not self._assign(booking.head, booking.queue).viable

    def _assign(self, head: Gang, queue: Queue) -> Assignment:
        return FlavorAssigner(self._snapshot, head, queue, preempt=False, words=False).assign()

    def _book(self, head: Gang, queue: Queue) -> Booking | None:
        """The fewest gangs, in order of their ends, after which the head fits."""
        if (found := self._assign(head, queue)).viable or found.mode is Mode.NEVER:
            return None
        ends = self._ends_for(head, queue)
        outlook = Outlook(self._snapshot.capacity, head, queue, ends)

        def after(count: int) -> Assignment:
            with outlook.after(count):
                return self._assign(head, queue)

        too_few, enough, stride = 0, 0, 1
        while not found.viable:
            if (too_few := enough) == len(ends.gangs):
                return None
            guess = outlook.guess(too_few, found.shortfalls)
            enough, stride = (
                min(max(guess, too_few + stride // 2, too_few + 1), len(ends.gangs)),
                stride * 3,
            )
            found = after(enough)
        # A guess is nearly always exact, so the one before it is tried first.
        middle = enough - 1
        while enough - too_few > 1:
            if (trial := after(middle)).viable:
                enough, found = middle, trial
            else:
                too_few = middle
            middle = (too_few + enough) // 2
        self._snapshot.booked[head.ref] = head, found.slices
        if (at_ms := ends.times_ms[enough - 1]) < inf:
            enough = bisect_right(ends.times_ms, at_ms)
        gone = tuple(ends.gangs[:enough])
        return Booking(
            head, queue, int(at_ms) if at_ms < inf else None, gone, found.slices, outlook
        )

    def _ends_for(self, head: Gang, queue: Queue) -> Ends:
        """The heads of one cohort tree share them, but for one that runs and asks to grow."""
        capacity, now_ms = self._snapshot.capacity, self._snapshot.now_ms
        key = queue.root, capacity.has_fixed_flavor(queue), head.uid if head.grant else None
        if key not in self._ends:
            known, policies = capacity.ends_ms, capacity.policies
            others = (gang for gang in self._in_the_way(queue) if gang.uid != head.uid)
            ends = ((known.get(g.uid) or planned_end_ms(g, policies), g) for g in others)
            self._ends[key] = Ends(
                capacity, ((max(now_ms, at), g.admitted_order, g) for at, g in ends)
            )
        return self._ends[key]

    def _in_the_way(self, queue: Queue) -> Iterator[Gang]:
        capacity = self._snapshot.capacity
        tree = {each.name for each in queue.root.queues()}
        for name in capacity.holders if capacity.has_fixed_flavor(queue) else tree:
            for uid in capacity.holders.get(name, ()):
                gang = capacity.ledger.gangs[uid]
                shares = name in tree or is_placed(gang.slices)
                if shares and uid not in self._snapshot.planning.removed:
                    yield gang
