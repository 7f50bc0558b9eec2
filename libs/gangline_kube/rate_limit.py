"""A token bucket for API requests, in which starts and stops go before views."""

import asyncio
from collections import deque
from functools import partial

from gangline_kube.cluster import Cluster, Object, Patch, Resource

# Without it, rounding could leave a timer waiting for ever for the last sliver of a token.
_ROUNDING = 1e-3


class RateLimiter:
    """A `qps` of zero or less means no limit. Waiters of one urgency are served in order."""

    def __init__(self, qps: float, burst: int) -> None:
        self.qps = qps
        self.burst = max(burst, 1)
        self._tokens = float(self.burst)
        self._filled_at: float | None = None
        self._urgent: deque[asyncio.Future[None]] = deque()
        self._others: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def configure(self, qps: float, burst: int) -> None:
        """Takes effect at once, also for those already waiting."""
        self._refill()
        burst = max(burst, 1)
        self._tokens = min(self._tokens + max(burst - self.burst, 0), burst)
        self.qps, self.burst = qps, burst
        self._serve()

    async def acquire(self, *, urgent: bool = False) -> None:
        if not (self._urgent or self._others) and self._take():
            return
        turn = asyncio.get_running_loop().create_future()
        (self._urgent if urgent else self._others).append(turn)
        if self._timer is None:
            self._serve()
        await turn

    def _refill(self) -> None:
        now = asyncio.get_running_loop().time()
        if self._filled_at is not None and self.qps > 0:
            self._tokens = min(self._tokens + (now - self._filled_at) * self.qps, self.burst)
        self._filled_at = now

    def _take(self) -> bool:
        if self.qps <= 0:
            return True
        self._refill()
        if self._tokens < 1 - _ROUNDING:
            return False
        self._tokens -= 1
        return True

    def _serve(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while waiters := self._urgent or self._others:
            if waiters[0].cancelled():
                waiters.popleft()
            elif self._take():
                waiters.popleft().set_result(None)
            else:
                wait_s = (1 - self._tokens) / self.qps
                self._timer = asyncio.get_running_loop().call_later(wait_s, self._serve)
                return


class Limited:
    """A Cluster whose writes take their turn. Reads are not limited."""

    def __init__(self, cluster: Cluster, limiter: RateLimiter, *, urgent: bool = False) -> None:
        self._cluster = cluster
        self._turn = partial(limiter.acquire, urgent=urgent)
        self.list, self.watch, self.get = cluster.list, cluster.watch, cluster.get

    async def create(self, resource: Resource, body: Object) -> Object:
        await self._turn()
        return await self._cluster.create(resource, body)

    async def patch(
        self, resource: Resource, namespace: str, name: str, patch: Patch, *, status: bool = False
    ) -> Object:
        await self._turn()
        return await self._cluster.patch(resource, namespace, name, patch, status=status)

    async def delete(self, resource: Resource, namespace: str, name: str, *, uid: str = "") -> None:
        await self._turn()
        await self._cluster.delete(resource, namespace, name, uid=uid)
