"""Deletes the pods that an elastic gang gives up. Their replacements are born gated."""

from collections.abc import Mapping
from contextlib import suppress

from gangline_admission.applier.pinning import find_pods
from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.objects import controller_of, patch_unchanged
from gangline_kube.resources import PODS
from gangline_ledger.gang import Gang
from gangline_schemas.inputs import PodSeen
from gangline_workloads.hold.disruptions import JOB_FINALIZER
from gangline_workloads.pods import is_finished


async def delete_surrendered(cluster: Cluster, gang: Gang, seen: Mapping[str, PodSeen]) -> None:
    names = {uid: seen[uid].name for uid in gang.surrendered if uid in seen}
    for pod in (await find_pods(cluster, gang, names)).values():
        meta = pod["metadata"]
        if not (is_finished(pod) or "deletionTimestamp" in meta):
            with suppress(NotFound):
                await _untrack(cluster, pod)
                await cluster.delete(PODS, meta["namespace"], meta["name"], uid=meta["uid"])


async def _untrack(cluster: Cluster, pod: Object) -> None:
    """A Job counts a deleted pod as failed, and backs off, only if the pod has its finalizer."""
    if (controller_of(pod) or {}).get("kind") == "Job":
        others = [name for name in pod["metadata"].get("finalizers") or () if name != JOB_FINALIZER]
        await patch_unchanged(cluster, PODS, pod, {"metadata": {"finalizers": others}})
