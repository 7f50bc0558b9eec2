"""Deletes the pods that run on after their gang has finished."""

from contextlib import suppress

from gangline_admission.applier.pinning import pods_of
from gangline_kube.cluster import Cluster, NotFound
from gangline_kube.resources import PODS
from gangline_ledger.gang import Gang
from gangline_workloads.pods import is_finished


async def delete_running_pods(cluster: Cluster, gang: Gang) -> None:
    """Finished pods hold nothing, and stay for their logs."""
    for pod in await pods_of(cluster, gang):
        meta = pod["metadata"]
        if not (is_finished(pod) or "deletionTimestamp" in meta):
            with suppress(NotFound):
                await cluster.delete(PODS, meta["namespace"], meta["name"], uid=meta["uid"])
