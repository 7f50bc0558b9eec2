"""Records on their way to one topic: in order, in batches, and none lost."""

import asyncio

import structlog

from gangline_log.log import Log, LogUnavailable
from gangline_schemas.topics import Topic

logger = structlog.get_logger()

_MAX_QUEUED = 2_000
_MAX_BATCH_BYTES = 500_000
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 5.0


class Outbox:
    """A batch is whatever gathered during the last append, so a lone record never waits.

    While the log is away the queue fills and holds up the watches, which resume or list again.
    """

    def __init__(self, log: Log, topic: Topic) -> None:
        self._log = log
        self._topic = topic
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(_MAX_QUEUED)
        self.put = self._queue.put
        self.failing = False

    async def run(self) -> None:
        while True:
            batch = [await self._queue.get()]
            size = len(batch[0])
            while size < _MAX_BATCH_BYTES and not self._queue.empty():
                batch.append(self._queue.get_nowait())
                size += len(batch[-1])
            await self.append(batch)

    async def append(self, batch: list[bytes]) -> None:
        """A batch that landed after all is repeated, which its versions make harmless."""
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                await self._log.append(self._topic, batch)
                self.failing = False
                return
            except LogUnavailable as error:
                self.failing = True
                logger.warning("cannot append, retrying", topic=self._topic.value, error=str(error))
            await asyncio.sleep(retry_s)
            retry_s = min(retry_s * 2, _LAST_RETRY_S)
