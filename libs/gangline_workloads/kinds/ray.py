"""KubeRay's RayCluster and RayJob: the head and every worker group are one gang.

Ray's autoscaler edits the RayCluster, and not the workload that made it. So the live object of an
elastic workload that runs has the sizes of its clusters under `clusterSizes`.
"""

from collections import Counter
from collections.abc import Iterable

from gangline_kube.cluster import Object
from gangline_kube.objects import dig, time_ms
from gangline_schemas import keys
from gangline_schemas.gangs import InadmissibleReason
from gangline_workloads import elastic
from gangline_workloads.kinds.injection import Added, Injection
from gangline_workloads.kinds.stamps import read_stamp
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Outcome, Progress, Suspendable

_OPERATOR = "ray.io/kuberay-operator"
_SIZES = "clusterSizes"
_SUBMITTER_TEMPLATE = "submitterPodTemplate"


class RayCluster(Suspendable):
    """The adapter of a RayCluster, which runs until it is deleted."""

    controller = _OPERATOR
    scales = True

    def parts(self, obj: Object) -> list[Part]:
        return _cluster_parts(obj, obj["spec"])

    def progress(self, live: Object) -> Progress:
        status = live.get("status") or {}
        needed = {part.name: part.pods for part in self.parts(live)}
        return Progress(needed, _is_ready(status), halted=status.get("state") == "suspended")

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        return None, None  # It runs until it is deleted.

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        return _autoscaling(submitted, submitted["spec"])


class RayJob(Suspendable):
    """The adapter of a RayJob, with its cluster and its submitter."""

    controller = _OPERATOR
    scales = True

    def parts(self, obj: Object) -> list[Part]:
        spec = obj["spec"]
        if spec.get("clusterSelector"):
            return []
        head, *workers = _cluster_parts(obj, spec["rayClusterSpec"])
        if not self.is_suspended(obj):
            head, *workers = as_scaled(obj, [head, *workers])
        if dig(obj, "status", "jobDeploymentStatus") != "Running" or self.is_suspended(obj):
            # KubeRay submits the job only once every pod of its cluster runs.
            workers = [part._replace(min_pods=None) for part in workers]
        if spec.get("submissionMode") == "SidecarMode":
            head = head._replace(added_containers=(*head.added_containers, _submitter(spec)))
        elif _has_submitter_pod(spec):
            template = spec.get(_SUBMITTER_TEMPLATE) or _default_template(spec)
            workers.append(Part("submitter", 1, template, late=True))
        return [head, *workers]

    def progress(self, live: Object) -> Progress:
        stage = dig(live, "status", "jobDeploymentStatus") or ""
        return Progress(
            needed={part.name: part.pods for part in self.parts(live)},
            ready=_is_ready(dig(live, "status", "rayClusterStatus") or {}),
            halted=stage in ("", "Suspended"),
            # KubeRay ignores `suspend` while it waits for an interactive user.
            evictable=stage != "Waiting",
        )

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        status = live.get("status") or {}
        if status.get("jobDeploymentStatus") not in ("Complete", "Failed"):
            return None, None
        succeeded = status.get("jobStatus") == "SUCCEEDED"
        return "Succeeded" if succeeded else "Failed", time_ms(status.get("endTime"))

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        spec = submitted["spec"]
        if spec.get("clusterSelector"):
            message = (
                "It uses an existing cluster (clusterSelector); queue that RayCluster instead."
            )
            return InadmissibleReason(type="Unsupported", message=message)
        if not spec.get("shutdownAfterJobFinishes"):
            message = "Its cluster would outlive it; set spec.shutdownAfterJobFinishes to true."
            return InadmissibleReason(type="Invalid", message=message)
        if dig(submitted, "status", "jobDeploymentStatus") == "ValidationFailed":
            cause = str(submitted["status"].get("message", ""))[:300]
            return InadmissibleReason(type="Invalid", message=f"KubeRay refuses it: {cause}")
        return _autoscaling(submitted, spec["rayClusterSpec"])

    def is_elastic(self, live: Object) -> bool:
        """The pods of one that Kueue started do not say whose they are."""
        ours = self.is_suspended(live) or read_stamp(live) is not None
        return ours and super().is_elastic(live)

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        """KubeRay's default submitter is written out, so that it can carry our labels."""
        spec = draft["spec"]
        if _has_submitter_pod(spec) and not spec.get(_SUBMITTER_TEMPLATE):
            spec[_SUBMITTER_TEMPLATE] = _default_template(spec)
        return super().inject(draft, injection)

    def restored(self, live: Object, *, counts: bool = True) -> Object:
        draft = super().restored(live, counts=counts)
        spec = draft["spec"]
        if _SUBMITTER_TEMPLATE in spec and spec[_SUBMITTER_TEMPLATE] == _default_template(spec):
            del spec[_SUBMITTER_TEMPLATE]
        return draft


