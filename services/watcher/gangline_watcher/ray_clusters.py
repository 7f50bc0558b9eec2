"""Joins each elastic RayJob and RayService with the RayClusters that it has made."""

from gangline_kube.cluster import Object
from gangline_kube.objects import controller_of
from gangline_watcher.feed import Relay
from gangline_watcher.joins import Join
from gangline_watcher.mirror import Mirror
from gangline_workloads.elastic import is_elastic
from gangline_workloads.kinds import KINDS, ray
from gangline_workloads.kinds.suspendable import Suspendable

# The uid of a cluster's owner, and its name.
_Key = tuple[str, str]


class RayOwners(Join):
    """Relays a kind whose autoscaler scales its cluster, and leaves the workload as it is."""

    def __init__(self, kind: Suspendable, *relays: Relay) -> None:
        super().__init__(kind, *relays)
        self._clusters = Mirror(KINDS["RayCluster"].resource, _key, ray.sizes_of, self._scaled)
        self.mirrors = [self._clusters]

    def concerns(self, workload: Object) -> bool:
        return is_elastic(workload)

    def joined(self, workload: Object) -> Object:
        uid, clusters = workload["metadata"]["uid"], self._clusters.items.items()
        return ray.with_clusters(workload, (sizes for (of, _), sizes in clusters if of == uid))

    async def _scaled(self, key: _Key) -> None:
        await self.send_again(lambda workload: workload["metadata"]["uid"] == key[0])


def _key(cluster: Object) -> _Key:
    return (controller_of(cluster) or {}).get("uid", ""), cluster["metadata"]["name"]
