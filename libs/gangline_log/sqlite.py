"""The embedded log: one SQLite file in WAL mode, which several processes may share.

Statements run on the event loop, since they take less time than a hop to a thread. Only commits
that wait for the disk leave it, and not even those on a quiet log with a fast disk. All topics
share one write-ahead log, so syncing a journal record also syncs every input before it.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from math import inf
from pathlib import Path

from gangline_log import sqlite_file
from gangline_log.limits import check_sizes
from gangline_log.log import Bounds, Reader, Record
from gangline_log.sqlite_file import unavailable, when_unlocked
from gangline_log.sqlite_reader import SqliteReader
from gangline_schemas.topics import Topic

_SYNCED = frozenset({Topic.JOURNAL, Topic.SNAPSHOTS, Topic.ATTEMPTS})
# Other processes' commits are polled for: often while they are active, seldom while they are not.
_POLL_BUSY_S = 0.001
_POLL_IDLE_S = 0.02
_POLL_ALONE_S = 0.1  # Until another process has written at all.
_TRIM_CHUNK = 2_000
_QUICK_SYNC_S, _QUIET_S = 0.003, 0.05


@asynccontextmanager
async def open_sqlite(path: Path, *, create: bool = False) -> AsyncIterator["SqliteLog"]:
    path = path.resolve()
    await when_unlocked(path, partial(sqlite_file.prepare, path, create=create))
    connect = partial(sqlite_file.connect, path)
    with (
        closing(await when_unlocked(path, connect)) as writer,
        closing(await when_unlocked(path, connect)) as reader,
    ):
        await when_unlocked(path, partial(sqlite_file.tune_for_writing, writer))
        log = SqliteLog(path, writer, reader)
        try:
            yield log
        finally:
            await log.settle()


class SqliteLog:
    """A Log whose topics are rows of a SQLite file."""

    has_tables = False

    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        self._path, self._writer, self._reader = path, writer, reader
        self._writer_lock = asyncio.Lock()
        self._readers: set[SqliteReader] = set()
        self._poller: asyncio.Task[None] | None = None
        # From when a sync may run on the event loop.
        self._quiet_from_s = inf

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        check_sizes(topic, values)
        if not values:
            return
        insert = partial(self._insert, topic, values)
        sync = topic in _SYNCED
        if sync and not (topic is Topic.JOURNAL and time.monotonic() > self._quiet_from_s):
            await asyncio.shield(self._write(topic, insert, sync=True, in_thread=True))
        else:
            await self._write(topic, insert, sync=sync, in_thread=False)

    async def bounds(self, topic: Topic) -> Bounds:
        return await when_unlocked(self._path, partial(_bounds, self._reader, topic))

    @asynccontextmanager
    async def follow(self, positions: Mapping[Topic, int]) -> AsyncIterator[Reader]:
        if self._poller is None:
            self._poller = asyncio.create_task(self._notice_other_writers())
        reader = SqliteReader(self._path, self._reader, positions)
        self._readers.add(reader)
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    async def trim(self, topic: Topic, before: int) -> None:
        first, end = await self.bounds(topic)
        # In chunks, so that appends get their turn and little spare disk is needed.
        while first < min(before, end):
            first = min(first + _TRIM_CHUNK, before, end)
            delete = partial(self._delete, topic, first)
            await asyncio.shield(self._write(topic, delete, sync=True, in_thread=True))

    async def settle(self) -> None:
        """Stop using the connections, so that they can be closed."""
        if self._poller is not None:
            self._poller.cancel()
        async with self._writer_lock:
            pass

    async def _write(
        self, topic: Topic, change: Callable[[], list[Record]], *, sync: bool, in_thread: bool
    ) -> None:
        """Shield a call with `in_thread`: the lock must stay held until its thread is done."""
        async with self._writer_lock:
            await when_unlocked(self._path, partial(self._begin, sync))
            try:
                written = change()
                commit = self._commit_and_time if sync else self._writer.commit
                if in_thread:
                    await asyncio.to_thread(commit)
                else:
                    commit()
            except sqlite3.Error as error:
                raise unavailable(self._path, error) from error
            finally:
                self._writer.rollback()
        for reader in self._readers:
            reader.offer(topic, written)

    def _commit_and_time(self) -> None:
        began_s = time.monotonic()
        self._writer.commit()
        now_s = time.monotonic()
        self._quiet_from_s = now_s + _QUIET_S if now_s - began_s < _QUICK_SYNC_S else inf

    def _begin(self, sync: bool) -> None:
        self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        # A checkpoint waits for the disk, so it is left to a synced commit if one comes soon.
        self._writer.execute(f"PRAGMA wal_autocheckpoint = {1000 if sync else 2000}")
        self._writer.execute("BEGIN IMMEDIATE")

    def _insert(self, topic: Topic, values: Sequence[bytes]) -> list[Record]:
        end = _bounds(self._writer, topic).end
        self._writer.executemany(f"INSERT INTO {topic} VALUES (?, ?)", enumerate(values, end))
        advance = "UPDATE topics SET next = ? WHERE name = ?"
        self._writer.execute(advance, (end + len(values), topic.value))
        return [Record(topic, offset, value) for offset, value in enumerate(values, end)]

    def _delete(self, topic: Topic, before: int) -> list[Record]:
        self._writer.execute(f"DELETE FROM {topic} WHERE position < ?", (before,))
        advance = "UPDATE topics SET first = max(first, ?) WHERE name = ?"
        self._writer.execute(advance, (before, topic.value))
        return []

    async def _notice_other_writers(self) -> None:
        seen = None
        pause_s, longest_s = _POLL_IDLE_S, _POLL_ALONE_S
        while True:
            version = None  # If it cannot be read, readers are woken to meet the error themselves.
            async with self._writer_lock:
                # On the writing connection, the version moves only for the commits of others.
                with suppress(sqlite3.Error):
                    version = self._writer.execute("PRAGMA data_version").fetchone()
            if version is None or version != seen:
                for reader in self._readers:
                    reader.wake()
            others_wrote = None not in (version, seen) and version != seen
            longest_s = _POLL_IDLE_S if others_wrote else longest_s
            pause_s = _POLL_BUSY_S if others_wrote else min(pause_s * 1.1, longest_s)
            seen = version
            await asyncio.sleep(pause_s)


def _bounds(db: sqlite3.Connection, topic: Topic) -> Bounds:
    rows = db.execute("SELECT first, next FROM topics WHERE name = ?", (topic.value,)).fetchall()
    # An older file lacks `trends`, which is written only on Kafka.
    return Bounds(*rows[0]) if rows else Bounds(0, 0)
