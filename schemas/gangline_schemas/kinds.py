"""The one registry of the kinds of workload that Gangline queues.

The hold, the chart's RBAC, the watcher, `check` and the names allowed in `integrations.frameworks`
all follow from it. The configuration may declare more: see docs/declared-kinds.md.
"""

from dataclasses import dataclass, replace
from typing import Self
from uuid import NAMESPACE_URL, uuid5

from gangline_schemas.declarations import Declaration, PodSetPaths


@dataclass(frozen=True, slots=True)
class KindInfo:
    """Where a kind is in the Kubernetes API, and how it is turned on and suspended."""

    api_version: str
    kind: str
    plural: str
    # Kueue's names in `integrations.frameworks`. Any one of them turns the kind on.
    frameworks: tuple[str, ...]
    # Below `spec`. A pod has none, and gets a scheduling gate instead.
    suspend_path: tuple[str, ...] = ("suspend",)
    # A kind that has none needs an adapter of its own.
    declaration: Declaration | None = None
    # A label that its controller gives the pods that it owns only through other objects.
    pod_label: str | None = None
    # For a kind that is held through its pods: its pod templates. Only the last is required.
    templates: tuple[tuple[str, ...], ...] = (("spec", "template"),)

    @classmethod
    def of(cls, declared: Declaration) -> Self:
        version, kind = declared.api_version, declared.kind
        plural, path = declared.plural or f"{kind.lower()}s", tuple(declared.suspend.split(".")[1:])
        return cls(version, kind, plural, (_framework(version, kind),), path, declared)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified(self) -> str:
        return f"{self.group}/{self.kind}"


def _framework(api_version: str, kind: str) -> str:
    return f"{api_version.partition('/')[0]}/{kind.lower()}"


def _custom(api_version: str, kind: str, *suspend_path: str) -> KindInfo:
    frameworks = (_framework(api_version, kind),)
    return KindInfo(api_version, kind, f"{kind.lower()}s", frameworks, suspend_path)


def _kubeflow(version: str, kind: str, operator: str, *pod_sets: PodSetPaths) -> KindInfo:
    reported = {
        "running": "status.replicaStatuses.*.active",
        "succeeded": "status.replicaStatuses.*.succeeded",
    }
    declared = Declaration(
        api_version=f"kubeflow.org/{version}",
        kind=kind,
        suspend="spec.runPolicy.suspend",
        pod_sets=tuple(each.evolve(**reported) for each in pod_sets),
        ready="Running",
        suspended="Suspended",
        succeeded="Succeeded",
        failed="Failed",
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        controller=f"kubeflow.org/{operator}",
    )
    return KindInfo.of(declared)


def _training(kind: str, specs: str) -> KindInfo:
    each = PodSetPaths(each=f"spec.{specs}", template="template", count="replicas", default_count=1)
    return _kubeflow("v1", kind, "training-operator", each)


def _mpi_role(role: str, default_count: int) -> PodSetPaths:
    template, count = (f"spec.mpiReplicaSpecs.{role}.{field}" for field in ("template", "replicas"))
    return PodSetPaths(name=role, template=template, count=count, default_count=default_count)


JOB = KindInfo("batch/v1", "Job", "jobs", ("batch/job",))
DEPLOYMENT = KindInfo("apps/v1", "Deployment", "deployments", ("deployment",), ())
STATEFUL_SET = KindInfo("apps/v1", "StatefulSet", "statefulsets", ("statefulset",), ())
LEADER_WORKER_SET = replace(
    _custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    templates=tuple(
        ("spec", "leaderWorkerTemplate", each) for each in ("leaderTemplate", "workerTemplate")
    ),
)
# Held through their pods, so their queue label is copied to their pod templates.
POD_CARRIERS = (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET)
POD = KindInfo("v1", "Pod", "pods", ("pod", *(each.frameworks[0] for each in POD_CARRIERS)), ())
JOB_SET = _custom("jobset.x-k8s.io/v1alpha2", "JobSet", "suspend")
RAY_JOB = _custom("ray.io/v1", "RayJob", "suspend")
RAY_CLUSTER = _custom("ray.io/v1", "RayCluster", "suspend")
RAY_SERVICE = _custom("ray.io/v1", "RayService", "rayClusterConfig", "suspend")
TRAIN_JOB = _custom("trainer.kubeflow.org/v1alpha1", "TrainJob", "suspend")
APP_WRAPPER = replace(
    _custom("workload.codeflare.dev/v1beta2", "AppWrapper", "suspend"),
    pod_label="workload.codeflare.dev/appwrapper",
)
SPARK = replace(
    _custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", "suspend"),
    pod_label="sparkoperator.k8s.io/app-name",
)
MPI_JOB = _kubeflow(
    "v2beta1",
    "MPIJob",
    "mpi-operator",
    _mpi_role("Launcher", 1).evolve(late="spec.launcherCreationPolicy=WaitForWorkersReady"),
    _mpi_role("Worker", 0).evolve(optional=True),
)
_TRAINING = (
    _training("PyTorchJob", "pytorchReplicaSpecs"),
    _training("TFJob", "tfReplicaSpecs"),
    _training("XGBoostJob", "xgbReplicaSpecs"),
    _training("JAXJob", "jaxReplicaSpecs"),
    _training("PaddleJob", "paddleReplicaSpecs"),
)
REGISTRY = (
    JOB,
    JOB_SET,
    RAY_JOB,
    RAY_CLUSTER,
    RAY_SERVICE,
    TRAIN_JOB,
    *_TRAINING,
    MPI_JOB,
    APP_WRAPPER,
    SPARK,
    POD,
)
# These are ready when their pods are, so a status that says otherwise is only behind.
READY_WITH_PODS = frozenset(each.kind for each in (JOB, JOB_SET, TRAIN_JOB, *_TRAINING, MPI_JOB))


def group_uid(namespace: str, leader: str) -> str:
    """A group of a LeaderWorkerSet is no object, so this stands for its uid."""
    return str(uuid5(NAMESPACE_URL, f"{LEADER_WORKER_SET.qualified}/{namespace}/{leader}"))
