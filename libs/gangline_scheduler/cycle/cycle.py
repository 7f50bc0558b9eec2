"""The admission cycle: who starts in this step, and at whose cost."""

from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle import explanation, heads
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.decisions import Decisions
from gangline_scheduler.cycle.heads import Head
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.reasons import Reason, Wait

# How many heads a step asks before it yields, and how many fruitless ones a start may wait for.
_MAX_ASKED = 400
_MAX_FAILED_ATTEMPTS = 8


class Cycle:
    """One step's admissions, in rounds that each take a head from every queue that is awake."""

    def __init__(self, step: StepBuffer, snapshot: Snapshot) -> None:
        self._step, self._snapshot = step, snapshot
        self._state, self._pending = step.state, step.state.pending
        self._bookings = Bookings(snapshot, self._pending)
        self._decisions = Decisions(step, snapshot, self._bookings)
        self._asked = self._failed_attempts = 0
        self._admitted_to: list[Queue] = []

    def run(self) -> bool:
        """Returns whether it finished. If not, the next step goes on from here."""
        # 1. Start the preemptors whose victims have gone.
        self._decisions.honour_reservations()
        if self._state.pause():
            self._pending.awake.clear()
        while self._pending.awake and not self._over_budget():
            # 2. Take each queue's head, assign it flavors, and find victims if it needs them.
            assigned = self._assign_heads()
            # 3. In order of borrowing or fair share, admit each, preempt for it, or requeue it.
            self._decide(assigned)
            # 4. Wake the queues that may now preempt a share that has grown.
            self._wake_reclaimers()
        if self._pending.awake or self._step.full:
            return False
        # 5. Journal why the others wait.
        return explanation.Explainer(self._state, self._snapshot).journal_the_rest(self._step)

    def _over_budget(self) -> bool:
        starts_wait = self._decisions.count > 0 and self._failed_attempts > _MAX_FAILED_ATTEMPTS
        return self._step.full or self._asked > _MAX_ASKED or starts_wait

    def _assign_heads(self) -> list[Head]:
        asked = list(heads.ask(self._state, self._snapshot, self._bookings))
        self._asked += len(asked)
        self._failed_attempts += sum(not head.assignment.viable for head in asked)
        return asked

    def _decide(self, assigned: list[Head]) -> None:
        decisions, capacity = self._decisions, self._state.capacity
        decided_before, progress = decisions.count, False
        crowded_out, withholding = list[Head](), list[Head]()
        with Overlay(capacity) as withheld:
            for head in heads.in_order(assigned, capacity):
                if self._step.full:
                    return
                if head.gang.uid not in self._pending:
                    progress = True  # It asked to grow, and an earlier head has preempted it.
                    continue
                gang, assignment = head.gang, head.assignment
                changed = withholding or decisions.count > decided_before
                if not assignment.viable:
                    self._sleep(head, assignment.reason())
                    if owed := heads.owed(head):
                        withheld.use(head.queue, owed)
                        withholding.append(head)
                    progress |= head.awake
                elif changed and not decisions.still_viable(gang, head.queue, assignment):
                    crowded_out.append(head)
                elif reason := decisions.held_up(gang, assignment.slices, assignment.victims):
                    self._sleep(head, reason)
                    progress |= head.awake
                else:
                    self._admit_or_preempt(head)
                    progress = True
        # Otherwise they are asked again next round. Only a StrictFIFO head withholds for ever.
        for head in () if progress else crowded_out:
            first = next(each.gang for each in withholding if each.queue.root is head.queue.root)
            self._sleep(head, explanation.behind(first, head.assignment))

    def _wake_reclaimers(self) -> None:
        """Like Kueue, it looks only in nested cohorts."""
        queues, self._admitted_to = self._admitted_to, []
        if not self._state.policies.settings.fair_strategies:
            return
        for root in {q.root for q in queues if q.parent is not q.root and q.share()}:
            self._pending.wake(q.name for q in root.queues() if q.policy.reclaim != "Never")

    def _admit_or_preempt(self, head: Head) -> None:
        gang, assignment = head.gang, head.assignment
        grant = assignment.grant(gang, head.queue)
        if assignment.victims or not self._decisions.fits_today(gang, grant):
            self._decisions.reserve(gang, grant, assignment.victims)
        else:
            self._decisions.admit(gang, grant, assignment.shortfalls)
            self._admitted_to.append(head.queue)
        self._failed_attempts = 0
        self._pending.wake(queue.name for queue in head.queue.root.strict)

    def _sleep(self, head: Head, reason: Reason) -> None:
        """Leave a head and its equivalence class until something could change the answer."""
        waiting, gang = head.waiting, head.gang
        self._step.defer(gang, reason)
        shorter = None
        if reason.type is Wait.WOULD_DELAY_HEAD:
            shorter = self._bookings.first_to_end_by(waiting, gang.queue_key, reason.until_ms)
        waiting.point(waiting.class_of[gang.uid], shorter)
        if reason.type in (Wait.WOULD_DELAY_HEAD, Wait.BEHIND_HEAD):
            self._pending.wait_for("head", waiting)
        if blocked := reason.type is Wait.OTHERS_NOT_READY:
            self._pending.wait_for("scheduling", waiting)
        if blocked or self._state.capacity.has_fixed_flavor(head.queue):
            self._pending.wait_for("room", waiting)
