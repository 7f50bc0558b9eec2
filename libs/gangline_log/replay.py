"""State from the log alone: for recovery, for a standby, for commands, and for verifying."""

from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from itertools import zip_longest
from typing import NamedTuple

from gangline_ledger.fence import Fence
from gangline_ledger.wording import describe
from gangline_log import snapshots
from gangline_log.journal import Cursor, DamagedJournal
from gangline_log.log import Log, Reader, Record
from gangline_log.snapshots import Snapshot
from gangline_scheduler import VERSION, Input, Scheduler, StoredState, decode
from gangline_schemas.errors import GanglineError
from gangline_schemas.facts import Fact, GangFact
from gangline_schemas.journal import Claim, Step
from gangline_schemas.topics import INPUTS, Topic


class Replica:
    """The state at a snapshot, moved on by journalled steps and the inputs that they observed."""

    def __init__(self, log: Log, snapshot: Snapshot, readers: AsyncExitStack) -> None:
        self.state = StoredState(snapshot)
        self.cursor = Cursor(log, snapshot.fence)
        self._log, self._exits = log, readers
        self._positions = dict(snapshot.fence.positions)
        self._readers: dict[Topic, Reader] = {}
        self._buffers: dict[Topic, deque[Record]] = {topic: deque() for topic in INPUTS}

    @property
    def fence(self) -> Fence:
        return self.cursor.fence

    async def catch_up(self, until_ms: int | None = None) -> None:
        async with aclosing(self.cursor.steps()) as steps:
            before = self.fence
            async for step in steps:
                if until_ms is not None and step.time_ms > until_ms:
                    self.cursor.fence = before
                    return
                await self.take(step)
                before = self.fence

    async def take(self, step: Step) -> None:
        inputs = await self.inputs_of(step)
        with self.cursor.folding():
            self.state.replay(inputs, step.facts, step.time_ms)

    async def inputs_of(self, step: Step) -> list[Input]:
        inputs = []
        for topic in INPUTS:
            buffer = self._buffers[topic]
            while self._positions[topic] < step.positions[topic]:
                if not buffer:
                    buffer.extend(await self._read(topic, step))
                record = buffer.popleft()
                self._positions[topic] = record.offset + 1
                inputs.append(decode(*record))
        return inputs

    async def _read(self, topic: Topic, step: Step) -> list[Record]:
        if (end := (await self._log.bounds(topic)).end) < step.positions[topic]:
            raise DamagedJournal(
                f"step {step.number} observed {topic} up to record {step.positions[topic]}, but"
                f" that topic ends at {end}: restore a backup, or start on an empty log"
            )
        if topic not in self._readers:
            follow = self._log.follow({topic: self._positions[topic]})
            self._readers[topic] = await self._exits.enter_async_context(follow)
        return await self._readers[topic].read()


@asynccontextmanager
async def replica(log: Log, snapshot: Snapshot) -> AsyncIterator[Replica]:
    async with AsyncExitStack() as readers:
        yield Replica(log, snapshot, readers)


class Mismatch(GanglineError):
    """Deciding again from the same inputs gave other facts than the journal holds."""


class Verified(NamedTuple):
    """How many steps were decided again, and how many could not be."""

    steps: int
    # Steps of another scheduler version, and those before the first that verifying can begin at.
    skipped: int


async def verify(log: Log) -> Verified:
    verified = skipped = 0
    scheduler: Scheduler | None = None
    catching_up = False
    async with replica(log, await snapshots.earliest(log)) as copy:
        async for entry in copy.cursor.entries():
            if isinstance(entry, Claim):
                scheduler, catching_up = None, True
                continue
            if entry.fresh:
                scheduler = Scheduler(copy.state) if entry.core == VERSION else None
                catching_up = False
            if scheduler is None and not catching_up:
                await copy.take(entry)
                skipped += 1
                continue
            inputs = await copy.inputs_of(entry)
            facts = (
                scheduler.step(inputs, entry.time_ms) if scheduler else copy.state.observe(inputs)
            )
            _compare(entry, facts, copy.fence.offset - 1)
            verified += 1
    return Verified(verified, skipped)


def _compare(step: Step, facts: Iterable[Fact], offset: int) -> None:
    for journalled, decided in zip_longest(step.facts, facts):
        if journalled != decided:
            raise Mismatch(
                f"step {step.number} (journal record {offset}) holds {_words(journalled)},"
                f" but deciding again gives {_words(decided)}"
            )


def _words(fact: Fact | None) -> str:
    if fact is None:
        return "nothing more"
    about = f" for {fact.ref}, attempt {fact.attempt}" if isinstance(fact, GangFact) else ""
    return f"{fact.type}{about} ({describe(fact)})"
