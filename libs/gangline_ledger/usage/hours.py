"""Adding up usage. Sums are whole numbers and fractions, rounded once, when they are shown."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from gangline_ledger.policy_wording import timestamp
from gangline_schemas.totals import Span, UsageLine

_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_PLACES = 6


def unit_of(resource: str) -> tuple[str, int]:
    """What hours and prices count, and how much of the resource's amount that is."""
    if resource == "cpu":
        return "core", 1000
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return "GiB", 2**30
    return "unit", 1


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or "/mig-" in resource


def day_of(at_ms: int) -> str:
    return timestamp(at_ms)[:10]


def by_day(span: Span, since_ms: int = 0, until_ms: int | None = None) -> Iterator[tuple[str, int]]:
    """Each UTC day that a span touches within a period, with amount times milliseconds."""
    from_ms = max(span.from_ms, since_ms)
    end_ms = span.to_ms if until_ms is None else min(span.to_ms, until_ms)
    while from_ms < end_ms:
        to_ms = min(end_ms, (from_ms // _DAY_MS + 1) * _DAY_MS)
        yield day_of(from_ms), span.amount * (to_ms - from_ms)
        from_ms = to_ms


def hours(resource: str, amount_ms: int) -> Fraction:
    return Fraction(amount_ms, unit_of(resource)[1] * _HOUR_MS)


def decimal(value: Fraction) -> str:
    whole, part = divmod(round(abs(value) * 10**_PLACES), 10**_PLACES)
    return f"{'-' if value < 0 else ''}{whole}.{part:0{_PLACES}}"


@dataclass
class Sum:
    """Of one resource: by hourly price, amount times milliseconds held and lost."""

    resource: str
    by_price: dict[str | None, tuple[int, int]] = field(default_factory=dict)
    # Amount times milliseconds that may have been held unseen.
    unknown: int = 0
    # The parts of what was held that were above nominal quota, and idle on whole machines.
    borrowed: int = 0
    unrequested: int = 0

    def add(self, price: str | None, held: int, lost: int) -> None:
        held_before, lost_before = self.by_price.get(price, (0, 0))
        self.by_price[price] = held_before + held, lost_before + lost

    @property
    def hours(self) -> Fraction:
        return hours(self.resource, sum(held for held, _ in self.by_price.values()))

    @property
    def lost_hours(self) -> Fraction:
        return hours(self.resource, sum(lost for _, lost in self.by_price.values()))

    @property
    def cost(self) -> Fraction | None:
        priced = ((price, held) for price, (held, _) in self.by_price.items() if price)
        costs = [Fraction(price) * hours(self.resource, held) for price, held in priced]
        return sum(costs, Fraction()) if costs else None


def merged(
    lines: Iterable[UsageLine], more: Iterable[tuple[Span, int, bool]]
) -> tuple[UsageLine, ...]:
    """Lines with more added: each a span, its amount times milliseconds, and whether lost."""
    entries = [(x.flavor, x.resource, x.hourly_price, x.amount_ms, x.lost_amount_ms) for x in lines]
    entries += [(s.flavor, s.resource, s.hourly_price, held, held * lost) for s, held, lost in more]
    sums: dict[tuple[str, str, str], Sum] = {}
    for flavor, resource, price, held, lost in entries:
        sums.setdefault((flavor, resource, price or ""), Sum(resource)).add(price, held, lost)
    return tuple(
        UsageLine(
            flavor=flavor,
            resource=resource,
            hourly_price=price,
            amount_ms=held,
            lost_amount_ms=lost,
            hours=decimal(total.hours),
            lost_hours=decimal(total.lost_hours),
            cost=None if total.cost is None else decimal(total.cost),
        )
        for (flavor, resource, _), total in sorted(sums.items())
        for price, (held, lost) in total.by_price.items()
    )
