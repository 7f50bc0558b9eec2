"""Reading back what the tables stored. A record that is not ours is skipped, and stops nothing."""

from collections.abc import AsyncGenerator
from typing import Generic, NamedTuple, TypeVar

import structlog
from pydantic import ValidationError

from gangline_log.log import Log
from gangline_log.reading import read_range
from gangline_schemas.base import Model
from gangline_schemas.topics import Topic

M = TypeVar("M", bound=Model)


class Stored(NamedTuple, Generic[M]):
    """A decoded record and its offset."""

    offset: int
    value: M


async def stored(
    log: Log, topic: Topic, model: type[M], start: int = 0
) -> AsyncGenerator[Stored[M], None]:
    """A deletion's empty record is left out."""
    first, end = await log.bounds(topic)
    async for batch in read_range(log, topic, max(first, start), end):
        for record in batch:
            if not record.value:
                continue
            try:
                value = model.model_validate_json(record.value)
            except ValidationError:
                where = {"topic": str(topic), "offset": record.offset}
                structlog.get_logger().warning("skipped a record that cannot be read", **where)
            else:
                yield Stored(record.offset, value)


async def last_stored(log: Log, topic: Topic, model: type[M]) -> Stored[M] | None:
    for start in ((await log.bounds(topic)).end - 1, 0):
        last = None
        async for each in stored(log, topic, model, start):
            last = each
        if last:
            return last
    return None
