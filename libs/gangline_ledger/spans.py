"""Charges over time as priced spans, and the corrections of those prices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from gangline_schemas.gangs import Charge
from gangline_schemas.policy import PriceCorrection
from gangline_schemas.totals import Span

# From when each set of prices held. The first also covers all earlier time.
PriceHistory = tuple[tuple[int, dict[str, str]], ...]


def priced(
    prices: Mapping[str, PriceHistory],
    charges: Iterable[Charge],
    since_ms: int,
    until_ms: int,
    sign: int = 1,
) -> Iterator[Span]:
    """Each charge through a period, cut where its flavor's prices changed."""
    for charge in charges:
        (_, first), *later = prices.get(charge.flavor) or ((0, {}),)
        periods = [(since_ms, first), *later, (until_ms, {})]
        for (begin_ms, in_force), (end_ms, _) in pairwise(periods):
            from_ms, to_ms = max(begin_ms, since_ms), min(end_ms, until_ms)
            if from_ms < to_ms:
                yield Span(
                    flavor=charge.flavor,
                    resource=charge.resource,
                    amount=sign * charge.amount,
                    from_ms=from_ms,
                    to_ms=to_ms,
                    hourly_price=in_force.get(charge.resource),
                )


def corrected(span: Span, corrections: Sequence[PriceCorrection]) -> Iterator[Span]:
    """A span at its corrected prices. Where corrections overlap, the later one counts."""
    for index in reversed(range(len(corrections))):
        fix = corrections[index]
        from_ms, to_ms = max(span.from_ms, fix.from_ms), min(span.to_ms, fix.to_ms)
        if from_ms < to_ms and (price := fix.hourly_prices.get(span.resource)):
            yield span.evolve(from_ms=from_ms, to_ms=to_ms, hourly_price=price)
            for rest in (span.evolve(to_ms=from_ms), span.evolve(from_ms=to_ms)):
                if rest.from_ms < rest.to_ms:
                    yield from corrected(rest, corrections[:index])
            return
    yield span
