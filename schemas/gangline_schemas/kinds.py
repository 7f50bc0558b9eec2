"""The one registry of the kinds of workload that Gangline queues.

The hold, the chart's RBAC, the watcher, `check` and the names allowed in `integrations.frameworks`
all follow from it. docs/workload-kinds.md says how to add a kind.
"""

from dataclasses import dataclass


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

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


def _custom(api_version: str, kind: str, *suspend_path: str) -> KindInfo:
    framework = f"{api_version.partition('/')[0]}/{kind.lower()}"
    return KindInfo(api_version, kind, f"{kind.lower()}s", (framework,), suspend_path)


JOB = KindInfo("batch/v1", "Job", "jobs", ("batch/job",))
POD = KindInfo("v1", "Pod", "pods", ("pod", "deployment", "statefulset"), ())
JOB_SET = _custom("jobset.x-k8s.io/v1alpha2", "JobSet", "suspend")
REGISTRY = (
    JOB,
    JOB_SET,
    _custom("ray.io/v1", "RayJob", "suspend"),
    _custom("ray.io/v1", "RayCluster", "suspend"),
    _custom("kubeflow.org/v1", "PyTorchJob", "runPolicy", "suspend"),
    _custom("kubeflow.org/v2beta1", "MPIJob", "runPolicy", "suspend"),
    POD,
)
