"""The best that a waiting gang can do now: a search of its sizes, and of each one's flavors."""

from collections.abc import Iterator, Sequence

from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.assign.evaluator import AssignmentEvaluator, BackfillCheck
from gangline_scheduler.assign.flavors import flavor_order, growth_order, mismatch
from gangline_scheduler.assign.topology import can_span, topology_mismatch
from gangline_scheduler.capacity.fitting import Fitter, Option, PodSetAssignment, slice_of
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas import keys
from gangline_schemas.facts import Demand
from gangline_schemas.gangs import Slice
from gangline_schemas.policy import Flavor, ResourceGroup
from gangline_schemas.reasons import Shortfall
from gangline_schemas.topology import leaders_of, required_levels


class FlavorAssigner:
    """Chooses a flavor for each pod set and resource group, as Kueue's flavor assigner does."""

    def __init__(
        self,
        snapshot: Snapshot,
        gang: Gang,
        queue: Queue,
        *,
        preempt: bool = True,
        backfill_check: BackfillCheck | None = None,
        words: bool = True,
    ) -> None:
        """Without `words`, a shortfall of nodes does not say what rules each one out."""
        self._snapshot, self._gang, self._queue = snapshot, gang, queue
        self._fitter = Fitter(snapshot.capacity, gang, queue, words=words)
        self._evaluate = AssignmentEvaluator(snapshot, self._fitter, preempt, backfill_check)
        # By their workers' index, the leaders that get their flavors with them.
        self._leaders: dict[int, int] = {}

    def assign(self) -> Assignment:
        """An elastic gang's pod sets grow together if they can, and else each by itself."""
        demands = self._gang.demands
        found = self._largest(demands)
        if found.viable or not (self._gang.growth and self._gang.elastic):
            return found
        growing = [index for index, demand in enumerate(demands) if demand.count]
        nothing = [demand.evolve(count=0, min_count=None) for demand in demands]
        for index in growing if len(growing) > 1 else ():
            alone = self._largest([*nothing[:index], demands[index], *nothing[index + 1 :]])
            if alone.viable:
                return alone
        return found

    def alternatives(self) -> list[Slice] | None:
        """The least that it would take on each flavor, if it fits just when one of these does."""
        gang, groups = self._gang, list(self._groups(0)) if self._gang.demands else []
        if gang.growth or len(gang.demands) != 1 or len(groups) != 1:
            return None
        demand, fitter = gang.demands[0], self._fitter
        pods = demand.count if demand.min_count is None else demand.min_count
        if not 0 < pods <= demand.count:
            return None
        if next(self._uncovered([pods]), None):
            return []
        name, pieces = gang.request.spec.pod_sets[0].name, []
        for trial in self._trials(PodSetAssignment(0, pods, (Option({}),), ()), groups[0], []):
            if (option := trial.options[0]).span:
                return None
            amounts = {resource: n for (_, resource), n in fitter.per_pod(trial, option).items()}
            pieces.append(slice_of(name, pods, option, amounts, fitter.capacity.policies))
        return pieces

    def _largest(self, demands: Sequence[Demand]) -> Assignment:
        """The full size if it can be had, preemption included; else the largest that can."""
        full = self._at([demand.count for demand in demands])
        slack = [0 if d.min_count is None else d.count - d.min_count for d in demands]
        if full.viable or not (total := sum(slack)):
            return full

        def cut_by(pods: int) -> Assignment:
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

    def _at(self, counts: Sequence[int]) -> Assignment:
        if uncovered := tuple(self._uncovered(counts)):
            return Assignment(Mode.NEVER, {}, shortfalls=uncovered)
        pairs = leaders_of(self._gang.request.spec.pod_sets).items()
        self._leaders = {own: leader for own, leader in pairs if counts[own] and counts[leader]}
        order = [index for index, pods in enumerate(counts) if pods or not self._gang.growth]
        order = [index for index in order if index not in self._leaders.values()]
        found, stuck = self._in_turn(counts, order)
        if found.mode is Mode.NEVER and stuck and stuck != order[0] and not self._gang.growth:
            # An earlier pod set may have taken part of the only flavor that can hold this one.
            again, _ = self._in_turn(counts, [stuck, *(i for i in order if i != stuck)])
            return found if again.mode is Mode.NEVER else again
        return found

    def _in_turn(self, counts: Sequence[int], order: list[int]) -> tuple[Assignment, int | None]:
        """Choose each pod set's flavors, and evaluate them together. Also gives one with none."""
        choices: list[PodSetAssignment] = []
        parts: list[Assignment] = []
        self._fitter.prior, self._evaluate.prior_victims = {}, ()
        with Overlay(self._snapshot.capacity) as earlier:
            for index in order:
                leader = self._leaders.get(index)
                choice = PodSetAssignment(index, counts[index], (Option({}),), (), leader)
                for group in self._groups(index):
                    chosen, part = self._choose(choice, group)
                    if part.mode <= Mode.NO_FIT:
                        return part, index
                    choice = chosen._replace(resources=(*choice.resources, *chosen.resources))
                    parts.append(part)
                choices.append(choice)
                if choice.resources and index != order[-1]:
                    self._fitter.prior |= self._fitter.wanted([choice])
                    self._evaluate.prior_victims += tuple(parts[-1].victims)
                    earlier.add(self._gang, "", parts[-1].slices)
        if len(parts) == len(choices) == 1:
            return parts[0], None
        self._fitter.prior, self._evaluate.prior_victims = {}, ()
        whole = self._evaluate(sorted(choices, key=lambda choice: choice.pod_set))
        passed_over = tuple(short for part in parts for short in part.shortfalls)
        shortfalls = tuple({repr(s): s for s in passed_over + whole.shortfalls}.values())
        return whole._replace(shortfalls=shortfalls), None

    def _members(self, index: int) -> list[int]:
        return [index, self._leaders[index]] if index in self._leaders else [index]

    def _charged(self, index: int) -> set[str]:
        return {
            r for each in self._members(index) for r in self._gang.request.demands[each].charged
        }

    def _groups(self, index: int) -> Iterator[ResourceGroup]:
        charged = self._charged(index)
        return (g for g in self._queue.policy.groups if any(r in charged for r in g.resources))

    def _uncovered(self, counts: Sequence[int]) -> Iterator[Shortfall]:
        if self._snapshot.capacity.policies.settings.ignore_undeclared:
            return
        pod_sets, demands = self._gang.request.spec.pod_sets, self._gang.request.demands
        for pod_set, demand, count in zip(pod_sets, demands, counts, strict=True):
            for resource, each in demand.charged.items():
                if (needed := each * count) and resource not in self._queue.covered:
                    yield Shortfall(
                        cause="Uncovered", pod_set=pod_set.name, resource=resource, needed=needed
                    )

    def _choose(
        self, choice: PodSetAssignment, group: ResourceGroup
    ) -> tuple[PodSetAssignment, Assignment]:
        """Scan one resource group's flavors, stopping as flavorFungibility says."""
        best = choice, Assignment(Mode.NEVER, {})
        shortfalls: list[Shortfall] = []
        objection = None
        for trial in self._trials(choice, group, shortfalls):
            assignment = self._evaluate([trial])
            shortfalls += assignment.shortfalls
            objection = objection or assignment.objection
            if self._stops_at(assignment):
                best = trial, assignment
                break
            if self._merit(assignment) > self._merit(best[1]):
                best = trial, assignment
        trial, assignment = best
        return trial, assignment._replace(shortfalls=tuple(shortfalls), objection=objection)

    def _trials(
        self, choice: PodSetAssignment, group: ResourceGroup, skipped: list[Shortfall]
    ) -> Iterator[PodSetAssignment]:
        """The choice extended by each suitable flavor in turn, or by all of them when spanning."""
        pod_set = self._gang.request.spec.pod_sets[choice.pod_set]
        members = [self._gang.request.spec.pod_sets[i] for i in self._members(choice.pod_set)]
        charged = self._charged(choice.pod_set)
        resources = tuple(name for name in group.resources if name in charged)
        names, spans = flavor_order(self._gang, group)
        if self._gang.growth:
            names, spans = growth_order(self._gang, pod_set.name, group)
        # A pod set spans in one resource group.
        spans = spans and len(choice.options) == 1 and can_span(pod_set.constraints)
        beside = [self._flavor(name) for o in choice.options for name in o.flavors.values()]
        timed_out = (name for name in names[1:] if name in self._gang.avoid)
        skipped += (Shortfall(cause="TimedOut", pod_set=pod_set.name, flavor=n) for n in timed_out)
        spanned: list[Option] = []
        allowed = self._gang.request.spec.options.allowed_flavors
        for name in names:
            whys = (mismatch(self._flavor(name), each.constraints, beside) for each in members)
            why = next(filter(None, whys), None)
            if allowed is not None and name not in allowed:
                why = f"{keys.ALLOWED_FLAVORS} leaves it out"
            if why := why or self._lacks_topology(choice, group, name):
                skipped.append(
                    Shortfall(cause="Mismatch", pod_set=pod_set.name, flavor=name, detail=why)
                )
                continue
            options = tuple(
                Option(o.flavors | dict.fromkeys(resources, name), name if spans else o.span)
                for o in choice.options
            )
            if spans:
                spanned += options
            else:
                yield choice._replace(options=options, resources=resources)
        if spanned:
            yield choice._replace(options=tuple(spanned), resources=resources)

    def _lacks_topology(
        self, choice: PodSetAssignment, group: ResourceGroup, flavor: str
    ) -> str | None:
        wanted = self._gang.request.spec.pod_sets[choice.pod_set].constraints
        if not (wanted.preferred_topology or required_levels(wanted)):
            return None
        groups = list(self._groups(choice.pod_set))
        later = [entry.flavor for g in groups[groups.index(group) + 1 :] for entry in g.flavors]
        others = [*choice.options[0].flavors.values(), *later]
        return topology_mismatch(self._snapshot.capacity, wanted, flavor, others)

    def _flavor(self, name: str) -> Flavor:
        return self._snapshot.capacity.policies.get(Flavor, name) or Flavor(name=name)

    def _stops_at(self, assignment: Assignment) -> bool:
        policy = self._queue.policy
        return (
            assignment.viable
            and (assignment.mode is Mode.FIT or policy.stop_at_preempting)
            and (assignment.borrowing_height == 0 or policy.stop_at_borrowing)
        )

    def _merit(self, assignment: Assignment) -> tuple[int, int, int]:
        if assignment.viable and self._queue.policy.prefer_preempting:
            return 1, -assignment.borrowing_height, assignment.mode
        return assignment.viable, assignment.mode, -assignment.borrowing_height
