"""The little that audit and usage must remember of the journal.

The ledger carries it, so every snapshot has it, and a reader that begins after trimming numbers
and prices facts as one that read everything. It folds alone too, without the ledger's gangs.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic import Field

from gangline_ledger.borrowing import Borrowing, SavedBorrowing
from gangline_ledger.spans import PriceHistory
from gangline_schemas import facts as f
from gangline_schemas.base import Model
from gangline_schemas.gangs import Charge, Ref
from gangline_schemas.policy import ClusterQueue, Flavor, Namespace, Policy, PriceCorrection

TAG = b"tally "
_PRICE_CHANGES_KEPT = 500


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
    # What its whole machines have beyond its charges, and when that last changed.
    unrequested: tuple[Charge, ...] = ()
    unrequested_ms: int = 0
    # What it has grown by and still holds, oldest first. Each is billed from its own time.
    grown: tuple[f.Billing, ...] = ()

    def settle(self, billing: f.Billing) -> tuple[list[f.Billing], tuple[f.Billing, ...]]:
        """What a bill returns, by when it was granted and the latest first; and `grown` after."""
        left = {(each.flavor, each.resource): each.amount for each in billing.charges}
        parts, kept = [], []
        for growth in reversed(self.grown):
            returned = []
            for charge in growth.charges:
                pair = charge.flavor, charge.resource
                if (amount := max(left.get(pair, 0), -charge.amount)) < 0:
                    left[pair] -= amount
                    returned.append(charge.evolve(amount=amount))
            since_ms = max(billing.since_ms, growth.at_ms)
            parts.append(billing.evolve(since_ms=since_ms, charges=tuple(returned)))
            if rest := summed((*growth.charges, *returned)):
                kept.append(growth.evolve(charges=rest))
        first = tuple(
            each.evolve(amount=left[each.flavor, each.resource]) for each in billing.charges
        )
        return [*parts, billing.evolve(charges=first)], tuple(reversed(kept))


class GpuCount(NamedTuple):
    """The latest count of the cluster's GPUs, its time, and the time of the first."""

    fact: f.GpusCounted
    since_ms: int
    first_ms: int


class Saved(Model):
    """A Tally as a snapshot stores it."""

    numbers: dict[str, int]
    holdings: dict[str, Holding]
    prices: dict[str, PriceHistory]
    labels: dict[str, dict[str, str]]
    corrections: dict[str, tuple[PriceCorrection, ...]] = Field(default_factory=dict)
    gpus: GpuCount | None = None
    quotas: dict[str, tuple[Charge, ...]] = Field(default_factory=dict)
    boosts: dict[str, f.BoostChanged] = Field(default_factory=dict)
    borrowing: SavedBorrowing | None = None


