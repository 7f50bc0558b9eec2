"""The gangs that a round asks, their order, and the quota that they keep from later ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from gangline_admission.core.admit import explanation, fair_sharing
from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.lines import Line
from gangline_admission.core.admit.nomination import Nominator
from gangline_admission.core.admit.verdict import Mode, Nomination
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.books import Books
from gangline_admission.core.quota import Holder, Queue
from gangline_ledger.charges import Pair, Usage
from gangline_ledger.gang import Gang


class Head(NamedTuple):
    gang: Gang
    queue: Queue
    line: Line
    nomination: Nomination
    # False for a StrictFIFO head that is asked again only because its cohort is deciding.
    awake: bool


def ask(books: Books, scene: Scene, bookings: Bookings) -> Iterator[Head]:
    """The next gang of each line that is awake, and of the StrictFIFO lines in their cohorts."""
    lines, queues = books.lines, books.capacity.forest.queues
    lines.awake = {name for name in lines.awake if name in queues and lines.by_name[name].next()}
    roots = {queues[name].root for name in lines.awake}
    strict = {q.name for root in roots for q in root.strict if lines.by_name[q.name].heads}
    for name in sorted(lines.awake | strict):
        line, queue = lines.by_name[name], queues[name]
        place = line.next()
        gang = books.ledger.gangs[(place or line.heads[0])[-1]]
        if explanation.strictly_ahead(books, gang):
            line.point(line.shape[gang.uid], None)
            continue
        guard = bookings.prepare(gang, queue)
        nomination = Nominator(scene, gang, queue, objector=guard).nominate()
        yield Head(gang, queue, line, nomination, place is not None)


def in_order(heads: Iterable[Head], fair: bool) -> Iterator[Head]:
    """Those that borrow least go first. Lazily, since shares change with each admission."""
    ordered = sorted(heads, key=lambda head: (head.nomination.level, head.gang.place))
    if not fair:
        yield from ordered
        return
    by_queue = {head.queue.name: head for head in ordered}
    bids = {name: _bid(head) for name, head in by_queue.items()}
    for head in ordered:
        # Each head gives its cohort tree a turn, and shares decide who in it takes that.
        bid = fair_sharing.winner(head.queue.root, bids)
        assert bid
        del bids[bid.queue.name]
        yield by_queue[bid.queue.name]


def _bid(head: Head) -> fair_sharing.Bid:
    """A head with no claim adds nothing to its cohort's share, or its siblings would pay for it."""
    usage = head.nomination.usage if head.nomination.mode > Mode.NO_FIT else {}
    return fair_sharing.Bid(head.queue, usage, head.gang.place)


class Withheld:
    """Quota that heads are owed and cannot reclaim, kept from later heads until the round ends."""

    def __init__(self) -> None:
        self._kept: list[tuple[Head, Usage]] = []

    def __bool__(self) -> bool:
        return bool(self._kept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for head, usage in self._kept:
            head.queue.use(usage, -1)

    def keep_for(self, head: Head) -> None:
        queue, nomination = head.queue, head.nomination
        if nomination.mode is Mode.NO_VICTIMS and queue.policy.reclaim != "Any" and queue.parent:
            wanted = nomination.usage.items()
            if usage := {pair: _reach(queue, pair, n, nomination.level) for pair, n in wanted}:
                queue.use(usage)
                self._kept.append((head, usage))

    def first_beside(self, head: Head) -> Gang:
        return next(other.gang for other, _ in self._kept if other.queue.root is head.queue.root)


def _reach(queue: Holder, pair: Pair, amount: int, level: int) -> int:
    quota = queue.quotas[pair]
    limit = quota.borrowing_limit if level else 0
    if limit is None:
        return amount
    return max(0, min(amount, quota.nominal + limit - queue.used.get(pair, 0)))
