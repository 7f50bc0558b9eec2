"""A stand-in for the cluster autoscaler: it answers ProvisioningRequests with simulated nodes.

Each pod of a request gets a node that suits it, which goes once the request and its pods have. Two
of a request's parameters say how it goes: `delay`, and `outcome`, which is the condition to set.
"""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress

from gangline_kube.client import connect
from gangline_kube.cluster import Change, Cluster, ClusterError, Conflict, NotFound, Object, Page
from gangline_kube.lookup import find, find_all
from gangline_kube.objects import UNREADABLE, describe, patch_unchanged, time_ms
from gangline_kube.resources import NODES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS
from gangline_kube.watching import follow
from gangline_ledger.wording import timestamp
from gangline_runtime.clock import Clock, SystemClock
from gangline_runtime.tasks import run_together
from gangline_runtime.work_queue import WorkQueue
from gangline_schemas.durations import parse_duration_ms
from gangline_schemas.quantities import to_amounts
from gangline_stack.nodes import node_manifest
from gangline_stack.pod_behaviour import has_finished

# On a node: the uid of its request, which is also the request's `request` detail.
REQUEST_LABEL = "sim.gangline.io/request"
_OUTCOMES = ("Provisioned", "Failed", "BookingExpired", "CapacityRevoked")
_MAX_NODES = 1000
_LOOK_AGAIN_S = 1
_GROUP, _VERSION = PROVISIONING_REQUESTS.api_version.split("/")
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{PROVISIONING_REQUESTS.plural}.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {
            "kind": PROVISIONING_REQUESTS.kind,
            "plural": PROVISIONING_REQUESTS.plural,
            "shortNames": ["provreq"],
        },
        "versions": [
            {
                "name": _VERSION,
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": _ANYTHING},
            }
        ],
    },
}


class Autoscaler:
    """Answers each ProvisioningRequest once."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        # A request's uid, namespace and name.
        self._queue: WorkQueue[tuple[str, str, str]] = WorkQueue(self._work, 4)

    async def run(self) -> None:
        await run_together(self._follow(), self._queue.run())

    async def _follow(self) -> None:
        async for event in follow(self._cluster, PROVISIONING_REQUESTS):
            items = event.items if isinstance(event, Page) else []
            if isinstance(event, Change) and event.type != "BOOKMARK":
                items = [event.object]
            for meta in (item["metadata"] for item in items):
                self._queue.add((meta["uid"], meta["namespace"], meta["name"]))

    async def _work(self, key: tuple[str, str, str]) -> bool:
        uid, namespace, name = key
        try:
            request = await find(self._cluster, PROVISIONING_REQUESTS, name, namespace)
            if request and request["metadata"]["uid"] == uid:
                if wait_ms := await self._answer(request):
                    asyncio.get_running_loop().call_later(wait_ms / 1000, self._queue.add, key)
                return True
            nodes = await find_all(self._cluster, NODES, labels=f"{REQUEST_LABEL}={uid}")
            if not all([await self._remove(node["metadata"]["name"]) for node in nodes]):
                asyncio.get_running_loop().call_later(_LOOK_AGAIN_S, self._queue.add, key)
        except ClusterError:
            return False
        return True

    async def _remove(self, node: str) -> bool:
        """Like a real autoscaler, it takes no node from under a pod."""
        pods = await find_all(self._cluster, PODS, fields=f"spec.nodeName={node}")
        if empty := all(map(has_finished, pods)):
            await self._cluster.delete(NODES, "", node)
        return empty

    async def _answer(self, request: Object) -> int:
        """Returns how long to wait before it is looked at again, or 0."""
        conditions = (request.get("status") or {}).get("conditions") or []
        if any(c["type"] in _OUTCOMES and c["status"] == "True" for c in conditions):
            return 0
        try:
            parameters = request["spec"].get("parameters") or {}
            outcome = parameters.get("outcome", "Provisioned")
            if outcome not in _OUTCOMES:
                raise ValueError(f"the parameter outcome must be one of {', '.join(_OUTCOMES)}")
            due_ms = time_ms(request["metadata"]["creationTimestamp"]) or 0
            due_ms += parse_duration_ms(parameters.get("delay", "5s"))
            if (wait_ms := due_ms - self._clock.now_ms()) > 0:
                if not conditions:
                    estimate = f"the nodes are expected at {timestamp(due_ms)}"
                    await self._report(request, "Provisioned", estimate, status="False")
                return wait_ms
            message = "as the parameter outcome asks"
            if outcome == "Provisioned":
                message = f"nodes added: {await self._add_nodes(request)}"
        except NotFound as error:
            outcome, message = "Failed", str(error)
        except ClusterError:
            raise
        except UNREADABLE as error:
            outcome, message = "Failed", describe(error)
        await self._report(request, outcome, message)
        return 0

    async def _add_nodes(self, request: Object) -> int:
        meta, pod_sets = request["metadata"], request["spec"]["podSets"]
        if (total := sum(each["count"] for each in pod_sets)) > _MAX_NODES:
            raise ValueError(f"the stand-in adds at most {_MAX_NODES} nodes for a request")
        for index, pod_set in enumerate(pod_sets):
            name = pod_set["podTemplateRef"]["name"]
            template = await self._cluster.get(POD_TEMPLATES, meta["namespace"], name)
            for node in _nodes(meta["uid"], index, pod_set["count"], template["template"]["spec"]):
                with suppress(Conflict):
                    await self._cluster.create(NODES, node)
        return int(total)

    async def _report(self, request: Object, name: str, message: str, status: str = "True") -> None:
        shared = {"reason": "StandIn", "lastTransitionTime": timestamp(self._clock.now_ms())}
        conditions = [
            {"type": "Accepted", "status": "True", "message": "", **shared},
            {"type": name, "status": status, "message": message, **shared},
        ]
        details = {"request": request["metadata"]["uid"]}
        patch = {"status": {"conditions": conditions, "provisioningClassDetails": details}}
        await patch_unchanged(self._cluster, PROVISIONING_REQUESTS, request, patch, status=True)


def _nodes(uid: str, index: int, count: int, pod: Object) -> Iterator[Object]:
    devices: dict[str, int] = {}
    for container in pod["containers"]:
        for name, amount in to_amounts((container.get("resources") or {}).get("requests")).items():
            if "/" in name:
                devices[name] = devices.get(name, 0) + amount
    labels = (pod.get("nodeSelector") or {}) | {REQUEST_LABEL: uid}
    for number in range(count):
        name = f"provisioned-{uid[:8]}-{index}-{number}"
        yield node_manifest(name, gpus=0, labels=labels, allocatable=devices)


async def _main(kubeconfig: str) -> None:
    async with connect(kubeconfig) as cluster:
        await Autoscaler(cluster, SystemClock()).run()


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
