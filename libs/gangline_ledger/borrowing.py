"""Which running attempts hold the quota that their queue borrows.

A queue in a cohort borrows whatever it uses above its nominal quota. That excess is put down to its
newest attempts, and becomes their own, oldest first, as others end. So at every moment the loans of
a queue add up to exactly what it borrows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gangline_schemas.base import Model
from gangline_schemas.gangs import Charge

# A ClusterQueue, a flavor and a resource.
Key = tuple[str, str, str]


class Loan(NamedTuple):
    """An amount that one gang has borrowed since a time, and until one if it is over."""

    gang: str
    key: Key
    amount: int
    from_ms: int
    to_ms: int | None = None


class SavedBorrowing(Model):
    """A Borrowing as a snapshot stores it."""

    nominal: dict[str, tuple[Charge, ...]]
    loans: tuple[Loan, ...]


class Borrowing:
    """The loans of the attempts that are charged now."""

    def __init__(self) -> None:
        # Only the queues that are in a cohort.
        self._nominal: dict[str, dict[tuple[str, str], int]] = {}
        self._used: Counter[Key] = Counter()
        self._lent: Counter[Key] = Counter()
        # By gang, oldest first.
        self._open: defaultdict[Key, dict[str, Loan]] = defaultdict(dict)
        self._closed: dict[str, list[Loan]] = {}

    def set_quota(
        self,
        queue: str,
        nominal: Iterable[Charge] | None,
        holders: Iterable[tuple[str, Charge]],
        at_ms: int,
    ) -> None:
        """`nominal` is None for a queue that cannot borrow. `holders` are oldest first."""
        self._nominal.pop(queue, None)
        if nominal is not None:
            self._nominal[queue] = {(each.flavor, each.resource): each.amount for each in nominal}
        held: defaultdict[Key, dict[str, int]] = defaultdict(dict)
        for gang, charge in holders:
            held[queue, charge.flavor, charge.resource][gang] = charge.amount
        for key, amounts in held.items():
            self._used[key] = 0 if nominal is None else sum(amounts.values())
            self._repay(key, at_ms)
            loans, more = self._open[key], {}
            missing = self._excess(key) - self._lent[key]
            for gang in reversed(amounts) if missing else ():
                own = amounts[gang] - (loans[gang].amount if gang in loans else 0)
                more[gang] = min(own, missing)
                missing -= more[gang]
            for gang in reversed(more):
                self._lend(gang, key, more[gang], at_ms)
            self._open[key] = {gang: loans[gang] for gang in amounts if gang in loans}

    def charge(self, gang: str, queue: str, charges: Iterable[Charge], at_ms: int) -> None:
        for charge in charges if queue in self._nominal else ():
            key = queue, charge.flavor, charge.resource
            self._used[key] += charge.amount
            if charge.amount > 0:
                self._lend(gang, key, self._excess(key) - self._lent[key], at_ms)
            elif self._lent[key]:
                if loan := self._open[key].get(gang):
                    self._lend(gang, key, max(charge.amount, -loan.amount), at_ms)
                self._repay(key, at_ms)

    def loans_of(self, gang: str, queue: str, charges: Iterable[Charge]) -> Iterator[Loan]:
        """Those that are over, then those on what it still holds."""
        yield from self._closed.get(gang, ())
        for charge in charges if queue in self._nominal else ():
            if loan := self._open[queue, charge.flavor, charge.resource].get(gang):
                yield loan

    def forget(self, gang: str) -> None:
        self._closed.pop(gang, None)

    def _excess(self, key: Key) -> int:
        return max(0, self._used[key] - self._nominal.get(key[0], {}).get(key[1:], 0))

    def _repay(self, key: Key, at_ms: int) -> None:
        while (surplus := self._lent[key] - self._excess(key)) > 0:
            oldest = next(iter(self._open[key].values()))
            self._lend(oldest.gang, key, -min(surplus, oldest.amount), at_ms)

    def _lend(self, gang: str, key: Key, more: int, at_ms: int) -> None:
        if not more:
            return
        loans = self._open[key]
        old = loans.get(gang) or Loan(gang, key, 0, at_ms)
        if old.from_ms < at_ms:
            self._closed.setdefault(gang, []).append(old._replace(to_ms=at_ms))
        self._lent[key] += more
        if old.amount + more:
            loans[gang] = Loan(gang, key, old.amount + more, max(at_ms, old.from_ms))
        else:
            del loans[gang]

    def save(self) -> SavedBorrowing:
        nominal = {
            queue: tuple(Charge(flavor=f, resource=r, amount=n) for (f, r), n in quotas.items())
            for queue, quotas in sorted(self._nominal.items())
        }
        loans = [loan for gang in sorted(self._closed) for loan in self._closed[gang]]
        loans += (loan for key in sorted(self._open) for loan in self._open[key].values())
        return SavedBorrowing.model_construct(nominal=nominal, loans=tuple(loans))

    @classmethod
    def load(cls, saved: SavedBorrowing, held: Iterable[tuple[str, Charge]]) -> "Borrowing":
        """`held` is every running charge, with its queue."""
        self = cls()
        for queue, quotas in saved.nominal.items():
            self.set_quota(queue, quotas, (), 0)
        for queue, charge in held:
            if queue in self._nominal:
                self._used[queue, charge.flavor, charge.resource] += charge.amount
        for loan in saved.loans:
            if loan.to_ms is None:
                self._open[loan.key][loan.gang] = loan
                self._lent[loan.key] += loan.amount
            else:
                self._closed.setdefault(loan.gang, []).append(loan)
        return self
