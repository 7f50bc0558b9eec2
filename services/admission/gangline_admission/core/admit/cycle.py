"""One step's admissions. Each round takes a head from every queue that has a chance."""

from gangline_admission.core.admit import explanation, heads
from gangline_admission.core.admit.backfill import Bookings
from gangline_admission.core.admit.decisions import Decisions
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.books import Books
from gangline_admission.core.quota import Holder
from gangline_schemas.reasons import Reason, Wait

# How many heads a step asks before it yields, and how many fruitless ones a start may wait for.
_MAX_ASKED = 400
_MAX_ASKED_IN_VAIN = 8


class Cycle:
    def __init__(self, books: Books, scene: Scene) -> None:
        self._books, self._scene, self._lines = books, scene, books.lines
        self._bookings = Bookings(scene, books.lines)
        self._decisions = Decisions(books, scene, self._bookings)
        self._asked = self._asked_in_vain = 0
        self._admitted_to: list[Holder] = []

    def run(self) -> bool:
        """Returns whether it finished. If not, the next step goes on from here."""
        self._decisions.honour_reservations()
        if self._books.pause():
            self._lines.awake.clear()
        while self._lines.awake and not self._tired:
            self._round()
            self._wake_rivals()
        if self._lines.awake or self._books.full:
            return False
        return explanation.Explainer(self._books, self._scene).journal_the_rest()

    @property
    def _tired(self) -> bool:
        starts_wait = self._decisions.count > 0 and self._asked_in_vain > _MAX_ASKED_IN_VAIN
        return self._books.full or self._asked > _MAX_ASKED or starts_wait

    def _round(self) -> None:
        decisions, fair = self._decisions, bool(self._books.policies.settings.fair_strategies)
        decided_before, progress, crowded_out = decisions.count, False, []
        with heads.Withheld() as withheld:
            for head in heads.in_order(self._ask(), fair):
                if self._books.full:
                    return
                gang, nomination = head.gang, head.nomination
                changed = withheld or decisions.count > decided_before
                if not nomination.viable:
                    self._sleep(head, nomination.reason())
                    withheld.keep_for(head)
                    progress |= head.awake
                elif changed and not decisions.still_viable(gang, head.queue, nomination):
                    crowded_out.append(head)
                elif reason := decisions.held_up(gang, nomination.slices, nomination.victims):
                    self._sleep(head, reason)
                    progress |= head.awake
                else:
                    self._act(head)
                    progress = True
        # Otherwise they are asked again next round. Only a StrictFIFO head withholds for ever.
        for head in () if progress else crowded_out:
            self._sleep(head, explanation.behind(withheld.first_beside(head), head.nomination))

    def _wake_rivals(self) -> None:
        """A share that has grown may now be preempted. Kueue looks only in nested cohorts."""
        queues, self._admitted_to = self._admitted_to, []
        if not self._books.policies.settings.fair_strategies:
            return
        for root in {q.root for q in queues if q.parent is not q.root and q.share()}:
            self._lines.wake(q.name for q in root.queues() if q.policy.reclaim != "Never")

    def _ask(self) -> list[heads.Head]:
        asked = list(heads.ask(self._books, self._scene, self._bookings))
        self._asked += len(asked)
        self._asked_in_vain += sum(not head.nomination.viable for head in asked)
        return asked

    def _act(self, head: heads.Head) -> None:
        gang, nomination = head.gang, head.nomination
        grant = nomination.grant(gang, head.queue)
        if nomination.victims or not self._decisions.fits_today(gang, grant):
            self._decisions.reserve(gang, grant, nomination.victims)
        else:
            self._decisions.admit(gang, grant, nomination.shortfalls)
            self._admitted_to.append(head.queue)
        self._asked_in_vain = 0
        self._lines.wake(queue.name for queue in head.queue.root.strict)

    def _sleep(self, head: heads.Head, reason: Reason) -> None:
        """Leave it, and the gangs of its shape, until something could change the answer."""
        line, gang = head.line, head.gang
        self._books.defer(gang, reason)
        shorter = None
        if reason.type is Wait.WOULD_DELAY_HEAD:
            shorter = self._bookings.first_to_end_by(line, gang.place, reason.until_ms)
        line.point(line.shape[gang.uid], shorter)
        if reason.type in (Wait.WOULD_DELAY_HEAD, Wait.BEHIND_HEAD):
            self._lines.wait_for("head", line)
        if reason.type is Wait.OTHERS_NOT_READY:
            self._lines.wait_for("scheduling", line)
        if reason.type is Wait.OTHERS_NOT_READY or self._books.capacity.has_fixed_flavor(
            head.queue
        ):
            self._lines.wait_for("room", line)
