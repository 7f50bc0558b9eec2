"""Snapshots: tagged lines, gzipped and cut into chunks. Only a complete one counts."""

import asyncio
import base64
import gzip
import io
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass

from pydantic import ValidationError

from gangline_ledger.fence import Fence
from gangline_log.journal import DamagedJournal
from gangline_log.log import Bounds, Log, LogGap, Record
from gangline_log.reading import offset_before, read_range
from gangline_schemas.journal import Chunk
from gangline_schemas.topics import Topic

_CHUNK_CHARS = 900_000
_LINES_PER_TURN = 100
_FENCE = b"fence "
# The first record of a log that is being restored. Finishing trims it away.
IMPORTING = b"importing"


@dataclass(frozen=True)
class Snapshot:
    """Iterating gives its lines. With no data it is the state of an empty log."""

    fence: Fence
    # Where its first chunk is on the `snapshots` topic.
    offset: int = 0
    data: bytes = b""

    def __iter__(self) -> Iterator[bytes]:
        return iter(gzip.GzipFile(fileobj=io.BytesIO(self.data)))


async def write(log: Log, fence: Fence, lines: Iterable[bytes]) -> int:
    """Returns its size before compression. It yields often, so that deciding goes on."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as out:
        size = out.write(_FENCE + fence.encode() + b"\n")
        for number, line in enumerate(lines):
            size += out.write(line + b"\n")
            if not number % _LINES_PER_TURN:
                await asyncio.sleep(0)
    text = base64.b64encode(packed.getvalue()).decode()
    starts = range(0, len(text), _CHUNK_CHARS)
    for index, start in enumerate(starts):
        chunk = Chunk(
            snapshot=f"{fence.epoch}-{fence.number}",
            index=index,
            count=len(starts),
            position=fence.offset,
            time_ms=fence.time_ms,
            data=text[start : start + _CHUNK_CHARS],
        )
        await log.append(Topic.SNAPSHOTS, [chunk.encode()])
    return size


async def latest(log: Log) -> Snapshot:
    """The one to recover from. It reads backwards, so history costs nothing."""
    return await _despite_trimming(log, lambda bounds: _latest(log, bounds))


async def _despite_trimming(log: Log, search: Callable[[Bounds], Awaitable[Snapshot]]) -> Snapshot:
    """The leader may snapshot and trim in the midst of a search, which then looks like damage."""
    while True:
        bounds = await log.bounds(Topic.SNAPSHOTS)
        try:
            return await search(bounds)
        except (DamagedJournal, LogGap):
            if await log.bounds(Topic.SNAPSHOTS) == bounds:
                raise


async def _latest(log: Log, bounds: Bounds) -> Snapshot:
    start, window = bounds.end, 4
    if bounds.first == 0 and bounds.end > window:
        async for [first] in read_range(log, Topic.SNAPSHOTS, 0, 1):
            _refuse_unfinished_import(first)
    while start > bounds.first:
        start, window = max(bounds.first, bounds.end - window), window * 4
        if found := [snapshot async for snapshot in _usable(log, start)]:
            return max(found, key=lambda snapshot: snapshot.fence.offset)
    return await _empty(log)


async def before(log: Log, at_ms: int) -> Snapshot:
    """The last one at or before a time, or else the earliest state that the log still has."""
    return await _despite_trimming(log, lambda bounds: _before(log, bounds, at_ms))


async def _before(log: Log, bounds: Bounds, at_ms: int) -> Snapshot:
    start = await offset_before(log, Topic.SNAPSHOTS, at_ms, _time_of) if at_ms > 0 else 0
    window = 0
    while start - window > bounds.first:
        if near := await _last_up_to(log, start - window, at_ms):
            return near
        window = 4 * window or 4
    whole = (await log.bounds(Topic.JOURNAL)).first == 0
    best = Snapshot(Fence()) if whole else None
    async with aclosing(_usable(log, bounds.first)) as found:
        async for snapshot in found:
            if best and snapshot.fence.time_ms > at_ms:
                break
            best = snapshot
    return best or await _empty(log)


async def _last_up_to(log: Log, start: int, at_ms: int) -> Snapshot | None:
    best = None
    async with aclosing(_usable(log, start)) as found:
        async for snapshot in found:
            if snapshot.fence.time_ms > at_ms:
                break
            best = snapshot
    return best


def _time_of(chunk: bytes) -> int:
    return Chunk.model_validate_json(chunk).time_ms


async def earliest(log: Log) -> Snapshot:
    return await before(log, -1)


async def _empty(log: Log) -> Snapshot:
    ever_written = (await log.bounds(Topic.SNAPSHOTS)).end
    first, end = await log.bounds(Topic.JOURNAL)
    if ever_written and not end:
        # They would be taken for this journal's own once it had grown as far.
        raise DamagedJournal(
            "the journal is empty, but there are snapshots of an earlier one:"
            " delete all of the log's topics, or name another Kafka prefix"
        )
    if first:
        raise DamagedJournal(
            f"the journal begins at record {first}, and no snapshot covers what came before:"
            " restore a backup with `gangline log import`, or start on an empty log"
        )
    return Snapshot(Fence())


async def _usable(log: Log, start: int) -> AsyncGenerator[Snapshot, None]:
    """The complete, undamaged snapshots that the journal can go on from."""
    end = (await log.bounds(Topic.SNAPSHOTS)).end
    journal = await log.bounds(Topic.JOURNAL)
    partial: dict[str, tuple[int, dict[int, str]]] = {}
    async for batch in read_range(log, Topic.SNAPSHOTS, start, end):
        for record in batch:
            _refuse_unfinished_import(record)
            try:
                chunk = Chunk.model_validate_json(record.value)
                offset, parts = partial.setdefault(chunk.snapshot, (record.offset, {}))
                parts[chunk.index] = chunk.data
                if len(parts) < chunk.count or not journal.first <= chunk.position <= journal.end:
                    continue
                del partial[chunk.snapshot]
                snapshot = _assemble(offset, "".join(parts[index] for index in sorted(parts)))
            except (ValidationError, ValueError, OSError, EOFError, zlib.error):
                continue  # An earlier snapshot, or the journal itself, still gives the state.
            yield snapshot


def _refuse_unfinished_import(record: Record) -> None:
    if record.value == IMPORTING:
        raise DamagedJournal(
            "an import into this log has not finished: wait for it, or import again into a new log"
        )


def _assemble(offset: int, text: str) -> Snapshot:
    data = base64.b64decode(text)
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as lines:
        fence = Fence.model_validate_json(lines.readline().removeprefix(_FENCE))
        lines.seek(0, io.SEEK_END)  # Checks the checksum.
    return Snapshot(fence, offset, data)
