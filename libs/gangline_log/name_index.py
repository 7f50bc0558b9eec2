"""Says which stretches of the journal may speak of a gang, so that a search skips the others.

Its records lie among the snapshots, and are trimmed and backed up with them. A stretch that no
record covers is searched whole, so a missing or damaged one costs only time.
"""

import re
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from zlib import crc32

from pydantic import ValidationError

from gangline_log.log import Log, LogGap, Record
from gangline_log.reading import backwards, read_range
from gangline_schemas.journal import NameIndex
from gangline_schemas.topics import Topic

# A search must follow the changes of leader too.
CLAIM = b'"Claim"'
_NAMES = re.compile(rb'"(?:gang|name)":("[^"]*")')
_MARK = b'"type":"NameIndex"'
# A stretch ends at either. With one more step's names, its record is still under the size limit.
_STRETCH_RECORDS, _STRETCH_NAMES = 20_000, 20_000


class Indexer:
    """Goes on from the newest record of the index, whoever wrote it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        # The stretch that has been read and not yet written, and where the record before it is.
        self._start, self._end = 0, -1
        self._hashes: set[str] = set()
        self._previous: int | None = None

    async def catch_up(self) -> None:
        first, end = await self._log.bounds(Topic.JOURNAL)
        if self._end < first:
            self._previous, newest = await _newest(self._log) or (None, None)
            self._begin(max(first, newest.end if newest else 0))
        async with aclosing(read_range(self._log, Topic.JOURNAL, self._end, end)) as batches:
            async for batch in batches:
                for _, offset, value in batch:
                    self._hashes.update(map(_hash, set(_NAMES.findall(value))))
                    self._hashes.update([_hash(CLAIM)] if CLAIM in value else ())
                    self._end = offset + 1
                    long = self._end - self._start >= _STRETCH_RECORDS
                    if long or len(self._hashes) >= _STRETCH_NAMES:
                        await self._write()

    async def _write(self) -> None:
        offset = (await self._log.bounds(Topic.SNAPSHOTS)).end
        back = None if self._previous is None else offset - self._previous
        hashes = "".join(sorted(self._hashes))
        record = NameIndex(start=self._start, end=self._end, back=back, hashes=hashes)
        await self._log.append(Topic.SNAPSHOTS, [record.encode()])
        self._previous = offset
        self._begin(self._end)

    def _begin(self, start: int) -> None:
        self._start, self._end, self._hashes = start, start, set()


async def records_holding(log: Log, text: bytes) -> AsyncGenerator[Record, None]:
    """The journal's records that have a name or uid, given as a JSON string, newest first."""
    first = (await log.bounds(Topic.JOURNAL)).first
    async for stretch in stretches_holding(log, [text], first):
        if stretch:
            async for record in backwards(log, Topic.JOURNAL, text, stretch.start, stretch.stop):
                yield record


async def stretches_holding(
    log: Log, texts: Collection[bytes], start: int
) -> AsyncGenerator[range, None]:
    """Offsets from `start` on, newest first, outside which no record has one of these names.

    Each text is a gang's name or uid as a JSON string, or `CLAIM`.
    """
    end, hashes = (await log.bounds(Topic.JOURNAL)).end, [_hash(text) for text in texts]
    # Most searches end among the latest records, which are quicker to read than the index is.
    yield range(until := max(start, end - _STRETCH_RECORDS), end)
    found = await _newest(log) if until > start else None
    while found and until > start:
        offset, index = found
        holds = any(each in index.hashes for each in hashes)
        yield range(max(start, index.start if holds else index.end), until)
        until = min(until, index.start)
        found = await _newest(log, offset - index.back + 1) if index.back else None
    yield range(start, until)


async def _newest(log: Log, end: int | None = None) -> tuple[int, NameIndex] | None:
    with suppress(LogGap):  # The leader may trim meanwhile.
        async with aclosing(backwards(log, Topic.SNAPSHOTS, _MARK, end=end, window=1)) as records:
            async for record in records:
                with suppress(ValidationError):
                    return record.offset, NameIndex.model_validate_json(record.value)
    return None


def _hash(text: bytes) -> str:
    return f"{crc32(text):08x}"
