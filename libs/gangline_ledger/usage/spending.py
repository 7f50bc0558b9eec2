"""What each ClusterQueue and project has used in this week and this month, as it is billed.

Between two facts use grows at a fixed rate, so each total is kept as `base + rate * time`. A start
or an end that is learnt late moves the base back to when it really was. Reading costs nothing for
each running gang, and nothing has to be written as time passes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from gangline_ledger.spans import PriceHistory
from gangline_ledger.usage.hours import hours
from gangline_schemas.base import Model
from gangline_schemas.facts import Billing
from gangline_schemas.gangs import Charge
from gangline_schemas.policy import Period

_DAY_MS = 86_400_000

# A flavor, a resource and an hourly price, which is empty if there was none.
_Item = tuple[str, str, str]


def period_of(period: Period, at_ms: int) -> tuple[int, int]:
    """The start and the end of a UTC month, or of a week that begins on Monday."""
    return _period_of_day(period, at_ms // _DAY_MS)


@lru_cache(maxsize=8)
def _period_of_day(period: Period, number: int) -> tuple[int, int]:
    day = datetime.fromtimestamp(number * 86_400, UTC)
    if period == "Week":
        start = day - timedelta(days=day.weekday())
        end = start + timedelta(days=7)
    else:
        start = day.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp()) * 1000, int(end.timestamp()) * 1000


def scopes_of(cluster_queue: str | None, project: str) -> tuple[str, str]:
    """The two accounts that a gang is counted in, named as `Budget.scope` names them."""
    return f"ClusterQueue {cluster_queue}", f"project {project}"


class Total(NamedTuple):
    """Hours or cost so far, and how fast that grows."""

    used: Fraction = Fraction()
    per_ms: Fraction = Fraction()


@dataclass(slots=True)
class _Line:
    rate: int = 0
    week_base: int = 0
    month_base: int = 0


class SavedSpending(Model):
    """A Spending as a snapshot stores it."""

    week_ms: int
    month_ms: int
    lines: dict[str, tuple[tuple[str, str, str, int, int, int], ...]]


class Spending:
    """The running totals that budgets are checked against."""

    def __init__(self, saved: SavedSpending | None = None) -> None:
        # The starts of the periods that the bases belong to.
        self._week_ms, self._month_ms = (saved.week_ms, saved.month_ms) if saved else (0, 0)
        self._lines: dict[str, dict[_Item, _Line]] = {
            scope: {line[:3]: _Line(*line[3:]) for line in lines}
            for scope, lines in (saved.lines.items() if saved else ())
        }
        # The scopes whose rate has changed. The scheduler empties it.
        self.changed: set[str] = set()

    def charge(
        self,
        who: Billing,
        charges: Iterable[Charge],
        prices: Mapping[str, PriceHistory],
        since_ms: int,
        now_ms: int,
    ) -> None:
        """From `since_ms` on these are held too, or with negative amounts no longer."""
        self._turn_to(now_ms)
        scopes = scopes_of(who.cluster_queue, who.project)
        self.changed.update(scopes)
        for charge in charges:
            history = prices.get(charge.flavor)
            price = history[-1][1].get(charge.resource, "") if history else ""
            for scope in scopes:
                self._add(scope, (charge.flavor, charge.resource, price), charge.amount, since_ms)

    def reprice(self, flavor: str, prices: Mapping[str, str], now_ms: int) -> None:
        self._turn_to(now_ms)
        for scope, lines in self._lines.items():
            for item, rate in [(i, line.rate) for i, line in lines.items() if i[0] == flavor]:
                if rate:
                    self._add(scope, item, -rate, now_ms)
                    self._add(scope, (flavor, item[1], prices.get(item[1], "")), rate, now_ms)
                    self.changed.add(scope)

    def totals(self, scope: str, period: Period, at_ms: int) -> tuple[dict[str, Total], Total]:
        """The hours of each resource, and the cost of all of them."""
        start_ms, _ = period_of(period, at_ms)
        current = start_ms <= (self._week_ms if period == "Week" else self._month_ms)
        by_resource: dict[str, Total] = {}
        cost = Total()
        for (_, resource, price), line in self._lines.get(scope, {}).items():
            base = line.week_base if period == "Week" else line.month_base
            held = (base if current else -line.rate * start_ms) + line.rate * at_ms
            used, rate = hours(resource, held), hours(resource, line.rate)
            before = by_resource.get(resource, Total())
            by_resource[resource] = Total(before.used + used, before.per_ms + rate)
            if price:
                each = Fraction(price)
                cost = Total(cost.used + each * used, cost.per_ms + each * rate)
        return by_resource, cost

    def _add(self, scope: str, item: _Item, amount: int, since_ms: int) -> None:
        lines = self._lines.setdefault(scope, {})
        line = lines.get(item) or lines.setdefault(item, _Line())
        line.rate += amount
        line.week_base -= amount * max(since_ms, self._week_ms)
        line.month_base -= amount * max(since_ms, self._month_ms)

    def _turn_to(self, now_ms: int) -> None:
        week_ms, month_ms = period_of("Week", now_ms)[0], period_of("Month", now_ms)[0]
        if week_ms <= self._week_ms and month_ms <= self._month_ms:
            return
        for scope, lines in list(self._lines.items()):
            for item, line in list(lines.items()):
                if week_ms > self._week_ms:
                    line.week_base = -line.rate * week_ms
                if month_ms > self._month_ms:
                    line.month_base = -line.rate * month_ms
                if line == _Line():
                    del lines[item]
            if not lines:
                del self._lines[scope]
        self._week_ms, self._month_ms = week_ms, month_ms

    def save(self) -> SavedSpending | None:
        lines = {
            scope: tuple((*i, x.rate, x.week_base, x.month_base) for i, x in sorted(lines.items()))
            for scope, lines in sorted(self._lines.items())
        }
        periods = {"week_ms": self._week_ms, "month_ms": self._month_ms}
        return SavedSpending(**periods, lines=lines) if lines else None
