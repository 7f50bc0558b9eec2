"""The kinds that are held. Both forms of the hold are made from this table."""

from dataclasses import dataclass, replace

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, controller_of, labels_of
from gangline_schemas import keys
from gangline_workloads.steering import ADMISSION_GATES, has_gate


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
JOB_SET = HeldKind("jobset.x-k8s.io", "JobSet", "jobsets", ("jobset.x-k8s.io/jobset",))
HELD_KINDS = (
    JOB,
    JOB_SET,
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

# Kubernetes' controllers make pods or Jobs from the templates of these, which may then be queued.
POD_TEMPLATE, JOB_TEMPLATE = ("spec", "template"), ("spec", "jobTemplate")
CRON_JOB = HeldKind("batch", "CronJob", "cronjobs", (*JOB.frameworks, *POD.frameworks), ())
MAKERS = (
    CRON_JOB,
    HeldKind("apps", "ReplicaSet", "replicasets", POD.frameworks, ()),
    *(replace(each, frameworks=POD.frameworks) for each in (*POD_CARRIERS, JOB)),
)

# The status of a pod of any kind's Job.
POD_STATUS = replace(
    POD,
    plural="pods/status",
    frameworks=tuple(name for held in HELD_KINDS if held is not POD for name in held.frameworks),
)

# As GROUP/KIND. What a held kind makes is admitted with it, and a node's own pods never wait.
HELD_OWNERS = tuple(f"{held.group}/{held.kind}" for held in HELD_KINDS if held is not POD)
NODE_OWNERS = ("apps/DaemonSet", "v1/Node")
# Gangline, like Kueue, writes these into the templates of a workload that it starts.
STARTED_LABELS = (keys.GANG, keys.POD_SET)
QUEUED_BY_KUEUE = "kueue.x-k8s.io/managed"


def has_exempt_owner(workload: Object, *, creating: bool = False) -> bool:
    """Whether the object's owner keeps it from being held, whatever labels it inherited."""
    owner = controller_of(workload)
    name = f"{owner['apiVersion'].partition('/')[0]}/{owner['kind']}" if owner else ""
    return name in NODE_OWNERS or (name in HELD_OWNERS and not _queued_alone(workload, creating))


def _queued_alone(pod: Object, creating: bool) -> bool:
    """Whether it is a pod with a queue label whose owner was not admitted.

    A new pod shows that by lacking the labels of a start, and a stored one by having been held.
    """
    labels = labels_of(pod)
    if pod.get("kind") != POD.kind or not labels.get(keys.QUEUE):
        return False
    if creating:
        return not any(key in labels for key in STARTED_LABELS)
    return (
        has_gate(pod.get("spec") or {}, *ADMISSION_GATES)
        or annotations_of(pod).get(keys.STAMP, "").startswith(f"{pod['metadata'].get('uid')}/")
        or QUEUED_BY_KUEUE in labels
    )
