"""The embedded log: one SQLite file in WAL mode, which several processes may share.

Statements run on the event loop, since they take less time than a hop to a thread. Only commits
that wait for the disk leave it. All topics share one write-ahead log, so syncing a journal record
also syncs every input before it.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gangline_log import sqlite_file
from gangline_log.limits import BATCH_BYTES, BATCH_RECORDS, check_sizes, gap
from gangline_log.log import Bounds, LogGap, LogUnavailable, Reader, Record
from gangline_log.wakeups import Wakeups
from gangline_schemas.topics import Topic

T = TypeVar("T")

_SYNCED = frozenset({Topic.JOURNAL, Topic.SNAPSHOTS, Topic.ATTEMPTS})
_LOCK_WAIT_S = 10.0
# Other processes' commits are polled for: often while they are active, seldom while they are not.
_POLL_BUSY_S = 0.001
_POLL_IDLE_S = 0.02
_TRIM_CHUNK = 2_000


@asynccontextmanager
async def open_sqlite(path: Path, *, create: bool = False) -> AsyncIterator["SqliteLog"]:
    path = path.resolve()
    await _when_unlocked(path, partial(sqlite_file.prepare, path, create=create))
    connect = partial(sqlite_file.connect, path)
    with (
        closing(await _when_unlocked(path, connect)) as writer,
        closing(await _when_unlocked(path, connect)) as reader,
    ):
        await _when_unlocked(path, partial(sqlite_file.tune_for_writing, writer))
        log = SqliteLog(path, writer, reader)
        try:
            yield log
        finally:
            await log.settle()


class SqliteLog:
    has_tables = False

    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        self._path = path
        self._writer = writer
        self._reader = reader
        self._writer_lock = asyncio.Lock()
        self._wakeups = Wakeups()
        self._poller: asyncio.Task[None] | None = None

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        check_sizes(topic, values)
        if not values:
            return
        insert = partial(self._insert, topic, values)
        if topic in _SYNCED:
            await asyncio.shield(self._write(topic, insert, sync=True))
        else:
            await self._write(topic, insert, sync=False)

    async def bounds(self, topic: Topic) -> Bounds:
        return await _when_unlocked(self._path, partial(_bounds, self._reader, topic))

    @asynccontextmanager
    async def follow(self, positions: Mapping[Topic, int]) -> AsyncIterator[Reader]:
        if self._poller is None:
            self._poller = asyncio.create_task(self._notice_other_writers())
        with self._wakeups.subscribe(positions) as changed:
            yield _SqliteReader(self._path, self._reader, dict(positions), changed)

    async def trim(self, topic: Topic, before: int) -> None:
        first, end = await self.bounds(topic)
        # In chunks, so that appends get their turn and little spare disk is needed.
        while first < min(before, end):
            first = min(first + _TRIM_CHUNK, before, end)
            await asyncio.shield(self._write(topic, partial(self._delete, topic, first), sync=True))

    async def settle(self) -> None:
        """Stop using the connections, so that they can be closed."""
        if self._poller is not None:
            self._poller.cancel()
        async with self._writer_lock:
            pass

    async def _write(self, topic: Topic, change: Callable[[], None], *, sync: bool) -> None:
        """Shield a call with `sync`: the lock must stay held until its thread is done."""
        async with self._writer_lock:
            await _when_unlocked(self._path, partial(self._begin, sync))
            try:
                change()
                if sync:
                    await asyncio.to_thread(self._writer.commit)
                else:
                    self._writer.commit()
            except sqlite3.Error as error:
                raise _unavailable(self._path, error) from error
            finally:
                self._writer.rollback()
        self._wakeups.wake(topic)

    def _begin(self, sync: bool) -> None:
        self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        # A checkpoint waits for the disk, so it is left to a commit in a thread if one comes soon.
        self._writer.execute(f"PRAGMA wal_autocheckpoint = {1000 if sync else 2000}")
        self._writer.execute("BEGIN IMMEDIATE")

    def _insert(self, topic: Topic, values: Sequence[bytes]) -> None:
        end = _bounds(self._writer, topic).end
        self._writer.executemany(f"INSERT INTO {topic} VALUES (?, ?)", enumerate(values, end))
        self._writer.execute(
            "UPDATE topics SET next = ? WHERE name = ?", (end + len(values), topic.value)
        )

    def _delete(self, topic: Topic, before: int) -> None:
        self._writer.execute(f"DELETE FROM {topic} WHERE position < ?", (before,))
        self._writer.execute(
            "UPDATE topics SET first = max(first, ?) WHERE name = ?", (before, topic.value)
        )

    async def _notice_other_writers(self) -> None:
        seen = None
        pause_s = _POLL_IDLE_S
        while True:
            version = None  # If it cannot be read, readers are woken to meet the error themselves.
            async with self._writer_lock:
                # On the writing connection, the version moves only for the commits of others.
                with suppress(sqlite3.Error):
                    version = self._writer.execute("PRAGMA data_version").fetchone()
            if version is None or version != seen:
                self._wakeups.wake_all()
            others_wrote = None not in (version, seen) and version != seen
            pause_s = _POLL_BUSY_S if others_wrote else min(pause_s * 1.1, _POLL_IDLE_S)
            seen = version
            await asyncio.sleep(pause_s)


class _SqliteReader:
    def __init__(
        self,
        path: Path,
        db: sqlite3.Connection,
        positions: dict[Topic, int],
        changed: asyncio.Event,
    ) -> None:
        self._path = path
        self._db = db
        self._positions = positions
        self._changed = changed

    async def read(self) -> list[Record]:
        if self._changed.is_set():
            await asyncio.sleep(0)  # A long replay must not starve the process's other tasks.
        while True:
            await self._changed.wait()
            if records := await _when_unlocked(self._path, self._take):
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


_ALL_BOUNDS = "SELECT name, first, next FROM topics"


def _bounds(db: sqlite3.Connection, topic: Topic) -> Bounds:
    [row] = db.execute("SELECT first, next FROM topics WHERE name = ?", (topic.value,))
    return Bounds(*row)


async def _when_unlocked(path: Path, action: Callable[[], T]) -> T:
    """Wait out another process's lock here: SQLite's own wait would block the event loop."""
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            return action()
        except sqlite3.Error as error:
            locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not locked or time.monotonic() > deadline:
                raise _unavailable(path, error) from error
        await asyncio.sleep(_POLL_BUSY_S)


def _unavailable(path: Path, error: sqlite3.Error) -> LogUnavailable:
    return LogUnavailable(f"Cannot use the log {path}: {error}.")
