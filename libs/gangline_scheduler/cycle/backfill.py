"""Backfill: a queue's first blocked gang is booked a start, and later gangs may not delay it.

Under another order, only a gang that has waited for its queue's maximum is booked. A gang that is
over a budget and runs only on what is idle may delay no waiting gang at all.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from sys import maxsize

from gangline_ledger.charges import Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_ledger.policy_wording import describe_spent
from gangline_scheduler.assign.evaluator import BackfillCheck
from gangline_scheduler.capacity.capacity import is_placed
from gangline_scheduler.capacity.nodes.coarse import coarse_amounts
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.booking import Booking, book, is_placed_in_parts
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
        self._by_size: dict[Hashable, list[tuple[Bucket, Queue]]] = {}

    def forget(self) -> None:
        self._ends.clear()
        self._found.clear()
        self._by_size.clear()

    def prepare(self, gang: Gang, queue: Queue) -> BackfillCheck | None:
        """What a gang must respect. Call it before supposing anything about that gang."""
        in_parts = is_placed_in_parts(self._snapshot, gang)
        if self._pending.is_idle_only(gang.uid):
            for booking in self._booked(
                self._within_budget(queue, placed=True) if in_parts else ()
            ):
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
                    self._show(booking, slices)
                    head = booking.head.ref
                    return Reason(type=Wait.WOULD_DELAY_HEAD, gangs=(head,), until_ms=booking.at_ms)
            return None

        return check

    def bound(self, bucket: Bucket, gang: Gang, queue: Queue) -> Booking | None:
        """A booking, such that a bucket's gangs that outlast it are refused wherever they go.

        `gang` is its first. They must have no victims, which could make up for what they take.
        """
        idle_only = self._pending.is_idle_only(gang.uid)
        if not (idle_only or self._backfilling(queue)):
            return None
        if bucket.asks is None:
            bucket.asks = asks_of(self._snapshot, resized(gang, bucket.least), queue)
        delayed = []
        for ask in bucket.asks or ():
            if any(n > queue.available(pair) for pair, n in ask.usage.items()):
                continue
            if idle_only:
                first = self._soonest_set_back(bucket, queue, ask)
            else:
                ahead = self._binding(gang, queue, ask.usage, placed=ask.room is not None)
                first = next((each for each in ahead if each.rules_out(queue, ask)), None)
            if first is None:
                return None
            delayed.append(first)
        return max(delayed, key=_start_ms, default=None)

    def _soonest_set_back(self, bucket: Bucket, queue: Queue, ask: Ask) -> Booking | None:
        """Or any that the whole bucket outlasts. Small gangs start soonest, so they go first."""
        if (key := (queue.root, ask.room is not None)) not in self._by_size:
            others = self._within_budget(queue, placed=ask.room is not None)
            self._by_size[key] = sorted(others, key=lambda each: _size(each[0]))
            self._snapshot.capacity.work += 3 * len(self._by_size[key])
        found, shortest_ms = [], self._pending.by_name[queue.name].shortest_ms(bucket)
        for booking in self._booked(self._by_size[key]):
            if booking.rules_out(queue, ask):
                found.append(booking)
                if _start_ms(booking) - self._snapshot.now_ms < shortest_ms:
                    break
        return min(found, key=_start_ms, default=None)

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
            if not ahead or self._pending.is_idle_only(head.uid):
                break
            if (booking := self._booking(gangs[head.uid], queue)) and booking.fewest:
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
        for booking in self._booked(self._within_budget(own, placed=is_placed(slices))):
            if booking.is_set_back_by(gang, slices):
                self._show(booking, slices)
                return reason.evolve(gangs=(booking.head.ref,))
        return None

    def _within_budget(self, own: Queue, *, placed: bool) -> Iterator[tuple[Bucket, Queue]]:
        """The buckets that are, in the queues that share quota or nodes with this one."""
        for queue in self._snapshot.capacity.trees.queues.values() if placed else own.root.queues():
            for bucket in self._pending.by_name[queue.name].buckets.values():
                if not self._pending.is_idle_only(bucket.heads[0].uid):
                    yield bucket, queue

    def _booked(self, buckets: Iterable[tuple[Bucket, Queue]]) -> Iterator[Booking]:
        gangs = self._snapshot.capacity.ledger.gangs
        return filter(None, (self._booking(gangs[b.heads[0].uid], queue) for b, queue in buckets))

    def _show(self, booking: Booking, slices: Sequence[Slice]) -> None:
        """Tell a refused gang where the head is to go, if that may be on the nodes it chose."""
        self._snapshot.booked[booking.head.ref] = booking.head, booking.slices_near(slices)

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


def _size(bucket: Bucket) -> int:
    return sum(each.count * sum(coarse_amounts(each.real).values()) for each in bucket.least)
