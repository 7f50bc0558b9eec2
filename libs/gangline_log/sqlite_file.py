"""The embedded log's file: its format, and how it is made, recognised and opened."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from gangline_log.log import LogUnavailable
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"Gang")
FORMAT_VERSION = 1
_WAL_KEPT_BYTES = 8 * 2**20
_LOCK_WAIT_S, _LOCK_POLL_S = 10.0, 0.001


def connect(path: Path) -> sqlite3.Connection:
    """A connection that creates nothing, and reports a lock at once instead of blocking."""
    # SQLite cannot open a WAL database without its side files. Where they are absent there is no
    # writer, and a user who may not write must not leave any behind.
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    frozen = not writable and not Path(f"{path}-wal").exists()
    mode = "immutable=1" if frozen else "mode=rw"
    return sqlite3.connect(
        f"{path.as_uri()}?{mode}", 0, uri=True, isolation_level=None, check_same_thread=False
    )


def tune_for_writing(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")
    # Some builds overwrite deleted pages, which would make trimming need as much room as it frees.
    db.execute("PRAGMA secure_delete = OFF")


def prepare(path: Path, *, create: bool) -> None:
    """Make sure that `path` is a log that this release can read."""
    try:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Not `touch`: closing any descriptor of a database drops the process's locks on it.
            sqlite3.connect(path).close()
        if path.is_dir():
            raise GanglineError(f"{path} is a folder. Name a file, such as {path / 'log.db'}.")
        if not path.exists():
            raise _missing(path)
    except OSError as error:
        raise LogUnavailable(f"Cannot open the log {path}: {error.strerror}.") from error
    with closing(connect(path)) as db:
        if not _is_log(db, path):
            if not create:
                raise _missing(path)
            _create_tables(db, path)


def _missing(path: Path) -> GanglineError:
    return GanglineError(
        f"There is no log at {path}. Start `gangline run` first, or name another log with --log."
    )


def _is_log(db: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database; anything else that is not ours is refused."""
    foreign = GanglineError(f"{path} is not a Gangline log. Name another file with --log.")
    try:
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise foreign from None
        raise
    if (application, version, tables) == (0, 0, 0):
        return False
    if application != APPLICATION_ID:
        raise foreign
    if version > FORMAT_VERSION:
        raise GanglineError(
            f"The log {path} has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Gangline."
        )
    return True


def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    db.execute("PRAGMA auto_vacuum = FULL")  # Trimming shrinks the file.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("BEGIN IMMEDIATE")
    if _is_log(db, path):  # Another process got there first.
        return
    db.execute("CREATE TABLE topics (name TEXT PRIMARY KEY, first INTEGER, next INTEGER)")
    for topic in Topic:
        db.execute(f"CREATE TABLE {topic} (position INTEGER PRIMARY KEY, value BLOB NOT NULL)")
        db.execute("INSERT INTO topics VALUES (?, 0, 0)", (topic.value,))
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.commit()


async def when_unlocked(path: Path, action: Callable[[], T]) -> T:
    """Wait out another process's lock here: SQLite's own wait would block the event loop."""
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            return action()
        except sqlite3.Error as error:
            locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not locked or time.monotonic() > deadline:
                raise unavailable(path, error) from error
        await asyncio.sleep(_LOCK_POLL_S)


def unavailable(path: Path, error: sqlite3.Error) -> LogUnavailable:
    return LogUnavailable(f"Cannot use the log {path}: {error}.")
