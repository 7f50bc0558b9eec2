"""Saves a start its read, where the watcher and admission share a process."""

from collections.abc import AsyncIterator

from gangline_kube.cluster import Change, Cluster, Object, Page, Resource
from gangline_kube.resources import JOBS

_KEPT = 256


class Recent:
    """A Cluster whose `get` answers once from the last few Jobs that its own watch has shown.

    Such a Job is at least as new as any decision made from that watch. If it is stale all the
    same, the write conflicts, and the next `get` asks the server.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs: dict[tuple[str, str], Object] = {}
        self.create, self.patch, self.delete = cluster.create, cluster.patch, cluster.delete

    def __str__(self) -> str:
        return str(self._cluster)

    def list(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Page]:
        if resource == JOBS:
            self._jobs.clear()
        return self._cluster.list(resource, namespace, labels=labels, fields=fields)

    def watch(
        self,
        resource: Resource,
        version: int,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change]:
        changes = self._cluster.watch(resource, version, namespace, labels=labels, fields=fields)
        return self._remembering(changes) if resource == JOBS else changes

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        job = self._jobs.pop((namespace, name), None) if resource == JOBS else None
        return job or await self._cluster.get(resource, namespace, name)

    async def _remembering(self, changes: AsyncIterator[Change]) -> AsyncIterator[Change]:
        async for change in changes:
            if change.type != "BOOKMARK":
                key = change.object["metadata"]["namespace"], change.object["metadata"]["name"]
                self._jobs.pop(key, None)
                if change.type != "DELETED" and change.object["spec"].get("suspend"):
                    self._jobs[key] = change.object
                if len(self._jobs) > _KEPT:
                    del self._jobs[next(iter(self._jobs))]
            yield change
