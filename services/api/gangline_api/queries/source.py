"""An open log that can be asked again and again, about now or any moment that it still has."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from gangline_api.queries.gang_history import GangHistory
from gangline_api.queries.state_at import StateAt
from gangline_api.queries.times import parse_time_ms
from gangline_api.questions import BadQuestion
from gangline_ledger.wording import timestamp
from gangline_log import snapshots
from gangline_log.journal import decode_entry
from gangline_log.log import Log
from gangline_log.reading import read_range
from gangline_log.replay import Replica
from gangline_log.snapshots import Snapshot
from gangline_runtime.clock import Clock, SystemClock
from gangline_schemas.topics import Topic

# How far the clock of whoever asks may be ahead of ours.
_SKEW_MS = 60_000


class _Follower:
    """A replica that only moves forward, and its StateAt for as long as it stands still."""

    def __init__(self, log: Log, snapshot: Snapshot) -> None:
        self.readers = AsyncExitStack()
        self.replica = Replica(log, snapshot, self.readers)
        self._state_at: StateAt | None = None

    async def state_at(self, now_ms: int, until_ms: int | None) -> StateAt:
        await self.replica.catch_up(until_ms)
        fence = self.replica.fence
        if self._state_at is None or self._state_at.fence.offset != fence.offset:
            earlier, self._state_at = self._state_at, StateAt(self.replica.state, fence, now_ms)
            if earlier and until_ms is None:
                self._state_at.inherit_estimates(earlier)
        self._state_at.now_ms = max(now_ms, fence.time_ms)
        return self._state_at


class Source:
    """Use it with `async with`, and call its other methods only inside `turn`."""

    def __init__(self, log: Log, clock: Clock | None = None) -> None:
        self.log, self.clock = log, clock or SystemClock()
        self.kept_from_ms = 0
        self._lock = asyncio.Lock()
        self._first, self._end = -1, 0
        self._present: _Follower | None = None
        self._past: _Follower | None = None
        self._gang_history: GangHistory | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._forget()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """One question at a time, since a StateAt is good only while its replica stands still."""
        async with self._lock:
            try:
                await self._follow_trimming()
                yield
            except BadQuestion:
                raise
            except BaseException:
                # A step may be half taken.
                await self._forget()
                raise

    def time_ms(self, at: str | None) -> int | None:
        """The past moment that a question names. None is now."""
        if at is None:
            return None
        now_ms = self.clock.now_ms()
        at_ms = parse_time_ms(at, now_ms)
        if at_ms < self.kept_from_ms:
            raise BadQuestion(
                f"the log's history begins at {timestamp(self.kept_from_ms + 999)}, which is after"
                f" {timestamp(at_ms)}; name a later time"
            )
        if at_ms > now_ms + _SKEW_MS:
            raise BadQuestion(
                f"{timestamp(at_ms)} is in the future, since it is now {timestamp(now_ms)};"
                " name an earlier time"
            )
        return at_ms if at_ms < now_ms else None

    async def state_at(self, at: str | None = None) -> StateAt:
        if (at_ms := self.time_ms(at)) is None:
            self._present = self._present or _Follower(self.log, await snapshots.latest(self.log))
            return await self._present.state_at(self.clock.now_ms(), None)
        snapshot, past = await self._snapshot_before(at_ms), self._past
        if past is None or not snapshot.fence.time_ms <= past.replica.fence.time_ms <= at_ms:
            if past:
                await past.readers.aclose()
            past = self._past = _Follower(self.log, snapshot)
        return await past.state_at(at_ms, at_ms)

    async def gang_history(self, since_ms: int = 0) -> GangHistory:
        """It reaches back at least so far, if the log does, and no further than it must."""
        known = self._gang_history
        if known is None or known.start.time_ms > max(since_ms, self.kept_from_ms):
            snapshot = await self._snapshot_before(since_ms)
            known = self._gang_history = GangHistory(self.log, snapshot)
        await known.catch_up()
        return known

    async def history_of(self, name: str, since_ms: int) -> GangHistory:
        """One that has at least the gangs of this name or uid, as far back as `gang_history`."""
        known = self._gang_history
        if known is None or known.start.time_ms > max(since_ms, self.kept_from_ms):
            known = GangHistory(self.log, await self._snapshot_before(since_ms), name)
        await known.catch_up()
        return known

    async def _snapshot_before(self, at_ms: int) -> Snapshot:
        latest = await snapshots.latest(self.log)
        return latest if latest.fence.time_ms <= at_ms else await snapshots.before(self.log, at_ms)

    async def _follow_trimming(self) -> None:
        """Beginning again after a trim also keeps memory to the history that is kept."""
        first, end = await self.log.bounds(Topic.JOURNAL)
        # A journal that has grown shorter is another one under the same name.
        replaced, self._end = end < self._end, end
        if first == self._first and not replaced:
            return
        await self._forget()
        self.kept_from_ms = 0
        if not end:
            return
        if first:
            self.kept_from_ms = (await snapshots.earliest(self.log)).fence.time_ms
        else:
            async for batch in read_range(self.log, Topic.JOURNAL, 0, 1):
                self.kept_from_ms = decode_entry(batch[0]).time_ms
        self._first = first

    async def _forget(self) -> None:
        followers = self._present, self._past
        self._present = self._past = self._gang_history = None
        self._first = -1
        for follower in filter(None, followers):
            await follower.readers.aclose()
