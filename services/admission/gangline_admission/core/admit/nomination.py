"""The best that a waiting gang can do now: a search of its sizes, and of each one's flavors."""

from collections.abc import Iterator, Sequence

from gangline_admission.core.admit.fitting import Fitter, Option, Pick
from gangline_admission.core.admit.flavors import flavor_order, mismatch
from gangline_admission.core.admit.judge import Judge, Objector
from gangline_admission.core.admit.verdict import Mode, Nomination
from gangline_admission.core.admit.victims import Scene
from gangline_admission.core.quota import Queue
from gangline_admission.core.suppose import Suppose
from gangline_ledger.gang import Gang
from gangline_schemas.policy import Flavor, ResourceGroup
from gangline_schemas.reasons import Shortfall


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
        self._fitter = Fitter(scene.capacity, gang, queue)
        self._judge = Judge(scene, self._fitter, preempt, objector)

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
        order = list(range(len(counts)))
        found, stuck = self._in_turn(counts, order)
        if found.mode is Mode.NEVER and stuck:
            # An earlier pod set may have taken part of the only flavor that can hold this one.
            again, _ = self._in_turn(counts, [order.pop(stuck), *order])
            return found if again.mode is Mode.NEVER else again
        return found

    def _in_turn(self, counts: Sequence[int], order: list[int]) -> tuple[Nomination, int | None]:
        """Choose each pod set's flavors, and then judge them together. Also gives one with none."""
        picks: list[Pick] = []
        parts: list[Nomination] = []
        self._fitter.prior = {}
        with Suppose(self._scene.capacity) as earlier:
            for index in order:
                pick = Pick(index, counts[index], (Option({}),), ())
                for group in self._groups(index):
                    chosen, part = self._choose(pick, group)
                    if part.mode <= Mode.NO_FIT:
                        return part, index
                    pick = chosen._replace(resources=(*pick.resources, *chosen.resources))
                    parts.append(part)
                picks.append(pick)
                if pick.resources and index != order[-1]:
                    self._fitter.prior |= self._fitter.wanted([pick])
                    earlier.add(self._gang, "", parts[-1].slices)
        if len(parts) == len(picks) == 1:
            return parts[0], None
        self._fitter.prior = {}
        whole = self._judge(sorted(picks, key=lambda pick: pick.pod_set))
        passed_over = tuple(short for part in parts for short in part.shortfalls)
        shortfalls = tuple({repr(s): s for s in passed_over + whole.shortfalls}.values())
        return whole._replace(shortfalls=shortfalls), None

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
            why = mismatch(self._flavor(name), pod_set.constraints, beside)
            if why := why or self._lacks_topology(pick, group, name):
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

    def _lacks_topology(self, pick: Pick, group: ResourceGroup, flavor: str) -> str | None:
        """A required topology needs a fixed flavor: this one, or one in another resource group."""
        level = self._gang.request.spec.pod_sets[pick.pod_set].constraints.required_topology
        if level is None:
            return None
        groups = list(self._groups(pick.pod_set))
        later = [entry.flavor for g in groups[groups.index(group) + 1 :] for entry in g.flavors]
        if self._scene.capacity.fixed_flavor([flavor, *pick.options[0].flavors.values(), *later]):
            return None
        return f"they require one {level}, and it is elastic; give it a topologyName"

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
