"""The kinds that make or own queued workloads, which the hold must also know."""

from collections.abc import Container
from dataclasses import replace

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, controller_of, dig, labels_of
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, POD, POD_CARRIERS, REGISTRY, KindInfo
from gangline_workloads.steering import ADMISSION_GATES, has_gate

# Controllers make pods or Jobs from the templates of these, which may then be queued.
POD_TEMPLATE, JOB_TEMPLATE = ("spec", "template"), ("spec", "jobTemplate")
CRON_JOB = replace(
    KindInfo("batch/v1", "CronJob", "cronjobs", (*JOB.frameworks, *POD.frameworks), ()),
    templates=(JOB_TEMPLATE, (*JOB_TEMPLATE, *POD_TEMPLATE)),
)
MAKERS = (
    CRON_JOB,
    KindInfo("apps/v1", "ReplicaSet", "replicasets", POD.frameworks, ()),
    *(replace(each, frameworks=POD.frameworks) for each in (*POD_CARRIERS, JOB)),
)

# The status of a pod of any kind's Job.
POD_STATUS = replace(
    POD,
    plural="pods/status",
    frameworks=tuple(name for held in REGISTRY if held is not POD for name in held.frameworks),
)

# As GROUP/KIND. What a held kind makes is admitted with it, and a node's own pods never wait.
HELD_OWNERS = tuple(held.qualified for held in REGISTRY if held is not POD)
HELD_POD_LABELS = tuple(held.pod_label for held in REGISTRY if held.pod_label)
NODE_OWNERS = ("apps/DaemonSet", "v1/Node")
# Gangline, like Kueue, writes these into the templates of a workload that it starts.
STARTED_LABELS = (keys.GANG, keys.POD_SET)
QUEUED_BY_KUEUE = "kueue.x-k8s.io/managed"


def templates_in(kind: KindInfo, workload: Object) -> list[tuple[str, ...]]:
    return [path for path in kind.templates if dig(workload, *path) is not None]


def has_exempt_owner(
    workload: Object, declared: Container[str] = (), *, creating: bool = False
) -> bool:
    """Whether the object's owner keeps it from being held, whatever labels it inherited."""
    owner = controller_of(workload)
    name = f"{owner['apiVersion'].partition('/')[0]}/{owner['kind']}" if owner else ""
    labels = labels_of(workload)
    remote = bool(owner) and keys.GANG in labels and any(key in labels for key in HELD_POD_LABELS)
    held = name in HELD_OWNERS or name in declared or remote
    return name in NODE_OWNERS or (held and not _queued_alone(workload, creating))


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
