"""Whether a gang can start on given flavors: at once, after evictions, or not at all."""

from collections.abc import Callable, Sequence

from gangline_ledger.charges import usage_of
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.fitting import Choices, Fit, FitOptions, Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.preempt import pool_rules, queue_policy, rollouts
from gangline_scheduler.preempt.victims import Preemption, Victim
from gangline_scheduler.sizes import MAX_DECISION_BYTES, MAX_VICTIMS, fits_one_decision
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Shortfall

_NO_EVICTION_HELPS = "even with every eviction that policy allows"

# Why these slices, after these evictions, may not be taken although they fit.
BackfillCheck = Callable[[Sequence[Slice], Sequence[Victim]], Reason | None]


class AssignmentEvaluator:
    """Fits a choice of flavors, and looks for victims if that falls short."""

    def __init__(
        self, snapshot: Snapshot, fitter: Fitter, preempt: bool, check: BackfillCheck | None
    ) -> None:
        self._snapshot, self._fitter = snapshot, fitter
        self._gang, self._queue = fitter.gang, fitter.queue
        # Pods that have come back ungated cannot wait for victims to go.
        self._preempt = preempt and (self._gang.growth is None or self._gang.gated)
        self._backfill_check = check
        # Those of the pod sets that are already supposed placed, whose room a booking would miss.
        self.prior_victims: tuple[Victim, ...] = ()

    def __call__(self, choices: Choices) -> Assignment:
        fit = self._fitter.fit(choices)
        if not fit.shortfalls:
            return self._clear_of_bookings(choices, fit)
        wanted = self._fitter.wanted(choices)
        if any(short.cause == "Limit" for short in fit.shortfalls):
            return Assignment(Mode.NEVER, wanted, shortfalls=fit.shortfalls)
        entitled = self._entitled(fit)
        found = self._victims(choices, fit, entitled) if self._preempt else None
        if found and found.victims:
            return self._viable(found, fit.shortfalls)
        shortfalls = _after_evictions(fit, found.fit) if found else fit.shortfalls
        # Quota is not withheld for a gang that the nodes or a pool would turn away.
        short_of_quota = all(short.cause == "Quota" for short in shortfalls)
        mode = Mode.NO_VICTIMS if entitled and short_of_quota else Mode.NO_FIT
        return Assignment(mode, wanted, self._queue.borrowing_height(wanted), shortfalls=shortfalls)

    def _clear_of_bookings(self, choices: Choices, fit: Fit) -> Assignment:
        """If the best nodes are those that a blocked head is to have, others may do."""
        first = self._viable(Preemption(fit), ())
        heads = first.objection.gangs if first.objection else ()
        head, slices = self._snapshot.booked.get(heads[0], (None, ())) if heads else (None, ())
        if head is None or nodes_of(slices).isdisjoint(nodes_of(fit.slices)):
            return first
        with Overlay(self._snapshot.capacity) as booked:
            booked.add(head, "", slices)
            fit = self._fitter.fit(choices, FitOptions(words=False))
        return first if fit.shortfalls else self._viable(Preemption(fit), ())

    def _victims(self, choices: Choices, fit: Fit, entitled: bool) -> Preemption | None:
        """Under a pool's rules and then the queue's, or else as a step of its own rollout."""
        snapshot, fitter = self._snapshot, self._fitter
        pool = pool_rules.preempt(snapshot, fitter, choices)
        if pool and not pool.fit.shortfalls:
            return pool
        taken = pool.victims if pool else ()
        found = queue_policy.preempt(snapshot, fitter, choices, fit, taken) if entitled else None
        if found and found.victims:
            return found
        return rollouts.preempt(snapshot, fitter, choices) or found

    def _entitled(self, fit: Fit) -> bool:
        """Whether the queue may preempt for what is short."""
        queue = self._queue
        fair = self._snapshot.capacity.policies.settings.fair_strategies
        if queue.policy.preempt_to_borrow or (fair and queue.policy.reclaim != "Never"):
            return True
        short = fit.shortfalls
        pairs = {(s.flavor, s.resource): s.needed for s in short if s.flavor and s.resource}
        return all(
            needed <= queue.total.get(pair, 0) or queue.lender(pair, needed).parent is not None
            for pair, needed in pairs.items()
        )

    def _viable(self, found: Preemption, shortfalls: tuple[Shortfall, ...]) -> Assignment:
        slices, victims = found.fit.slices, found.victims
        prior = self._fitter.prior
        usage = {pair: n + prior.get(pair, 0) for pair, n in usage_of(slices).items()}
        if detail := self._too_large(slices, victims):
            reason = Assignment(Mode.NO_FIT, usage, shortfalls=shortfalls).reason()
            return Assignment(Mode.NO_FIT, usage, objection=reason.evolve(detail=detail))
        leaving = (*self.prior_victims, *victims)
        if self._backfill_check and (objection := self._backfill_check(slices, leaving)):
            return Assignment(Mode.NO_FIT, usage, objection=objection)
        if not victims:
            return Assignment(Mode.FIT, usage, self._queue.borrowing_height(usage), slices)
        with Overlay(self._snapshot.capacity, without=(victim.gang for victim in victims)):
            borrowing_height = self._queue.borrowing_height(usage)
        own = any(victim.gang.cluster_queue == self._queue.name for victim in victims)
        mode = Mode.PREEMPT if own else Mode.RECLAIM
        return Assignment(mode, usage, borrowing_height, slices, victims, shortfalls)

    def _too_large(self, slices: Sequence[Slice], victims: Sequence[Victim]) -> str | None:
        if len(victims) > MAX_VICTIMS:
            return f"it would preempt more than {MAX_VICTIMS} gangs, which is the limit"
        cloud = self._snapshot.capacity.policies.settings.cloud
        orders = (victim.stop_order(self._gang, self._queue.name, cloud) for victim in victims)
        whole = (*self._gang.slices, *slices) if self._gang.growth else ()
        if fits_one_decision([*slices, *orders, *whole]):
            return None
        return (
            f"naming its {'nodes and victims' if victims else 'nodes and flavors'} takes more than"
            f" {MAX_DECISION_BYTES:,} bytes, which is the limit; split it up"
        )


def _after_evictions(now: Fit, best: Fit) -> tuple[Shortfall, ...]:
    """Where the nodes would be short even then, that is the better reason."""
    if not any(short.cause == "Nodes" for short in best.shortfalls):
        return now.shortfalls
    hopeless = (
        short.evolve(detail=", ".join(filter(None, (short.detail, _NO_EVICTION_HELPS))))
        for short in best.shortfalls
    )
    return (*hopeless, *(short for short in now.shortfalls if short.cause == "Quota"))
