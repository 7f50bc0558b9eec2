"""The deadlines that have yet to be reported, soonest first."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from sortedcontainers import SortedList

from gangline_ledger.deadlines import TIMEOUTS, backoff_ms, deadlines
from gangline_ledger.gang import Gang
from gangline_ledger.policies import Policies
from gangline_ledger.tally import key_of
from gangline_schemas.facts import AllowanceFact, GangFact, GangQueued, PolicyChanged
from gangline_schemas.inputs import Due, Timer
from gangline_schemas.journal import Step

# When, whose, which attempt and which timer.
Item = tuple[int, str, int, Timer]


class Gangs(Protocol):
    """As much of a ledger as deadlines follow from."""

    @property
    def gangs(self) -> Mapping[str, Gang]: ...
    @property
    def policies(self) -> Policies: ...


class Agenda:
    """A heap of every gang's deadlines, kept up with the journal."""

    def __init__(self, ledger: Gangs) -> None:
        self.ledger = ledger
        self._unreported: SortedList[Item] = SortedList()
        self._standing: dict[str, set[Item]] = {}
        for uid in ledger.gangs:
            self._update(uid)
        for key in ledger.policies.allowances.deadlines():
            self._update(key)

    def notice(self, step: Step) -> None:
        """Call it once the ledger has taken the step."""
        for fact in step.facts:
            if isinstance(fact, GangQueued):
                # If it was let go earlier in this step, admission has forgotten what we reported.
                self._forget(fact.gang)
        uids = {fact.gang for fact in step.facts if isinstance(fact, GangFact)}
        uids |= {key_of(fact) for fact in step.facts if isinstance(fact, AllowanceFact)}
        changed = {fact.kind for fact in step.facts if isinstance(fact, PolicyChanged)}
        if changed & {"Configuration", "ClusterQueue", "AdmissionCheck"}:
            uids |= self.ledger.gangs.keys()
        for uid in uids:
            self._update(uid)

    def next_ms(self) -> int | None:
        return self._unreported[0][0] if self._unreported else None

    def take_due(self, now_ms: int) -> Iterator[Due]:
        readiness = self.ledger.policies.settings.readiness
        while self._unreported and self._unreported[0][0] <= now_ms:
            at_ms, uid, attempt, timer = self._unreported.pop(0)
            gang = self.ledger.gangs.get(uid) if timer in TIMEOUTS else None
            wait_ms = backoff_ms(gang, readiness) if gang else None
            yield Due(gang=uid, attempt=attempt, timer=timer, at_ms=at_ms, backoff_ms=wait_ms)

    def _forget(self, uid: str) -> None:
        for item in self._standing.pop(uid, ()):
            self._unreported.discard(item)

    def _update(self, uid: str) -> None:
        old, new = self._standing.pop(uid, set()), set[Item]()
        if gang := self.ledger.gangs.get(uid):
            standing = deadlines(gang, self.ledger.policies)
            new = {(at_ms, uid, gang.attempt, timer) for timer, at_ms in standing.items()}
        elif "/" in uid and (until_ms := self.ledger.policies.allowances.deadlines().get(uid)):
            new = {(until_ms, uid, 0, Timer.ALLOWANCE)}
        for item in old - new:
            self._unreported.discard(item)
        self._unreported.update(new - old)
        if new:
            self._standing[uid] = new
