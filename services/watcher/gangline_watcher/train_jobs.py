"""Joins each TrainJob with its runtime."""

from gangline_kube.cluster import Object
from gangline_watcher.feed import Relay
from gangline_watcher.joins import Join
from gangline_watcher.mirror import Mirror
from gangline_workloads.kinds import training_runtimes as runtimes
from gangline_workloads.kinds.trainjob import TrainJob, with_runtime


class TrainJobs(Join):
    """Relays TrainJobs, whose pod templates are in the runtime that they name."""

    def __init__(self, kind: TrainJob, *relays: Relay) -> None:
        super().__init__(kind, *relays)
        self.mirrors = [
            Mirror(resource, runtimes.key_of, _outline, self._runtime_changed)
            for resource in runtimes.RUNTIMES
        ]

    def joined(self, workload: Object) -> Object:
        key = runtimes.key_named_by(workload)
        runtime = next((each.items[key] for each in self.mirrors if key in each.items), None)
        return with_runtime(workload, runtime)

    async def _runtime_changed(self, key: runtimes.RuntimeKey) -> None:
        await self.send_again(lambda job: runtimes.key_named_by(job) == key)


def _outline(runtime: Object) -> Object:
    return dict(runtimes.outline(runtime.get("spec") or {}))
