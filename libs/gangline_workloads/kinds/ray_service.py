"""KubeRay's RayService: the cluster that it runs is one gang.

KubeRay upgrades a service by bringing a second cluster up beside the first, so the gang is twice
its size for that time.
"""

from contextlib import suppress

from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.objects import annotations_of, dig, labels_of, true_conditions
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, InadmissibleReason
from gangline_schemas.kinds import RAY_CLUSTER
from gangline_workloads.kinds.kind import resource_of
from gangline_workloads.kinds.ray import RayCluster, as_scaled
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Progress

_CLUSTERS = resource_of(RAY_CLUSTER)


class RayService(RayCluster):
    """The adapter of a RayService, which runs until it is deleted."""

    def parts(self, obj: Object) -> list[Part]:
        parts = super().parts(_cluster(obj))
        if self.is_suspended(obj):
            return parts
        clusters = 2 if _is_upgrading(obj) else 1
        return as_scaled(obj, [part._replace(pods=part.pods * clusters) for part in parts])

    def progress(self, live: Object) -> Progress:
        needed = {part.name: part.pods for part in self.parts(live)}
        # KubeRay writes no status while the cluster has no head, so only the pods show a stop.
        return Progress(needed, ready="Ready" in true_conditions(live), halted=True)

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        return self._foreign_manager(submitted["spec"]) or super().inadmissible(_cluster(submitted))

    def spec(self, live: Object) -> GangSpec:
        spec = super().spec(live)
        if keys.WORKLOAD_TYPE in annotations_of(live) | labels_of(live):
            return spec
        return spec.evolve(options=spec.options.evolve(workload_type="service"))

    async def rewind(self, cluster: Cluster, live: Object) -> Object:
        return await self.unlock(cluster, live)

    async def unlock(self, cluster: Cluster, live: Object) -> Object:
        """KubeRay would leave the old cluster of an upgrade running, and then wait for its head.

        A start needs this too. Until a stopped head has gone, KubeRay may report it as ready, and
        it takes the restored templates for an upgrade.
        """
        status: Object = {"conditions": None} if dig(live, "status", "conditions") else {}
        if _is_upgrading(live):
            old = live["status"]["activeServiceStatus"]["rayClusterName"]
            with suppress(NotFound):
                patch = {"spec": {"suspend": True}}
                await cluster.patch(_CLUSTERS, live["metadata"]["namespace"], old, patch)
            status["activeServiceStatus"] = None
        return await self.patch_status(cluster, live, status) if status else live


def _cluster(service: Object) -> Object:
    return service | {"spec": service["spec"]["rayClusterConfig"]}


def _is_upgrading(service: Object) -> bool:
    reports = ("activeServiceStatus", "pendingServiceStatus")
    return all(dig(service, "status", report, "rayClusterName") for report in reports)
