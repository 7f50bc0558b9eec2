"""One step's admissions. Each round takes a head from every queue that has a chance."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gangline_admission.core.admit import explanation, fair_sharing
from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.fitting import Fitter, Terms
from gangline_admission.core.admit.lines import Line
from gangline_admission.core.admit.nomination import Mode, Nomination, Nominator
from gangline_admission.core.admit.victims import Scene, Victim
from gangline_admission.core.books import Books, about
from gangline_admission.core.capacity import Suppose
from gangline_admission.core.quota import Holder, Queue
from gangline_ledger.charges import Usage
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas import facts as f
from gangline_schemas.gangs import Grant
from gangline_schemas.reasons import Reason, Shortfall, Wait

# How many heads a step asks before it yields, and how many fruitless ones a start may wait for.
_MAX_ASKED = 400
_MAX_ASKED_IN_VAIN = 8


class Head(NamedTuple):
    gang: Gang
    queue: Queue
    line: Line
    nomination: Nomination
    # False for a StrictFIFO head that is asked again only because its cohort is deciding.
    awake: bool


class Cycle:
    def __init__(self, books: Books, scene: Scene, reservations: dict[str, str]) -> None:
        self._books, self._scene, self._reservations = books, scene, reservations
        self._lines, self._queues = books.lines, books.capacity.forest.queues
        self._bookings = Bookings(scene, books.lines)
        self._asked = self._asked_in_vain = self._decided = 0

    def run(self) -> bool:
        """Returns whether it finished. If not, the next step goes on from here."""
        self._honour_reservations()
        if self._books.pause():
            self._lines.awake.clear()
        while self._lines.awake and not self._tired:
            self._round()
        return not self._lines.awake and not self._books.full and self._explain_the_rest()

    @property
    def _tired(self) -> bool:
        starts_wait = self._decided and self._asked_in_vain > _MAX_ASKED_IN_VAIN
        return self._books.full or self._asked > _MAX_ASKED or bool(starts_wait)

    def _round(self) -> None:
        decided_before, progress = self._decided, False
        withheld: list[tuple[Head, Usage]] = []
        crowded_out: list[Head] = []
        for head in self._in_order(list(self._heads())):
            if self._books.full:
                progress = True
                break
            if not head.nomination.viable:
                self._sleep(head, head.nomination.reason())
                progress |= head.awake
                if usage := _withholds(head):
                    head.queue.use(usage)
                    withheld.append((head, usage))
            elif (withheld or self._decided > decided_before) and not self._still_viable(head):
                crowded_out.append(head)
            else:
                self._act(head)
                progress = True
        for head, usage in withheld:
            head.queue.use(usage, -1)
        # Otherwise they are asked again next round. Only a StrictFIFO head withholds for ever.
        for head in () if progress else crowded_out:
            first = next(w for w, _ in withheld if w.queue.root is head.queue.root)
            self._sleep(head, explanation.behind(first.gang, head.nomination))

    def _heads(self) -> Iterator[Head]:
        lines = self._lines
        lines.awake = {n for n in lines.awake if n in self._queues and lines.by_name[n].next()}
        roots = {id(self._queues[name].root): self._queues[name].root for name in lines.awake}
        strict = {
            q.name for root in roots.values() for q in root.strict if lines.by_name[q.name].heads
        }
        for name in sorted(lines.awake | strict):
            line, queue = lines.by_name[name], self._queues[name]
            place = line.next()
            gang = self._books.ledger.gangs[(place or line.heads[0])[-1]]
            if explanation.strictly_ahead(self._books, gang):
                line.point(line.shape[gang.uid], None)
                continue
            guard = self._bookings.prepare(gang, queue)
            nomination = Nominator(self._scene, gang, queue, objector=guard).nominate()
            self._asked += 1
            self._asked_in_vain += not nomination.viable
            yield Head(gang, queue, line, nomination, place is not None)

    def _in_order(self, heads: list[Head]) -> Iterator[Head]:
        heads.sort(key=lambda head: (head.nomination.level, head.gang.place))
        if not self._books.policies.settings.fair_strategies:
            yield from heads
            return
        by_queue = {head.queue.name: head for head in heads}
        bids = {
            name: fair_sharing.Bid(head.queue, head.nomination.usage, head.gang.place)
            for name, head in by_queue.items()
        }
        for head in heads:
            # Each head gives its cohort tree a turn, and shares decide who in it takes that.
            bid = fair_sharing.winner(head.queue.root, bids)
            assert bid
            del bids[bid.queue.name]
            yield by_queue[bid.queue.name]

    def _still_viable(self, head: Head) -> bool:
        """Whether earlier heads of this round have left what it was nominated for."""
        gang, nomination = head.gang, head.nomination
        victims = [victim.gang for victim in nomination.victims]
        if any(victim.uid in self._scene.planning.removed for victim in victims):
            return False
        guard = self._bookings.prepare(gang, head.queue)
        if guard and guard(nomination.slices, nomination.victims):
            return False
        with Suppose(self._books.capacity) as after:
            for victim in victims:
                after.remove(victim)
            return self._fitter(gang).accepts(nomination.slices, Terms(victims=victims))

    def _act(self, head: Head) -> None:
        gang, nomination = head.gang, head.nomination
        grant = nomination.grant(gang, head.queue)
        if nomination.victims or not self._fits_today(gang, grant):
            self._reserve(gang, grant, nomination.victims)
        elif reason := explanation.held_up(self._books):
            self._books.defer(gang, reason)
            self._lines.awake.discard(head.line.name)
            self._lines.wait_for("readiness", head.line)
            return
        else:
            self._admit(gang, grant, nomination.shortfalls)
        self._lines.wake(queue.name for queue in head.queue.root.strict)

    def _sleep(self, head: Head, reason: Reason) -> None:
        line, gang = head.line, head.gang
        self._books.defer(gang, reason)
        shorter = None
        if reason.type is Wait.WOULD_DELAY_HEAD:
            shorter = self._bookings.first_to_end_by(line, gang.place, reason.until_ms)
        line.point(line.shape[gang.uid], shorter)
        if reason.type in (Wait.WOULD_DELAY_HEAD, Wait.BEHIND_HEAD):
            self._lines.wait_for("head", line)
        if self._books.capacity.has_fixed_flavor(head.queue):
            self._lines.wait_for("room", line)

    def _fitter(self, gang: Gang) -> Fitter:
        return Fitter(self._books.capacity, gang, self._queues[gang.cluster_queue or ""])

    def _fits_today(self, gang: Gang, grant: Grant) -> bool:
        """Quota and nodes are held until a victim's pods are gone, whatever is planned."""
        planning, fitter = self._scene.planning, self._fitter(gang)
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

    def _admit(self, gang: Gang, grant: Grant, skipped: tuple[Shortfall, ...] = ()) -> None:
        stamp = self._books.cache.gangs[gang.uid].status.stamp
        used = {flavor for piece in grant.slices for flavor in piece.flavors.values()}
        self._books.record(
            f.GangAdmitted(
                gang=gang.uid,
                ref=gang.ref,
                attempt=max(gang.attempt, stamp.attempt if stamp else 0) + 1,
                grant=grant,
                billing=self._books.billing(gang, grant.slices, grant.cluster_queue),
                skipped=tuple(short for short in skipped if short.flavor not in used)[:16],
            )
        )
        self._note_decision()

    def _reserve(self, gang: Gang, grant: Grant, victims: tuple[Victim, ...]) -> None:
        books, planning = self._books, self._scene.planning
        uids = tuple(victim.gang.uid for victim in victims)
        books.record(f.CapacityReserved(**about(gang), grant=grant, victims=uids))
        self._reservations[gang.uid] = planning.add(gang, grant.cluster_queue, grant.slices)
        cloud = books.policies.settings.cloud
        for victim in victims:
            if victim.gang.phase in LIVE:
                books.record(victim.stop_order(gang, grant.cluster_queue, cloud))
            planning.remove(victim.gang)
        books.unexplained[gang.uid] = None
        self._note_decision()

    def _note_decision(self) -> None:
        self._decided += 1
        self._asked_in_vain = 0
        self._bookings.forget()

    def _honour_reservations(self) -> None:
        books, planning = self._books, self._scene.planning
        for gang in sorted(
            (books.ledger.gangs[uid] for uid in books.reserved), key=lambda g: g.place
        ):
            if not gang.queued or books.full:
                continue
            assert gang.reservation
            grant = gang.reservation
            planning.drop(self._reservations.pop(gang.uid))
            if not self._fitter(gang).accepts(grant.slices):
                books.record(f.ReservationDropped(**about(gang)))
                books.line_up(books.ledger.gangs[gang.uid])
            elif self._fits_today(gang, grant) and not explanation.held_up(books):
                self._admit(gang, grant)
            else:
                self._reservations[gang.uid] = planning.add(gang, grant.cluster_queue, grant.slices)
                books.unexplained[gang.uid] = None

    def _explain_the_rest(self) -> bool:
        """Give a reason to the gangs that no round asked."""
        books = self._books
        by_shape: dict[Hashable, Reason] = {}
        for uid in list(books.unexplained):
            if books.full or len(by_shape) > _MAX_ASKED:
                return False
            gang = books.ledger.gangs.get(uid)
            if gang is None or not gang.queued:
                del books.unexplained[uid]
                continue
            key: Hashable = uid
            if uid in self._lines:
                line = self._lines.by_name[gang.cluster_queue or ""]
                key = line.shape[uid], line.shape[uid].members[0] == gang.place
            if key not in by_shape:
                by_shape[key] = explanation.explain(books, self._scene, self._bookings, gang)
            books.defer(gang, by_shape[key])
        return True


def _withholds(head: Head) -> Usage:
    """What a head that is owed quota, and cannot reclaim it, keeps from later heads."""
    queue, nomination = head.queue, head.nomination
    if nomination.mode is not Mode.NO_VICTIMS or queue.policy.reclaim == "Any" or not queue.parent:
        return {}
    return {pair: _reach(queue, pair, n, nomination.level) for pair, n in nomination.usage.items()}


def _reach(queue: Holder, pair: tuple[str, str], amount: int, level: int) -> int:
    quota = queue.quotas[pair]
    limit = quota.borrowing_limit if level else 0
    if limit is None:
        return amount
    return max(0, min(amount, quota.nominal + limit - queue.used.get(pair, 0)))
