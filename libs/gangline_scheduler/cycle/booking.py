"""One blocked gang's booked start, and whether another gang would delay it.

Where a `Headroom` can tell, nothing is placed. Otherwise the gang is assigned in an `Outlook`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from gangline_ledger.deadlines import time_limit_ms
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.ends import Ends
from gangline_scheduler.cycle.headroom import Headroom
from gangline_scheduler.cycle.outlook import Outlook
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.waking import Ask
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Slice


@dataclass
class Booking:
    """When a queue's blocked head will fit, going by time limits."""

    snapshot: Snapshot
    head: Gang
    queue: Queue
    ends: Ends
    # How many of the ends it waits for.
    fewest: int = 0
    headroom: Headroom | None = None

    @cached_property
    def at_ms(self) -> int | None:
        """None when it waits for a gang that has no time limit."""
        at_ms = self.ends.times_ms[self.fewest - 1]
        return int(at_ms) if at_ms < inf else None

    @cached_property
    def gone(self) -> int:
        """How many will have ended by then."""
        return self.ends.with_ties(self.fewest)

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.snapshot.capacity, self.head, self.queue, self.ends)

    @cached_property
    def slices(self) -> tuple[Slice, ...]:
        """Where it would go."""
        return self.assign_after(self.fewest).slices

    def assign_after(self, count: int) -> Assignment:
        with self.outlook.after(count):
            return assign_now(self.snapshot, self.head, self.queue)

    def settle(self) -> None:
        """Work out now what would be wrong if it were first asked for under an overlay."""
        self.outlook.sweep_to(self.gone)
        _ = self.slices

    def slices_near(self, slices: Sequence[Slice]) -> tuple[Slice, ...]:
        """Where it would go, or nothing if that is sure to be on other nodes than these."""
        if self.headroom is None or "slices" in vars(self):
            return self.slices
        return self.slices if self.headroom.could_use(self.gone, nodes_of(slices)) else ()

    def rules_out(self, queue: Queue, ask: Ask) -> bool:
        """Whether a gang that outlasts it, and asks this or more, is sure to delay it."""
        return self.headroom is not None and self.headroom.rules_out(self.gone, queue, ask)

    def is_delayed_by(self, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim]) -> bool:
        capacity, count = self.snapshot.capacity, self.gone
        limit_ms, at_ms = time_limit_ms(gang, capacity.policies), self.at_ms
        if at_ms is not None and limit_ms is not None and self.snapshot.now_ms + limit_ms <= at_ms:
            return False
        if self.headroom and not is_placed_in_parts(self.snapshot, gang):
            if self.headroom.fits_beside(count, gang, slices):
                return False
            if not victims:
                return True
        elif self.outlook.leaves_room(count, self.slices, gang, slices):
            return False
        if victims:
            gone = (*self.ends.gangs[:count], *(victim.gang for victim in victims))
            supposed = Overlay(capacity, without=gone)
        elif self.outlook.takes_room(count, self.slices, gang, slices):
            return True
        else:
            supposed = self.outlook.after(count)
        with supposed as then:
            then.add(gang, gang.cluster_queue or "", slices)
            return not assign_now(self.snapshot, self.head, self.queue).viable


def book(
    snapshot: Snapshot, head: Gang, queue: Queue, ends: Ends, asks: Sequence[Ask] | None
) -> Booking | None:
    """None for a gang that fits now, or that no ends would make room for."""
    booking = Booking(snapshot, head, queue, ends)
    if asks is None:
        _search(booking)
    else:
        booking.headroom = Headroom(snapshot.capacity, head, queue, asks, ends)
        booking.fewest = booking.headroom.fewest_ends() or 0
    return booking if booking.fewest else None


def _search(booking: Booking) -> None:
    """For the fewest gangs, in order of their ends, after which the head fits."""
    found = assign_now(booking.snapshot, booking.head, booking.queue)
    if found.viable or found.mode is Mode.NEVER:
        return
    too_few, enough, stride = 0, 0, 1
    while not found.viable:
        too_few = enough
        guess = booking.outlook.guess(too_few, found.shortfalls)
        enough = booking.ends.reach(max(guess, too_few + stride // 2, too_few + 1))
        if enough == too_few:
            return
        found, stride = booking.assign_after(enough), stride * 3
    # A guess is nearly always exact, so the one before it is tried first.
    middle = enough - 1
    while enough - too_few > 1:
        if (trial := booking.assign_after(middle)).viable:
            enough, found = middle, trial
        else:
            too_few = middle
        middle = (too_few + enough) // 2
    booking.fewest, booking.slices = enough, found.slices


def assign_now(snapshot: Snapshot, head: Gang, queue: Queue) -> Assignment:
    return FlavorAssigner(snapshot, head, queue, preempt=False, words=False).assign()


def is_placed_in_parts(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether its later pod sets are checked with the earlier ones supposed on their nodes."""
    queue = snapshot.capacity.trees.queues[gang.cluster_queue or ""]
    return len(gang.demands) > 1 and snapshot.capacity.has_fixed_flavor(queue)
