"""The leader's end of the journal: a step takes effect only once it is read back and accepted."""

import asyncio

from gangline_ledger.fence import Fence
from gangline_log.journal import Cursor
from gangline_log.log import Log, LogUnavailable
from gangline_runtime.retrying import persist
from gangline_scheduler import VERSION
from gangline_schemas.errors import GanglineError
from gangline_schemas.facts import Fact
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic


class Deposed(GanglineError):
    """Another leader has claimed the log."""

    def __init__(self) -> None:
        super().__init__("another admission process has claimed this log, so this one stops")


class JournalWriter:
    """Appends a leader's steps, and reads each back to see that it was accepted."""

    def __init__(self, log: Log, fence: Fence) -> None:
        self._log = log
        self._cursor = Cursor(log, fence)
        # Kept apart from the cursor's, which become the next leader's once it reads that claim.
        self._epoch, self._nonce = fence.epoch, fence.nonce
        self._pending: tuple[bytes, Step, asyncio.Future[None]] | None = None

    @property
    def fence(self) -> Fence:
        return self._cursor.fence

    def draft(
        self, time_ms: int, positions: dict[Topic, int], facts: list[Fact], fresh: bool
    ) -> Step:
        fence = self.fence
        return Step(
            cluster=fence.cluster,
            log=fence.log,
            epoch=self._epoch,
            nonce=self._nonce,
            number=fence.number + 1,
            time_ms=time_ms,
            core=VERSION,
            positions=positions,
            fresh=fresh,
            facts=tuple(facts),
        )

    async def commit(self, step: Step) -> int:
        """Returns the record's size. A repeated append is harmless: its number is stale."""
        value, accepted = step.encode(), asyncio.get_running_loop().create_future()
        self._pending = value, step, accepted
        await persist(lambda: self._log.append(Topic.JOURNAL, [value]), LogUnavailable)
        await accepted
        return len(value)

    async def read_back(self) -> None:
        async with self._log.follow({Topic.JOURNAL: self.fence.offset}) as reader:
            while True:
                for record in await persist(reader.read, LogUnavailable):
                    if self._pending and record.value == self._pending[0]:
                        (_, step, accepted), self._pending = self._pending, None
                        self._cursor.take(record, step)
                        accepted.set_result(None)
                    elif self._cursor.take(record):
                        raise Deposed
