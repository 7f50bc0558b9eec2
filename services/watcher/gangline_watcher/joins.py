"""Relays workloads whose size is in other objects, and relays them again when those change."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from gangline_kube.cluster import Cluster, Object
from gangline_kube.watching import follow
from gangline_runtime.tasks import run_together
from gangline_watcher.feed import Relay, relay
from gangline_watcher.mirror import Mirror
from gangline_workloads.kinds.suspendable import Suspendable


class Join(Relay, ABC):
    """A relay that goes around the kind's own. It keeps the workloads that have not ended."""

    mirrors: Sequence[Mirror[Any, Any]]

    def __init__(self, kind: Suspendable, *relays: Relay) -> None:
        self._kind, self._relays = kind, relays
        self._workloads: dict[str, Object] = {}
        # A workload that is sent again must not overtake a newer version of itself.
        self._turn = asyncio.Lock()

    @abstractmethod
    def joined(self, workload: Object) -> Object:
        """The workload with what the mirrors have for it."""

    def concerns(self, workload: Object) -> bool:
        return True

    async def run(self, cluster: Cluster) -> None:
        async def follow_workloads() -> None:
            for mirror in self.mirrors:
                await mirror.complete.wait()
            await relay(follow(cluster, self._kind.resource), self)

        await run_together(follow_workloads(), *(mirror.run(cluster) for mirror in self.mirrors))

    def begin_listing(self) -> None:
        self._workloads.clear()
        for each in self._relays:
            each.begin_listing()

    async def listed(self, obj: Object, version: int) -> None:
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(version)}}
        await self.changed(obj, deleted=False)

    async def end_listing(self, version: int | None) -> None:
        for each in self._relays:
            await each.end_listing(version)

    async def changed(self, obj: Object, deleted: bool) -> None:
        async with self._turn:
            self._workloads[obj["metadata"]["uid"]] = obj
            if deleted or self._kind.ending(obj)[0] or not self.concerns(obj):
                del self._workloads[obj["metadata"]["uid"]]
            await self._send(obj, deleted)

    async def send_again(self, affected: Callable[[Object], bool]) -> None:
        async with self._turn:
            for workload in list(filter(affected, self._workloads.values())):
                await self._send(workload, False)

    async def _send(self, workload: Object, deleted: bool) -> None:
        workload = self.joined(workload) if self.concerns(workload) else workload
        for each in self._relays:
            await each.changed(workload, deleted)
