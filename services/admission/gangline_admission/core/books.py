"""The state with every index that deciding needs, kept in step by one door: `record`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gangline_admission.core.admit.lines import Lines
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.capacity import Capacity, is_placed
from gangline_admission.core.eligibility import barrier
from gangline_admission.core.sizes import STEP_BYTES
from gangline_admission.core.state import State
from gangline_admission.core.suppose import Suppose
from gangline_ledger.charges import difference
from gangline_ledger.deadlines import is_left_alone
from gangline_ledger.gang import EMPTYING, LIVE, Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.policy import Rival
from gangline_schemas.reasons import Reason, Stop, Wait

_MAKES_ROOM = (Stop.PREEMPTED, Stop.REPLACED)
_UNREADY = LIVE - {Phase.RUNNING}


class Books:
    def __init__(self, state: State, on_room: Callable[[], None] = lambda: None) -> None:
        self._on_room = on_room
        self.state, self.ledger, self.cache = state, state.ledger, state.cache
        self.policies = state.ledger.policies
        self.capacity = Capacity(state.ledger)
        self.lines = Lines(self.capacity.forest)
        self.now_ms = 0
        self.facts: list[f.Fact] = []
        self._bytes = 0
        self.reserved: set[str] = set()
        # Gangs that are going, and whose capacity may be promised to others meanwhile.
        self._making_room: set[str] = set()
        # Gangs that are not ready, which may hold others up under blockAdmission.
        self.unready: set[str] = set()
        # Waiting gangs whose journalled reason may be of the wrong type, in order.
        self.unexplained: dict[str, None] = {}
        for node in self.cache.nodes.values():
            self.capacity.nodes.set_node(node)
        for pod in self.cache.pods.values():
            self.capacity.nodes.set_pod(pod)
        for gang in self.ledger.gangs.values():
            self._classify(gang.uid, gang)

    def begin(self, now_ms: int) -> None:
        self.now_ms, self.facts, self._bytes = now_ms, [], 0

    @property
    def full(self) -> bool:
        return self._bytes > STEP_BYTES

    def pause(self) -> Reason | None:
        """Why nothing at all is admitted."""
        if self.policies.settings.observe:
            detail = "it fits, but Gangline only observes: another controller decides"
            return Reason(type=Wait.PAUSED, detail=detail)
        for rival in self.policies.all(Rival):
            detail = f"admission is paused while {rival.name} is running: stop one of the two"
            return Reason(type=Wait.PAUSED, detail=detail)
        return None

    def record(self, fact: f.Fact) -> None:
        self.facts.append(fact)
        self._bytes += len(fact.encode())
        if not isinstance(fact, f.GangFact):
            self.state.apply(fact, self.now_ms)
            return
        old = self.ledger.gangs.get(fact.gang)
        self.state.apply(fact, self.now_ms)
        if isinstance(fact, f.GangDeferred) and fact.reason.type is not Wait.BACKOFF:
            return
        new = self.ledger.gangs.get(fact.gang)
        self.capacity.update(old, new)
        self.lines.discard(fact.gang)
        self._classify(fact.gang, new)
        if old and _frees_something(old, new):
            self.wake_for(old)
        elif old and new and new.phase in EMPTYING - {old.phase} and is_placed(new.slices):
            self.announce_room()

    def wake_for(self, gang: Gang) -> None:
        """Wake whoever might use what this gang holds."""
        self.lines.wake_tree(gang.cluster_queue)
        self.lines.announce("head")
        if is_placed(gang.slices) or (gang.reservation and is_placed(gang.reservation.slices)):
            self.announce_room()

    def announce_room(self) -> None:
        """Some node may take more than it did."""
        self.lines.announce("room")
        self._on_room()

    def next_attempt(self, gang: Gang) -> int:
        """One above the highest in the ledger or on the workload."""
        stamp = self.cache.gangs[gang.uid].status.stamp
        return max(gang.attempt, stamp.attempt if stamp else 0) + 1

    def barrier(self, gang: Gang) -> Reason | None:
        return barrier(gang.ref.namespace, gang.request, self.policies, self.capacity.forest)

    def line_up(self, gang: Gang) -> None:
        """Put a waiting gang in its line, or take it out, as it now deserves."""
        if gang.queued and not gang.reservation and not self.barrier(gang):
            if gang.uid in self.lines:
                return
            self.lines.add(gang)
        else:
            self.lines.discard(gang.uid)
        if gang.queued:
            self.unexplained[gang.uid] = None

    def defer(self, gang: Gang, reason: Reason) -> None:
        """Journal a reason when its type changes. Its numbers are worked out anew on reading."""
        self.unexplained.pop(gang.uid, None)
        old = self.ledger.gangs[gang.uid].reason
        if old is None or (old.type, old.detail) != (reason.type, reason.detail):
            self.record(f.GangDeferred(**about(gang), reason=reason))

    def billing(
        self, gang: Gang, after: tuple[Slice, ...], queue: str = "", at_ms: int | None = None
    ) -> f.Billing:
        """An attempt is billed from when Kubernetes started it, so one that never did is free."""
        at_ms = self.now_ms if at_ms is None else at_ms
        since_ms = gang.started_ms if gang.grant and gang.started_ms is not None else at_ms
        return f.Billing(
            cluster_queue=queue or gang.cluster_queue or "",
            project=gang.request.project,
            user=gang.request.spec.user,
            since_ms=since_ms,
            at_ms=max(at_ms, since_ms),
            charges=difference(gang.slices, after),
        )

    @contextmanager
    def planning(self) -> Iterator[Scene]:
        """The cluster as it will be once the preemptions and deletions under way are over.

        Choices are made there, so that they do not depend on which victim goes first, and nobody
        can take what a preemption frees.
        """
        gangs = self.ledger.gangs
        with Suppose(self.capacity) as planning:
            scene = Scene(self.capacity, self.cache, self.now_ms, planning)
            for gang in (gangs[uid] for uid in sorted(self.reserved)):
                assert gang.reservation
                scene.add_reservation(gang, gang.reservation)
                self._making_room.update(gang.victims)
            self._making_room = {u for u in self._making_room if u in gangs and gangs[u].going}
            for uid in sorted(self._making_room):
                planning.remove(gangs[uid])
            yield scene

    def _classify(self, uid: str, gang: Gang | None) -> None:
        could_block = uid in self.reserved or uid in self.unready
        for index in (self.reserved, self.unready):
            index.discard(uid)
        if gang and gang.reservation:
            self.reserved.add(uid)
        if not (gang and gang.going):
            self._making_room.discard(uid)
        elif gang.outcome or (gang.cause and gang.cause.type in _MAKES_ROOM):
            self._making_room.add(uid)
        if gang and _may_block(gang):
            self.unready.add(uid)
        elif could_block:
            self.lines.announce("scheduling")


def about(gang: Gang) -> f.About:
    return {"gang": gang.uid, "ref": gang.ref, "attempt": gang.attempt}


def _may_block(gang: Gang) -> bool:
    """A service that no timeout would stop could hold others up for ever, so it does not."""
    return gang.phase in _UNREADY and not (gang.phase is Phase.RECOVERING and is_left_alone(gang))


def _frees_something(old: Gang, new: Gang | None) -> bool:
    if old.reservation and not (new and new.reservation):
        return True
    if not old.grant:
        return False
    # A replica that has come up lets its rollout go on.
    if new and new.request.spec.revision and new.phase is Phase.RUNNING is not old.phase:
        return True
    if new and new.outcome and new.going and not old.going:
        return True
    return (
        new is None or new.slices is not old.slices or new.request.priority != old.request.priority
    )
