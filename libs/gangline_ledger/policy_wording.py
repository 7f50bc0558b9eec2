"""Changes of policy, budgets and boosts, in words."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic.alias_generators import to_camel

from gangline_schemas import facts as f
from gangline_schemas.base import Model
from gangline_schemas.durations import format_duration
from gangline_schemas.gangs import Charge
from gangline_schemas.policy import Budget, Policy, QuotaHolder
from gangline_schemas.quantities import format_amount

_MOST_CHANGES = 8
_LONGEST_VALUE = 120


def timestamp(at_ms: int) -> str:
    """RFC 3339 in whole seconds, as Kubernetes writes times."""
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def by_whom(by: str | None) -> str:
    return f" (by {by})" if by else ""


def describe_policy_change(fact: f.PolicyChanged) -> str:
    subject, by = f"{fact.kind} {fact.name}", by_whom(fact.by)
    if fact.old is None or fact.new is None:
        return f"{subject} {'deleted' if fact.new is None else 'created'}{by}"
    old, new = _settings_of(fact.old), _settings_of(fact.new)
    changes = [
        f"{name} {old.get(name, 'unset')} -> {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    if not changes:
        return f"{subject} is accepted{by}"
    more = len(changes) - _MOST_CHANGES
    listed = "; ".join(changes[:_MOST_CHANGES]) + (f"; and {more} more" if more > 0 else "")
    return f"{subject} changed{by}: {listed}"


def _settings_of(policy: Policy) -> dict[str, str]:
    settings = dict(_flattened("", {k: v for k, v in policy if k != "groups"}))
    if isinstance(policy, QuotaHolder):
        flavors = [entry for group in policy.groups for entry in group.flavors]
        for entry in flavors:
            for resource, quota in entry.quotas.items():
                for name, amount in quota:
                    if amount is not None:
                        label = "nominalQuota" if name == "nominal" else to_camel(name)
                        where = f"{label} of {resource} on {entry.flavor}"
                        settings[where] = format_amount(resource, amount)
        settings["flavors"] = ", ".join(entry.flavor for entry in flavors) or "none"
    return settings


def _flattened(path: str, fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for field, value in fields.items():
        name = path + to_camel(field.removesuffix("_ms"))
        if isinstance(value, Model):
            yield from _flattened(f"{name}.", dict(value))
        elif isinstance(value, dict):
            yield from ((f"{name}[{key}]", str(each)) for key, each in value.items())
        elif isinstance(value, tuple) and value and isinstance(value[0], Model):
            for index, each in enumerate(value):
                yield from _flattened(f"{name}[{index}].", dict(each))
        elif value is not None and field.endswith("_ms"):
            is_time = field in ("from_ms", "to_ms", "until_ms")
            yield name, timestamp(value) if is_time else format_duration(value)
        elif isinstance(value, tuple):
            yield name, f"[{', '.join(value)}]"[:_LONGEST_VALUE]
        elif value is not None:
            yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _figure(decimal: str) -> str:
    return f"{float(decimal):,.6f}".rstrip("0").rstrip(".")


def _rounded(decimal: str) -> str:
    return _figure(f"{float(decimal):.2f}" if float(decimal) >= 1 else decimal)


def describe_spending(budget: Budget, hours: Mapping[str, str], cost: str | None) -> str:
    """What has been used, beside each of a budget's limits for which a figure is given."""
    parts = [
        f"{_rounded(hours[name])} of its {_figure(limit)} hours of {name}"
        for name, limit in budget.hours.items()
        if name in hours
    ]
    if budget.cost is not None and cost is not None:
        parts.append(f"a cost of {_rounded(cost)} of its {_figure(budget.cost)}")
    return f"{budget.scope} has used {' and '.join(parts)} this {budget.period.lower()}"


def describe_spent(fact: f.BudgetSpent) -> str:
    """With the limits alone, so that it stays true while running gangs use more."""
    budget = fact.budget
    limits = [f"{_figure(budget.hours[name])} hours of {name}" for name in fact.hours]
    if budget.cost is not None and fact.cost is not None:
        limits.append(f"a cost of {_figure(budget.cost)}")
    effect = "wait" if budget.when_spent == "Wait" else "run only on what is idle"
    return (
        f"Budget {fact.name} is spent: it allows {budget.scope} {' and '.join(limits)} a"
        f" {budget.period.lower()}, so new gangs {effect} until {timestamp(fact.until_ms)}"
    )


def describe_boost(fact: f.BoostChanged) -> str:
    subject, queue = f"QuotaBoost {fact.name}", f"ClusterQueue {fact.cluster_queue}"
    if not fact.extra:
        return f"{subject} is over, and adds nothing to {queue}"
    if fact.ended:
        kept = _amounts(fact.extra)
        return f"{subject} has ended; {queue} keeps {kept} until the gangs that hold it end"
    return f"{subject} adds {_amounts(fact.extra)} to {queue} until {timestamp(fact.until_ms)}"


def _amounts(charges: Iterable[Charge]) -> str:
    each = (f"{format_amount(c.resource, c.amount)} {c.resource} on {c.flavor}" for c in charges)
    return ", ".join(each)