class _Policies(Model):
    policies: tuple[Policy, ...]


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
        # By flavor. Like prices, they outlive it.
        self.corrections: dict[str, tuple[PriceCorrection, ...]] = {}
        self.gpus: GpuCount | None = None
        self.borrowing = Borrowing()
        # The nominal quota of each queue that is in a cohort, and the boosts in force.
        self._quotas: dict[str, tuple[Charge, ...]] = {}
        self._boosts: dict[str, f.BoostChanged] = {}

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
        if billing.unrequested:
            holding = holding._replace(unrequested=billing.unrequested)
        self.holdings[fact.gang] = holding
        self.borrowing.charge(fact.gang, billing.cluster_queue, billing.charges, billing.at_ms)

    def _started(self, fact: f.GangStarted, now_ms: int) -> None:
        if holding := self.holdings.get(fact.gang):
            self.holdings[fact.gang] = holding._replace(started_ms=fact.started_ms)

    def _reshaped(self, fact: f.GangReshaped, now_ms: int) -> None:
        if holding := self.holdings.get(fact.gang):
            billing = fact.billing
            self.borrowing.charge(fact.gang, billing.cluster_queue, billing.charges, billing.at_ms)
            grew = not fact.added and any(charge.amount > 0 for charge in billing.charges)
            self.holdings[fact.gang] = holding._replace(
                charges=summed(holding.charges + fact.billing.charges),
                regained=(*holding.regained, fact.billing) if grew else holding.regained,
                grown=(*holding.grown, billing) if fact.added else holding.settle(billing)[1],
                unrequested=billing.unrequested or (),
                unrequested_ms=max(holding.unrequested_ms, billing.at_ms),
            )

    def _released(self, fact: f.GangReleased, now_ms: int) -> None:
        billing = fact.billing
        self.borrowing.charge(fact.gang, billing.cluster_queue, billing.charges, billing.at_ms)
        self.borrowing.forget(fact.gang)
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
        elif fact.kind == "ClusterQueue":
            self._set_quota(fact.name, fact.new, now_ms)
        elif isinstance(fact.new, Flavor):
            self.corrections.pop(fact.name, None)
            if fact.new.price_corrections:
                self.corrections[fact.name] = fact.new.price_corrections
            history = self.prices.get(fact.name, ())
            if not history or history[-1][1] != fact.new.hourly_prices:
                change = now_ms, fact.new.hourly_prices
                self.prices[fact.name] = (*history[-_PRICE_CHANGES_KEPT:], change)

    def _set_quota(self, name: str, queue: Policy | None, now_ms: int) -> None:
        could_borrow = self._quotas.pop(name, None) is not None
        if isinstance(queue, ClusterQueue) and queue.cohort:
            self._quotas[name] = tuple(
                Charge(flavor=entry.flavor, resource=resource, amount=quota.nominal)
                for group in queue.groups
                for entry in group.flavors
                for resource, quota in entry.quotas.items()
            )
        if could_borrow or name in self._quotas:
            self._share_out_loans(name, now_ms)

    def _boost_changed(self, fact: f.BoostChanged, now_ms: int) -> None:
        old = self._boosts.pop(fact.name, fact)
        if fact.extra:
            self._boosts[fact.name] = fact
        for queue in sorted({old.cluster_queue, fact.cluster_queue} & self._quotas.keys()):
            self._share_out_loans(queue, now_ms)

    def _share_out_loans(self, queue: str, now_ms: int) -> None:
        extra = (c for b in self._boosts.values() if b.cluster_queue == queue for c in b.extra)
        nominal = summed((*self._quotas[queue], *extra)) if queue in self._quotas else None
        holdings = self.holdings.items()
        ours = sorted(
            (h.admission.at_ms, uid) for uid, h in holdings if h.admission.cluster_queue == queue
        )
        holders = ((uid, charge) for _, uid in ours for charge in self.holdings[uid].charges)
        self.borrowing.set_quota(queue, nominal, holders, now_ms)

    def _gpus_counted(self, fact: f.GpusCounted, now_ms: int) -> None:
        self.gpus = GpuCount(fact, now_ms, self.gpus.first_ms if self.gpus else now_ms)

    def save(self) -> Saved:
        return Saved.model_construct(
            numbers=dict(sorted(self.numbers.items())),
            holdings=dict(sorted(self.holdings.items())),
            prices=dict(sorted(self.prices.items())),
            labels=dict(sorted(self.labels.items())),
            corrections=dict(sorted(self.corrections.items())),
            gpus=self.gpus,
            quotas=dict(sorted(self._quotas.items())),
            boosts=dict(sorted(self._boosts.items())),
            borrowing=self.borrowing.save(),
        )

    @classmethod
    def load(cls, lines: Iterable[bytes]) -> "Tally":
        """From a snapshot's lines, of which it reads only as far as its own."""
        tally, lines = cls(), iter(lines)
        if (line := next((line for line in lines if line.startswith(TAG)), None)) is None:
            return tally
        saved = Saved.model_validate_json(line.removeprefix(TAG))
        tally.numbers, tally.holdings = saved.numbers, saved.holdings
        tally.prices, tally.labels = saved.prices, saved.labels
        tally.corrections, tally.gpus = saved.corrections, saved.gpus
        tally._quotas, tally._boosts = saved.quotas, saved.boosts
        if saved.borrowing:
            holdings = saved.holdings.values()
            held = ((h.admission.cluster_queue, each) for h in holdings for each in h.charges)
            tally.borrowing = Borrowing.load(saved.borrowing, held)
            return tally
        # Release 0.1.0 kept the quotas only among the ledger's policies, on the next line.
        for policy in _Policies.model_validate_json(next(lines).partition(b" ")[2]).policies:
            if isinstance(policy, ClusterQueue):
                tally._set_quota(policy.name, policy, 0)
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
    f.BoostChanged: Tally._boost_changed,
    f.GpusCounted: Tally._gpus_counted,
}
