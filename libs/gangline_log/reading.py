"""Reading a stretch of one topic."""

from collections.abc import AsyncGenerator

from gangline_log.limits import gap
from gangline_log.log import Log, Record
from gangline_schemas.topics import Topic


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
