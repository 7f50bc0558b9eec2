"""A few numbers about each gang's life, ended or not, folded from the journal alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from gangline_ledger.charges import flavors_of
from gangline_ledger.gang import Gang
from gangline_ledger.ledger import Ledger
from gangline_log.journal import Cursor, decode_entry
from gangline_log.log import Log
from gangline_log.reading import read_range
from gangline_log.snapshots import Snapshot
from gangline_scheduler import RunTimes
from gangline_schemas import facts as f
from gangline_schemas.gangs import Ref
from gangline_schemas.journal import Step
from gangline_schemas.reasons import Cause
from gangline_schemas.topics import Topic


class Turn(NamedTuple):
    """From this time on the gang was in this state, or had ended so."""

    at_ms: int
    state: str
    attempt: int


class Stopped(NamedTuple):
    """One stop of a gang."""

    at_ms: int
    attempt: int
    cause: Cause
    flavors: tuple[str, ...]
    scheduled: bool


class Run(NamedTuple):
    """How long one finished gang ran."""

    ended_ms: int
    cluster_queue: str
    lasted_ms: int


class _DatedRuns(RunTimes):
    """Keeps every run with its end, so that an estimate for a past moment knows no later one."""

    def __init__(self) -> None:
        super().__init__()
        self.runs: list[Run] = []
        self._now_ms = 0

    def fold(self, step: Step) -> None:
        self._now_ms = step.time_ms
        super().fold(step)

    def add(self, queue: str, run_ms: int) -> None:
        self.runs.append(Run(self._now_ms, queue, run_ms))


@dataclass(slots=True)
class Life:
    """The outline of one gang's life, and where its facts are in the journal."""

    uid: str
    ref: Ref
    # Whether the history saw it arrive.
    complete: bool
    cluster_queue: str | None = None
    turns: list[Turn] = field(default_factory=list)
    stops: tuple[Stopped, ...] = ()
    # The journal records that speak of it.
    offsets: list[int] = field(default_factory=list)
    outcome: f.Outcome | None = None
    ended_ms: int | None = None


class GangHistory:
    """The life of every gang since some snapshot or, far sooner, of those with one name or uid."""

    def __init__(self, log: Log, snapshot: Snapshot, name: str | None = None) -> None:
        self.start, self._name = snapshot.fence, name
        self._log, self._cursor = log, Cursor(log, snapshot.fence)
        self._ledger = Ledger.load(snapshot)
        self._run_times = _DatedRuns()
        self.runs = self._run_times.runs
        # In order of arrival.
        self.lives: dict[str, Life] = {}
        self._facts: dict[str, list[tuple[int, f.AnyGangFact]]] = {}
        gangs = (g for g in self._ledger.gangs.values() if name in (None, g.ref.name, g.uid))
        for gang in sorted(gangs, key=lambda gang: gang.position):
            self.lives[gang.uid] = Life(gang.uid, gang.ref, complete=False, outcome=gang.outcome)
            self._turn(gang, self.start.time_ms)

    async def catch_up(self) -> None:
        if self._name is not None:
            async for step in self._cursor.steps_holding(orjson.dumps(self._name)):
                for fact in step.facts:
                    if isinstance(fact, f.GangFact) and self._name in (fact.ref.name, fact.gang):
                        self._take(fact, step.time_ms)
                        self._facts.setdefault(fact.gang, []).append((step.time_ms, fact))
            return
        async for step in self._cursor.steps():
            self._run_times.fold(step)
            for fact in step.facts:
                if isinstance(fact, f.GangFact):
                    self._take(fact, step.time_ms)
                else:
                    self._ledger.apply(fact, step.time_ms)

    def lives_at(self, at_ms: int) -> Iterator[Life]:
        """Those that had begun by then."""
        return (life for life in self.lives.values() if life.turns[0].at_ms <= at_ms)

    async def facts(self, life: Life, until_ms: int) -> list[tuple[int, f.AnyGangFact]]:
        """They are read again from the journal, so that memory need not hold them."""
        if self._name is not None:
            return [each for each in self._facts.get(life.uid, ()) if each[0] <= until_ms]
        wanted, found = set(life.offsets), list[tuple[int, f.AnyGangFact]]()
        first, last = min(wanted, default=0), max(wanted, default=-1)
        async for batch in read_range(self._log, Topic.JOURNAL, first, last + 1):
            for step in (decode_entry(record) for record in batch if record.offset in wanted):
                if isinstance(step, Step) and step.time_ms <= until_ms:
                    about = (fact for fact in step.facts if isinstance(fact, f.GangFact))
                    found += ((step.time_ms, fact) for fact in about if fact.gang == life.uid)
        return found

    def _take(self, fact: f.AnyGangFact, now_ms: int) -> None:
        old = self._ledger.gangs.get(fact.gang)
        self._ledger.apply(fact, now_ms)
        if fact.gang not in self.lives:
            self.lives[fact.gang] = Life(fact.gang, fact.ref, complete=True)
        life, offset = self.lives[fact.gang], self._cursor.fence.offset - 1
        if life.offsets[-1:] != [offset]:
            life.offsets.append(offset)
        if isinstance(fact, f.GangEnded):
            life.outcome = fact.outcome
        if isinstance(fact, f.GangStopped) and old and old.grant:
            flavors = flavors_of(old.slices)
            life.stops += (Stopped(now_ms, fact.attempt, fact.cause, flavors, old.scheduled),)
        if gang := self._ledger.gangs.get(fact.gang):
            life.ended_ms = None
            self._turn(gang, now_ms)
        else:
            life.ended_ms = now_ms
            life.turns.append(Turn(now_ms, life.outcome or "Deleted", fact.attempt))

    def _turn(self, gang: Gang, now_ms: int) -> None:
        life = self.lives[gang.uid]
        life.cluster_queue = gang.cluster_queue
        if not life.turns or life.turns[-1].state != gang.state:
            life.turns.append(Turn(now_ms, gang.state, gang.attempt))
