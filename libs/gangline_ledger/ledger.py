"""Every gang's state and the policy in force, folded from the journal's facts alone."""

from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic import Field, TypeAdapter

from gangline_ledger import lifecycle, tally
from gangline_ledger.allowances import Allowances, Standing
from gangline_ledger.backoffs import Backoff, Backoffs
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.policies import Policies
from gangline_ledger.shares import SavedShares, Shares
from gangline_ledger.usage.spending import SavedSpending, Spending
from gangline_schemas import facts as f
from gangline_schemas.base import Model
from gangline_schemas.journal import Step
from gangline_schemas.policy import Flavor, Policy

_GANG = TypeAdapter(Gang)
_Spends = f.GangStarted | f.GangAdopted | f.GangReshaped | f.GangReleased


class _Rest(Model):
    admissions: int
    policies: tuple[Policy, ...]
    refused: tuple[tuple[str, str, str], ...]
    set_aside: dict[str, f.RecordsSetAside] = Field(default_factory=dict)
    backoffs: dict[str, Backoff] | None = None
    allowances: tuple[Standing, ...] | None = None
    spending: SavedSpending | None = None
    shares: SavedShares | None = None


class Ledger:
    """Every gang's state and the policy in force, after some step of the journal."""

    def __init__(self) -> None:
        self.gangs: dict[str, Gang] = {}
        self.policies = Policies()
        self.backoffs = Backoffs()
        self.admissions = 0
        self.tally = tally.Tally()
        self.spending = Spending()
        self.shares = Shares(self.policies)
        # By topic, the latest record set aside, with the count of all of them.
        self.set_aside: dict[str, f.RecordsSetAside] = {}

    def fold(self, step: Step) -> None:
        for fact in step.facts:
            self.apply(fact, step.time_ms)

    def apply(self, fact: f.Fact, now_ms: int) -> None:
        match fact:
            case f.PolicyChanged():
                sharing = self.policies.settings.usage_sharing
                self.policies.put(fact.kind, fact.name, fact.new)
                self.shares.reconfigure(sharing, self.gangs.values(), now_ms)
                if isinstance(fact.new, Flavor):
                    self.spending.reprice(fact.name, fact.new.hourly_prices, now_ms)
            case f.BudgetSpent() | f.BudgetOpened() | f.BoostChanged():
                self.policies.allowances.apply(fact)
            case f.GpusCounted():
                pass
            case f.PolicyRefused():
                self.policies.refused[fact.kind, fact.name] = fact.problem
            case f.RecordsSetAside():
                earlier = self.set_aside.get(fact.topic)
                count = fact.count + (earlier.count if earlier else 0)
                self.set_aside[fact.topic] = fact.evolve(count=count)
            case f.GangQueued() if fact.gang not in self.gangs:
                self.gangs[fact.gang] = self.backoffs.inherited_by(lifecycle.begin(fact, now_ms))
            case _:
                self._advance(fact, now_ms)
        if isinstance(fact, _Spends):
            before = self.tally.holdings.get(fact.gang)
            self.tally.apply(fact, now_ms)
            self._spend(before, self.tally.holdings.get(fact.gang), fact, now_ms)
        else:
            self.tally.apply(fact, now_ms)

    def _spend(
        self, before: tally.Holding | None, after: tally.Holding | None, fact: _Spends, now_ms: int
    ) -> None:
        holding = after or before
        if holding is None or holding.started_ms is None or holding.admission.unrequested is None:
            return
        if isinstance(fact, f.GangStarted | f.GangAdopted):
            since_ms, change = holding.started_ms, holding.charges + holding.unrequested
        else:
            since_ms, change = fact.billing.at_ms, fact.billing.charges
            change += after.unrequested if after else ()
            change += (
                tuple(c.evolve(amount=-c.amount) for c in before.unrequested) if before else ()
            )
        self.spending.charge(holding.admission, change, self.tally.prices, since_ms, now_ms)

    def _advance(self, fact: f.AnyGangFact, now_ms: int) -> None:
        if fact.gang not in self.gangs:
            raise lifecycle.ImpossibleFact(f"{fact.type} names {fact.ref}, which is not queued")
        self.admissions += isinstance(fact, f.GangAdmitted | f.GangAdopted)
        readiness = self.policies.settings.readiness
        old = self.gangs[fact.gang]
        if old.request.spec.owner:
            old = self._share_backoff(old, fact, now_ms)
        gang = lifecycle.advance(old, fact, now_ms, self.admissions, readiness)
        self.shares.follow(old, gang, now_ms)
        if gang is None:
            del self.gangs[fact.gang]
        else:
            self.gangs[fact.gang] = gang

    def _share_backoff(self, gang: Gang, fact: f.AnyGangFact, now_ms: int) -> Gang:
        """Keep the backoff of a pod's owner up to date, before the fact is applied to the pod."""
        readiness = self.policies.settings.readiness
        match fact:
            case f.GangDeferred() | f.GangAdmitted():
                return self.backoffs.inherited_by(gang)
            case f.GangStopped():
                cause = fact.cause
            # The stop deletes the pod, which may be gone before the stop is seen on it.
            case f.GangEnded() if gang.cause and (gang.proposed or gang.phase is Phase.STOPPING):
                cause = gang.cause
            case f.GangReady() | f.GangReactivated():
                self.backoffs.clear(gang)
                return gang
            case _:
                return gang
        self.backoffs.note_failure(lifecycle.stopped(gang, cause, now_ms, readiness), now_ms)
        return gang

    def dump(self) -> Iterator[bytes]:
        """Tagged lines for a snapshot. The state is captured now, and encoded as it is read."""
        rest = _Rest(
            admissions=self.admissions,
            policies=tuple(self.policies),
            refused=tuple((*key, why) for key, why in sorted(self.policies.refused.items())),
            set_aside=dict(sorted(self.set_aside.items())),
            backoffs=dict(sorted(self.backoffs.by_owner.items())) or None,
            allowances=tuple(self.policies.allowances) or None,
            spending=self.spending.save(),
            shares=self.shares.save(),
        )
        gangs = [self.gangs[uid] for uid in sorted(self.gangs)]
        parts = (tally.TAG, self.tally.save()), (b"ledger ", rest)
        lines = (b"gang " + _GANG.dump_json(gang, exclude_none=True) for gang in gangs)
        return chain((tag + part.encode() for tag, part in parts), lines)

    @classmethod
    def load(cls, lines: Iterable[bytes]) -> "Ledger":
        ledger, tally_line = cls(), b""
        for line in lines:
            tag, _, data = line.partition(b" ")
            if tag == b"gang":
                gang = _GANG.validate_json(data)
                ledger.gangs[gang.uid] = gang
            elif line.startswith(tally.TAG):
                tally_line = line
            elif tag == b"ledger":
                rest = _Rest.model_validate_json(data)
                ledger.admissions, ledger.set_aside = rest.admissions, dict(rest.set_aside)
                ledger.tally = tally.Tally.load([tally_line, line])
                ledger.backoffs = Backoffs(rest.backoffs)
                ledger.policies.allowances = Allowances(rest.allowances or ())
                ledger.spending = Spending(rest.spending)
                ledger.shares = Shares(ledger.policies, rest.shares)
                for policy in rest.policies:
                    ledger.policies.put(policy.kind, policy.name, policy)
                ledger.policies.refused = {(kind, name): why for kind, name, why in rest.refused}
        return ledger
