"""The recent usage of each LocalQueue and of each of its users, for admission fair sharing.

Usage moves towards what is held, by half of the difference in each half-life. Kueue samples that
curve. Here it is worked out when what is held changes and when it is read, so it is exact and
needs no writes. Each admission also adds Kueue's entry penalty, which is one sampling interval of
what the gang holds, so that a burst from one queue counts before any time has passed.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gangline_ledger.charges import usage_of
from gangline_ledger.gang import Gang
from gangline_ledger.policies import Policies
from gangline_schemas.base import Amounts, Model
from gangline_schemas.policy import ClusterQueue, UsageSharing

# An account that has held nothing for this long has a billionth of its usage left.
_HALF_LIVES_KEPT = 30


class Account(NamedTuple):
    """Usage at one time, and what has been held since."""

    at_ms: int
    usage: dict[str, float]
    held: Amounts

    def usage_at(self, at_ms: int, half_life_ms: int) -> dict[str, float]:
        rate = _rate(max(0, at_ms - self.at_ms), half_life_ms)
        return {r: (1 - rate) * n + rate * self.held.get(r, 0) for r, n in self.usage.items()}


def _rate(elapsed_ms: int, half_life_ms: int) -> float:
    return float(1 - 0.5 ** (elapsed_ms / half_life_ms)) if half_life_ms else 0


def accounts_of(gang: Gang) -> tuple[str, str]:
    """The names of its LocalQueue's account, and of its user's there."""
    queue = f"{gang.ref.namespace}/{gang.request.spec.queue}"
    return queue, f"{queue}/{gang.request.spec.user}"


class SavedShares(Model):
    """Shares as a snapshot stores them."""

    accounts: dict[str, Account]
    swept_ms: int


class Shares:
    """The accounts, which are kept only while `admissionFairSharing` is configured."""

    def __init__(self, policies: Policies, saved: SavedShares | None = None) -> None:
        self._policies = policies
        self.accounts = saved.accounts if saved else {}
        self._swept_ms = saved.swept_ms if saved else 0

    def score(self, name: str, at_ms: int) -> float:
        """An account's usage, weighted by resource. As in Kueue, cpu counts in cores."""
        sharing, account = self._policies.settings.usage_sharing, self.accounts.get(name)
        if sharing is None or account is None:
            return 0
        return sum(
            sharing.weights.get(resource, 1) * (amount / 1000 if resource == "cpu" else amount)
            for resource, amount in sorted(account.usage_at(at_ms, sharing.half_life_ms).items())
        )

    def follow(self, old: Gang, new: Gang | None, now_ms: int) -> None:
        sharing = self._policies.settings.usage_sharing
        if sharing is None or (new and new.slices is old.slices):
            return
        self._hold(old, -1, 0, sharing, now_ms)
        if new:
            queue = self._policies.get(ClusterQueue, new.cluster_queue)
            enters = old.grant is None and queue is not None and queue.by_usage
            penalty = _rate(sharing.interval_ms, sharing.half_life_ms) if enters else 0
            self._hold(new, 1, penalty, sharing, now_ms)
        if (oldest_ms := now_ms - _HALF_LIVES_KEPT * sharing.half_life_ms) > self._swept_ms:
            accounts, self._swept_ms = self.accounts.items(), now_ms
            self.accounts = {name: a for name, a in accounts if a.held or a.at_ms > oldest_ms}

    def reconfigure(self, old: UsageSharing | None, gangs: Iterable[Gang], now_ms: int) -> None:
        """The time so far counts under the old settings."""
        if (sharing := self._policies.settings.usage_sharing) == old:
            return
        if sharing is None or old is None or not sharing.half_life_ms:
            self.accounts, self._swept_ms = {}, 0
            for gang in gangs if sharing else ():
                assert sharing
                self._hold(gang, 1, 0, sharing, now_ms)
            return
        for name, account in self.accounts.items():
            usage = account.usage_at(now_ms, old.half_life_ms)
            self.accounts[name] = Account(now_ms, usage, account.held)

    def _hold(
        self, gang: Gang, sign: int, penalty: float, sharing: UsageSharing, now_ms: int
    ) -> None:
        charges = usage_of(gang.slices)
        for name in accounts_of(gang) if charges else ():
            account = self.accounts.get(name) or Account(now_ms, {}, {})
            usage, held = account.usage_at(now_ms, sharing.half_life_ms), dict(account.held)
            for (_, resource), amount in charges.items():
                usage[resource] = usage.get(resource, 0) + penalty * amount
                held[resource] = held.get(resource, 0) + sign * amount
            held = {resource: amount for resource, amount in sorted(held.items()) if amount}
            self.accounts[name] = Account(now_ms, dict(sorted(usage.items())), held)

    def save(self) -> SavedShares | None:
        if self._policies.settings.usage_sharing is None:
            return None
        return SavedShares(accounts=dict(sorted(self.accounts.items())), swept_ms=self._swept_ms)
