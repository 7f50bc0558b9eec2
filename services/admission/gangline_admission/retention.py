"""Snapshots keep restarts short, and trimming keeps the log to the history that is wanted."""

import asyncio
from collections.abc import Iterator

import structlog

from gangline_ledger.fence import Fence
from gangline_log import history, snapshots
from gangline_log.log import Log, LogGap, LogUnavailable
from gangline_log.name_index import Indexer
from gangline_scheduler import StoredState
from gangline_schemas.topics import Topic

_LEAST_BYTES_BETWEEN = 4_000_000
_LONGEST_MS_BETWEEN = 86_400_000


class Retention:
    """It snapshots once the log has grown by twice the state, so each step pays a fixed share."""

    def __init__(self, log: Log, snapshot_ms: int, replayed_bytes: int) -> None:
        self._log, self._indexer = log, Indexer(log)
        self._last_ms, self._grown_bytes, self._state_bytes = snapshot_ms, replayed_bytes, 0
        self._wanted: asyncio.Queue[tuple[Fence, Iterator[bytes], int]] = asyncio.Queue(maxsize=1)

    def after_step(self, state: StoredState, fence: Fence, size: int) -> None:
        """Call only between steps, when all of the state is accepted."""
        self._grown_bytes += size
        self._last_ms = self._last_ms or fence.time_ms
        grown = self._grown_bytes > max(_LEAST_BYTES_BETWEEN, 2 * self._state_bytes)
        if (grown or fence.time_ms - self._last_ms > _LONGEST_MS_BETWEEN) and self._wanted.empty():
            self._last_ms, self._grown_bytes = fence.time_ms, 0
            history_ms = state.ledger.policies.settings.history_ms
            self._wanted.put_nowait((fence, state.dump(), history_ms))

    async def run(self) -> None:
        while True:
            fence, lines, history_ms = await self._wanted.get()
            try:
                self._state_bytes = await snapshots.write(self._log, fence, lines)
                await trim(self._log, fence.time_ms - history_ms)
                await history.expire_rows(self._log, fence.time_ms)
                await self._indexer.catch_up()
            except (LogUnavailable, LogGap) as error:  # A gap: another leader has trimmed.
                structlog.get_logger().warning("snapshot put off", cause=str(error))


async def trim(log: Log, keep_from_ms: int) -> None:
    """Drop what comes before the last snapshot that is older than the history wanted."""
    if log.has_tables:
        keep_from_ms = await _held_back_by_tables(log, keep_from_ms)
    base = await snapshots.before(log, keep_from_ms)
    if not base.data or base.fence.time_ms > keep_from_ms:
        return
    await history.save_rows(log, base.fence.number)
    # The journal goes first, so that a crash never leaves a step without its inputs.
    await log.trim(Topic.JOURNAL, base.fence.offset)
    for topic, position in base.fence.positions.items():
        # A watcher learns from the last pod record how far versions have come.
        await log.trim(topic, max(0, position - 1) if topic is Topic.PODS else position)
    await log.trim(Topic.SNAPSHOTS, base.offset)


async def _held_back_by_tables(log: Log, keep_from_ms: int) -> int:
    """The tables go on from a snapshot before the last step that they published."""
    progress = await history.progress(log)
    done = progress.trends if progress.trends and progress.trends.step < progress.step else progress
    await history.expire_progress(log)
    if done.time_ms <= keep_from_ms:
        structlog.get_logger().warning("trimming waits for the tables", published_step=done.step)
    return min(keep_from_ms, done.time_ms - 1)
