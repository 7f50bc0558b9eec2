"""The part of each live object that a view is compared with, so that only differences are sent."""

import asyncio
from collections.abc import Callable, Iterator

import orjson

from gangline_kube.cluster import Change, Cluster, Object, Page, Resource
from gangline_kube.objects import version_of
from gangline_kube.watching import Absent, Listed, follow

# A namespace, empty for a cluster-scoped object, and a name.
Key = tuple[str, str]
_ABSENT = 0, b""


class Mirror:
    """`trim` gives what to keep of an object, if anything.

    `changed` is called with the old and the new state of what somebody else may have written.
    """

    def __init__(
        self,
        cluster: Cluster,
        resource: Resource,
        trim: Callable[[Object], Object | None],
        changed: Callable[[Object], None],
        labels: str = "",
    ) -> None:
        self._cluster, self.resource, self._labels = cluster, resource, labels
        self._trim, self._changed = trim, changed
        # Each object's version and content. Encoded, it takes a fraction of the memory.
        self._entries: dict[Key, tuple[int, bytes]] = {}
        self._watched_to = 0
        self.listed = asyncio.Event()

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def get(self, key: Key) -> Object | None:
        _, data = self._entries.get(key, _ABSENT)
        return orjson.loads(data) if data else None

    def wrote(self, obj: Object) -> None:
        """Take the answer to a write, unless the watch is already past it."""
        known, _ = self._entries.get(key_of(obj), _ABSENT)
        if version_of(obj) > max(self._watched_to, known):
            self._put(key_of(obj), obj)

    async def run(self) -> None:
        present: set[Key] = set()
        listing = 0
        async for event in follow(self._cluster, self.resource, labels=self._labels):
            if isinstance(event, Page):
                present, listing = (present if event.version == listing else set()), event.version
                present.update(map(key_of, event.items))
                for item in event.items:
                    self._see(key_of(item), version_of(item), item)
            elif isinstance(event, Listed):
                for key in [key for key in self._entries if key not in present]:
                    self._see(key, event.version, None)
                present, self._watched_to = set(), event.version
                self.listed.set()
            elif isinstance(event, Absent):
                for key, (version, _) in list(self._entries.items()):
                    self._see(key, version, None)
                self.listed.set()
            elif isinstance(event, Change) and event.type != "BOOKMARK":
                obj, self._watched_to = event.object, version_of(event.object)
                self._see(key_of(obj), self._watched_to, None if event.type == "DELETED" else obj)

    def _see(self, key: Key, version: int, obj: Object | None) -> None:
        known, data = self._entries.get(key, _ABSENT)
        if data and (version < known or (obj and version == known)):
            return
        for state in (self.get(key), self._put(key, obj)):
            if state:
                self._changed(state)

    def _put(self, key: Key, obj: Object | None) -> Object | None:
        if obj and (kept := self._trim(obj)):
            # Copied, because orjson's own buffer is larger than its content.
            self._entries[key] = version_of(obj), bytes(memoryview(orjson.dumps(kept)))
            return kept
        self._entries.pop(key, None)
        return None


def key_of(obj: Object) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def only(source: Object, *fields: str) -> Object:
    return {field: source[field] for field in fields if field in source}


def identity(obj: Object) -> Object:
    """The metadata that a conditional write needs."""
    return only(obj["metadata"], "namespace", "name", "uid", "resourceVersion")
