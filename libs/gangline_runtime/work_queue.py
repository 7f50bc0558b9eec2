"""Keys to bring up to date: coalesced, in order, and never by two workers at once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from gangline_runtime.retrying import wait_s

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """`work` returns whether the key is done. If not, it is tried again after a growing wait.

    It holds a key at most once, so it is bounded by the number of live objects.
    """

    def __init__(self, work: Callable[[K], Awaitable[bool]], workers: int) -> None:
        self._work, self._workers = work, workers
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._working: set[K] = set()
        self._retries: dict[K, tuple[int, asyncio.TimerHandle]] = {}

    def __len__(self) -> int:
        """The keys that are ready or being worked on."""
        return self._ready.qsize() + len(self._working)

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._working:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._serve())
        finally:
            for _, timer in self._retries.values():
                timer.cancel()

    async def _serve(self) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._working.add(key)
            done = await self._work(key)
            self._working.discard(key)
            failures, timer = self._retries.pop(key, (0, None))
            if timer:
                timer.cancel()
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif not done:
                timer = asyncio.get_running_loop().call_later(wait_s(failures), self.add, key)
                self._retries[key] = failures + 1, timer
