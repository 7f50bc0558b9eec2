"""The stored state, with every index that deciding needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from gangline_ledger.checks import certain_checks
from gangline_ledger.deadlines import is_left_alone
from gangline_ledger.gang import EMPTYING, LIVE, Gang, Phase
from gangline_ledger.policy_wording import describe_spent
from gangline_ledger.wording import describe_answer
from gangline_scheduler.capacity.capacity import Capacity, is_placed
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.pieces import Costs
from gangline_scheduler.queues.eligibility import inadmissible_reason
from gangline_scheduler.queues.growth import growth_refusal
from gangline_scheduler.queues.order import Standing, rank_of, standing_of
from gangline_scheduler.queues.pending import PendingQueues
from gangline_scheduler.state.snapshot import Snapshot
from gangline_scheduler.state.stored import StoredState
from gangline_schemas import facts as f
from gangline_schemas.gangs import Grant
from gangline_schemas.inputs import Timer
from gangline_schemas.policy import OtherController
from gangline_schemas.reasons import Reason, Stop, Wait

_MAKES_ROOM = (Stop.PREEMPTED, Stop.REPLACED)
_LACKS = (Wait.QUOTA, Wait.POOL, Wait.NODES, Wait.BEHIND_HEAD, Wait.WOULD_DELAY_HEAD)
_UNREADY = LIVE - {Phase.RESERVED, Phase.RUNNING}


class SchedulerState:
    """Quota tables, nodes and pending queues, which `apply` keeps in step with the ledger."""

    def __init__(self, stored: StoredState, on_room: Callable[[], None] = lambda: None) -> None:
        self._on_room = on_room
        self._stored, self.ledger, self.cache = stored, stored.ledger, stored.cache
        self.policies = stored.ledger.policies
        self.capacity = Capacity(stored.ledger)
        self.pending = PendingQueues(self.capacity.trees)
        self._reserved: set[str] = set()
        # What `pending.changes` was when reservations were last looked at.
        self.honoured = -1
        # Gangs that are going, and whose capacity may be promised to others meanwhile.
        self._making_room: set[str] = set()
        self._shrinking: set[str] = set()
        # Gangs that are not ready, which may hold others up under blockAdmission.
        self._unready: set[str] = set()
        # Those whose journalled reason stands until a scan finds another, so that a new scheduler
        # need not assign every waiting gang.
        self._explained: set[str] = set()

    def load(self) -> Costs:
        """Builds the indexes. Call it once, before anything else."""
        nodes = self.capacity.nodes
        yield from self.capacity.load()
        for node in self.cache.nodes.values():
            nodes.set_node(node)
            yield 2
        nodes.inventory.set_release(self.cache.kubernetes_minor)
        for devices in self.cache.devices.values():
            nodes.inventory.set(devices)
            yield 10
        for pod in self.cache.pods.values():
            nodes.set_pod(pod)
            yield 30
        for gang in self.ledger.gangs.values():
            self._classify(gang.uid, gang)
            if gang.reason and gang.reason.type in _LACKS:
                self._explained.add(gang.uid)
            yield 3

    def pause(self) -> Reason | None:
        """Why nothing at all is admitted."""
        if self.policies.settings.observe:
            detail = "it fits, but Gangline only observes: another controller decides"
            return Reason(type=Wait.PAUSED, detail=detail)
        for other in self.policies.all(OtherController):
            detail = f"admission is paused while {other.name} is running: stop one of the two"
            return Reason(type=Wait.PAUSED, detail=detail)
        return None

    def reservations(self) -> list[tuple[Gang, Grant]]:
        gangs = (self.ledger.gangs[uid] for uid in sorted(self._reserved))
        return [(gang, gang.reservation) for gang in gangs if gang.reservation]

    def unready_gangs(self) -> Iterator[Gang]:
        return (self.ledger.gangs[uid] for uid in self._unready)

    def notice_scheduling(self, uid: str) -> None:
        """Wake those that a gang may hold up, since its pods or its status have changed."""
        if uid in self._unready:
            self.pending.announce("scheduling")

    def apply(self, fact: f.Fact, now_ms: int) -> None:
        if not isinstance(fact, f.GangFact):
            self._stored.apply(fact, now_ms)
            return
        old = self.ledger.gangs.get(fact.gang)
        self._stored.apply(fact, now_ms)
        if isinstance(fact, f.GangDeferred) and fact.reason.type is not Wait.BACKOFF:
            return
        new = self.ledger.gangs.get(fact.gang)
        self.pending.announce("anything")
        self._explained.discard(fact.gang)
        self.capacity.update(old, new)
        self.pending.discard(fact.gang)
        self._classify(fact.gang, new)
        if old and _frees_something(old, new):
            self.wake_for(old)
        elif old and new and new.phase in EMPTYING - {old.phase} and is_placed(new.slices):
            self.announce_room()

    def wake_for(self, gang: Gang) -> None:
        """Wake whoever might use what this gang holds."""
        self.pending.wake_tree(gang.cluster_queue)
        self.pending.announce("head")
        if is_placed(gang.slices) or (gang.reservation and is_placed(gang.reservation.slices)):
            self.announce_room()

    def announce_room(self, *, only_compute: bool = False) -> None:
        """Some node may take more than it did."""
        self.pending.announce("spare" if only_compute else "room")
        self._on_room()

    def next_attempt(self, gang: Gang) -> int:
        """One above the highest in the ledger or on the workload."""
        stamp = self.cache.gangs[gang.uid].status.stamp
        return max(gang.attempt, stamp.attempt if stamp else 0) + 1

    def inadmissible_reason(self, gang: Gang) -> Reason | None:
        trees = self.capacity.trees
        reason = inadmissible_reason(gang.ref, gang.request, self.policies, trees)
        reason = reason or growth_refusal(gang, trees)
        # Once others have been evicted for it, a gang is owed its start.
        spent = None if reason or gang.reservation else self.policies.allowances.spent_for(gang)
        if spent and spent.budget.when_spent == "Wait":
            return Reason(type=Wait.BUDGET, detail=describe_spent(spent), until_ms=spent.until_ms)
        return reason or self._refused_early(gang)

    def _refused_early(self, gang: Gang) -> Reason | None:
        """A check may keep a new gang from its quota. A Retry with a delay waits for the quota."""
        if gang.attempt or not (answers := self.cache.answers(gang)):
            return None
        certain = certain_checks(self.capacity.trees.queues[gang.cluster_queue or ""].policy)
        for answer in answers:
            holds = answer.state == "Retry" and not answer.requeue_after_ms
            if answer.check in certain and (holds or answer.state == "Rejected"):
                detail = f"gets no quota while admission check {describe_answer(answer)}"
                return Reason(type=Wait.ADMISSION_CHECK, detail=detail)
        return None

    def standing(self, gang: Gang) -> Standing:
        return standing_of(gang, self.policies, self.cache.notes(gang.uid).due.get(Timer.MAX_WAIT))

    def rerank(self, now_ms: int) -> None:
        """While nothing runs all usage fades alike, and while something does there are steps."""
        sharing = self.policies.settings.usage_sharing
        ranks = partial(rank_of, ledger=self.ledger, now_ms=now_ms)
        groups = self.pending.rerank(ranks, now_ms, sharing.interval_ms if sharing else 0)
        self.capacity.work += 10 * groups

    def enqueue(self, gang: Gang) -> None:
        """Put a waiting gang in its pending queue, or take it out, as it now deserves."""
        if gang.asks and not gang.reservation and not self.inadmissible_reason(gang):
            if (standing := self.standing(gang)) == self.pending.standing(gang.uid):
                return
            self.pending.discard(gang.uid)
            self.pending.add(gang, standing)
            if gang.uid in self._explained:
                self._explained.remove(gang.uid)
                return
        else:
            self.pending.discard(gang.uid)
        if gang.asks:
            self.pending.unexplained[gang.uid] = None

    @contextmanager
    def snapshot(self, now_ms: int) -> Iterator[Snapshot]:
        gangs = self.ledger.gangs
        with Overlay(self.capacity) as planning:
            snapshot = Snapshot(self.capacity, self.cache, now_ms, planning)
            for gang, reservation in self.reservations():
                snapshot.add_reservation(gang, reservation)
                self._making_room.update(gang.victims)
            self._making_room = {u for u in self._making_room if u in gangs and gangs[u].going}
            for uid in sorted(self._making_room):
                planning.remove(gangs[uid])
            for uid in sorted(self._shrinking):
                snapshot.remove_leaving(gangs[uid])
            yield snapshot

    def _classify(self, uid: str, gang: Gang | None) -> None:
        could_block = uid in self._reserved or uid in self._unready
        self._reserved.discard(uid)
        self._unready.discard(uid)
        if gang and gang.reservation:
            self._reserved.add(uid)
        self._shrinking.discard(uid)
        if gang and gang.shrinking and not gang.outcome:
            self._shrinking.add(uid)
        if not (gang and gang.going):
            self._making_room.discard(uid)
        elif gang.outcome or (gang.cause and gang.cause.type in _MAKES_ROOM):
            self._making_room.add(uid)
        if gang and _may_block(gang):
            self._unready.add(uid)
        elif could_block:
            self.pending.announce("scheduling")


def _may_block(gang: Gang) -> bool:
    """A service that no timeout would stop could hold others up for ever, so it does not."""
    return gang.phase in _UNREADY and not (gang.phase is Phase.RECOVERING and is_left_alone(gang))


def _frees_something(old: Gang, new: Gang | None) -> bool:
    if old.reservation and not (new and new.reservation):
        return True
    if not old.grant:
        return False
    # A replica that has come up lets its rollout go on.
    came_up = old.phase is not Phase.RUNNING and new and new.phase is Phase.RUNNING
    if came_up and old.request.spec.revision:
        return True
    if new and new.outcome and new.going and not old.going:
        return True
    return (
        new is None or new.slices is not old.slices or new.request.priority != old.request.priority
    )
