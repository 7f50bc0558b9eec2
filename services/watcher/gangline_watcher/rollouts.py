"""Unblocks the rolling update of a Deployment whose queue is full.

With no pod allowed to be unavailable, the new pod waits for quota that only an old pod can free,
and the old pod waits for the new one. So one old pod is deleted, at most once for each new pod,
and only on admission's word that the new pod lacks room: an outage never costs a pod.
"""

import asyncio
from collections.abc import Collection

import structlog

from gangline_kube.cluster import Cluster, Object, Resource
from gangline_kube.kinds import workload_name
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    controller_of,
    labels_of,
    patch_unchanged,
    true_conditions,
)
from gangline_kube.pods import ADMISSION_GATES, has_gate, is_finished
from gangline_kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, PODS, WORKLOADS
from gangline_schemas import keys
from gangline_schemas.gangs import Ref

logger = structlog.get_logger()

CHECK_S = 5.0
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
_REVISION = "deployment.kubernetes.io/revision"
_REPLACES = "gangline.io/replaces"


async def unblock_rollouts(cluster: Cluster, waiting: Collection[tuple[str, str]]) -> None:
    """`waiting` is a live view: the namespace and ReplicaSet of each pod that is held."""
    before: set[tuple[str, str]] = set()
    while True:
        await asyncio.sleep(CHECK_S)
        now = set(waiting)
        for namespace, replica_set in sorted(now & before):
            try:
                await _make_room(cluster, await cluster.get(REPLICA_SETS, namespace, replica_set))
            except UNREADABLE as error:  # A ClusterError is one of them.
                logger.debug("cannot check a rollout", replica_set=replica_set, error=str(error))
        before = now


async def _make_room(cluster: Cluster, replica_set: Object) -> None:
    if _revision(replica_set) <= 1:
        return
    namespace, queue = replica_set["metadata"]["namespace"], labels_of(replica_set)[keys.QUEUE]
    in_queue = f"{keys.QUEUE}={queue}"
    older = {
        other["metadata"]["uid"]
        for other in await _all(cluster, REPLICA_SETS, namespace, in_queue)
        if _owner(other) == _owner(replica_set)
        and _revision(other) < _revision(replica_set)
        and other["spec"].get("replicas")
    }
    if not older:
        return
    pods = [pod for pod in await _all(cluster, PODS, namespace, in_queue) if not is_finished(pod)]
    old = [pod for pod in pods if _owner(pod) in older]
    new = [pod for pod in pods if _owner(pod) == replica_set["metadata"]["uid"]]
    held = [pod for pod in new if has_gate(pod["spec"], *ADMISSION_GATES)]
    serving = [pod for pod in old + new if _is_serving(pod)]
    # Any pod that is on its way up or down means that the rollout is still moving.
    if not old or not held or len(serving) + len(held) < len(old + new):
        return
    successor, victim = min(held, key=_age), max(old, key=_age)
    if _REPLACES in annotations_of(successor) or not await _lacks_room(cluster, successor):
        return
    # The room could go to another gang, which is too great a risk for the last replica.
    if len(serving) == 1 and await _pending_in(cluster, namespace, queue) > len(held):
        return
    name, uid = victim["metadata"]["name"], victim["metadata"]["uid"]
    await patch_unchanged(
        cluster, PODS, successor, {"metadata": {"annotations": {_REPLACES: name}}}
    )
    await cluster.delete(PODS, namespace, name, uid=uid)
    logger.info("made room for a rollout", deleted=name, pod=successor["metadata"]["name"])


async def _lacks_room(cluster: Cluster, pod: Object) -> bool:
    meta = pod["metadata"]
    ref = Ref(kind="Pod", namespace=meta["namespace"], name=meta["name"])
    workload = await cluster.get(WORKLOADS, ref.namespace, workload_name(ref, meta["uid"]))
    return any(
        (entry["type"], entry["status"], entry["reason"]) == ("QuotaReserved", "False", "Pending")
        for entry in workload["status"]["conditions"]
    )


async def _pending_in(cluster: Cluster, namespace: str, queue: str) -> int:
    local = await cluster.get(LOCAL_QUEUES, namespace, queue)
    shared = await cluster.get(CLUSTER_QUEUES, "", local["spec"]["clusterQueue"])
    return int(shared["status"]["pendingWorkloads"])


async def _all(cluster: Cluster, resource: Resource, namespace: str, labels: str) -> list[Object]:
    pages = cluster.list(resource, namespace, labels=labels)
    return [item async for page in pages for item in page.items]


def _is_serving(pod: Object) -> bool:
    return "Ready" in true_conditions(pod) and "deletionTimestamp" not in pod["metadata"]


def _owner(obj: Object) -> str | None:
    return (controller_of(obj) or {}).get("uid")


def _revision(replica_set: Object) -> int:
    return int(annotations_of(replica_set).get(_REVISION, 0))


def _age(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]
