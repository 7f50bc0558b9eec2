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
    """When a waiting gang will fit, going by time limits."""

    snapshot: Snapshot
    head: Gang
    queue: Queue
    ends: Ends
    # How many of the ends it waits for, which is 0 if it fits now.
    fewest: int = 0
    headroom: Headroom | None = None
    _slices: tuple[Slice, ...] | None = None

    @cached_property
    def at_ms(self) -> int | None:
        """None when it waits for nothing, or for a gang that has no time limit."""
        at_ms = self.ends.times_ms[self.fewest - 1] if self.fewest else inf
        return int(at_ms) if at_ms < inf else None

    @cached_property
    def gone(self) -> int:
        """How many will have ended by then."""
        return self.ends.with_ties(self.fewest) if self.fewest else 0

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.snapshot.capacity, self.head, self.queue, self.ends)

    @property
    def slices(self) -> tuple[Slice, ...]:
        """Where it would go."""
        if self._slices is None:
            self._slices = self._assign_after(self.fewest).slices
        return self._slices

    def settle(self) -> None:
        """Work out now what would be wrong if it were first asked for under an overlay."""
        if self.fewest:
            self.outlook.sweep_to(self.gone)
            _ = self.slices

    def slices_near(self, slices: Sequence[Slice]) -> tuple[Slice, ...]:
        """Where it would go, or nothing if that is sure to be on other nodes than these."""
        if not self.fewest:
            return ()
        unplaced = self.headroom if self._slices is None else None
        return (
            () if unplaced and not unplaced.could_use(self.gone, nodes_of(slices)) else self.slices
        )

    def rules_out(self, queue: Queue, ask: Ask) -> bool:
        """Whether a gang that outlasts it, and asks this or more, is sure to delay it."""
        return self.headroom is not None and self.headroom.rules_out(self.gone, queue, ask)

    def is_delayed_by(self, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim]) -> bool:
        capacity, count = self.snapshot.capacity, self.gone
        limit_ms, at_ms = time_limit_ms(gang, capacity.policies), self.at_ms
        if at_ms is not None and limit_ms is not None and self.snapshot.now_ms + limit_ms <= at_ms:
            return False
        if headroom := self._headroom_for(gang):
            if headroom.fits_beside(count, gang, slices):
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
            return not self._assign().viable

    def is_set_back_by(self, gang: Gang, slices: Sequence[Slice]) -> bool:
        """With no booked time to go by, whatever leaves a head further from fitting delays it."""
        if self.fewest or self._headroom_for(gang):
            if self.is_delayed_by(gang, slices, ()):
                return True
            if self.at_ms is not None or not self.fewest:
                return False
        before = self._assign()
        with Overlay(self.snapshot.capacity) as then:
            then.add(gang, gang.cluster_queue or "", slices)
            after = self._assign()
        could_start = self.fewest > 0 or before.viable
        return could_start and not after.viable and after.shortfalls != before.shortfalls

    def search(self) -> int | None:
        """For the fewest gangs, in order of their ends, after which the head fits."""
        if (found := self._assign()).mode is Mode.NEVER:
            return None
        too_few, enough, stride = 0, 0, 1
        while not found.viable:
            too_few = enough
            guess = self.outlook.guess(too_few, found.shortfalls)
            enough = self.ends.reach(max(guess, too_few + stride // 2, too_few + 1))
            if enough == too_few:
                return None
            found, stride = self._assign_after(enough), stride * 3
        # A guess is nearly always exact, so the one before it is tried first.
        middle = enough - 1
        while enough - too_few > 1:
            if (trial := self._assign_after(middle)).viable:
                enough, found = middle, trial
            else:
                too_few = middle
            middle = (too_few + enough) // 2
        self._slices = found.slices
        return enough

    def _headroom_for(self, gang: Gang) -> Headroom | None:
        judges = self.headroom and self.headroom.can_judge(gang)
        return self.headroom if judges and not is_placed_in_parts(self.snapshot, gang) else None

    def _assign_after(self, count: int) -> Assignment:
        with self.outlook.after(count):
            return self._assign()

    def _assign(self) -> Assignment:
        assigner = FlavorAssigner(self.snapshot, self.head, self.queue, preempt=False, words=False)
        return assigner.assign()


def book(
    snapshot: Snapshot, head: Gang, queue: Queue, ends: Ends, asks: Sequence[Ask] | None
) -> Booking | None:
    """None for a gang that no ends would make room for."""
    headroom = None if asks is None else Headroom(snapshot.capacity, head, queue, asks, ends)
    booking = Booking(snapshot, head, queue, ends, headroom=headroom)
    if (fewest := headroom.fewest_ends() if headroom else booking.search()) is None:
        return None
    booking.fewest = fewest
    return booking


def is_placed_in_parts(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether its later pod sets are checked with the earlier ones supposed on their nodes."""
    queue = snapshot.capacity.trees.queues[gang.cluster_queue or ""]
    return len(gang.demands) > 1 and snapshot.capacity.has_fixed_flavor(queue)
