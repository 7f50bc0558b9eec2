"""What the watcher keeps of objects that it does not log, and that others' records depend on."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import structlog

from gangline_kube.cluster import Cluster, Object, Resource
from gangline_kube.objects import UNREADABLE, describe, version_of
from gangline_kube.watching import follow
from gangline_watcher.feed import Relay, relay

K = TypeVar("K")
V = TypeVar("V")


class Mirror(Relay, Generic[K, V]):
    """A value for each object of one resource. It tells which keys' values change."""

    def __init__(
        self,
        resource: Resource,
        key: Callable[[Object], K],
        read: Callable[[Object], V],
        tell: Callable[[K], Awaitable[None]],
    ) -> None:
        self.items: dict[K, V] = {}
        # The latest that it has seen.
        self.version = 0
        self.complete = asyncio.Event()
        self._resource, self._key, self._read, self._tell = resource, key, read, tell
        self._unlisted: set[K] = set()

    async def run(self, cluster: Cluster) -> None:
        await relay(follow(cluster, self._resource), self)

    def begin_listing(self) -> None:
        self._unlisted = set(self.items)

    async def end_listing(self, version: int | None) -> None:
        self.version = max(self.version, version or 0)
        for key in self._unlisted:
            await self._put(key, None)
        self.complete.set()

    async def changed(self, obj: Object, deleted: bool) -> None:
        key, value = self._key(self._resource.type_meta | obj), None
        self.version = max(self.version, version_of(obj))
        self._unlisted.discard(key)
        try:
            value = None if deleted else self._read(obj)
        except UNREADABLE as error:
            where = {"source": self._resource.kind, "name": obj["metadata"].get("name")}
            structlog.get_logger().warning("set aside", **where, problem=describe(error))
        await self._put(key, value)

    async def _put(self, key: K, value: V | None) -> None:
        if self.items.get(key) == value:
            return
        if value is None:
            del self.items[key]
        else:
            self.items[key] = value
        await self._tell(key)
