"""A backup: one gzipped file of records, which restores onto an empty log of either kind.

Offsets are part of what was decided (they break ties in a queue), so they are carried, never
rebased: a topic that was trimmed is filled with blanks up to its first record, and trimmed again.

A restored log has lost its future. So it gets a new name, which keeps the audit records to come
apart from those that were lost, and a `Restored` record, which stops all deciding until the
watcher has listed the cluster again.
"""

import asyncio
import gzip
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError, model_validator

from gangline_ledger.fence import Fence
from gangline_log import snapshots
from gangline_log.journal import Cursor
from gangline_log.limits import BATCH_BYTES, BATCH_RECORDS
from gangline_log.log import Bounds, Log, LogGap
from gangline_log.reading import read_range
from gangline_schemas.base import Model
from gangline_schemas.errors import GanglineError
from gangline_schemas.inputs import Restored
from gangline_schemas.journal import Claim
from gangline_schemas.topics import INPUTS, MAX_RECORD_BYTES, Topic

_MAGIC = b"gangline backup "
_FORMAT = b"1"
# In the file's order. The tables' topics are left out, since they are made again from these.
_TOPICS = (*INPUTS, Topic.ATTEMPTS, Topic.JOURNAL, Topic.SNAPSHOTS)
_AT_OWN_OFFSETS = frozenset({*INPUTS, Topic.JOURNAL})
_LENGTH = struct.Struct(">I")
_BLANKS = 50_000
# The end of the year 9999, past which a time cannot be written.
_LAST_MS = 253_402_300_799_999


class BadBackup(GanglineError):
    """A file is not a whole backup."""


class Contents(Model):
    """A backup's first line, which says what follows."""

    format: Literal[1] = 1
    # Where the journal ends.
    fence: Fence
    topics: dict[Topic, Bounds]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """What a restore relies on, so that a bad file is refused before anything is written."""
        fence, topics = self.fence, self.topics
        if not (
            topics.keys() == set(_TOPICS)
            and all(0 <= first <= end for first, end in topics.values())
            and fence.offset == topics[Topic.JOURNAL].end
            and fence.positions.keys() >= set(INPUTS)
            and 0 <= fence.time_ms <= _LAST_MS
        ):
            raise ValueError("its topics or its journal's end are missing or impossible")
        return self

    @property
    def records(self) -> int:
        return sum(end - first for first, end in self.topics.values())


async def export(log: Log, path: Path) -> Contents:
    """The services may be running. The file appears only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        contents = await _contents(log)
        partial.touch(mode=0o600)
        with gzip.open(partial, "wb", compresslevel=4) as out:
            out.write(_MAGIC + _FORMAT + b"\n" + contents.encode() + b"\n")
            for topic in _TOPICS:
                async for batch in read_range(log, topic, *contents.topics[topic]):
                    out.write(b"".join(_LENGTH.pack(len(r.value)) + r.value for r in batch))
        with partial.open("ab") as written:
            os.fsync(written.fileno())  # Or a power cut could leave half of it under its name.
        partial.replace(path)
    except LogGap as error:
        raise LogGap(f"{error}\nIf the log was trimmed meanwhile, export again.") from None
    except OSError as error:
        raise GanglineError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()
    return contents


async def _contents(log: Log) -> Contents:
    """The order matters: each end is read after the ends of the topics that refer to it."""
    base = await snapshots.earliest(log)
    topics = {topic: await log.bounds(topic) for topic in (Topic.ATTEMPTS, Topic.SNAPSHOTS)}
    cursor = Cursor(log, (await snapshots.latest(log)).fence)
    async for _ in cursor.entries():
        pass
    if not cursor.fence.epoch:
        raise GanglineError("The log's journal is empty, so there is nothing to export.")
    topics[Topic.JOURNAL] = Bounds(base.fence.offset, cursor.fence.offset)
    for topic in INPUTS:
        first, end = await log.bounds(topic)
        # A watcher learns from the last pod record how far versions have come.
        needed = base.fence.positions[topic] - (topic is Topic.PODS)
        topics[topic] = Bounds(max(first, needed) if topic is Topic.PODS else needed, end)
    return Contents(fence=cursor.fence, topics=topics)


def check(path: Path) -> Contents:
    """Read the whole file, which checks gzip's checksum and length."""
    with _opened(path) as (contents, file):
        for _ in _batches(file, contents.records):
            pass
        if file.read(1):
            raise EOFError
    return contents


async def restore(log: Log, path: Path, *, name: str, now_ms: int) -> Contents:
    """Give it a file that has passed `check`. `name` must be one that no log has had."""
    for topic in Topic:
        if (await log.bounds(topic)).end:
            raise GanglineError(
                f"The log is not empty: topic {topic} has been written. Import into a new file or"
                " a new Kafka prefix, before any service uses it."
            )
    # Until this is trimmed away, no service or command accepts the log.
    await log.append(Topic.SNAPSHOTS, [snapshots.IMPORTING])
    with _opened(path) as (contents, file):
        for topic in _TOPICS:
            if topic is Topic.SNAPSHOTS:
                await _cut_off(log, contents.fence, name, now_ms)
            await _restore_topic(log, topic, contents.topics[topic], file)
    await log.trim(Topic.SNAPSHOTS, 1)
    return contents


async def _restore_topic(log: Log, topic: Topic, bounds: Bounds, file: BufferedIOBase) -> None:
    carried = topic in _AT_OWN_OFFSETS
    for start in range(0, bounds.first if carried else 0, _BLANKS):
        count = min(_BLANKS, bounds.first - start)
        await log.append(topic, [b""] * count)
        await log.trim(topic, start + count)
    for batch in _batches(file, bounds.end - bounds.first):
        await log.append(topic, batch)
        await asyncio.sleep(0)
    if carried and await log.bounds(topic) != bounds:
        raise GanglineError(
            f"Something else wrote to topic {topic} during the import. Stop the services, and"
            " import into a new log."
        )


async def _cut_off(log: Log, fence: Fence, name: str, now_ms: int) -> None:
    await log.append(Topic.POLICY, [Restored().encode()])
    claim = Claim(
        cluster=fence.cluster, log=name, epoch=fence.epoch + 1, nonce=name, time_ms=now_ms
    )
    await log.append(Topic.JOURNAL, [claim.encode()])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Contents, BufferedIOBase]]:
    foreign = BadBackup(f"{path} is not a file that `gangline log export` wrote.")
    recognised = False
    try:
        with gzip.open(path, "rb") as file:
            if not (line := file.readline(64)).startswith(_MAGIC):
                raise foreign
            if line != _MAGIC + _FORMAT + b"\n":
                raise BadBackup(f"{path} has a newer format: use the release that exported it.")
            recognised = True
            contents = Contents.model_validate_json(file.readline(MAX_RECORD_BYTES))
            yield contents, file
    except (gzip.BadGzipFile, EOFError, zlib.error, ValidationError) as error:
        if isinstance(error, gzip.BadGzipFile) and not recognised:
            raise foreign from None
        raise BadBackup(f"{path} is cut off or damaged. Use another backup.") from None
    except OSError as error:
        raise BadBackup(f"Cannot read {path}: {error.strerror}.") from None


def _batches(file: BufferedIOBase, count: int) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for left in reversed(range(count)):
        [length] = _LENGTH.unpack(_exactly(file, _LENGTH.size))
        batch.append(_exactly(file, length))
        size += length
        if not left or len(batch) >= BATCH_RECORDS or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0


def _exactly(file: BufferedIOBase, size: int) -> bytes:
    if size > MAX_RECORD_BYTES or len(data := file.read(size)) < size:
        raise EOFError
    return data
