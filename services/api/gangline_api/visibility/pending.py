"""The gangs that wait in a queue, as the items of a PendingWorkloadsSummary."""

from collections import Counter
from collections.abc import Iterator

from gangline_api.queries.state_at import StateAt
from gangline_kube.cluster import Object
from gangline_ledger.gang import Gang
from gangline_ledger.wording import timestamp
from gangline_schemas.kinds import LEADER_WORKER_SET
from gangline_workloads.kinds import kind_for, workload_name
from gangline_workloads.kinds.replica_kinds import Replicas


def pending(
    state_at: StateAt, cluster_queue: str, local_queue: str | None = None
) -> Iterator[tuple[Gang, int, int]]:
    """Each with its positions in both queues, from 0. `local_queue` is "namespace/name".

    Those that could be admitted are in the order that `gangline status` shows, before the rest.
    """
    others = (
        gang
        for gang in state_at.waiting
        if gang.cluster_queue == cluster_queue
        and not gang.inactive
        and gang.uid not in state_at.positions
    )
    seen: Counter[str] = Counter()
    for position, gang in enumerate((*state_at.pending.get(cluster_queue, ()), *others)):
        own = f"{gang.ref.namespace}/{gang.request.spec.queue}"
        if local_queue in (None, own):
            yield gang, position, seen[own]
        seen[own] += 1


def item(gang: Gang, in_cluster_queue: int, in_local_queue: int) -> Object:
    ref, spec = gang.ref, gang.request.spec
    metadata: Object = {
        "name": spec.workload or workload_name(ref, gang.job_uid),
        "namespace": ref.namespace,
        "creationTimestamp": timestamp(gang.created_ms),
    }
    kind = kind_for(ref, spec)
    resource = kind.parents if isinstance(kind, Replicas) else kind.resource
    # A pod group, or one group of a LeaderWorkerSet, is no object.
    if ref.kind not in ("PodGroup", "Workload", LEADER_WORKER_SET.kind):
        metadata["ownerReferences"] = [resource.type_meta | {"name": ref.name, "uid": gang.job_uid}]
    return {
        "metadata": metadata,
        "priority": gang.request.priority - (spec.boost or 0),
        "localQueueName": spec.queue,
        "positionInClusterQueue": in_cluster_queue,
        "positionInLocalQueue": in_local_queue,
    }
