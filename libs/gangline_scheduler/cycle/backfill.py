"""Backfill: a queue's first blocked gang state a start, and later gangs may not delay it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from gangline_ledger.charges import usage_of
from gangline_ledger.deadlines import time_limit_ms
from gangline_ledger.gang import Gang, QueueKey
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import is_placed
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.pending import PendingQueue, PendingQueues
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


class Bookings:
    """Each queue's booking, worked out when first needed and good until capacity changes."""

    def __init__(self, snapshot: Snapshot, pending: PendingQueues) -> None:
        self._snapshot, self._pending = snapshot, pending
        self._found: dict[QueueKey, Booking | None] = {}

    def forget(self) -> None:
        self._found.clear()

    def prepare(self, gang: Gang, queue: Queue) -> "BookingCheck | None":
        """What a gang must respect. Call it before supposing anything about that gang."""
        capacity = self._snapshot.capacity
        backfilling = capacity.trees.backfilling
        if not backfilling:
            return None
        if not capacity.has_fixed_flavor(queue):
            backfilling = [
                other for other in queue.root.queues() if other.policy.strategy == "Backfill"
            ]
        return BookingCheck(self, gang, queue, backfilling) if backfilling else None

    def ahead_of(self, place: QueueKey, queue: Queue) -> Booking | None:
        for head in self._pending.by_name[queue.name].heads:
            if head >= place:
                break
            if head not in self._found:
                self._found[head] = self._book(
                    self._snapshot.capacity.ledger.gangs[head.uid], queue
                )
            if booking := self._found[head]:
                return booking
        return None

    def binds(self, booking: Booking) -> bool:
        """With no limits to go by, bypass goes on for a time, and then the queue drains."""
        waited_ms = self._snapshot.now_ms - booking.head.waiting_since_ms
        return booking.at_ms is not None or waited_ms >= booking.queue.policy.max_bypass_ms

    def ends_by(self, gang: Gang, at_ms: int | None) -> bool:
        limit_ms = time_limit_ms(gang, self._snapshot.capacity.policies)
        return (
            at_ms is not None and limit_ms is not None and self._snapshot.now_ms + limit_ms <= at_ms
        )

    def first_to_end_by(
        self, waiting: PendingQueue, after: QueueKey, at_ms: int | None
    ) -> QueueKey | None:
        if at_ms is None:
            return None
        queue = self._snapshot.capacity.trees.queues[waiting.name]
        default_ms = queue.policy.default_time_limit_ms
        limits_ms, left_ms = waiting.limits_ms, at_ms - self._snapshot.now_ms
        otherwise_ms = inf if default_ms is None else default_ms
        short = (p for p in waiting.behind(after) if limits_ms.get(p.uid, otherwise_ms) <= left_ms)
        return next(short, None)

    def survives(
        self, booking: Booking, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim]
    ) -> bool:
        gone = (*booking.gone, *(victim.gang for victim in victims))
        with Overlay(self._snapshot.capacity, without=gone) as then:
            then.add(gang, gang.cluster_queue or "", slices)
            return self._fits(booking.head, booking.queue)

    def _fits(self, head: Gang, queue: Queue) -> bool:
        return FlavorAssigner(self._snapshot, head, queue, preempt=False).assign().viable

    def _book(self, head: Gang, queue: Queue) -> Booking | None:
        """The fewest gangs, in order of their ends, after which the head fits."""
        snapshot = self._snapshot
        planned_ms, now_ms = snapshot.capacity.ends_ms, snapshot.now_ms
        ends = sorted(
            (max(now_ms, planned_ms[gang.uid]), gang.admitted_order, gang)
            for gang in self._in_the_way(queue)
        )
        with Overlay(snapshot.capacity) as then:

            def fits_after(count: int) -> bool:
                while (removed := len(then.removed)) != count:
                    if removed < count:
                        then.remove(ends[removed][2])
                    else:
                        then.restore(ends[removed - 1][2])
                return self._fits(head, queue)

            if fits_after(0):
                return None
            too_few, enough = 0, min(1, len(ends))
            while not fits_after(enough):
                if enough == len(ends):
                    return None
                too_few, enough = enough, min(enough * 4, len(ends))
            while enough - too_few > 1:
                middle = (too_few + enough) // 2
                too_few, enough = (too_few, middle) if fits_after(middle) else (middle, enough)
        at_ms = ends[enough - 1][0]
        if at_ms == inf:
            return Booking(head, queue, None, tuple(gang for *_, gang in ends[:enough]))
        return Booking(head, queue, int(at_ms), tuple(g for end, _, g in ends if end <= at_ms))

    def _in_the_way(self, queue: Queue) -> Iterator[Gang]:
        capacity = self._snapshot.capacity
        tree = {each.name for each in queue.root.queues()}
        for name in capacity.holders if capacity.has_fixed_flavor(queue) else tree:
            for uid in capacity.holders.get(name, ()):
                gang = capacity.ledger.gangs[uid]
                shares = name in tree or is_placed(gang.slices)
                if shares and uid not in self._snapshot.planning.removed:
                    yield gang


@dataclass(frozen=True)
class BookingCheck:
    """Objects to slices that would delay a booking of an earlier gang."""

    bookings: Bookings
    gang: Gang
    queue: Queue
    backfilling: Sequence[Queue]

    def __call__(self, slices: Sequence[Slice], victims: Sequence[Victim]) -> Reason | None:
        borrows = self.queue.borrowing_height(usage_of(slices)) > 0
        placed = is_placed(slices)
        for other in self.backfilling:
            # Another queue's own nominal quota is its own, but shared quota and nodes are not.
            if not (other is self.queue or placed or (borrows and other.root is self.queue.root)):
                continue
            booking = self.bookings.ahead_of(self.gang.queue_key, other)
            if (
                booking
                and self.bookings.binds(booking)
                and not self.bookings.ends_by(self.gang, booking.at_ms)
                and not self.bookings.survives(booking, self.gang, slices, victims)
            ):
                return Reason(
                    type=Wait.WOULD_DELAY_HEAD, gangs=(booking.head.ref,), until_ms=booking.at_ms
                )
        return None
