"""Records on their way to one topic: in order, in batches, and none lost."""

import asyncio
from functools import partial

from gangline_log.log import Log, LogUnavailable
from gangline_runtime.retrying import persist
from gangline_schemas.topics import Topic

_MAX_QUEUED = 2_000
_MAX_BATCH_BYTES = 500_000


class Outbox:
    """A batch is whatever gathered during the last append, so a lone record never waits.

    While the log is away the queue fills and holds up the watches, which resume or list again.
    """

    def __init__(self, log: Log, topic: Topic) -> None:
        self._log, self._topic = log, topic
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
        await persist(partial(self._try_append, batch), LogUnavailable)

    async def _try_append(self, batch: list[bytes]) -> None:
        try:
            await self._log.append(self._topic, batch)
        except LogUnavailable:
            self.failing = True
            raise
        self.failing = False
