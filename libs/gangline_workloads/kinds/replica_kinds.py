"""The adapter of the kinds whose gangs `replicas` works out. It starts and stops their pods."""

from gangline_kube.cluster import Cluster, Object
from gangline_kube.lookup import find
from gangline_kube.objects import controller_of, dig
from gangline_schemas.gangs import Ref
from gangline_schemas.kinds import STATEFUL_SET, KindInfo
from gangline_workloads.kinds.kind import owner_reference, resource_of
from gangline_workloads.kinds.plain_pods import PodGroup
from gangline_workloads.kinds.pod_gang import PodGang
from gangline_workloads.kinds.pod_members import read_member
from gangline_workloads.kinds.replicas import WORKER, read_parent, replica_gangs


class Replicas(PodGroup):
    """Its live object is a pod group's, with `all` the pods of its name and their `parent`."""

    def __init__(self, info: KindInfo) -> None:
        self.name, self.framework = info.kind, info.frameworks[0]
        self.parents = resource_of(info)

    async def read(
        self, cluster: Cluster, ref: Ref, uid: str = "", created_ms: int = 0
    ) -> Object | None:
        pods, version = await self._listed(cluster, ref)
        # After the pods, so that it is no older than the template of any of them.
        parent = await find(cluster, self.parents, parent_name(ref), ref.namespace)
        if not (gangs := _gangs(ref, pods, parent)):
            return None
        gang = next((each for each in gangs if each.uid == uid), gangs[-1])
        return self._made_up(gang, pods, version) | {"all": pods, "parent": parent}

    def templates(self, live: Object) -> dict[str, Object]:
        unborn = dig(live, "parent", "spec", "leaderWorkerTemplate", "workerTemplate")
        named = any(each.name == WORKER for each in self._gang(live).pod_sets)
        return ({WORKER: unborn} if unborn and named else {}) | super().templates(live)

    def owners(self, live: Object) -> list[Object]:
        """Its Workload outlasts its pods."""
        meta, maker = dig(live, "parent", "metadata") or {}, controller_of(live["items"][0])
        # A LeaderWorkerSet makes its pods through StatefulSets.
        ours = maker and (self.name != STATEFUL_SET.kind or maker["uid"] == meta.get("uid"))
        if not (meta and ours) or "deletionTimestamp" in meta:
            return super().owners(live)
        return [owner_reference(self.parents, live["parent"], controller=True)]

    def _gang(self, live: Object) -> PodGang:
        meta = live["metadata"]
        ref = Ref(kind=self.name, namespace=meta["namespace"], name=meta["name"])
        return next(g for g in _gangs(ref, live["all"], live["parent"]) if g.uid == meta["uid"])


def parent_name(ref: Ref) -> str:
    """A LeaderWorkerSet's gang has its leader's name."""
    return ref.name if ref.kind == STATEFUL_SET.kind else ref.name.rpartition("-")[0]


def _gangs(ref: Ref, pods: list[Object], parent: Object | None) -> list[PodGang]:
    return replica_gangs(ref, map(read_member, pods), read_parent(parent) if parent else None)
