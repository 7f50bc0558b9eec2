"""When views may be written: behind starts and stops, but never much later."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import structlog

from gangline_kube.cluster import ClusterError, Conflict, NotFound, Refused
from gangline_runtime.work_queue import WorkQueue

K = TypeVar("K", bound=Hashable)

# Long enough for a gang that fits to have started, so that it is written once.
SETTLE_S = 0.125
LONGEST_HOLD_S = 20.0
REFUSED_RETRY_S = 60.0
_BURST_GANGS, _BURST_WINDOW_S = 25, 0.5
_LOOK_AGAIN_S = 0.02


class Pace:
    """Gives each write of a view its turn."""

    def __init__(self, applier_is_busy: Callable[[], bool]) -> None:
        self._applier_is_busy = applier_is_busy
        self._recent: deque[float] = deque(maxlen=_BURST_GANGS)
        # While set, nothing is written and what was pending is dropped.
        self.silent = True

    def count(self, gangs: int) -> None:
        """This many gangs have just arrived or been admitted."""
        self._recent.extend([now_s()] * min(gangs, _BURST_GANGS))

    async def turn(self, since_s: float) -> None:
        """Wait until something that has been out of date since then may be written."""
        if (early_s := since_s + SETTLE_S - now_s()) > 0:
            await asyncio.sleep(early_s)
        while now_s() < since_s + LONGEST_HOLD_S and self._is_busy():
            await asyncio.sleep(_LOOK_AGAIN_S)

    def _is_busy(self) -> bool:
        burst = len(self._recent) == _BURST_GANGS and now_s() - self._recent[0] < _BURST_WINDOW_S
        return burst or self._applier_is_busy()


class Backlog(Generic[K]):
    """Keys to write when their turn comes, each until it has been written."""

    def __init__(
        self, pace: Pace, write: Callable[[K], Awaitable[None]], workers: int, urgent: bool = False
    ) -> None:
        """`urgent` is for writes that some decision waits for, and that so wait for no turn."""
        self._pace, self._write, self._urgent = pace, write, urgent
        self._since_s: dict[K, float] = {}
        self._refused: set[K] = set()
        self._queue: WorkQueue[K] = WorkQueue(self._work, workers)
        self.run = self._queue.run

    def add(self, key: K) -> None:
        if key not in self._since_s:
            self._since_s[key] = now_s()
            self._queue.add(key)

    async def _work(self, key: K) -> bool:
        since_s = self._since_s.setdefault(key, now_s())
        if not self._urgent:
            await self._pace.turn(since_s)
        del self._since_s[key]
        try:
            if not self._pace.silent:
                await self._write(key)
        except ClusterError as error:
            report(key, error)
            if not isinstance(error, Refused):
                return False
            if key not in self._refused:
                self._refused.add(key)
                asyncio.get_running_loop().call_later(REFUSED_RETRY_S, self._retry, key)
        return True

    def _retry(self, key: K) -> None:
        self._refused.discard(key)
        self.add(key)


def now_s() -> float:
    return asyncio.get_running_loop().time()


def report(view: object, error: ClusterError) -> None:
    if not isinstance(error, Conflict | NotFound):
        structlog.get_logger().warning("view not written", view=str(view), cause=str(error))
