"""Budgets and boosts, as `status` and `why` show them."""

from collections.abc import Collection

from gangline_api.answers import BoostRow, BudgetRow
from gangline_api.queries.state_at import StateAt
from gangline_ledger.policy_wording import describe_boost, describe_spending, timestamp


def budget_rows(state_at: StateAt, scopes: Collection[str] | None = None) -> list[BudgetRow]:
    return [
        BudgetRow(
            budget=each.policy,
            hours=each.hours,
            cost=each.cost,
            spent=each.spent is not None,
            renews_ms=each.renews_ms,
            message=f"Budget {each.policy.name}{' is spent' if each.spent else ''}:"
            f" {describe_spending(each.policy, each.hours, each.cost)};"
            f" it renews at {timestamp(each.renews_ms)}",
        )
        for each in state_at.reports.budgets(state_at.now_ms)
        if scopes is None or each.policy.scope in scopes
    ]


def boost_rows(state_at: StateAt, queue: str | None) -> list[BoostRow]:
    return [
        BoostRow(**dict(boost), message=describe_boost(boost))
        for _, boost in sorted(state_at.policies.allowances.boosts.items())
        if queue in (None, boost.cluster_queue)
    ]
