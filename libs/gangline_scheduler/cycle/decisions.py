"""Carries out assignments: a start if it fits today, and otherwise a reservation.

Assignments are made as if the evictions under way were over, so each is checked here against what
is held now.
"""

from collections.abc import Callable, Sequence

from gangline_ledger.checks import checks_on
from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.assign.assignment import MAX_SHORTFALLS, Assignment
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.fitting import FitOptions, Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.capacity.spares import Spare, merged, whole_of
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.blocking import BlockAdmission
from gangline_scheduler.preempt.victims import Victim, outranked
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas import facts as f
from gangline_schemas.gangs import Grant
from gangline_schemas.reasons import Shortfall


class Decisions:
    """Records a cycle's admissions, reservations and preemptions."""

    def __init__(self, step: StepBuffer, snapshot: Snapshot, bookings: Bookings) -> None:
        self._step, state = step, step.state
        self._state, self._snapshot, self._planning = state, snapshot, snapshot.planning
        self._bookings, self.blocking = bookings, BlockAdmission(state, snapshot)
        self.held_up = self.blocking.held_up
        self.count = 0

    def honour_reservations(self, over_budget: Callable[[], bool]) -> bool:
        """Start each gang whose victims have gone, and drop what no longer fits at all.

        Returns whether it finished. It stops only after a start, so that every step gets further.
        """
        state = self._state
        if state.honoured == (changes := state.pending.changes):
            return True
        reservations = sorted(state.reservations(), key=lambda each: each[0].queue_key)
        blocked = self._blocked_today(reservations)
        for gang, grant in reservations:
            if self._step.full or (self.count and over_budget()):
                state.honoured = -1
                return False
            if not gang.asks:
                continue
            self._snapshot.drop_reservation(gang)
            if not self._fitter(gang).accepts(grant.slices):
                if self._awaits_neighbours(gang, grant):
                    self._set_aside(gang, grant)
                    changes = -1  # A pod's getting stuck counts as no change.
                else:
                    self._step.record(f.ReservationDropped(**gang.about))
                    state.enqueue(state.ledger.gangs[gang.uid])
            elif (
                gang.uid not in blocked
                and self.fits_today(gang, grant)
                and not self.held_up(gang, grant.slices)
            ):
                self.admit(gang, grant)
            else:
                self._set_aside(gang, grant)
        state.honoured = changes
        return True

    def _awaits_neighbours(self, gang: Gang, grant: Grant) -> bool:
        """Another gang's terminating pod counts beside its slot, but only until it has gone."""
        with Overlay(self._state.capacity) as overlay:
            neighbours = self._snapshot.terminating_on(nodes_of(grant.slices))
            for each in neighbours:
                overlay.take_off_nodes(each)
            return bool(neighbours) and self._fitter(gang).accepts(grant.slices)

    def _blocked_today(self, reservations: Sequence[tuple[Gang, Grant]]) -> set[str]:
        """Lifting the plan costs as much as it holds, so it is done once. Starts free nothing."""
        if len(reservations) < 2 or not self._planning.removed:
            return set()
        with self._planning.lifted():
            asking = ((gang, grant) for gang, grant in reservations if gang.asks)
            return {g.uid for g, grant in asking if not self._fitter(g).accepts(grant.slices)}

    def still_viable(self, gang: Gang, queue: Queue, assignment: Assignment) -> bool:
        """Whether earlier heads of this round have left what it was assigned."""
        victims = [victim.gang for victim in assignment.victims]
        if any(
            whole_of(each).uid in self._planning.removed or self._is_stale(each) for each in victims
        ):
            return False
        with Overlay(self._state.capacity, without=victims):
            options = FitOptions(outranked(assignment.victims))
            if not self._fitter(gang).accepts(assignment.slices, options):
                return False
        check = self._bookings.prepare(gang, queue)
        return not (check and check(assignment.slices, assignment.victims))

    def _is_stale(self, victim: Gang) -> bool:
        """Whether it has grown or shrunk since it was chosen."""
        whole = whole_of(victim)
        return self._state.ledger.gangs[whole.uid].slices is not whole.slices

    def fits_today(self, gang: Gang, grant: Grant) -> bool:
        """Quota and nodes are held until a victim's pods are gone, whatever is planned."""
        planning, fitter = self._planning, self._fitter(gang)
        if not planning.removed:
            return True
        # While its own victims remain, it may not take what another's have freed.
        own = planning.removed_of(gang.victims)
        for victim in own:
            planning.restore(victim)
        beside_them = not own or fitter.accepts(grant.slices)
        for victim in own:
            planning.remove(victim)
        if not beside_them:
            return False
        with planning.lifted():
            return fitter.accepts(grant.slices)

    def admit(self, gang: Gang, grant: Grant, shortfalls: Sequence[Shortfall] = ()) -> None:
        if gang.growth:
            slices = merged(gang.slices, grant.slices)
            billing = self._step.billing(gang, slices)
            self._step.record(
                f.GangReshaped(**gang.about, slices=slices, billing=billing, added=grant.slices)
            )
            self._note_one()
            return
        used = {flavor for piece in grant.slices for flavor in piece.flavors.values()}
        queue = self._state.capacity.trees.queues[grant.cluster_queue].policy
        self._step.record(
            f.GangAdmitted(
                gang=gang.uid,
                ref=gang.ref,
                attempt=self._state.next_attempt(gang),
                grant=grant,
                billing=self._step.billing(gang, grant.slices, grant.cluster_queue),
                skipped=tuple(s for s in shortfalls if s.flavor not in used)[:MAX_SHORTFALLS],
                checks=checks_on(queue, used) or None,
            )
        )
        self._note_one()

    def reserve(self, gang: Gang, grant: Grant, victims: Sequence[Victim]) -> None:
        uids = tuple(whole_of(victim.gang).uid for victim in victims)
        self._step.record(f.CapacityReserved(**gang.about, grant=grant, victims=uids))
        self._set_aside(gang, grant)
        for victim in victims:
            if victim.gang.phase in LIVE:
                cloud = self._state.policies.settings.cloud
                self._step.record(victim.stop_order(gang, grant.cluster_queue, cloud))
            if isinstance(victim.gang, Spare):
                self._snapshot.remove_leaving(self._state.ledger.gangs[victim.gang.whole.uid])
            else:
                self._planning.remove(victim.gang)
        self._note_one()

    def _set_aside(self, gang: Gang, grant: Grant) -> None:
        self._snapshot.add_reservation(gang, grant)
        self._state.pending.unexplained[gang.uid] = None

    def _note_one(self) -> None:
        self.count += 1
        self._bookings.forget()

    def _fitter(self, gang: Gang) -> Fitter:
        capacity = self._state.capacity
        return Fitter(capacity, gang, capacity.trees.queues[gang.cluster_queue or ""])
