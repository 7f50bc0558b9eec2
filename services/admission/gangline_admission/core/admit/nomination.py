"""The best that a waiting gang can do now: its flavors, its size and its victims."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from gangline_admission.core.admit import pool_preemption, preemption, rollouts
from gangline_admission.core.admit.fitting import Fit, Fitter, Option, Pick
from gangline_admission.core.admit.flavors import flavor_order, mismatch
from gangline_admission.core.admit.victims import Preemption, Scene, Victim
from gangline_admission.core.capacity import Suppose
from gangline_admission.core.quota import Queue
from gangline_admission.core.sizes import MAX_DECISION_BYTES, MAX_VICTIMS, fits_one_decision
from gangline_ledger.charges import Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_schemas.gangs import Grant, Slice
from gangline_schemas.policy import Flavor, ResourceGroup
from gangline_schemas.reasons import Reason, Shortfall, Wait

_MAX_SHORTFALLS = 16
_WAITS = {"Quota": Wait.QUOTA, "Pool": Wait.POOL, "Nodes": Wait.NODES}
_NO_EVICTION_HELPS = "even with every eviction that policy allows"

# Why these slices, after these evictions, may not be taken although they fit.
Objector = Callable[[Sequence[Slice], Sequence[Victim]], Reason | None]


class Mode(IntEnum):
    NEVER = 0
    NO_FIT = 1
    NO_VICTIMS = 2  # It would be entitled to preempt, if there were anyone to preempt.
    PREEMPT = 3
    RECLAIM = 4  # Every victim is in another queue.
    FIT = 5


class Nomination(NamedTuple):
    mode: Mode
    usage: Usage
    level: int = 0
    slices: tuple[Slice, ...] = ()
    victims: tuple[Victim, ...] = ()
    # What was wrong with each flavor that was passed over.
    shortfalls: tuple[Shortfall, ...] = ()
    objection: Reason | None = None

    @property
    def viable(self) -> bool:
        return self.mode >= Mode.PREEMPT

    def grant(self, gang: Gang, queue: Queue) -> Grant:
        reduced = {}
        for pod_set, demand in zip(gang.request.spec.pod_sets, gang.request.demands, strict=True):
            count = sum(piece.count for piece in self.slices if piece.pod_set == pod_set.name)
            if count < demand.count:
                reduced[pod_set.name] = count
        return Grant(cluster_queue=queue.name, slices=self.slices, reduced=reduced)

    def reason(self) -> Reason:
        if self.objection:
            return self.objection
        closed = {short.flavor for short in self.shortfalls if short.cause == "Limit"}
        waits = (_WAITS.get(s.cause) for s in self.shortfalls if s.flavor not in closed)
        wait = next(filter(None, waits), Wait.NEVER_FITS)
        return Reason(type=wait, shortfalls=self.shortfalls[:_MAX_SHORTFALLS])


class Nominator:
    def __init__(
        self,
        scene: Scene,
        gang: Gang,
        queue: Queue,
        *,
        preempt: bool = True,
        objector: Objector | None = None,
    ) -> None:
        self._scene, self._gang, self._queue = scene, gang, queue
        self._preempt, self._objector = preempt, objector
        self._fitter = Fitter(scene.capacity, gang, queue)

    def nominate(self) -> Nomination:
        """The full size if it can be had, preemption included; else the largest that can."""
        demands = self._gang.request.demands
        full = self._at([demand.count for demand in demands])
        slack = [0 if d.min_count is None else d.count - d.min_count for d in demands]
        if full.viable or not (total := sum(slack)):
            return full

        def cut_by(pods: int) -> Nomination:
            cuts = zip(demands, slack, strict=True)
            return self._at([demand.count - spare * pods // total for demand, spare in cuts])

        best, too_little, enough = cut_by(total), 0, total
        while best.viable and enough - too_little > 1:
            middle = (too_little + enough) // 2
            if (trial := cut_by(middle)).viable:
                best, enough = trial, middle
            else:
                too_little = middle
        return best

    def _at(self, counts: Sequence[int]) -> Nomination:
        if uncovered := tuple(self._uncovered(counts)):
            return Nomination(Mode.NEVER, {}, shortfalls=uncovered)
        picks: list[Pick] = []
        parts: list[Nomination] = []
        self._fitter.prior = {}
        with Suppose(self._scene.capacity) as earlier:
            for index, count in enumerate(counts):
                pick = Pick(index, count, (Option({}),), ())
                for group in self._groups(index):
                    chosen, part = self._choose(pick, group)
                    if part.mode <= Mode.NO_FIT:
                        return part
                    pick = chosen._replace(resources=(*pick.resources, *chosen.resources))
                    parts.append(part)
                picks.append(pick)
                if pick.resources and index + 1 < len(counts):
                    self._fitter.prior |= self._fitter.wanted([pick])
                    earlier.add(self._gang, "", parts[-1].slices)
        if len(parts) == len(picks) == 1:
            return parts[0]
        self._fitter.prior = {}
        whole = self._judge(picks)
        passed_over = tuple(short for part in parts for short in part.shortfalls)
        return whole._replace(
            shortfalls=tuple({repr(s): s for s in passed_over + whole.shortfalls}.values())
        )

    def _groups(self, index: int) -> Iterator[ResourceGroup]:
        charged = self._gang.request.demands[index].charged
        return (g for g in self._queue.policy.groups if any(r in charged for r in g.resources))

    def _uncovered(self, counts: Sequence[int]) -> Iterator[Shortfall]:
        if self._scene.capacity.policies.settings.ignore_undeclared:
            return
        request = self._gang.request
        for pod_set, demand, count in zip(
            request.spec.pod_sets, request.demands, counts, strict=True
        ):
            for resource, each in demand.charged.items():
                if each * count and resource not in self._queue.covered:
                    yield Shortfall(
                        cause="Uncovered",
                        pod_set=pod_set.name,
                        resource=resource,
                        needed=each * count,
                    )

    def _choose(self, pick: Pick, group: ResourceGroup) -> tuple[Pick, Nomination]:
        """Scan one resource group's flavors, stopping as flavorFungibility says."""
        best = pick, Nomination(Mode.NEVER, {})
        shortfalls: list[Shortfall] = []
        objection = None
        for trial in self._trials(pick, group, shortfalls):
            verdict = self._judge([trial])
            shortfalls += verdict.shortfalls
            objection = objection or verdict.objection
            if self._stops_at(verdict):
                best = trial, verdict
                break
            if self._merit(verdict) > self._merit(best[1]):
                best = trial, verdict
        trial, verdict = best
        return trial, verdict._replace(shortfalls=tuple(shortfalls), objection=objection)

    def _trials(self, pick: Pick, group: ResourceGroup, skipped: list[Shortfall]) -> Iterator[Pick]:
        """The pick extended by each suitable flavor in turn, or by all of them when spanning."""
        pod_set = self._gang.request.spec.pod_sets[pick.pod_set]
        charged = self._gang.request.demands[pick.pod_set].charged
        resources = tuple(name for name in group.resources if name in charged)
        names, spans = flavor_order(self._gang, group)
        # A pod set spans in one resource group, and only if its pods can be gated.
        spans = spans and len(pick.options) == 1 and not pod_set.constraints.node_name
        beside = [self._flavor(name) for o in pick.options for name in o.flavors.values()]
        if len(names) > 1:
            skipped += (
                Shortfall(cause="TimedOut", pod_set=pod_set.name, flavor=name)
                for name in names[1:]
                if name in self._gang.avoid
            )
        spanned: list[Option] = []
        for name in names:
            if why := mismatch(self._flavor(name), pod_set.constraints, beside):
                skipped.append(
                    Shortfall(cause="Mismatch", pod_set=pod_set.name, flavor=name, detail=why)
                )
                continue
            options = tuple(
                Option(o.flavors | dict.fromkeys(resources, name), name if spans else o.span)
                for o in pick.options
            )
            if spans:
                spanned += options
            else:
                yield pick._replace(options=options, resources=resources)
        if spanned:
            yield pick._replace(options=tuple(spanned), resources=resources)

    def _flavor(self, name: str) -> Flavor:
        return self._scene.capacity.policies.get(Flavor, name) or Flavor(name=name)

    def _stops_at(self, verdict: Nomination) -> bool:
        policy = self._queue.policy
        return (
            verdict.viable
            and (verdict.mode is Mode.FIT or policy.stop_at_preempting)
            and (verdict.level == 0 or policy.stop_at_borrowing)
        )

    def _merit(self, verdict: Nomination) -> tuple[int, int, int]:
        if verdict.viable and self._queue.policy.prefer_preempting:
            return 1, -verdict.level, verdict.mode
        return verdict.viable, verdict.mode, -verdict.level

    def _judge(self, picks: Sequence[Pick]) -> Nomination:
        fit = self._fitter.fit(picks)
        if not fit.shortfalls:
            return self._viable(Preemption(fit), ())
        wanted = self._fitter.wanted(picks)
        if any(short.cause == "Limit" for short in fit.shortfalls):
            return Nomination(Mode.NEVER, wanted, shortfalls=fit.shortfalls)
        entitled = self._entitled(fit)
        found = None
        if self._preempt:
            found = pool_preemption.preempt(self._scene, self._fitter, picks)
            if found is None and entitled and not self._only_pools(picks):
                found = preemption.preempt(self._scene, self._fitter, picks, fit)
            if not (found and found.victims):
                found = rollouts.preempt(self._scene, self._fitter, picks) or found
        if found and found.victims:
            return self._viable(found, fit.shortfalls)
        shortfalls = fit.shortfalls
        if found and any(short.cause == "Nodes" for short in found.fit.shortfalls):
            best = (
                s.model_copy(update={"detail": _NO_EVICTION_HELPS}) for s in found.fit.shortfalls
            )
            shortfalls = (*best, *(short for short in shortfalls if short.cause == "Quota"))
        # Quota is not withheld for a gang that the nodes or a pool would turn away.
        short_of_quota = all(short.cause == "Quota" for short in shortfalls)
        mode = Mode.NO_VICTIMS if entitled and short_of_quota else Mode.NO_FIT
        return Nomination(mode, wanted, self._queue.level(wanted), shortfalls=shortfalls)

    def _only_pools(self, picks: Sequence[Pick]) -> bool:
        pools = self._scene.capacity.pools
        return all(pools.flavor_in(o.flavors.values()) for pick in picks for o in pick.options)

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
        with Suppose(self._scene.capacity) as after:
            for victim in victims:
                after.remove(victim.gang)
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
