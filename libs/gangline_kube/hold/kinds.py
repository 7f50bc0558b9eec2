"""The kinds that are held. Both forms of the hold are made from this table."""

from dataclasses import dataclass

from gangline_kube.cluster import Object


@dataclass(frozen=True, slots=True)
class HeldKind:
    group: str
    kind: str
    plural: str
    # Kueue's names in `integrations.frameworks`. Any one of them turns the kind on.
    frameworks: tuple[str, ...]
    # Below `spec`. A pod has none, and gets a scheduling gate instead.
    suspend_path: tuple[str, ...] = ("suspend",)


_RUN_POLICY = ("runPolicy", "suspend")

JOB = HeldKind("batch", "Job", "jobs", ("batch/job",))
POD = HeldKind("", "Pod", "pods", ("pod", "deployment", "statefulset"), ())
HELD_KINDS = (
    JOB,
    HeldKind("jobset.x-k8s.io", "JobSet", "jobsets", ("jobset.x-k8s.io/jobset",)),
    HeldKind("ray.io", "RayJob", "rayjobs", ("ray.io/rayjob",)),
    HeldKind("ray.io", "RayCluster", "rayclusters", ("ray.io/raycluster",)),
    HeldKind(
        "kubeflow.org", "PyTorchJob", "pytorchjobs", ("kubeflow.org/pytorchjob",), _RUN_POLICY
    ),
    HeldKind("kubeflow.org", "MPIJob", "mpijobs", ("kubeflow.org/mpijob",), _RUN_POLICY),
    POD,
)

# Queued through their pods, so their queue label is copied to their pod template.
STATEFUL_SET = HeldKind("apps", "StatefulSet", "statefulsets", ("statefulset",), ())
POD_CARRIERS = (HeldKind("apps", "Deployment", "deployments", ("deployment",), ()), STATEFUL_SET)

# As GROUP/KIND. What a held kind makes is admitted with it, and a node's own pods never wait.
EXEMPT_OWNERS = (
    *(f"{held.group}/{held.kind}" for held in HELD_KINDS if held is not POD),
    "apps/DaemonSet",
    "v1/Node",
)


def has_exempt_owner(workload: Object) -> bool:
    """Whether the object is never held, whatever labels it inherited."""
    return any(
        owner.get("controller")
        and f"{owner['apiVersion'].partition('/')[0]}/{owner['kind']}" in EXEMPT_OWNERS
        for owner in workload["metadata"].get("ownerReferences") or ()
    )
