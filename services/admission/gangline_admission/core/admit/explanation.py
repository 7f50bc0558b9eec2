"""Why a gang waits, with today's numbers. The journal and `why` both ask an `Explainer`."""

from collections.abc import Hashable, Iterable, Sequence
from heapq import nsmallest

from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.blocking import BlockAdmission
from gangline_admission.core.admit.nomination import Nominator
from gangline_admission.core.admit.verdict import Mode, Nomination
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.books import Books
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.wording import describe_deactivation
from gangline_schemas.gangs import Grant, Slice
from gangline_schemas.reasons import Reason, Wait

_NAMED = 3
_MAX_ANSWERS_A_STEP = 400


class Explainer:
    """Gives each waiting gang's reason, and works it out once for gangs that are alike."""

    def __init__(self, books: Books, scene: Scene) -> None:
        self._books, self._scene = books, scene
        self._bookings = Bookings(scene, books.lines)
        self._blocking = BlockAdmission(books, scene)
        self._answers: dict[Hashable, Reason] = {}

    def journal_the_rest(self) -> bool:
        """Journal a reason for the gangs that no round asked. Returns whether it finished."""
        books = self._books
        for uid in list(books.unexplained):
            if books.full or len(self._answers) > _MAX_ANSWERS_A_STEP:
                return False
            gang = books.ledger.gangs.get(uid)
            if gang is None or not gang.queued:
                del books.unexplained[uid]
            else:
                books.defer(gang, self.reason(gang))
        return True

    def reason(self, gang: Gang) -> Reason:
        key: Hashable = gang.uid
        if gang.uid in self._books.lines:
            line = self._books.lines.by_name[gang.cluster_queue or ""]
            shape = line.shape[gang.uid]
            # Under backfill the answer also depends on the gang's own time limit.
            limit_ms = line.limits_ms.get(gang.uid)
            backfill = bool(self._books.capacity.forest.backfilling)
            key = shape, shape.members[0] == gang.place, limit_ms if backfill else None
        if key not in self._answers:
            self._answers[key] = self._work_out(gang)
        return self._answers[key]

    def _work_out(self, gang: Gang) -> Reason:
        books = self._books
        if gang.inactive:
            detail = f"inactive: {describe_deactivation(gang.inactive)}"
            return Reason(type=Wait.INACTIVE, detail=detail)
        if gang.requeue_at_ms is not None:
            return Reason(type=Wait.BACKOFF, count=gang.failures, until_ms=gang.requeue_at_ms)
        if reason := books.barrier(gang):
            return reason
        if gang.reservation:
            return self._why_reserved(gang, gang.reservation)
        queue = books.capacity.forest.queues[gang.cluster_queue or ""]
        guard = self._bookings.prepare(gang, queue)
        nomination = Nominator(self._scene, gang, queue, objector=guard).nominate()
        if nomination.mode is not Mode.NEVER and (ahead := strictly_ahead(books, gang)):
            return behind(ahead, nomination)
        if not nomination.viable:
            return nomination.reason()
        victims = [victim.gang for victim in nomination.victims]
        if reason := held_up(books, self._blocking, gang, nomination.slices, victims):
            return reason
        # It fits, so an earlier head of its cohort is withholding the quota.
        heads = (books.lines.by_name[other.name].heads[:1] for other in queue.root.queues())
        first = min((head for some in heads for head in some if head[-1] != gang.uid), default=None)
        if first is None:
            return Reason(type=Wait.PAUSED, detail="it fits, and is next to be admitted")
        return behind(books.ledger.gangs[first[-1]], nomination)

    def _why_reserved(self, gang: Gang, grant: Grant) -> Reason:
        scene, going = self._scene, self._scene.planning.removed
        if victims := [going[uid] for uid in gang.victims if uid in going]:
            return _naming(Wait.VICTIMS_STOPPING, victims)
        scene.drop_reservation(gang)
        reason = held_up(self._books, self._blocking, gang, grant.slices)
        scene.add_reservation(gang, grant)
        return reason or _naming(Wait.VICTIMS_STOPPING, going.values())


def strictly_ahead(books: Books, gang: Gang) -> Gang | None:
    """The gang that StrictFIFO puts first, unless it is this one."""
    line = books.lines.by_name[gang.cluster_queue or ""]
    if not line.strict:
        return None
    # A head that waits for its victims stays first, whatever arrives.
    for uid in sorted(books.reserved):
        other = books.ledger.gangs[uid]
        if other.cluster_queue == line.name and other.phase is Phase.WAITING:
            return other
    first = line.heads[0] if line.heads else gang.place
    return books.ledger.gangs[first[-1]] if first < gang.place else None


def behind(head: Gang, nomination: Nomination) -> Reason:
    shortfalls = () if nomination.viable else nomination.reason().shortfalls
    return Reason(type=Wait.BEHIND_HEAD, gangs=(head.ref,), count=1, shortfalls=shortfalls)


def held_up(
    books: Books,
    blocking: BlockAdmission,
    gang: Gang,
    slices: Sequence[Slice],
    victims: Sequence[Gang] = (),
) -> Reason | None:
    """Why a gang that fits may still not start, nor evict anyone in order to."""
    if pause := books.pause():
        return pause
    blockers = blocking.blockers(gang, slices, victims)
    return _naming(Wait.OTHERS_NOT_READY, blockers) if blockers else None


def _naming(wait: Wait, gangs: Iterable[Gang]) -> Reason:
    ordered = [(gang.admitted_order, gang.uid, gang.ref) for gang in gangs]
    refs = tuple(ref for *_, ref in nsmallest(_NAMED, ordered))
    return Reason(type=wait, gangs=refs, count=len(ordered))
