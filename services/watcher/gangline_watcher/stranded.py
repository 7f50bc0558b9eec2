"""Frees pods of the marks that only Kueue's controller would take off, while it does not run.

`gangline install` cannot do it all once: a Job that Kueue started has the topology gate in its
template, so every later pod is born with it. Kueue's admission gate is not such a mark. It holds
a pod as ours does, until the pod is admitted.
"""

import asyncio

import structlog

from gangline_kube.cluster import Cluster, ClusterError, Object
from gangline_kube.lookup import find
from gangline_kube.objects import draft_of, labels_of, write
from gangline_kube.resources import PODS
from gangline_runtime.clock import Clock
from gangline_watcher.feed import Relay
from gangline_workloads.kueue import MANAGED, kueue_is_live
from gangline_workloads.steering import INJECTED_GATES, KUEUE_TOPOLOGY_GATE, has_gate, remove_gates

logger = structlog.get_logger()

_BETWEEN_ROUNDS_S = 2.0


def _stranding_gates(pod: Object) -> tuple[str, ...]:
    """KubeRay cleans up Redis after a stop with a copy of the head, which nobody would pin."""
    cleans_up = labels_of(pod).get("ray.io/node-type") == "redis-cleanup"
    return INJECTED_GATES if cleans_up else (KUEUE_TOPOLOGY_GATE,)


class StrandedPods(Relay):
    """A relay of pods."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        self._marked: set[tuple[str, str]] = set()
        self._found = asyncio.Event()

    def begin_listing(self) -> None:
        self._marked.clear()

    async def changed(self, obj: Object, deleted: bool) -> None:
        meta = obj["metadata"]
        key = meta.get("namespace", ""), meta.get("name", "")
        gated = has_gate(obj.get("spec") or {}, *_stranding_gates(obj))
        if not deleted and (gated or MANAGED in (meta.get("finalizers") or ())):
            self._marked.add(key)
            self._found.set()
        else:
            self._marked.discard(key)

    async def free(self) -> None:
        while True:
            await self._found.wait()
            try:
                if not await kueue_is_live(self._cluster, self._clock):
                    for namespace, name in sorted(self._marked):
                        await self._free(namespace, name)
            except ClusterError as error:
                logger.warning("cannot tell whether Kueue runs", error=str(error))
            await asyncio.sleep(_BETWEEN_ROUNDS_S)
            if not self._marked:
                self._found.clear()

    async def _free(self, namespace: str, name: str) -> None:
        try:
            if pod := await find(self._cluster, PODS, name, namespace):
                draft = draft_of(pod)
                remove_gates(draft["spec"], _stranding_gates(pod))
                if finalizers := pod["metadata"].get("finalizers"):
                    draft["metadata"]["finalizers"] = [f for f in finalizers if f != MANAGED]
                await write(self._cluster, PODS, pod, draft)
        except ClusterError as error:
            logger.info("cannot free a pod yet", pod=f"{namespace}/{name}", error=str(error))
