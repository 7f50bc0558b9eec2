"""Carrying a nomination out: a start if it fits today, and otherwise a reservation.

Nominations are made as if the evictions under way were over, so each is checked here against what
is held now.
"""

from collections.abc import Sequence

from gangline_admission.core.admit import explanation
from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.blocking import BlockAdmission
from gangline_admission.core.admit.fitting import Fitter, Terms
from gangline_admission.core.admit.verdict import MAX_SHORTFALLS, Nomination
from gangline_admission.core.admit.victims import Scene, Victim, outranked
from gangline_admission.core.books import Books, about
from gangline_admission.core.quota import Queue
from gangline_admission.core.suppose import Suppose
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas import facts as f
from gangline_schemas.gangs import Grant, Slice
from gangline_schemas.reasons import Reason, Shortfall


class Decisions:
    def __init__(self, books: Books, scene: Scene, bookings: Bookings) -> None:
        self._books, self._scene, self._planning = books, scene, scene.planning
        self._bookings, self._blocking = bookings, BlockAdmission(books, scene)
        self.count = 0

    def honour_reservations(self) -> None:
        """Start each gang whose victims have gone, and drop what no longer fits at all."""
        books = self._books
        reserving = (books.ledger.gangs[uid] for uid in books.reserved)
        for gang in sorted(reserving, key=lambda gang: gang.place):
            if not gang.queued or books.full:
                continue
            assert gang.reservation
            grant = gang.reservation
            self._scene.drop_reservation(gang)
            if not self._fitter(gang).accepts(grant.slices):
                books.record(f.ReservationDropped(**about(gang)))
                books.line_up(books.ledger.gangs[gang.uid])
            elif self.fits_today(gang, grant) and not self.held_up(gang, grant.slices):
                self.admit(gang, grant)
            else:
                self._set_aside(gang, grant)

    def still_viable(self, gang: Gang, queue: Queue, nomination: Nomination) -> bool:
        """Whether earlier heads of this round have left what it was nominated for."""
        victims = [victim.gang for victim in nomination.victims]
        if any(victim.uid in self._planning.removed for victim in victims):
            return False
        guard = self._bookings.prepare(gang, queue)
        if guard and guard(nomination.slices, nomination.victims):
            return False
        with Suppose(self._books.capacity, without=victims):
            return self._fitter(gang).accepts(
                nomination.slices, Terms(outranked(nomination.victims))
            )

    def held_up(
        self, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim] = ()
    ) -> Reason | None:
        gone = [victim.gang for victim in victims]
        return explanation.held_up(self._books, self._blocking, gang, slices, gone)

    def fits_today(self, gang: Gang, grant: Grant) -> bool:
        """Quota and nodes are held until a victim's pods are gone, whatever is planned."""
        planning, fitter = self._planning, self._fitter(gang)
        if not planning.removed:
            return True
        # While its own victims remain, it may not take what another's have freed.
        own = [planning.removed[uid] for uid in gang.victims if uid in planning.removed]
        for victim in own:
            planning.restore(victim)
        beside_them = not own or fitter.accepts(grant.slices)
        for victim in own:
            planning.remove(victim)
        with planning.lifted():
            return beside_them and fitter.accepts(grant.slices)

    def admit(self, gang: Gang, grant: Grant, shortfalls: Sequence[Shortfall] = ()) -> None:
        books = self._books
        used = {flavor for piece in grant.slices for flavor in piece.flavors.values()}
        books.record(
            f.GangAdmitted(
                gang=gang.uid,
                ref=gang.ref,
                attempt=books.next_attempt(gang),
                grant=grant,
                billing=books.billing(gang, grant.slices, grant.cluster_queue),
                skipped=tuple(s for s in shortfalls if s.flavor not in used)[:MAX_SHORTFALLS],
            )
        )
        self._note_one()

    def reserve(self, gang: Gang, grant: Grant, victims: Sequence[Victim]) -> None:
        books = self._books
        uids = tuple(victim.gang.uid for victim in victims)
        books.record(f.CapacityReserved(**about(gang), grant=grant, victims=uids))
        self._set_aside(gang, grant)
        for victim in victims:
            if victim.gang.phase in LIVE:
                cloud = books.policies.settings.cloud
                books.record(victim.stop_order(gang, grant.cluster_queue, cloud))
            self._planning.remove(victim.gang)
        self._note_one()

    def _set_aside(self, gang: Gang, grant: Grant) -> None:
        self._scene.add_reservation(gang, grant)
        self._books.unexplained[gang.uid] = None

    def _note_one(self) -> None:
        self.count += 1
        self._bookings.forget()

    def _fitter(self, gang: Gang) -> Fitter:
        capacity = self._books.capacity
        return Fitter(capacity, gang, capacity.forest.queues[gang.cluster_queue or ""])
