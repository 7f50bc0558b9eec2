"""Follows topics of the embedded log. What this process has just written needs no query."""

import asyncio
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from gangline_log.limits import BATCH_BYTES, BATCH_RECORDS, gap
from gangline_log.log import Bounds, LogGap, Record
from gangline_log.sqlite_file import when_unlocked
from gangline_schemas.topics import Topic

_ALL_BOUNDS = "SELECT name, first, next FROM topics"


class SqliteReader:
    """A Reader of the embedded log."""

    def __init__(self, path: Path, db: sqlite3.Connection, positions: Mapping[Topic, int]) -> None:
        self._path, self._db, self._positions = path, db, dict(positions)
        self._offered: list[Record] = []
        self._changed = asyncio.Event()
        self.wake()

    def wake(self) -> None:
        """The file may have more than this reader has had."""
        self._behind = True
        self._changed.set()

    def offer(self, topic: Topic, records: list[Record]) -> None:
        """This process has committed a change to a topic: these records, or a trim."""
        if topic not in self._positions:
            return
        is_next = len(records) == 1 and records[0].offset == self._positions[topic]
        if is_next and not self._changed.is_set():
            self._offered = [*records]
            self._positions[topic] += 1
            self._changed.set()
        else:
            self.wake()

    async def read(self) -> list[Record]:
        if self._changed.is_set():
            await asyncio.sleep(0)  # A long replay must not starve the process's other tasks.
        while True:
            await self._changed.wait()
            if self._offered:
                records, self._offered = self._offered, []
                if not self._behind:
                    self._changed.clear()
                return records
            if records := await when_unlocked(self._path, self._take):
                return records

    def _take(self) -> list[Record]:
        records: list[Record] = []
        positions = dict(self._positions)
        self._db.execute("BEGIN")
        try:
            stored = {name: Bounds(*rest) for name, *rest in self._db.execute(_ALL_BOUNDS)}
            for topic, position in self._positions.items():
                bounds = stored[topic]
                if not bounds.first <= position <= bounds.end:
                    raise gap(topic, position, bounds)
                if position < bounds.end:
                    records += self._select(topic, position)
                    positions[topic] = records[-1].offset + 1
        finally:
            self._db.rollback()
        self._positions = positions
        if all(position == stored[topic].end for topic, position in positions.items()):
            self._behind = False
            self._changed.clear()
        return records

    def _select(self, topic: Topic, position: int) -> list[Record]:
        query = f"SELECT position, value FROM {topic} WHERE position >= ? ORDER BY position LIMIT ?"
        records: list[Record] = []
        size = 0
        with closing(self._db.execute(query, (position, BATCH_RECORDS))) as rows:
            for offset, value in rows:
                if offset != position + len(records):
                    break
                records.append(Record(topic, offset, value))
                size += len(value)
                if size >= BATCH_BYTES:
                    break
        if not records:
            raise LogGap(f"The log {self._path} is damaged: topic {topic} lacks record {position}.")
        return records
