"""The admission cycle: who starts in this step, and at whose cost."""

from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.cycle import explanation, heads
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.decisions import Decisions
from gangline_scheduler.cycle.heads import Head
from gangline_scheduler.cycle.scanning import Round, Scan
from gangline_scheduler.sizes import STEP_WORK
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.snapshot import Snapshot

# How much work a start may wait for, after it has been decided and before it is journalled.
# One that took more to decide may wait as long again, since the next round will cost about as much.
_WORK_AFTER_A_START = STEP_WORK // 10


class Cycle:
    """One step's admissions, in rounds that each take a head from every queue that is awake."""

    def __init__(self, step: StepBuffer, snapshot: Snapshot) -> None:
        self._step, self._snapshot = step, snapshot
        self._state, self._pending = step.state, step.state.pending
        bookings = Bookings(snapshot, self._pending)
        self._decisions = Decisions(step, snapshot, bookings)
        self._round = Round(step, snapshot, bookings, self._decisions.blocking)
        self._most_work = STEP_WORK

    def run(self) -> bool:
        """Returns whether it finished. If not, the next step goes on from here."""
        # 1. Start the preemptors whose victims have gone.
        if not self._decisions.honour_reservations(self._over_budget):
            return False
        if self._decisions.count:
            self._most_work = self._step.work + _WORK_AFTER_A_START
        decided = 0
        if self._state.pause():
            self._pending.awake.clear()
        while self._pending.awake:
            # An admission adds to its LocalQueue's usage.
            if decided < self._decisions.count:
                decided = self._decisions.count
                self._state.rerank(self._step.now_ms)
            # 2. Find each queue's first gang that has flavors, and victims if it needs them.
            scans = self._scan()
            # 3. In order of borrowing or fair share, admit each, preempt for it, or requeue it.
            self._decide(scans)
            if self._over_budget():
                break
        if self._pending.awake or self._step.full:
            return False
        # 4. Journal why the others wait.
        explainer = explanation.Explainer(self._state, self._snapshot)
        return explainer.journal_the_rest(self._step, self._most_work)

    def _over_budget(self) -> bool:
        return self._step.full or self._step.work > self._most_work

    def _scan(self) -> dict[str, Scan]:
        """The queues that are awake, and the StrictFIFO ones in their cohorts, take turns."""
        pending, queues = self._pending, self._state.capacity.trees.queues
        pending.awake = {n for n in pending.awake if n in queues and pending.by_name[n].heads}
        scans = {name: Scan(self._round, queues[name]) for name in sorted(pending.awake)}
        going = [scan for name, scan in scans.items() if not pending.by_name[name].strict]
        turns = 0
        # Two turns at least, so that both the front and the tail of every queue make progress.
        while going and not (turns >= 2 and self._over_budget()):
            going, turns = [scan for scan in going if scan.advance()], turns + 1
        if going and self._decisions.count:
            return {}
        for name in [name for name in scans if pending.by_name[name].strict]:
            if not scans[name].is_awake():
                pending.awake.discard(name)
        roots = {queues[name].root for name in pending.awake}
        strict = {q.name for root in roots for q in root.strict} | pending.awake
        for name in sorted(strict):
            if pending.by_name[name].strict and pending.by_name[name].heads:
                scans.setdefault(name, Scan(self._round, queues[name])).advance()
        return scans

    def _decide(self, scans: dict[str, Scan]) -> None:
        decisions, capacity = self._decisions, self._state.capacity
        decided_before, progress = decisions.count, False
        crowded_out, withholding = list[Head](), list[Head]()
        with Overlay(capacity) as withheld:
            for head in heads.in_order(filter(None, (s.head for s in scans.values())), capacity):
                if self._step.full:
                    return
                if head.gang.uid not in self._pending:
                    progress = True  # It asked to grow, and an earlier head has preempted it.
                    continue
                gang, assignment, scan = head.gang, head.assignment, scans[head.queue.name]
                changed = withholding or decisions.count > decided_before
                if not assignment.viable:
                    scan.sleep(gang, assignment.reason())
                    if not self._state.standing(gang).group.idle_only and (
                        owed := heads.owed(head)
                    ):
                        withheld.use(head.queue, owed)
                        withholding.append(head)
                    progress |= head.awake
                elif changed and not decisions.still_viable(gang, head.queue, assignment):
                    crowded_out.append(head)
                elif reason := decisions.held_up(gang, assignment.slices, assignment.victims):
                    scan.sleep(gang, reason)
                    progress |= head.awake
                else:
                    self._admit_or_preempt(head)
                    progress = True
        # Otherwise they are asked again next round. Only a StrictFIFO head withholds quota.
        for head in () if progress else crowded_out:
            first = next(each.gang for each in withholding if each.queue.root is head.queue.root)
            scans[head.queue.name].sleep(head.gang, explanation.behind(first, head.assignment))

    def _admit_or_preempt(self, head: Head) -> None:
        gang, assignment, queue = head.gang, head.assignment, head.queue
        grant = assignment.grant(gang, queue)
        if assignment.victims or not self._decisions.fits_today(gang, grant):
            self._decisions.reserve(gang, grant, assignment.victims)
        else:
            self._decisions.admit(gang, grant, assignment.shortfalls)
        work = self._step.work
        self._most_work = min(STEP_WORK, work + max(work, _WORK_AFTER_A_START))
        self._wake_after(head)

    def _wake_after(self, head: Head) -> None:
        """As in Kueue, others look for victims after an admission only in nested cohorts."""
        queue, fair = head.queue, self._state.policies.settings.fair_strategies
        admitted = self._state.ledger.gangs[head.gang.uid].grant
        if fair and admitted and queue.parent is not queue.root and queue.share():
            self._pending.wake_tree(queue.name, "borrowing")
        self._pending.wake(each.name for each in queue.root.strict)
