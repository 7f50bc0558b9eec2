"""A live pod as admission sees it: its gang, its node, and what it holds there."""

from gangline_kube.cluster import Object
from gangline_kube.objects import (
    annotations_of,
    controller_of,
    count_in,
    dig,
    labels_of,
    time_ms,
    true_conditions,
    version_of,
)
from gangline_schemas import keys
from gangline_schemas.inputs import Gone, Membership, PodSeen
from gangline_schemas.quantities import to_amounts
from gangline_workloads.hami import cards_of
from gangline_workloads.pod_health import health_of
from gangline_workloads.pod_specs import MAIN, shape_of
from gangline_workloads.steering import ADMISSION_GATES, awaits_pin, has_gate, pinned_to
from gangline_workloads.topology import rank_of

SOURCE = "Pod"
_REPORTED_IN = {"containers": "containerStatuses", "initContainers": "initContainerStatuses"}
_OWNER_UID_LABELS = (
    "jobset.sigs.k8s.io/jobset-uid",
    "batch.kubernetes.io/controller-uid",
    "controller-uid",
)


def is_finished(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def ended_ms(pod: Object) -> int | None:
    """When the last container of a finished pod ended."""
    containers = (c for field in _REPORTED_IN.values() for c in dig(pod, "status", field) or ())
    times = (dig(entry, "state", "terminated", "finishedAt") for entry in containers)
    # The kubelet reports the epoch for a container whose end it did not see.
    return time_ms(max(filter(None, times), default=None)) or None


def project_pod(pod: Object) -> PodSeen | Gone | None:
    """None for a pod that does not matter yet: it has no gang, no node and no claim."""
    meta, spec = pod["metadata"], pod["spec"]
    if is_finished(pod):
        return Gone(source=SOURCE, uid=meta["uid"], version=version_of(pod), at_ms=ended_ms(pod))
    gated = awaits_pin(pod)
    # A pod that waits for admission holds nothing, even if it was copied from a running one.
    member = _membership(pod) if gated or not has_gate(spec, *ADMISSION_GATES) else None
    node = spec.get("nodeName") or None
    if member is None and node is None and not spec.get("resourceClaims"):
        return None
    return PodSeen(
        source=SOURCE,
        uid=meta["uid"],
        version=version_of(pod),
        namespace=meta["namespace"],
        name=meta["name"],
        created_ms=time_ms(meta.get("creationTimestamp")) or 0,
        shape=shape_of(_as_held(pod)),
        member=member,
        node=node,
        gated=gated,
        pinned_to=pinned_to(spec) if member and not gated else None,
        cards=cards_of(pod),
        gone_by_ms=time_ms(meta.get("deletionTimestamp")),
        health=health_of(pod) if member else None,
    )


def _as_held(pod: Object) -> Object:
    """Its spec, with the requests that the scheduler counts while it is resized in place."""
    spec: Object = pod["spec"]
    for field, reports in _REPORTED_IN.items():
        running = {
            each["name"]: requests
            for each in dig(pod, "status", reports) or ()
            if (requests := dig(each, "resources", "requests"))
        }
        if running:
            spec = spec | {field: [_held(pod, c, running.get(c["name"])) for c in spec[field]]}
    if spec.get("resources") and (whole := dig(pod, "status", "resources", "requests")):
        spec = _held(pod, spec, whole)
    return spec


def _held(pod: Object, container: Object, running: Object | None) -> Object:
    wanted = dig(container, "resources", "requests") or {}
    if running is None or running == wanted:
        return container
    never = dig(true_conditions(pod), "PodResizePending", "reason") == "Infeasible"
    have = to_amounts(running)
    larger = {r: wanted[r] for r, n in to_amounts(wanted).items() if n > have.get(r, 0)}
    requests = running if never else running | larger
    return container | {"resources": (container.get("resources") or {}) | {"requests": requests}}


def _membership(pod: Object) -> Membership | None:
    labels = labels_of(pod)
    gang = labels.get(keys.GANG) or _foreign_gang(pod, labels)
    if gang is None:
        return None
    return Membership(
        gang=gang,
        attempt=count_in(labels, keys.ATTEMPT),
        pod_set=labels.get(keys.POD_SET, MAIN),
        queue=labels.get(keys.LOCAL_QUEUE),
        span=labels.get(keys.SPAN) or annotations_of(pod).get(keys.SPAN),
        node_selector=pod["spec"].get("nodeSelector") or {},
        rank=rank_of(pod),
    )


def _foreign_gang(pod: Object, labels: dict[str, str]) -> str | None:
    """The workload of a pod that we did not start."""
    for key in _OWNER_UID_LABELS:
        if key in labels:
            return labels[key]
    owner = controller_of(pod) if keys.POD_SET in labels else None
    return owner["uid"] if owner else None
