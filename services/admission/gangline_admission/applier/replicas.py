"""Moves a service's waiting pods to the queue and priority that its template now names.

A rollout usually does that. But a StatefulSet replaces no pod until the earlier ones are ready,
which a waiting pod never is, and a paused Deployment replaces none at all.
"""

from contextlib import suppress

import structlog

from gangline_admission.committed import CommittedState
from gangline_kube.cluster import Change, Cluster, ClusterError, NotFound, Object, Page, Resource
from gangline_kube.lookup import find
from gangline_kube.objects import controller_of, dig, labels_of, patch_unchanged
from gangline_kube.resources import PODS
from gangline_kube.watching import follow
from gangline_runtime.tasks import run_together
from gangline_runtime.work_queue import WorkQueue
from gangline_schemas import keys
from gangline_workloads.hold.carrying import CARRIED
from gangline_workloads.kinds.stamps import read_stamp
from gangline_workloads.kueue import DEPLOYMENTS
from gangline_workloads.steering import ADMISSION_GATES, has_gate

_STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")

# A service's resource, namespace and name.
_Key = tuple[Resource, str, str]


class WaitingReplicas:
    """Relabels a service's gated pods after its template has changed."""

    def __init__(self, cluster: Cluster, committed: CommittedState) -> None:
        self._cluster, self._committed = cluster, committed
        self._queue: WorkQueue[_Key] = WorkQueue(self._work, 1)

    async def run(self) -> None:
        await run_together(self._queue.run(), *map(self._follow, (_STATEFUL_SETS, DEPLOYMENTS)))

    async def _follow(self, resource: Resource) -> None:
        async for event in follow(self._cluster, resource):
            services = event.items if isinstance(event, Page) else []
            if isinstance(event, Change) and event.type in ("ADDED", "MODIFIED"):
                services = [event.object]
            for service in services:
                if _may_be_stuck(resource, service):
                    meta = service["metadata"]
                    self._queue.add((resource, meta["namespace"], meta["name"]))

    async def _work(self, key: _Key) -> bool:
        reports, (resource, namespace, name) = self._committed.reports, key
        if reports.unlisted() or reports.pause():
            return False
        try:
            service = await find(self._cluster, resource, name, namespace)
            if service and _may_be_stuck(resource, service):
                for pod in await self._waiting_pods(resource, service):
                    with suppress(NotFound):
                        await self._move(resource, service, pod)
        except ClusterError as error:
            structlog.get_logger().warning(
                "cannot move waiting pods yet", service=f"{namespace}/{name}", cause=str(error)
            )
            return False
        return True

    async def _waiting_pods(self, resource: Resource, service: Object) -> list[Object]:
        matching = dig(service, "spec", "selector", "matchLabels") or {}
        labels = ",".join([keys.QUEUE, *(f"{key}={value}" for key, value in matching.items())])
        pages = self._cluster.list(PODS, service["metadata"]["namespace"], labels=labels)
        pods = [pod async for page in pages for pod in page.items]
        return [pod for pod in pods if _owns(resource, service, pod) and _waits(pod)]

    async def _move(self, resource: Resource, service: Object, pod: Object) -> None:
        template, meta = labels_of(service["spec"]["template"]), pod["metadata"]
        wanted = {k: template.get(k) for k in CARRIED if template.get(k) != labels_of(pod).get(k)}
        if not wanted:
            return
        if resource == _STATEFUL_SETS and _would_be_rolled(service, pod):
            # It never ran. With only new labels, it would start and then be replaced at once.
            await self._cluster.delete(PODS, meta["namespace"], meta["name"], uid=meta["uid"])
        else:
            await patch_unchanged(self._cluster, PODS, pod, {"metadata": {"labels": wanted}})


def _may_be_stuck(resource: Resource, service: Object) -> bool:
    """Whether it is queued, and has pods of an older template that may never be replaced."""
    spec, status = service["spec"], service.get("status") or {}
    return (
        bool(labels_of(spec["template"]).get(keys.QUEUE))
        and (resource == _STATEFUL_SETS or bool(spec.get("paused")))
        and status.get("observedGeneration") == service["metadata"].get("generation")
        and status.get("replicas", 0)
        > max(status.get("updatedReplicas", 0), status.get("readyReplicas", 0))
    )


def _owns(resource: Resource, service: Object, pod: Object) -> bool:
    owner, meta = controller_of(pod) or {}, service["metadata"]
    if resource == _STATEFUL_SETS:
        return bool(owner.get("uid") == meta["uid"])
    replica_set = f"{meta['name']}-{labels_of(pod).get('pod-template-hash')}"
    return (owner.get("kind"), owner.get("name")) == ("ReplicaSet", replica_set)


def _waits(pod: Object) -> bool:
    """An admitted pod keeps its gate until it is placed."""
    stamp = read_stamp(pod)
    return has_gate(pod["spec"], *ADMISSION_GATES) and not (stamp and stamp.phase == "start")


def _would_be_rolled(stateful_set: Object, pod: Object) -> bool:
    """Whether a rolling update has yet to reach the pod, and would make it from the template."""
    spec = stateful_set["spec"]
    partition = dig(spec, "updateStrategy", "rollingUpdate", "partition")
    ordinal = pod["metadata"]["name"].rpartition("-")[2]
    if partition is None or not ordinal.isdecimal():
        return False
    revision = dig(stateful_set, "status", "updateRevision")
    updated = labels_of(pod).get("controller-revision-hash") == revision
    return not updated and int(ordinal) >= partition + (dig(spec, "ordinals", "start") or 0)
