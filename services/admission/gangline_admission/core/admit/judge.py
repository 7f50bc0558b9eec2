"""Whether a gang can start on given flavors: at once, after evictions, or not at all."""

from collections.abc import Callable, Sequence

from gangline_admission.core.admit import pool_preemption, preemption, rollouts
from gangline_admission.core.admit.fitting import Fit, Fitter, Pick
from gangline_admission.core.admit.verdict import Mode, Nomination
from gangline_admission.core.admit.victims import Preemption, Scene, Victim
from gangline_admission.core.sizes import MAX_DECISION_BYTES, MAX_VICTIMS, fits_one_decision
from gangline_admission.core.suppose import Suppose
from gangline_ledger.charges import usage_of
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Reason, Shortfall

_NO_EVICTION_HELPS = "even with every eviction that policy allows"

# Why these slices, after these evictions, may not be taken although they fit.
Objector = Callable[[Sequence[Slice], Sequence[Victim]], Reason | None]


class Judge:
    def __init__(
        self, scene: Scene, fitter: Fitter, preempt: bool, objector: Objector | None
    ) -> None:
        self._scene, self._fitter = scene, fitter
        self._gang, self._queue = fitter.gang, fitter.queue
        self._preempt, self._objector = preempt, objector

    def __call__(self, picks: Sequence[Pick]) -> Nomination:
        fit = self._fitter.fit(picks)
        if not fit.shortfalls:
            return self._viable(Preemption(fit), ())
        wanted = self._fitter.wanted(picks)
        if any(short.cause == "Limit" for short in fit.shortfalls):
            return Nomination(Mode.NEVER, wanted, shortfalls=fit.shortfalls)
        entitled = self._entitled(fit)
        found = self._victims(picks, fit, entitled) if self._preempt else None
        if found and found.victims:
            return self._viable(found, fit.shortfalls)
        shortfalls = _after_evictions(fit, found.fit) if found else fit.shortfalls
        # Quota is not withheld for a gang that the nodes or a pool would turn away.
        short_of_quota = all(short.cause == "Quota" for short in shortfalls)
        mode = Mode.NO_VICTIMS if entitled and short_of_quota else Mode.NO_FIT
        return Nomination(mode, wanted, self._queue.level(wanted), shortfalls=shortfalls)

    def _victims(self, picks: Sequence[Pick], fit: Fit, entitled: bool) -> Preemption | None:
        """Under a pool's rules and then the queue's, or else as a step of its own rollout."""
        scene, fitter = self._scene, self._fitter
        pool = pool_preemption.preempt(scene, fitter, picks)
        if pool and not pool.fit.shortfalls:
            return pool
        taken = pool.victims if pool else ()
        found = preemption.preempt(scene, fitter, picks, fit, taken) if entitled else None
        if found and found.victims:
            return found
        return rollouts.preempt(scene, fitter, picks) or found

    def _entitled(self, fit: Fit) -> bool:
        """Whether the queue may preempt for what is short."""
        queue = self._queue
        fair = self._scene.capacity.policies.settings.fair_strategies
        if queue.policy.preempt_to_borrow or (fair and queue.policy.reclaim != "Never"):
            return True
        pairs = {
            (s.flavor, s.resource): s.needed for s in fit.shortfalls if s.flavor and s.resource
        }
        return all(
            needed <= queue.total.get(pair, 0) or queue.lender(pair, needed).parent is not None
            for pair, needed in pairs.items()
        )

    def _viable(self, found: Preemption, shortfalls: tuple[Shortfall, ...]) -> Nomination:
        slices, victims = found.fit.slices, found.victims
        prior = self._fitter.prior
        usage = {pair: n + prior.get(pair, 0) for pair, n in usage_of(slices).items()}
        if detail := self._too_large(slices, victims):
            reason = Nomination(Mode.NO_FIT, usage, shortfalls=shortfalls).reason()
            objection: Reason | None = reason.model_copy(update={"detail": detail})
            return Nomination(Mode.NO_FIT, usage, objection=objection)
        if self._objector and (objection := self._objector(slices, victims)):
            return Nomination(Mode.NO_FIT, usage, objection=objection)
        if not victims:
            return Nomination(Mode.FIT, usage, self._queue.level(usage), slices)
        with Suppose(self._scene.capacity, without=(victim.gang for victim in victims)):
            level = self._queue.level(usage)
        own = any(victim.gang.cluster_queue == self._queue.name for victim in victims)
        mode = Mode.PREEMPT if own else Mode.RECLAIM
        return Nomination(mode, usage, level, slices, victims, shortfalls)

    def _too_large(self, slices: Sequence[Slice], victims: Sequence[Victim]) -> str | None:
        if len(victims) > MAX_VICTIMS:
            return f"it would preempt more than {MAX_VICTIMS} gangs, which is the limit"
        cloud = self._scene.capacity.policies.settings.cloud
        orders = (victim.stop_order(self._gang, self._queue.name, cloud) for victim in victims)
        if fits_one_decision([*slices, *orders]):
            return None
        return (
            f"naming its {'nodes and victims' if victims else 'nodes and flavors'} takes more than"
            f" {MAX_DECISION_BYTES:,} bytes, which is the limit; split it up"
        )


def _after_evictions(now: Fit, best: Fit) -> tuple[Shortfall, ...]:
    """Where the nodes would be short even then, that is the better reason."""
    if not any(short.cause == "Nodes" for short in best.shortfalls):
        return now.shortfalls
    hopeless = (s.model_copy(update={"detail": _NO_EVICTION_HELPS}) for s in best.shortfalls)
    return (*hopeless, *(short for short in now.shortfalls if short.cause == "Quota"))
