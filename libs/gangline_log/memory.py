"""A log in memory, for tests and simulation. It uses no threads and no time."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from gangline_log.limits import BATCH_RECORDS, check_sizes, gap
from gangline_log.log import Bounds, Reader, Record
from gangline_schemas.topics import Topic


class _Stored:
    def __init__(self) -> None:
        self.first = 0
        self.values: list[bytes] = []

    def bounds(self) -> Bounds:
        return Bounds(self.first, self.first + len(self.values))


class MemoryLog:
    """A Log whose topics are lists."""

    has_tables = False

    def __init__(self) -> None:
        self._topics = {topic: _Stored() for topic in Topic}
        self._readers: list[_MemoryReader] = []

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        check_sizes(topic, values)
        self._topics[topic].values.extend(values)
        for reader in self._readers:
            if topic in reader.positions:
                reader.changed.set()

    async def bounds(self, topic: Topic) -> Bounds:
        return self._topics[topic].bounds()

    @asynccontextmanager
    async def follow(self, positions: Mapping[Topic, int]) -> AsyncIterator[Reader]:
        self._readers.append(reader := _MemoryReader(self._topics, positions))
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    async def trim(self, topic: Topic, before: int) -> None:
        stored = self._topics[topic]
        count = min(before - stored.first, len(stored.values))
        if count > 0:
            del stored.values[:count]
            stored.first += count


class _MemoryReader:
    def __init__(self, topics: Mapping[Topic, _Stored], positions: Mapping[Topic, int]) -> None:
        self._topics, self.positions = topics, dict(positions)
        self.changed = asyncio.Event()

    async def read(self) -> list[Record]:
        while not (records := self._take()):
            self.changed.clear()
            await self.changed.wait()
        return records

    def _take(self) -> list[Record]:
        records: list[Record] = []
        for topic, position in self.positions.items():
            stored = self._topics[topic]
            index = position - stored.first
            if index == len(stored.values):
                continue
            if not 0 <= index < len(stored.values):
                raise gap(topic, position, stored.bounds())
            values = stored.values[index : index + BATCH_RECORDS]
            records += [Record(topic, at, value) for at, value in enumerate(values, position)]
            self.positions[topic] = position + len(values)
        return records
