"""Joins each TrainJob with its runtime, and relays it again when that changes."""

import asyncio

from gangline_kube.cluster import Cluster, Object
from gangline_kube.watching import follow
from gangline_runtime.tasks import run_together
from gangline_watcher.feed import Relay, relay
from gangline_watcher.mirror import Mirror
from gangline_workloads.kinds import training_runtimes as runtimes
from gangline_workloads.kinds.trainjob import TrainJob, with_runtime


class TrainJobs(Relay):
    """A relay that goes around the kind's own. It keeps the TrainJobs that have not ended."""

    def __init__(self, kind: TrainJob, *relays: Relay) -> None:
        self._kind, self._relays = kind, relays
        self._jobs: dict[str, Object] = {}
        self._runtimes = [
            Mirror(resource, runtimes.key_of, _outline, self._runtime_changed)
            for resource in runtimes.RUNTIMES
        ]
        # A job that is sent again must not overtake a newer version of itself.
        self._turn = asyncio.Lock()

    async def run(self, cluster: Cluster) -> None:
        async def follow_jobs() -> None:
            for mirror in self._runtimes:
                await mirror.complete.wait()
            await relay(follow(cluster, self._kind.resource), self)

        await run_together(follow_jobs(), *(mirror.run(cluster) for mirror in self._runtimes))

    def begin_listing(self) -> None:
        self._jobs.clear()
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
            self._jobs[obj["metadata"]["uid"]] = obj
            if deleted or self._kind.ending(obj)[0]:
                del self._jobs[obj["metadata"]["uid"]]
            await self._send(obj, deleted)

    async def _runtime_changed(self, key: runtimes.RuntimeKey) -> None:
        async with self._turn:
            for job in list(self._jobs.values()):
                if runtimes.key_named_by(job) == key:
                    await self._send(job, False)

    async def _send(self, job: Object, deleted: bool) -> None:
        key = runtimes.key_named_by(job)
        runtime = next((each.items[key] for each in self._runtimes if key in each.items), None)
        for each in self._relays:
            await each.changed(with_runtime(job, runtime), deleted)


def _outline(runtime: Object) -> Object:
    return dict(runtimes.outline(runtime.get("spec") or {}))
