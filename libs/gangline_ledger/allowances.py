"""The budgets that are spent and the boosts that are in force, as the journal has left them."""

from collections.abc import Iterable, Iterator

from gangline_ledger.gang import Gang
from gangline_ledger.usage.spending import scopes_of
from gangline_schemas import facts as f
from gangline_schemas.policy import ClusterQueue, FlavorQuotas

Standing = f.BudgetSpent | f.BoostChanged


class Allowances:
    """The latest fact about each budget that is spent, and each boost that adds any quota."""

    def __init__(self, standing: Iterable[Standing] = ()) -> None:
        self.spent: dict[str, f.BudgetSpent] = {}
        self.boosts: dict[str, f.BoostChanged] = {}
        self._by_scope: dict[str, list[f.BudgetSpent]] = {}
        for fact in standing:
            self.apply(fact)

    def __iter__(self) -> Iterator[Standing]:
        yield from (self.spent[name] for name in sorted(self.spent))
        yield from (self.boosts[name] for name in sorted(self.boosts))

    def apply(self, fact: Standing | f.BudgetOpened) -> None:
        if isinstance(fact, f.BoostChanged):
            self.boosts.pop(fact.name, None)
            if fact.extra:
                self.boosts[fact.name] = fact
            return
        if old := self.spent.pop(fact.name, None):
            self._by_scope[old.budget.scope].remove(old)
        if isinstance(fact, f.BudgetSpent):
            self.spent[fact.name] = fact
            self._by_scope.setdefault(fact.budget.scope, []).append(fact)

    def spent_for(self, gang: Gang) -> f.BudgetSpent | None:
        """Of the spent budgets that bear on a gang, the strictest, and then the last to renew."""
        # A running gang of a fixed size may ask only for what it has had, which it needs to end.
        if not self.spent or (gang.grant and not gang.elastic):
            return None
        request = gang.request
        asked = {name for d in request.demands for name, n in d.charged.items() if n and d.count}
        bearing = (
            fact
            for scope in scopes_of(request.cluster_queue, request.project)
            for fact in self._by_scope.get(scope, ())
            if fact.cost is not None or not asked.isdisjoint(fact.hours)
        )
        return max(bearing, key=_strictness, default=None)

    def deadlines(self) -> dict[str, int]:
        """By KIND/NAME, when each budget renews and each boost ends."""
        running = (boost for boost in self.boosts.values() if not boost.ended)
        standing: list[Standing] = [*self.spent.values(), *running]
        return {f"{fact.kind}/{fact.name}": fact.until_ms for fact in standing}


def _strictness(fact: f.BudgetSpent) -> tuple[bool, int, str]:
    return fact.budget.when_spent == "Wait", fact.until_ms, fact.name


def boosted(queue: ClusterQueue, boosts: Iterable[f.BoostChanged]) -> ClusterQueue:
    """A queue with its boosts added to the nominal quotas that it has."""
    extra = [each for boost in boosts if boost.cluster_queue == queue.name for each in boost.extra]
    if not extra:
        return queue

    def raised(entry: FlavorQuotas) -> FlavorQuotas:
        quotas = dict(entry.quotas)
        for each in extra:
            if each.flavor == entry.flavor and (quota := quotas.get(each.resource)):
                quotas[each.resource] = quota.evolve(nominal=quota.nominal + each.amount)
        return entry.evolve(quotas=quotas)

    groups = (group.evolve(flavors=tuple(map(raised, group.flavors))) for group in queue.groups)
    return queue.evolve(groups=tuple(groups))
