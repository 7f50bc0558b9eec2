"""Backfill: a queue's first blocked gang is booked a start, and later gangs may not delay it.

Under another order, only a gang that has waited for its queue's maximum is booked. A gang that is
over a budget and runs only on what is idle may delay no waiting gang at all.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from sys import maxsize

from gangline_ledger.charges import Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_ledger.policy_wording import describe_spent
from gangline_scheduler.assign.evaluator import BackfillCheck
from gangline_scheduler.capacity.capacity import is_placed
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.booking import Booking, assign_now, book, is_placed_in_parts
from gangline_scheduler.cycle.ends import Ends
from gangline_scheduler.cycle.headroom import asks_of
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.classes import Bucket, resized
from gangline_scheduler.queues.order import PLAIN
from gangline_scheduler.queues.pending import PendingQueues
from gangline_scheduler.queues.waking import Ask
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Wait


class Bookings:
    """Each queue's booking, worked out when first needed and good until capacity changes."""

    def __init__(self, snapshot: Snapshot, pending: PendingQueues) -> None:
        self._snapshot, self._pending = snapshot, pending
        self._found: dict[str, Booking | None] = {}
        self._ends: dict[Hashable, Ends] = {}
        self._asks: dict[str, list[Ask] | None] = {}

    def forget(self) -> None:
        self._ends.clear()
        self._found.clear()

    def prepare(self, gang: Gang, queue: Queue) -> BackfillCheck | None:
        """What a gang must respect. Call it before supposing anything about that gang."""
        in_parts = is_placed_in_parts(self._snapshot, gang)
        if self._is_idle_only(gang.uid):
            for head, other in self._within_budget(queue, placed=True) if in_parts else ():
                if booking := self._booking(head, other):
                    booking.settle()
            return partial(self._unless_idle, gang, queue)
        if not self._backfilling(queue):
            return None
        for booking in self._binding(gang, queue, {}, placed=True) if in_parts else ():
            booking.settle()

        def check(slices: Sequence[Slice], victims: Sequence[Victim]) -> Reason | None:
            """Objects to slices that would delay a booking of an earlier gang."""
            for booking in self._binding(gang, queue, usage_of(slices), placed=is_placed(slices)):
                if booking.is_delayed_by(gang, slices, victims):
                    self._show(booking.head, slices)
                    return _would_delay(booking)
            return None

        return check

    def bound(self, bucket: Bucket, gang: Gang, queue: Queue) -> Reason | None:
        """Why a bucket's gangs that outlast a booking are sure to delay it, wherever they go.

        `gang` is its first. They must have no victims, which could make up for what they take.
        """
        if not self._backfilling(queue) or self._is_idle_only(gang.uid):
            return None
        if bucket.asks is None:
            bucket.asks = asks_of(self._snapshot, resized(gang, bucket.least), queue)
        delayed = []
        for ask in bucket.asks or ():
            if all(n <= queue.available(pair) for pair, n in ask.usage.items()):
                ahead = self._binding(gang, queue, ask.usage, placed=ask.room is not None)
                if not (first := next((b for b in ahead if b.rules_out(queue, ask)), None)):
                    return None
                delayed.append(first)
        return _would_delay(max(delayed, key=_start_ms)) if delayed else None

    def _backfilling(self, queue: Queue) -> list[Queue]:
        capacity = self._snapshot.capacity
        if not capacity.trees.backfilling or capacity.has_fixed_flavor(queue):
            return capacity.trees.backfilling
        return [other for other in queue.root.queues() if other.policy.books_starts]

    def _binding(self, gang: Gang, queue: Queue, usage: Usage, *, placed: bool) -> list[Booking]:
        """The earliest goes first, since a gang that ends by then delays none of them."""
        borrows, bookings = not placed and queue.borrowing_height(usage) > 0, []
        for other in self._backfilling(queue):
            # Another queue's own nominal quota is its own, but shared quota and nodes are not.
            if other is queue or placed or (borrows and other.root is queue.root):
                self._snapshot.capacity.work += 2
                booking = self._ahead_of(gang, queue, other)
                bookings += [booking] if booking and self._binds(booking) else []
        return sorted(bookings, key=_start_ms)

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
        spent = self._snapshot.capacity.policies.allowances.spent_for(gang)
        assert spent
        reason = Reason(type=Wait.BUDGET, detail=describe_spent(spent), until_ms=spent.until_ms)
        if victims:
            return reason
        for head, queue in self._within_budget(own, placed=is_placed(slices)):
            if self._waits_for(head, queue, gang, slices):
                self._show(head, slices)
                return reason.evolve(gangs=(head.ref,))
        return None

    def _within_budget(self, own: Queue, *, placed: bool) -> Iterator[tuple[Gang, Queue]]:
        """The first gang of each bucket that is, in the queues that share quota or nodes."""
        capacity = self._snapshot.capacity
        for queue in capacity.trees.queues.values() if placed else own.root.queues():
            for bucket in self._pending.by_name[queue.name].buckets.values():
                if not self._is_idle_only(uid := bucket.heads[0].uid):
                    yield capacity.ledger.gangs[uid], queue

    def _show(self, head: Gang, slices: Sequence[Slice]) -> None:
        """Tell a refused gang where the head is to go, if that may be on the nodes that it chose."""
        booking = self._found[head.uid]
        self._snapshot.booked[head.ref] = head, booking.slices_near(slices) if booking else ()

    def _waits_for(self, head: Gang, queue: Queue, gang: Gang, slices: Sequence[Slice]) -> bool:
        """With no booked time to go by, whatever leaves a head further from fitting delays it."""
        booking = self._booking(head, queue)
        if booking and booking.is_delayed_by(gang, slices, ()):
            return True
        if booking and booking.at_ms is not None:
            return False
        before = assign_now(self._snapshot, head, queue)
        with Overlay(self._snapshot.capacity) as then:
            then.add(gang, gang.cluster_queue or "", slices)
            after = assign_now(self._snapshot, head, queue)
        could_start = booking is not None or before.viable
        return could_start and not after.viable and after.shortfalls != before.shortfalls

    def _is_idle_only(self, uid: str) -> bool:
        return (self._pending.standing(uid) or PLAIN).group.idle_only

    def _booking(self, head: Gang, queue: Queue) -> Booking | None:
        if head.uid not in self._found:
            if head.uid not in self._asks:
                self._asks[head.uid] = asks_of(self._snapshot, head, queue)
            ends, asks = self._ends_for(head, queue), self._asks[head.uid]
            self._found[head.uid] = book(self._snapshot, head, queue, ends, asks)
        return self._found[head.uid]

    def _binds(self, booking: Booking) -> bool:
        """With no limits to go by, bypass goes on for a time, and then the queue drains."""
        if booking.at_ms is not None or (self._pending.standing(booking.head.uid) or PLAIN).overdue:
            return True
        waited_ms = self._snapshot.now_ms - booking.head.waiting_since_ms
        return waited_ms >= booking.queue.policy.max_bypass_ms

    def _ends_for(self, head: Gang, queue: Queue) -> Ends:
        """The heads of one cohort tree share them, but for one that runs and asks to grow."""
        capacity = self._snapshot.capacity
        key = queue.root, capacity.has_fixed_flavor(queue), head.uid if head.grant else None
        if key not in self._ends:
            self._ends[key] = Ends(capacity, queue.root, self._in_the_way(head, queue))
        return self._ends[key]

    def _in_the_way(self, head: Gang, queue: Queue) -> Iterator[tuple[float, Gang]]:
        capacity, going = self._snapshot.capacity, self._snapshot.planning.removed
        tree, fixed = {each.name for each in queue.root.queues()}, capacity.has_fixed_flavor(queue)
        for at_ms, gang in capacity.planned_ends().in_order(self._snapshot.now_ms):
            capacity.work += 1
            assert gang.grant
            shares = gang.grant.cluster_queue in tree or (fixed and is_placed(gang.slices))
            if shares and gang.uid != head.uid and gang.uid not in going:
                yield at_ms, gang


def _start_ms(booking: Booking) -> int:
    return booking.at_ms or 0


def _would_delay(booking: Booking) -> Reason:
    return Reason(type=Wait.WOULD_DELAY_HEAD, gangs=(booking.head.ref,), until_ms=booking.at_ms)
