"""Why a gang waits, with today's numbers. The journal and `why` both ask an `Explainer`."""

from collections.abc import Hashable

from gangline_ledger.gang import Gang, Phase
from gangline_ledger.wording import checks_reason, standing_reason
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.backfill import Bookings
from gangline_scheduler.cycle.blocking import BlockAdmission, naming
from gangline_scheduler.cycle.bounds import Bounds
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Grant
from gangline_schemas.reasons import Reason, Wait

# With more nodes than this, only the first of a bucket is journalled with each node's cause.
_FEW_NODES = 100


class Explainer:
    """Gives each waiting gang's reason, and works it out once for gangs that are alike."""

    def __init__(self, state: SchedulerState, snapshot: Snapshot) -> None:
        self._state, self._snapshot = state, snapshot
        self._bookings = Bookings(snapshot, state.pending)
        self._blocking = BlockAdmission(state, snapshot)
        self._answers: dict[Hashable, Reason] = {}
        self._bounds: dict[Queue, Bounds] = {}

    def journal_the_rest(self, step: StepBuffer, most_work: int) -> bool:
        """Journal a reason for the gangs that no round asked. Returns whether it finished."""
        state, few = self._state, self._state.capacity.nodes.count({}) <= _FEW_NODES
        for count, uid in enumerate(list(state.pending.unexplained)):
            if step.full or (count and step.work > most_work):
                return False
            gang = state.ledger.gangs.get(uid)
            if gang is None or not gang.asks:
                del state.pending.unexplained[uid]
            else:
                step.defer(gang, self.reason(gang, words=few))
        return True

    def reason(self, gang: Gang, *, words: bool = True) -> Reason:
        key: Hashable = gang.uid
        if gang.uid in self._state.pending:
            alike = self._state.pending.by_name[gang.cluster_queue or ""].class_of[gang.uid]
            key = alike, alike.members[0].uid == gang.uid
            words = words or alike.bucket.heads[0].uid == gang.uid
        if key not in self._answers:
            self._answers[key] = self._work_out(gang, words)
        return self._answers[key]

    def _work_out(self, gang: Gang, words: bool) -> Reason:
        state = self._state
        if gang.phase is Phase.RESERVED:
            return checks_reason(gang, self._snapshot.now_ms)
        if reason := standing_reason(gang) or state.inadmissible_reason(gang):
            return reason
        if gang.reservation:
            return self._why_reserved(gang, gang.reservation)
        queue = state.capacity.trees.queues[gang.cluster_queue or ""]
        check = self._bookings.prepare(gang, queue)
        # Where a bound shows that no victims would do, seeking them could only add to the words.
        if queue not in self._bounds:
            self._bounds[queue] = Bounds(state.capacity, state.pending, queue)
        preempt = words or self._bounds[queue].lack(gang, gang.request.demands) is None
        assigner = FlavorAssigner(
            self._snapshot, gang, queue, preempt=preempt, backfill_check=check, words=words
        )
        assignment = assigner.assign()
        if assignment.mode is not Mode.NEVER and (ahead := strictly_ahead(state, gang)):
            return behind(ahead, assignment)
        if not assignment.viable:
            return assignment.reason()
        if reason := self._blocking.held_up(gang, assignment.slices, assignment.victims):
            return reason
        # It fits, so an earlier head of its cohort is withholding the quota.
        heads = (state.pending.by_name[other.name].heads[:1] for other in queue.root.queues())
        others = (state.ledger.gangs[h.uid] for some in heads for h in some if h.uid != gang.uid)
        first = min(others, key=lambda other: other.queue_key, default=None)
        if first is None:
            return Reason(type=Wait.PAUSED, detail="it fits, and is next to be admitted")
        return behind(first, assignment)

    def _why_reserved(self, gang: Gang, grant: Grant) -> Reason:
        snapshot, going = self._snapshot, self._snapshot.planning.removed
        if victims := snapshot.planning.removed_of(gang.victims):
            return naming(Wait.VICTIMS_STOPPING, victims)
        snapshot.drop_reservation(gang)
        reason = self._blocking.held_up(gang, grant.slices)
        snapshot.add_reservation(gang, grant)
        neighbours = snapshot.terminating_on(nodes_of(grant.slices))
        return reason or naming(Wait.VICTIMS_STOPPING, neighbours or going.values())


def strictly_ahead(state: SchedulerState, gang: Gang) -> Gang | None:
    """The gang that StrictFIFO puts first, unless it is this one."""
    waiting = state.pending.by_name[gang.cluster_queue or ""]
    if not waiting.strict:
        return None
    # A head that waits for its victims stays first, whatever arrives.
    for other, _ in state.reservations():
        if other.cluster_queue == waiting.name and (other.phase is Phase.WAITING or other.growth):
            return other
    first = waiting.heads[0].uid if waiting.heads else gang.uid
    return None if first == gang.uid else state.ledger.gangs[first]


def behind(head: Gang, assignment: Assignment) -> Reason:
    shortfalls = () if assignment.viable else assignment.reason().shortfalls
    return Reason(type=Wait.BEHIND_HEAD, gangs=(head.ref,), count=1, shortfalls=shortfalls)
