"""When a budget is spent, and when it opens again."""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from gangline_ledger.ledger import Ledger
from gangline_ledger.usage.hours import decimal
from gangline_ledger.usage.spending import Total, period_of
from gangline_schemas import facts as f
from gangline_schemas.policy import Budget


class BudgetReport(NamedTuple):
    """What has been used of each of a budget's limits, as decimals."""

    policy: Budget
    hours: dict[str, str]
    cost: str | None
    # The limits that have been reached, if any.
    spent: f.BudgetSpent | None
    renews_ms: int
    # At today's rates, nothing about it changes before this.
    steady_until_ms: int


def report(ledger: Ledger, budget: Budget, now_ms: int) -> BudgetReport:
    by_resource, cost = ledger.spending.totals(budget.scope, budget.period, now_ms)
    limits: dict[str | None, tuple[Total, Fraction]] = {
        name: (by_resource.get(name, Total()), Fraction(most))
        for name, most in budget.hours.items()
    }
    if budget.cost is not None:
        limits[None] = cost, Fraction(budget.cost)
    _, renews_ms = period_of(budget.period, now_ms)
    used = {name: decimal(max(total.used, Fraction())) for name, (total, _) in limits.items()}
    over = {name: used[name] for name, (total, most) in limits.items() if total.used >= most}
    crossings_ms = (
        now_ms + ceil((most - total.used) / total.per_ms)
        for total, most in limits.values()
        if total.used < most and total.per_ms > 0
    )
    hours, over_hours = ({k: v for k, v in each.items() if k} for each in (used, over))
    spent = f.BudgetSpent(
        name=budget.name, budget=budget, until_ms=renews_ms, hours=over_hours, cost=over.get(None)
    )
    steady_ms = min([renews_ms, *crossings_ms])
    return BudgetReport(
        budget, hours, used.get(None), spent if over else None, renews_ms, steady_ms
    )


class Budgets:
    """Looks at a budget only when its rate or its limits have changed, or its time has come."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.follow_policy()

    def follow_policy(self) -> None:
        self._by_scope: dict[str, list[Budget]] = {}
        for budget in self._ledger.policies.all(Budget):
            self._by_scope.setdefault(budget.scope, []).append(budget)
        self._due_ms = {each.name: 0 for some in self._by_scope.values() for each in some}
        self._due_ms |= dict.fromkeys(self._ledger.policies.allowances.spent, 0)
        self._next_ms = 0

    def facts(self, now_ms: int) -> Iterator[f.BudgetSpent | f.BudgetOpened]:
        changed, policies = self._ledger.spending.changed, self._ledger.policies
        for scope in changed & self._by_scope.keys():
            self._due_ms.update((budget.name, 0) for budget in self._by_scope[scope])
            self._next_ms = 0
        changed.clear()
        if not self._due_ms or now_ms < self._next_ms:
            return
        for name in sorted(name for name, at_ms in self._due_ms.items() if at_ms <= now_ms):
            old, new = policies.allowances.spent.get(name), None
            del self._due_ms[name]
            if budget := policies.get(Budget, name):
                found = report(self._ledger, budget, now_ms)
                new, self._due_ms[name] = found.spent, found.steady_until_ms
            if _effect(new) != _effect(old):
                yield new or f.BudgetOpened(name=name)
        self._next_ms = min(self._due_ms.values(), default=0)


def _effect(fact: f.BudgetSpent | None) -> object:
    return fact and (fact.budget, fact.until_ms, fact.hours.keys(), fact.cost is None)
