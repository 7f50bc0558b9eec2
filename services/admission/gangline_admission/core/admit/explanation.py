"""Why a gang waits, with today's numbers. The journal and `why` both ask here."""

from collections.abc import Hashable
from heapq import nsmallest

from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.nomination import Nominator
from gangline_admission.core.admit.verdict import Mode, Nomination
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.books import Books
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.wording import describe_deactivation
from gangline_schemas.reasons import Reason, Wait

_NAMED = 3
_MAX_SHAPES_A_STEP = 400


def explain_the_rest(books: Books, scene: Scene, bookings: Bookings) -> bool:
    """Journal a reason for the gangs that no round asked. Returns whether it finished."""
    by_shape: dict[Hashable, Reason] = {}
    for uid in list(books.unexplained):
        if books.full or len(by_shape) > _MAX_SHAPES_A_STEP:
            return False
        gang = books.ledger.gangs.get(uid)
        if gang is None or not gang.queued:
            del books.unexplained[uid]
            continue
        key: Hashable = uid
        if uid in books.lines:
            shape = books.lines.by_name[gang.cluster_queue or ""].shape[uid]
            key = shape, shape.members[0] == gang.place
        if key not in by_shape:
            by_shape[key] = explain(books, scene, bookings, gang)
        books.defer(gang, by_shape[key])
    return True


def explain(books: Books, scene: Scene, bookings: Bookings, gang: Gang) -> Reason:
    if gang.inactive:
        return Reason(
            type=Wait.INACTIVE, detail=f"inactive: {describe_deactivation(gang.inactive)}"
        )
    if gang.requeue_at_ms is not None:
        return Reason(type=Wait.BACKOFF, count=gang.failures, until_ms=gang.requeue_at_ms)
    if reason := books.barrier(gang):
        return reason
    if gang.reservation:
        return _why_reserved(books, scene, gang)
    queue = books.capacity.forest.queues[gang.cluster_queue or ""]
    nomination = Nominator(scene, gang, queue, objector=bookings.prepare(gang, queue)).nominate()
    if nomination.mode is not Mode.NEVER and (ahead := strictly_ahead(books, gang)):
        return behind(ahead, nomination)
    if not nomination.viable:
        return nomination.reason()
    if reason := held_up(books):
        return reason
    # It fits, so an earlier head of its cohort is withholding the quota.
    heads = (books.lines.by_name[other.name].heads[:1] for other in queue.root.queues())
    first = min((head for some in heads for head in some if head[-1] != gang.uid), default=None)
    if first is None:
        return Reason(type=Wait.PAUSED, detail="it fits, and is next to be admitted")
    return behind(books.ledger.gangs[first[-1]], nomination)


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


def held_up(books: Books) -> Reason | None:
    """Why a gang that fits may still not start."""
    if pause := books.pause():
        return pause
    return _naming(books, Wait.OTHERS_NOT_READY, books.unready) if books.blocked else None


def _why_reserved(books: Books, scene: Scene, gang: Gang) -> Reason:
    going = scene.planning.removed.keys()
    victims = going & set(gang.victims)
    if not victims and (reason := held_up(books)):
        return reason
    return _naming(books, Wait.VICTIMS_STOPPING, victims or set(going))


def _naming(books: Books, wait: Wait, uids: set[str]) -> Reason:
    first = nsmallest(
        _NAMED, (books.ledger.gangs[uid] for uid in uids), key=lambda g: g.admitted_order
    )
    return Reason(type=wait, gangs=tuple(gang.ref for gang in first), count=len(uids))
