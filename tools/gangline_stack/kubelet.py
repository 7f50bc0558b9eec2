"""One kubelet for every node that has no real one: a task a pod, acting out `pod_behaviour`."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import structlog

from gangline_kube.client import ApiCluster, connect
from gangline_kube.cluster import Change, ClusterError, Conflict, NotFound, Object, Page
from gangline_kube.lookup import find
from gangline_kube.objects import dig, time_ms
from gangline_kube.resources import NODES, PODS
from gangline_kube.watching import Listed, follow
from gangline_runtime.clock import Clock, SystemClock
from gangline_stack.pod_behaviour import next_step, node_lost_step

log = structlog.get_logger()

_CONCURRENT_REQUESTS = 16
_RETRY_MS = 1000


@dataclass(slots=True)
class _Pod:
    """Times are kept here because the object's own are rounded to seconds."""

    object: Object
    started_ms: int
    deleted_ms: int | None = None
    gone: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Kubelet:
    """Reports the status of pods on the stack's simulated nodes."""

    def __init__(self, cluster: ApiCluster, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self._pods: dict[str, _Pod] = {}
        self._nodes: set[str] = set()
        # Kept after a node is deleted, since its kubelet may still be ending its pods.
        self._real_nodes: set[str] = set()
        self._requests = asyncio.Semaphore(_CONCURRENT_REQUESTS)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_nodes())
            await self._follow_pods(tasks)

    async def _follow_nodes(self) -> None:
        listed_at: dict[str, int] = {}
        async for event in follow(self._cluster, NODES):
            match event:
                case Page(items, version):
                    listed_at |= {self._note_node(node): version for node in items}
                case Listed(version):
                    self._nodes = {name for name, at in listed_at.items() if at == version}
                    listed_at.clear()
                    self._wake_stranded_pods()
                case Change("ADDED" | "MODIFIED", node):
                    self._nodes.add(self._note_node(node))
                case Change("DELETED", node):
                    self._nodes.discard(node["metadata"]["name"])
                    self._wake_stranded_pods()

    def _note_node(self, node: Object) -> str:
        """Return its name. A real kubelet registers with the port that it listens on."""
        name: str = node["metadata"]["name"]
        real = dig(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
        (self._real_nodes.add if real else self._real_nodes.discard)(name)
        return name

    def _wake_stranded_pods(self) -> None:
        for pod in self._pods.values():
            if pod.object["spec"]["nodeName"] not in self._nodes:
                pod.changed.set()

    async def _follow_pods(self, tasks: asyncio.TaskGroup) -> None:
        listed_at: dict[str, int] = {}
        async for event in follow(self._cluster, PODS, fields="spec.nodeName!="):
            match event:
                case Page(items, version):
                    for item in items:
                        listed_at[item["metadata"]["uid"]] = version
                        self._observe(item, tasks)
                case Listed(version):
                    for uid in [uid for uid in self._pods if listed_at.get(uid) != version]:
                        self._forget_pod(uid)
                    listed_at.clear()
                case Change("ADDED" | "MODIFIED", item):
                    self._observe(item, tasks)
                case Change("DELETED", item):
                    self._forget_pod(item["metadata"]["uid"])

    def _observe(self, item: Object, tasks: asyncio.TaskGroup) -> None:
        uid, now_ms = item["metadata"]["uid"], self._clock.now_ms()
        if uid not in self._pods:
            started_ms = time_ms(item.get("status", {}).get("startTime"))
            self._pods[uid] = _Pod(item, started_ms or now_ms)
            tasks.create_task(self._tend(self._pods[uid]))
        pod = self._pods[uid]
        pod.object = item
        if pod.deleted_ms is None and "deletionTimestamp" in item["metadata"]:
            pod.deleted_ms = now_ms
        pod.changed.set()

    def _forget_pod(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            pod.gone = True
            pod.changed.set()

    async def _tend(self, pod: _Pod) -> None:
        while not pod.gone:
            try:
                async with self._requests:
                    pod.changed.clear()
                    wake_ms = await self._sync(pod)
            except (Conflict, NotFound):
                wake_ms = inf  # The watch is about to bring what changed.
            except ClusterError as error:
                name = pod.object["metadata"]["name"]
                log.warning("cannot update pod, retrying", pod=name, error=str(error))
                wake_ms = self._clock.now_ms() + _RETRY_MS
            wait_s = None if wake_ms == inf else (wake_ms - self._clock.now_ms()) / 1000
            if not pod.gone:
                with suppress(TimeoutError):
                    await asyncio.wait_for(pod.changed.wait(), wait_s)

    async def _sync(self, pod: _Pod) -> float:
        item, now_ms = pod.object, self._clock.now_ms()
        node = item["spec"]["nodeName"]
        # The pod watch can run ahead of the node watch.
        found = None if node in self._nodes else await find(self._cluster, NODES, node)
        if found:
            self._note_node(found)
        if node in self._real_nodes:
            return inf
        if found or node in self._nodes:
            step = next_step(item, now_ms, pod.started_ms, pod.deleted_ms)
        else:
            step = node_lost_step(item, now_ms, pod.started_ms)
        metadata = item["metadata"]
        namespace, name = metadata["namespace"], metadata["name"]
        if step.status:
            unchanged = {"resourceVersion": metadata["resourceVersion"]}
            patch = {"metadata": unchanged, "status": step.status}
            await self._cluster.patch(PODS, namespace, name, patch, status=True)
        if step.remove:
            # Cluster keeps a deletion with no grace period from the services.
            path = f"/api/v1/namespaces/{namespace}/pods/{name}"
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            await self._cluster.request("DELETE", path, options)
        return step.wake_ms


async def _main(kubeconfig: str) -> None:
    async with connect(kubeconfig) as cluster:
        log.info("kubelet started", server=cluster.server)  # ControlPlane waits for this line.
        await Kubelet(cluster, SystemClock()).run()


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
