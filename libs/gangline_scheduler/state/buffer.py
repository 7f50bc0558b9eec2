"""The facts that one step has decided so far."""

from gangline_ledger.charges import difference
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.machines import unrequested
from gangline_scheduler.sizes import STEP_BYTES
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason


class StepBuffer:
    """Collects a step's facts, and applies each at once so that the next decision sees it."""

    def __init__(self, state: SchedulerState, now_ms: int) -> None:
        self.state, self.now_ms = state, now_ms
        self.facts: list[f.Fact] = []
        self._bytes = 0
        self._work_before = state.capacity.all_work

    @property
    def full(self) -> bool:
        return self._bytes > STEP_BYTES

    @property
    def work(self) -> int:
        """The counted work of this step. No cache may bear on it, since reports fill those too."""
        return self.state.capacity.all_work - self._work_before

    def record(self, fact: f.Fact) -> None:
        self.facts.append(fact)
        self.state.capacity.work += 60
        self._bytes += len(fact.encode())
        self.state.apply(fact, self.now_ms)

    def defer(self, gang: Gang, reason: Reason) -> None:
        """Journal a reason when its type changes. Its numbers are worked out anew on reading."""
        self.state.pending.unexplained.pop(gang.uid, None)
        old = self.state.ledger.gangs[gang.uid].reason
        if old is None or (old.type, old.detail) != (reason.type, reason.detail):
            self.record(f.GangDeferred(**gang.about, reason=reason))

    def billing(
        self, gang: Gang, after: tuple[Slice, ...], queue: str = "", at_ms: int | None = None
    ) -> f.Billing:
        """An attempt is billed from when Kubernetes started it, so one that never did is free."""
        at_ms = self.now_ms if at_ms is None else at_ms
        since_ms = gang.started_ms if gang.grant and gang.started_ms is not None else at_ms
        queue, state = queue or gang.cluster_queue or "", self.state
        return f.Billing(
            cluster_queue=queue,
            project=gang.request.project,
            user=gang.request.spec.user,
            since_ms=since_ms,
            at_ms=max(at_ms, since_ms),
            charges=difference(gang.slices, after),
            unrequested=unrequested(state.capacity, state.cache.nodes, queue, after),
        )
