"""Reading a stretch of one topic."""

from collections.abc import AsyncGenerator, Callable

from gangline_log.limits import BATCH_RECORDS, gap
from gangline_log.log import Log, Record
from gangline_schemas.topics import Topic

_LONGEST_WINDOW = 64 * BATCH_RECORDS
_NOT_WORTH_A_SEARCH = 8


async def last_record(log: Log, topic: Topic) -> Record | None:
    first, end = await log.bounds(topic)
    batches = [batch async for batch in read_range(log, topic, max(first, end - 1), end)]
    return batches[-1][-1] if batches else None


async def read_range(
    log: Log, topic: Topic, start: int, end: int
) -> AsyncGenerator[list[Record], None]:
    """Batches of the records from `start` up to but not including `end`.

    It never waits for new records: a range that the topic does not hold raises `LogGap`.
    """
    if start >= end:
        return
    bounds = await log.bounds(topic)
    if end > bounds.end:
        raise gap(topic, end - 1, bounds)
    async with log.follow({topic: start}) as reader:
        while start < end:
            batch = await reader.read()
            start = batch[-1].offset + 1
            if start > end:
                batch = [record for record in batch if record.offset < end]
            if batch:
                yield batch


async def backwards(
    log: Log,
    topic: Topic,
    holding: bytes,
    first: int = 0,
    end: int | None = None,
    window: int = BATCH_RECORDS,
) -> AsyncGenerator[Record, None]:
    """The records that hold these bytes, newest first. The others are never decoded."""
    bounds = await log.bounds(topic)
    first, end = max(first, bounds.first), bounds.end if end is None else end
    while end > first:
        start = max(first, end - window)
        batches = read_range(log, topic, start, end)
        found = [each async for batch in batches for each in batch if holding in each.value]
        for record in reversed(found):
            yield record
        end, window = start, min(2 * window, _LONGEST_WINDOW)


async def offset_before(log: Log, topic: Topic, at_ms: int, time_of: Callable[[bytes], int]) -> int:
    """By bisection, an offset a little before the first record that is later than a time."""
    early, late = await log.bounds(topic)
    while late - early > _NOT_WORTH_A_SEARCH:
        middle = (early + late) // 2
        [[record]] = [batch async for batch in read_range(log, topic, middle, middle + 1)]
        try:
            is_later = time_of(record.value) > at_ms
        except ValueError:
            is_later = True  # Beginning too early costs only time.
        early, late = (early, middle) if is_later else (middle, late)
    return early
