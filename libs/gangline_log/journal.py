"""Reading the journal through its fence."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager

import orjson
from pydantic import ValidationError

from gangline_ledger.fence import Fence
from gangline_ledger.lifecycle import ImpossibleFact
from gangline_log.log import Log, Record
from gangline_log.name_index import CLAIM, stretches_holding
from gangline_log.reading import last_record, read_range
from gangline_schemas.base import FORMAT
from gangline_schemas.errors import GanglineError
from gangline_schemas.journal import ENTRY, Claim, Step
from gangline_schemas.topics import Topic


class DamagedJournal(GanglineError):
    """Going on would mean deciding from a wrong state, so the reader must stop."""


class ForeignLog(GanglineError):
    """A log belongs to another cluster."""


def decode_entry(record: Record) -> Claim | Step:
    try:
        return ENTRY.validate_json(record.value)
    except ValidationError as error:
        where, first = f"{record.topic} record {record.offset}", error.errors()[0]
        if first["loc"][-1:] != ("format",):
            raise _damaged(where, first["msg"]) from None
        raise DamagedJournal(
            f"{where} has format {orjson.dumps(first['input']).decode()}, and this release reads"
            f" {FORMAT}: run the newer release that wrote it"
        ) from None


def _damaged(where: str, problem: str) -> DamagedJournal:
    return DamagedJournal(
        f"{where} is damaged ({problem}): restore a backup with `gangline log import`, or"
        " start on an empty log, which adopts the running gangs"
    )


async def check_cluster(log: Log, cluster: str) -> None:
    """One log serves one cluster. The latest record says which."""
    record = await last_record(log, Topic.JOURNAL)
    if record and (theirs := decode_entry(record).cluster) != cluster:
        raise ForeignLog(
            f"this log belongs to the cluster whose kube-system namespace has uid {theirs},"
            f" and this cluster's is {cluster}: name another log, or another Kafka prefix"
        )


class Cursor:
    """A place in the journal. `fence` is always just after the last entry given out."""

    def __init__(self, log: Log, fence: Fence, behind_s: float = 0) -> None:
        """While following, it leaves new records for `behind_s`, so that more urgent work leads."""
        self._log, self._behind_s = log, behind_s
        self.fence = fence

    def take(self, record: Record, entry: Claim | Step | None = None) -> Claim | Step | None:
        """Move past one record, and return its entry if the fence accepts it."""
        entry = entry or decode_entry(record)
        accepted = self.fence.accepts(entry)
        self.fence = self.fence.after(entry, record.offset)
        return entry if accepted else None

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Around applying the last step given out: a fact that cannot be true is damage."""
        try:
            yield
        except ImpossibleFact as error:
            raise _damaged(f"journal record {self.fence.offset - 1}", str(error)) from None

    async def entries(self, *, follow: bool = False) -> AsyncIterator[Claim | Step]:
        """The accepted entries up to today's end, or for ever."""
        async for batch in self._follow() if follow else await self._to_end():
            for record in batch:
                if entry := self.take(record):
                    yield entry

    async def steps(self, *, follow: bool = False) -> AsyncGenerator[Step, None]:
        async for entry in self.entries(follow=follow):
            if isinstance(entry, Step):
                yield entry

    async def steps_holding(self, text: bytes) -> AsyncGenerator[Step, None]:
        """The accepted steps up to today's end that hold this name. No other is decoded."""
        async for batch in self._batches_holding(text):
            for record in batch:
                if text not in record.value and CLAIM not in record.value:
                    continue
                entry = decode_entry(record)
                if isinstance(entry, Step) and entry.number > self.fence.number:
                    # A leader leaves no gap, so the steps between are among those passed over.
                    skipped = self.fence.evolve(number=entry.number - 1)
                    self.fence = skipped if skipped.accepts(entry) else self.fence
                if self.take(record, entry) and isinstance(entry, Step):
                    yield entry

    async def _batches_holding(self, text: bytes) -> AsyncIterator[list[Record]]:
        found = stretches_holding(self._log, (text, CLAIM), self.fence.offset)
        for stretch in reversed([each async for each in found]):
            async for batch in read_range(self._log, Topic.JOURNAL, stretch.start, stretch.stop):
                yield batch

    async def _to_end(self) -> AsyncIterator[list[Record]]:
        end = (await self._log.bounds(Topic.JOURNAL)).end
        return read_range(self._log, Topic.JOURNAL, self.fence.offset, end)

    async def _follow(self) -> AsyncIterator[list[Record]]:
        async with self._log.follow({Topic.JOURNAL: self.fence.offset}) as reader:
            while True:
                batch = await reader.read()
                if self._behind_s:
                    await asyncio.sleep(self._behind_s)
                yield batch
