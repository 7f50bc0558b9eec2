"""Reads the workload of one of the ledger's gangs."""

from gangline_kube.cluster import Cluster, Object
from gangline_ledger.gang import Gang
from gangline_workloads.kinds import kind_for
from gangline_workloads.kinds.plain_pods import PodGroup


async def read_live(cluster: Cluster, gang: Gang) -> Object | None:
    """It may be another workload of the same name, so the caller compares uids."""
    kind = kind_for(gang.ref, gang.request.spec)
    if isinstance(kind, PodGroup):
        return await kind.read(cluster, gang.ref, gang.uid, gang.created_ms)
    return await kind.read(cluster, gang.ref)
