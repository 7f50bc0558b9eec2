"""The little that audit and usage must remember of the journal.

The ledger carries it, so every snapshot has it, and a reader that begins after trimming numbers
and prices facts as one that read everything. It folds alone too, without the ledger's gangs.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gangline_schemas import facts as f
from gangline_schemas.base import Model
from gangline_schemas.gangs import Charge, Ref
from gangline_schemas.policy import Flavor, Namespace

TAG = b"tally "
_PRICE_CHANGES_KEPT = 500

# From when each set of prices held. The first also covers all earlier time.
PriceHistory = tuple[tuple[int, dict[str, str]], ...]


class Holding(NamedTuple):
    """An attempt that is charged."""

    ref: Ref
    attempt: int
    admission: f.Billing
    charges: tuple[Charge, ...]
    started_ms: int | None
    # What it took back after returning it, as when a workload restarts its finished pods.
    regained: tuple[f.Billing, ...] = ()
    ended: bool = False


class Saved(Model):
    """A Tally as a snapshot stores it."""

    numbers: dict[str, int]
    holdings: dict[str, Holding]
    prices: dict[str, PriceHistory]
    labels: dict[str, dict[str, str]]


def key_of(fact: f.Fact) -> str:
    if isinstance(fact, f.GangFact):
        return fact.gang
    if isinstance(fact, f.RecordsSetAside):
        return f"Topic/{fact.topic}"
    return f"{fact.kind}/{fact.name}"


def summed(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    amounts: dict[tuple[str, str], int] = {}
    for charge in charges:
        pair = charge.flavor, charge.resource
        amounts[pair] = amounts.get(pair, 0) + charge.amount
    return tuple(
        Charge(flavor=flavor, resource=resource, amount=amount)
        for (flavor, resource), amount in sorted(amounts.items())
        if amount
    )


class Tally:
    """The running attempts, prices and labels that usage rows are made from."""

    def __init__(self) -> None:
        # By audit key, how many facts it has had.
        self.numbers: dict[str, int] = {}
        self.holdings: dict[str, Holding] = {}
        self.prices: dict[str, PriceHistory] = {}
        self.labels: dict[str, dict[str, str]] = {}

    def apply(self, fact: f.Fact, now_ms: int) -> int:
        """Returns the fact's number among those of its key."""
        key = key_of(fact)
        number = self.numbers[key] = self.numbers.get(key, 0) + 1
        if follow := _FOLLOWERS.get(type(fact)):
            follow(self, fact, now_ms)
        return number

    def _charged(self, fact: f.GangAdmitted | f.GangAdopted, now_ms: int) -> None:
        billing = fact.billing
        started_ms = billing.since_ms if isinstance(fact, f.GangAdopted) else None
        holding = Holding(fact.ref, fact.attempt, billing, billing.charges, started_ms)
        self.holdings[fact.gang] = holding

    def _started(self, fact: f.GangStarted, now_ms: int) -> None:
        if holding := self.holdings.get(fact.gang):
            self.holdings[fact.gang] = holding._replace(started_ms=fact.started_ms)

    def _reshaped(self, fact: f.GangReshaped, now_ms: int) -> None:
        if holding := self.holdings.get(fact.gang):
            grew = any(charge.amount > 0 for charge in fact.billing.charges)
            self.holdings[fact.gang] = holding._replace(
                charges=summed(holding.charges + fact.billing.charges),
                regained=(*holding.regained, fact.billing) if grew else holding.regained,
            )

    def _released(self, fact: f.GangReleased, now_ms: int) -> None:
        if (holding := self.holdings.pop(fact.gang, None)) and holding.ended:
            del self.numbers[fact.gang]

    def _ended(self, fact: f.GangEnded, now_ms: int) -> None:
        if holding := self.holdings.get(fact.gang):
            self.holdings[fact.gang] = holding._replace(ended=True)
        else:
            del self.numbers[fact.gang]

    def _policy_changed(self, fact: f.PolicyChanged, now_ms: int) -> None:
        if isinstance(fact.new, Namespace):
            self.labels[fact.name] = fact.new.labels
        elif isinstance(fact.old, Namespace):
            self.labels.pop(fact.name, None)
        elif isinstance(fact.new, Flavor):
            history = self.prices.get(fact.name, ())
            if not history or history[-1][1] != fact.new.hourly_prices:
                change = now_ms, fact.new.hourly_prices
                self.prices[fact.name] = (*history[-_PRICE_CHANGES_KEPT:], change)

    def save(self) -> Saved:
        return Saved.model_construct(
            numbers=dict(sorted(self.numbers.items())),
            holdings=dict(sorted(self.holdings.items())),
            prices=dict(sorted(self.prices.items())),
            labels=dict(sorted(self.labels.items())),
        )

    @classmethod
    def load(cls, lines: Iterable[bytes]) -> "Tally":
        """From a snapshot's lines, of which it reads only as far as its own."""
        tally = cls()
        if line := next((line for line in lines if line.startswith(TAG)), None):
            saved = Saved.model_validate_json(line.removeprefix(TAG))
            tally.numbers, tally.holdings = saved.numbers, saved.holdings
            tally.prices, tally.labels = saved.prices, saved.labels
        return tally


# A table and not a `match`, since every fact of every step passes through it.
_FOLLOWERS: dict[type[Model], Callable[[Tally, Any, int], None]] = {
    f.GangAdmitted: Tally._charged,
    f.GangAdopted: Tally._charged,
    f.GangStarted: Tally._started,
    f.GangReshaped: Tally._reshaped,
    f.GangReleased: Tally._released,
    f.GangEnded: Tally._ended,
    f.PolicyChanged: Tally._policy_changed,
}
