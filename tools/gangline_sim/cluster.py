"""The Cluster interface over a `Store`. What it returns is shared, and must not be changed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import takewhile

from gangline_kube.cluster import Change, Conflict, Expired, Object, Page, Patch, Resource
from gangline_sim.objects import merged, selector
from gangline_sim.store import Review, Store, Write

PAGE_ITEMS = 500


class MemoryCluster:
    """One client's connection. `review` stands for the admission policies that apply to it."""

    def __init__(
        self, store: Store, review: Review | None = None, bookmark_s: float | None = None
    ) -> None:
        self.store = store
        self._review, self._bookmark_s = review, bookmark_s

    async def list(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Page]:
        await asyncio.sleep(0)
        wanted = selector(namespace, labels, fields)
        objects = sorted(self.store.table(resource).objects.items())
        items = [_served(resource, item) for _, item in objects if wanted(item)]
        version = self.store.version
        for start in range(0, len(items) or 1, PAGE_ITEMS):
            yield Page(items[start : start + PAGE_ITEMS], version)

    async def watch(
        self,
        resource: Resource,
        version: int,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change]:
        wanted = selector(namespace, labels, fields)
        table = self.store.table(resource)
        written = asyncio.Event()

        def wake(old: Object | None, new: Object | None) -> None:
            written.set()

        table.observers.append(wake)
        try:
            while True:
                if version < table.forgotten:
                    raise Expired(f"too old resource version: {version}")
                written.clear()
                missed = takewhile(lambda w: w.version > version, reversed(table.history))  # noqa: B023
                for write in reversed([*missed]):
                    version = write.version
                    if change := _change(resource, write, wanted):
                        yield change
                try:
                    async with asyncio.timeout(self._bookmark_s):
                        await written.wait()
                except TimeoutError:
                    yield Change("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})
        finally:
            table.observers.remove(wake)

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        await asyncio.sleep(0)
        return _served(resource, self.store.get(resource, namespace, name))

    async def create(self, resource: Resource, body: Object) -> Object:
        await asyncio.sleep(0)
        return _served(resource, self.store.create(resource, body, self._review))

    async def patch(
        self, resource: Resource, namespace: str, name: str, patch: Patch, *, status: bool = False
    ) -> Object:
        await asyncio.sleep(0)
        old = self.store.get(resource, namespace, name)
        return _served(resource, self.store.patch(old, patch, status=status, review=self._review))

    async def delete(self, resource: Resource, namespace: str, name: str, *, uid: str = "") -> None:
        await asyncio.sleep(0)
        item = self.store.get(resource, namespace, name)
        if uid and uid != item["metadata"]["uid"]:
            raise Conflict(f'{resource.kind} "{name}" has another uid by now')
        self.store.delete(item)


def _served(resource: Resource, item: Object) -> Object:
    same = item["apiVersion"] == resource.api_version
    return item if same else item | {"apiVersion": resource.api_version}


def _change(resource: Resource, write: Write, wanted: Callable[[Object], bool]) -> Change | None:
    """An object that enters or leaves a selector is added or deleted, to that watch."""
    was_seen = write.old is not None and wanted(write.old)
    if write.new is not None and wanted(write.new):
        return Change("MODIFIED" if was_seen else "ADDED", _served(resource, write.new))
    if not was_seen:
        return None
    last = merged(write.old, {"metadata": {"resourceVersion": str(write.version)}})
    return Change("DELETED", _served(resource, last))
