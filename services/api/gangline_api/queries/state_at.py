"""The state at one moment, with the scheduler's indexes and each waiting gang's position."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gangline_api.answers import GangRow
from gangline_api.queries.order import order_of
from gangline_ledger.charges import flavors_of, usage_of
from gangline_ledger.deadlines import deadlines
from gangline_ledger.fence import Fence
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.pod_set_names import readable
from gangline_ledger.wording import counted, describe_cause, describe_reason, describe_slices
from gangline_scheduler import Estimate, Reports, StoredState, reports_on
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Ref
from gangline_schemas.reasons import Reason

_KEPT_PER_COST = 10
_NAMED_NODES = 3
_PHASES = {
    Phase.ADMITTED: "admitted, and its start is being written",
    Phase.STARTING: "started, and not all its pods are ready yet",
    Phase.RECOVERING: "it was running, and not all its pods are ready any more",
    Phase.STOPPING: "being stopped",
    Phase.DRAINING: "stopped, and holds its quota until its pods are gone",
    Phase.ENDING: "ended, and holds its quota until its pods are gone",
}


@dataclass
class Estimates:
    """The start forecasts made for one state, and what they cost."""

    # When the first of them was asked for, and how long all of them took.
    made_ms: int
    cost_ms: int = 0
    # By uid, the forecast that covers that gang.
    forecasts: dict[str, asyncio.Future[dict[str, Estimate]]] = field(default_factory=dict)


class StateAt:
    """Good only while the state stands still. `now_ms` may move on."""

    def __init__(self, state: StoredState, fence: Fence, now_ms: int) -> None:
        self.state, self.fence, self.now_ms = state, fence, now_ms
        self.gangs, self.policies = state.ledger.gangs, state.ledger.policies
        self.estimates = Estimates(now_ms)

    def inherit_estimates(self, earlier: "StateAt") -> None:
        """Costly ones may be a few steps old, or a busy log would keep a server forecasting."""
        known = earlier.estimates
        running = not all(forecast.done() for forecast in known.forecasts.values())
        if running or self.now_ms - known.made_ms < _KEPT_PER_COST * known.cost_ms:
            self.estimates = known

    @cached_property
    def next_report(self) -> tuple[int, Ref] | None:
        """The earliest deadline that the evictor has yet to report."""
        unreported = (
            (at_ms, gang.ref)
            for gang in self.gangs.values()
            for timer, at_ms in deadlines(gang, self.policies).items()
            if (due := self.state.cache.notes(gang.uid).due.get(timer)) is None
            or (due.attempt, due.at_ms) < (gang.attempt, at_ms)
        )
        return min(unreported, key=lambda each: each[0], default=None)

    @cached_property
    def waiting(self) -> list[Gang]:
        """In order. One that has capacity reserved goes first, and one that backs off last."""
        gangs = (gang for gang in self.gangs.values() if gang.phase is Phase.WAITING)
        key = self.reports.order_key(self.now_ms)
        return sorted(gangs, key=lambda g: (not g.queued, not g.reservation, key(g)))

    @cached_property
    def reserved(self) -> list[Gang]:
        """Those that have quota and wait for admission checks, the earliest first."""
        gangs = (gang for gang in self.gangs.values() if gang.phase is Phase.RESERVED)
        return sorted(gangs, key=lambda gang: gang.admitted_order)

    @cached_property
    def reports(self) -> Reports:
        return reports_on(self.state, self.now_ms)

    @cached_property
    def pending(self) -> dict[str | None, list[Gang]]:
        """By ClusterQueue, the gangs that it could admit now, in order."""
        pending = defaultdict(list)
        for gang in self.waiting:
            if gang.reservation or (gang.queued and self.reports.is_admissible(gang)):
                pending[gang.cluster_queue].append(gang)
        return dict(pending)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {g.uid: n for each in self.pending.values() for n, g in enumerate(each, start=1)}

    def rows(self, gangs: Sequence[Gang]) -> tuple[GangRow, ...]:
        waiting = (g for g in gangs if g.phase in (Phase.WAITING, Phase.RESERVED) or g.growth)
        reasons = self.reports.explain(waiting, self.now_ms)
        return tuple(self._row(gang, reasons.get(gang.uid)) for gang in gangs)

    def _row(self, gang: Gang, reason: Reason | None) -> GangRow:
        request = gang.request
        shown = reason and readable(reason, gang.ref, request)
        return GangRow(
            uid=gang.uid,
            ref=gang.ref,
            state=gang.state,
            since_ms=gang.admitted_ms if gang.grant else gang.waiting_since_ms,
            local_queue=request.spec.queue,
            cluster_queue=gang.cluster_queue,
            priority=request.priority,
            attempt=gang.attempt,
            pods=pod_count(gang),
            resources=resources_of(gang),
            flavors=flavors_of(gang.slices),
            position=self.positions.get(gang.uid),
            order=order_of(self.reports, gang, self.now_ms) if gang.queued else None,
            reason=reason,
            message=self._message(gang, shown),
        )

    def _message(self, gang: Gang, reason: Reason | None) -> str:
        if reason is None:
            return self._doing(gang)
        if gang.growth is None:
            return describe_reason(reason)
        more = counted(sum(demand.count for demand in gang.growth.demands), "more pod")
        return f"{self._doing(gang)}; waits for {more}: {describe_reason(reason)}"

    def _doing(self, gang: Gang) -> str:
        if gang.phase is Phase.RUNNING:
            leaving = sum(piece.count for piece in gang.slices if piece.leaving)
            giving = (
                f"; it is giving up {counted(leaving, 'pod')} to a preemptor" if leaving else ""
            )
            return f"holds {describe_slices(gang.slices)}{giving}"
        text = _PHASES[gang.phase]
        if gang.cause and (gang.proposed or gang.phase in (Phase.STOPPING, Phase.DRAINING)):
            return f"{text}: {describe_cause(gang.cause)}"
        if gang.phase in (Phase.STARTING, Phase.RECOVERING):
            pods = self.state.cache.members.get(gang.uid, {}).values()
            bound = sum(pod.node is not None and pod.gone_by_ms is None for pod in pods)
            placed = f"nodes for {bound} of {counted(pod_count(gang), 'pod')}"
            parts = [text, placed, self.state.cache.troubles(gang), self._lost_nodes(gang)]
            return "; ".join(filter(None, parts))
        return text

    def _lost_nodes(self, gang: Gang) -> str | None:
        """A plan names a node that has gone only until its pods have found room elsewhere."""
        plans = [piece.placement for piece in gang.slices if piece.placement]
        planned = {node for plan in plans if plan.pinned for node in plan.nodes}
        if not (gone := sorted(planned - self.state.cache.nodes.keys())):
            return None
        named = ", ".join(gone[:_NAMED_NODES]) + (", ..." if gone[_NAMED_NODES:] else "")
        lost = f"it has lost {counted(len(gone), 'node')} ({named})"
        pods = self.state.cache.members.get(gang.uid, {}).values()
        if gang.pins or not any(pod.gated and pod.gone_by_ms is None for pod in pods):
            return lost
        constraints = (pod_set.constraints for pod_set in gang.request.spec.pod_sets)
        levels = sorted({each.required_topology for each in constraints if each.required_topology})
        where = f"in its {' or '.join(levels)}" if levels else "that suits them"
        return f"{lost}, and the new pods stay gated until a node {where} has room"


def pod_count(gang: Gang) -> int:
    return sum(part.count for part in gang.slices or gang.request.spec.pod_sets)


def resources_of(gang: Gang) -> Amounts:
    total: Counter[str] = Counter()
    for (_, resource), amount in usage_of(gang.slices).items():
        total[resource] += amount
    for demand in () if gang.grant else gang.request.demands:
        total.update({name: n * demand.count for name, n in demand.charged.items()})
    return {name: amount for name, amount in sorted(total.items()) if amount and name != "pods"}