def sizes_of(cluster: Object) -> Counter[str]:
    """How many pods KubeRay runs for a RayCluster, by pod set."""
    if cluster["spec"].get("suspend") or "deletionTimestamp" in cluster["metadata"]:
        return Counter()
    return Counter({part.name: part.pods for part in _cluster_parts({}, cluster["spec"])})


def with_clusters(workload: Object, sizes: Iterable[Counter[str]]) -> Object:
    return workload | {_SIZES: dict(sum(sizes, Counter[str]()))}


def as_scaled(workload: Object, parts: list[Part]) -> list[Part]:
    """Until it has a cluster, a workload is of the size that it would make one."""
    if not (sizes := workload.get(_SIZES)):
        return parts
    sized = (part._replace(pods=sizes.get(part.name, 0)) for part in parts)
    return [
        part._replace(min_pods=part.min_pods and min(part.min_pods, part.pods)) for part in sized
    ]


def _cluster_parts(workload: Object, spec: Object) -> list[Part]:
    autoscales, scales = bool(spec.get("enableInTreeAutoscaling")), elastic.is_elastic(workload)
    workers = (
        Part(
            group["groupName"].lower(),
            _workers(group),
            group["template"],
            _fewest_workers(group, autoscales) if scales else None,
        )
        for group in spec.get("workerGroupSpecs") or ()
    )
    added = (_autoscaler(spec),) if autoscales else ()
    return [Part("head", 1, spec["headGroupSpec"]["template"], added_containers=added), *workers]


def _fewest_workers(group: Object, autoscales: bool) -> int | None:
    """`minReplicas` is 0 by default, which states a minimum only to an autoscaler.

    A replica of several hosts is of no use in part, so such a group is granted whole.
    """
    least = group.get("minReplicas") or 0
    if (group.get("numOfHosts") or 1) > 1 or not (least or autoscales):
        return None
    return min(int(least), _workers(group))


def _autoscaler(spec: Object) -> Object:
    """The container that KubeRay adds to the head."""
    usual = {"cpu": "500m", "memory": "512Mi"}
    resources = dig(spec, "autoscalerOptions", "resources")
    if resources is None:
        resources = {"requests": usual, "limits": usual}
    return {"name": "autoscaler", "resources": resources}


def _workers(group: Object) -> int:
    if group.get("suspend"):
        return 0
    least = group.get("minReplicas") or 0
    replicas = max(least, group.get("replicas") or 0)
    if "maxReplicas" in group:
        replicas = min(replicas, group["maxReplicas"])
    return int(replicas * (group.get("numOfHosts") or 1))


def _is_ready(status: Object) -> bool:
    """`state` stays "ready" after a pod is lost, so the head and the workers are checked too."""
    head_lost = any(
        condition["type"] == "HeadPodReady" and condition["status"] == "False"
        for condition in status.get("conditions") or ()
    )
    whole = status.get("readyWorkerReplicas", 0) >= status.get("desiredWorkerReplicas", 0)
    return bool(status.get("state") == "ready" and whole and not head_lost)


def _autoscaling(workload: Object, spec: Object) -> InadmissibleReason | None:
    if not spec.get("enableInTreeAutoscaling") or elastic.is_elastic(workload):
        return None
    message = (
        f'Only an elastic gang can grow; add the annotation {keys.ELASTIC}: "true", or turn '
        "enableInTreeAutoscaling off."
    )
    return InadmissibleReason(type="Invalid", message=message)


def _has_submitter_pod(spec: Object) -> bool:
    return (spec.get("submissionMode") or "K8sJobMode") == "K8sJobMode"


def _default_template(spec: Object) -> Object:
    return {"spec": {"containers": [_submitter(spec)], "restartPolicy": "Never"}}


def _submitter(spec: Object) -> Object:
    containers = dig(spec, "rayClusterSpec", "headGroupSpec", "template", "spec", "containers")
    return {
        "name": "ray-job-submitter",
        "image": (containers or [{}])[0].get("image", ""),
        "resources": {
            "requests": {"cpu": "500m", "memory": "200Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    }
