"""Finds a queue's first gang that can start or preempt, and puts those before it to sleep.

The cheapest proof of a refusal is tried first: a bound on the whole bucket, a bound on the class,
and only then an assignment. A refusal that no bound explains sleeps on events, and a type of
refusal that is not in `_WAKES` sleeps on anything at all.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import Assignment
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle import explanation
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.blocking import BlockAdmission
from gangline_scheduler.cycle.bounds import Bounds
from gangline_scheduler.cycle.heads import Head
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.queues.classes import COMPUTE, Bucket, EquivalenceClass, has_device, resized
from gangline_scheduler.queues.waking import Event, RoomFor, Sleep
from gangline_scheduler.sizes import STEP_WORK
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.facts import Demand
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Wait

# By type of refusal, the events that may end it, besides those of its cohort tree and its nodes.
_WAKES: dict[Wait, tuple[Event, ...]] = {
    Wait.NEVER_FITS: (),
    Wait.QUOTA: (),
    Wait.POOL: (),
    Wait.NODES: (),
    Wait.BEHIND_HEAD: ("head",),
    Wait.BUDGET: ("head", "taken"),
    Wait.WOULD_DELAY_HEAD: ("head", "taken"),
    Wait.OTHERS_NOT_READY: ("scheduling", "room", "spare"),
}
# The refusals that a larger gang would get too.
_GROW_WITH_SIZE = {Wait.NEVER_FITS, Wait.QUOTA, Wait.POOL, Wait.NODES, Wait.WOULD_DELAY_HEAD}


class Round(NamedTuple):
    """What the scans of one round share."""

    step: StepBuffer
    snapshot: Snapshot
    bookings: Bookings
    blocking: BlockAdmission


class Scan:
    """One queue's search for its head, which is good while capacity stands still."""

    def __init__(self, shared: Round, queue: Queue) -> None:
        self._step, self._snapshot, self._bookings, self._blocking = shared
        self._state, self._queue = shared.step.state, queue
        self._capacity, self._pending = self._state.capacity, self._state.pending
        self._waiting = self._pending.by_name[queue.name]
        self._bounds = Bounds(self._capacity, self._pending, queue)
        # The buckets whose stand-in was not refused.
        self._open: set[Bucket] = set()
        self._asking = self._strictly() if self._waiting.strict else self._in_order()
        self.head: Head | None = None

    def advance(self) -> bool:
        """Ask one more class. Returns whether there may be others to ask."""
        return next(self._asking, False)

    def sleep(self, gang: Gang, reason: Reason) -> None:
        """Leave a gang and its class until something could change the answer, and journal why."""
        self._step.defer(gang, reason)
        sleep = self._until(reason.type, spare=True)
        self._pending.put_to_sleep(self._waiting, self._waiting.class_of[gang.uid], sleep)

    def is_awake(self) -> bool:
        """Whether a StrictFIFO queue's first gang has a chance."""
        sleep = self._waiting.class_of[self._waiting.heads[0].uid].sleep
        return sleep is None or self._bounds.is_over(sleep)

    def _strictly(self) -> Iterator[bool]:
        """Its first gang is a head even if it is refused, since it may withhold quota."""
        gang = self._state.ledger.gangs[self._waiting.heads[0].uid]
        if not explanation.strictly_ahead(self._state, gang):
            assignment = self._assign(gang, words=True)
            self.head = Head(gang, self._queue, assignment, self.is_awake())
        if self.head is None or not self.head.assignment.viable:
            self._pending.rest(self._waiting)
        yield False

    def _in_order(self) -> Iterator[bool]:
        """The front has the first half of a step's work, and then a scan that was cut goes on."""
        waiting, skipped, asked = self._waiting, False, False
        for alike in waiting.scan(self._bounds.is_over):
            place = alike.members[0]
            if asked and waiting.resume and place <= waiting.resume and self._is_late():
                skipped = True
                continue
            self.head, asked = self._ask(alike, self._state.ledger.gangs[place.uid]), True
            if self.head:
                return
            if self._is_late():
                waiting.resume = max(waiting.resume or place, place)
            yield True
        waiting.resume = None
        if not skipped:
            self._pending.rest(waiting)

    def _is_late(self) -> bool:
        return self._step.work > STEP_WORK // 2

    def _ask(self, alike: EquivalenceClass, gang: Gang) -> Head | None:
        bucket = alike.bucket
        # A bucket whose stand-in was refused last time is likely to be refused again.
        if bucket.probed and self._refuses_all(bucket) and not self._waiting.is_exempt(alike):
            return None
        if (sleep := self._bounds.lack(gang, gang.request.demands)) is not None:
            self._refuse(alike, gang, _wait_of(sleep), sleep)
        elif self._would_delay(bucket) and not self._waiting.is_exempt(alike):
            return None
        elif not (assignment := self._assign(gang)).viable:
            reason = assignment.reason()
            self._refuse(alike, gang, reason.type, self._until(reason.type, spare=True))
        elif held := self._blocking.held_up(gang, assignment.slices, assignment.victims):
            self.sleep(gang, held)
            return None
        else:
            alike.sleep, bucket.probed = None, False
            return Head(gang, self._queue, assignment, True)
        self._refuses_all(bucket)
        return None

    def _refuses_all(self, bucket: Bucket) -> bool:
        """Put a bucket to sleep if the least of it is refused. Returns whether it sleeps."""
        if self._sleeps(bucket):
            return True
        if len(bucket.classes) < 2 or bucket in self._open:
            return False
        gang = self._state.ledger.gangs[bucket.heads[0].uid]
        if (sleep := self._bounds.lack_of_least(bucket, gang)) is not None:
            self._refuse(bucket, gang, _wait_of(sleep), sleep)
            bucket.probed = False
            return True
        if self._would_delay(bucket):
            return True
        for demands in self._stand_ins(bucket):
            if reason := self._refusal(gang, demands, bucket):
                spare = demands is bucket.least
                self._refuse_all(bucket, gang, reason.type, reason.until_ms, spare=spare)
                return True
        self._open.add(bucket)
        return False

    def _sleeps(self, bucket: Bucket) -> bool:
        if bucket.sleep is None or self._bounds.is_over(bucket.sleep):
            bucket.sleep = bucket.longer_than_ms = None
        return bucket.sleep is not None

    def _would_delay(self, bucket: Bucket) -> bool:
        """Put a bucket to sleep if a bound shows that it would delay a gang that it may not."""
        trees, spent = self._capacity.trees, self._capacity.policies.allowances.spent
        if not (trees.backfilling or spent) or bucket in self._open or self._sleeps(bucket):
            return False
        gang = self._state.ledger.gangs[bucket.heads[0].uid]
        # One that runs only on what is idle may not preempt.
        idle_only = self._pending.is_idle_only(gang.uid)
        if not (idle_only or self._bounds.has_no_victims(gang)):
            return False
        if booking := self._bookings.bound(bucket, gang, self._queue):
            wait = Wait.BUDGET if idle_only else Wait.WOULD_DELAY_HEAD
            self._refuse_all(bucket, gang, wait, booking.at_ms, spare=True)
        return booking is not None

    def _refuse_all(
        self, bucket: Bucket, gang: Gang, wait: Wait, until_ms: int | None, *, spare: bool
    ) -> None:
        self._refuse(bucket, gang, wait, self._until(wait, spare=spare))
        bucket.probed = True
        if until_ms is not None:
            bucket.longer_than_ms = until_ms - self._snapshot.now_ms

    def _stand_ins(self, bucket: Bucket) -> Iterator[tuple[Demand, ...]]:
        """Demands whose refusal holds for the bucket: its devices alone, and then its least.

        Victims and several pod sets are chosen greedily, so a smaller gang can fail where a larger
        does not. Hence the cpu and memory of its gangs must make no difference to quota.
        """
        fixed = self._capacity.has_fixed_flavor(self._queue)
        if (fixed and len(bucket.least) > 1) or not self._has_compute_to_spare(bucket):
            return
        if fixed and has_device(least := bucket.least[0]):
            yield (least.evolve(real={r: n for r, n in least.real.items() if r not in COMPUTE}),)
        yield bucket.least

    def _has_compute_to_spare(self, bucket: Bucket) -> bool:
        queue = self._queue
        for pair in (pair for pair in queue.quotas if pair[1] in COMPUTE):
            least, most = (
                sum(each.count * each.charged.get(pair[1], 0) for each in demands)
                for demands in (bucket.least, bucket.most)
            )
            if least < most and (most > queue.available(pair) or queue.borrows(pair, most)):
                return False
        return True

    def _refusal(self, gang: Gang, demands: tuple[Demand, ...], bucket: Bucket) -> Reason | None:
        """Why a stand-in is refused, if every gang of its bucket would be as well."""
        stand_in, capacity = resized(gang, demands), self._capacity
        check = self._bookings.prepare(stand_in, self._queue)

        def check_for_all(slices: Sequence[Slice], victims: Sequence[Victim]) -> Reason | None:
            """A gang that is too large for the same nodes might delay nobody on others."""
            for piece in slices:
                need = capacity.need_of(resized(gang, bucket.most), piece)
                if piece.placement and not capacity.nodes.accepts("", need, piece.placement.nodes):
                    return None
            objection = check(slices, victims) if check else None
            objections.extend(filter(None, [objection]))
            return objection

        objections: list[Reason] = []
        found = FlavorAssigner(
            self._snapshot,
            stand_in,
            self._queue,
            backfill_check=check_for_all if check else None,
            words=False,
        ).assign()
        if found.viable or (reason := found.reason()).type not in _GROW_WITH_SIZE or reason.detail:
            return None
        return max(objections, key=lambda each: each.until_ms or 0, default=reason)

    def _assign(self, gang: Gang, *, words: bool = False) -> Assignment:
        check = self._bookings.prepare(gang, self._queue)
        assigner = FlavorAssigner(
            self._snapshot, gang, self._queue, backfill_check=check, words=words
        )
        found = assigner.assign()
        used = {flavor for piece in found.slices for flavor in piece.flavors.values()}
        # An admission records why it passed a flavor over.
        passed = any(s.cause == "Nodes" and s.flavor not in used for s in found.shortfalls)
        return self._assign(gang, words=True) if found.viable and passed and not words else found

    def _until(self, wait: Wait, *, spare: bool) -> Sleep:
        events: list[Event] = ["quota", *_WAKES.get(wait, ("anything",))]
        if self._queue.policy.reclaim != "Never":
            events.append("borrowing")
        if self._capacity.has_fixed_flavor(self._queue):
            events += ("room", "spare") if spare else ("room",)
        if self._capacity.trees.backfilling:
            # Victims are sought only where it does not fit, so a booking bears on any refusal.
            events += ("head", "taken")
        return self._pending.until(events, self._waiting)

    def _refuse(
        self, sleeper: Bucket | EquivalenceClass, gang: Gang, wait: Wait, sleep: Sleep
    ) -> None:
        """The words for a new type of reason are made later, once the starts have been decided."""
        self._pending.put_to_sleep(self._waiting, sleeper, sleep)
        if wait is not sleeper.wait and not (gang.reason and gang.reason.type is wait):
            self._pending.unexplained[gang.uid] = None
        sleeper.wait = wait


def _wait_of(sleep: Sleep) -> Wait:
    if not sleep:
        return Wait.NEVER_FITS
    return Wait.NODES if isinstance(sleep[0].measure, RoomFor) else Wait.QUOTA
