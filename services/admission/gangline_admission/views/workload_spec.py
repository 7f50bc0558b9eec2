"""A gang as a Workload's metadata and spec. Pure."""

from hashlib import blake2s

from gangline_admission.views.mirror import Key, identity, only
from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, labels_of
from gangline_kube.resources import WORKLOADS
from gangline_ledger.gang import Gang
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, PodSet
from gangline_schemas.inputs import SpecActiveSeen
from gangline_workloads.kinds import KINDS, workload_name

KUEUE_FINALIZER = "kueue.x-k8s.io/resource-in-use"
_OPTIONAL = (
    "priorityClassName",
    "priorityClassSource",
    "priorityClassRef",
    "maximumExecutionTimeSeconds",
)


def address(gang: Gang) -> Key:
    return gang.ref.namespace, workload_name(gang.ref, gang.uid)


def blank(gang: Gang) -> Object:
    namespace, name = address(gang)
    metadata = {"namespace": namespace, "name": name}
    return WORKLOADS.type_meta | {"metadata": metadata, "spec": {"active": True}}


def gang_of(workload: Object) -> str:
    return labels_of(workload).get(keys.JOB_UID, "")


def trimmed(workload: Object) -> Object:
    """Without its pod templates, which are most of its size."""
    source, spec = workload["metadata"], workload.get("spec") or {}
    metadata = identity(workload) | only(source, "finalizers", "deletionTimestamp")
    metadata["labels"] = only(labels_of(workload), keys.JOB_UID)
    metadata["annotations"] = only(annotations_of(workload), keys.DEACTIVATION, keys.POD_SETS)
    metadata["ownerReferences"] = (source.get("ownerReferences") or [])[:1]
    outline = [only(each, "name", "count", "minCount") for each in spec.get("podSets") or ()]
    status = only(workload, "status")
    return {"metadata": metadata, "spec": spec | {"podSets": outline}, **status}


def shows_pod_sets(workload: Object, gang: Gang) -> bool:
    spec = gang.request.spec
    return (
        gang_of(workload) == gang.uid
        and annotations_of(workload).get(keys.POD_SETS) == _digest(spec)
        and workload["spec"]["podSets"] == [_outline(pod_set) for pod_set in spec.pod_sets]
    )


def set_pod_sets(draft: Object, gang: Gang, owner: Object) -> None:
    kind, spec, metadata = KINDS[gang.ref.kind], gang.request.spec, draft["metadata"]
    templates = kind.templates(owner)
    draft["spec"]["podSets"] = [
        _outline(pod_set) | {"template": templates.get(pod_set.name, {})}
        for pod_set in spec.pod_sets
    ]
    metadata["ownerReferences"] = kind.owners(owner)
    metadata["labels"][keys.JOB_UID] = gang.uid
    metadata["annotations"][keys.POD_SETS] = _digest(spec)


def set_fields(draft: Object, gang: Gang) -> None:
    spec, asked = draft["spec"], gang.request.spec
    for field in _OPTIONAL:
        spec.pop(field, None)
    spec |= {"queueName": asked.queue, "priority": gang.request.priority}
    if asked.priority_class:
        spec |= _priority_class("kueue.x-k8s.io", "WorkloadPriorityClass", asked.priority_class)
    elif asked.pod_priority_class:
        spec |= _priority_class("scheduling.k8s.io", "PriorityClass", asked.pod_priority_class)
    if limit_ms := asked.options.max_execution_ms:
        spec["maximumExecutionTimeSeconds"] = max(1, limit_ms // 1000)


def set_active(draft: Object, gang: Gang, seen: SpecActiveSeen | None, released: bool) -> None:
    """`spec.active` is the user's, but for one `false` at each deactivation of ours.

    `seen` is `spec.active` as last observed, and `released` whether `gangline release` has been
    run since the last deactivation.
    """
    spec, annotations = draft["spec"], draft["metadata"]["annotations"]
    mark, active = annotations.get(keys.DEACTIVATION), spec.get("active") is not False
    if gang.inactive not in (None, "User"):
        if mark != str(gang.deactivations):
            spec["active"], annotations[keys.DEACTIVATION] = False, str(gang.deactivations)
        return
    if gang.inactive or seen is None or (str(seen.deactivation), seen.active) != (mark, active):
        return
    if active or (seen.deactivation or 0) <= gang.deactivations:
        del annotations[keys.DEACTIVATION]
        # With no release, a `false` under our old mark is a user's, who turned it on and off.
        spec["active"] = active or released


def drop_finalizer(draft: Object) -> None:
    """Nobody else would remove it, and it would keep the Workload and its namespace for ever."""
    if KUEUE_FINALIZER in (finalizers := draft["metadata"].get("finalizers") or ()):
        draft["metadata"]["finalizers"] = [name for name in finalizers if name != KUEUE_FINALIZER]


def _priority_class(group: str, kind: str, name: str) -> Object:
    return {
        "priorityClassName": name,
        "priorityClassSource": f"{group}/{kind.lower()}",
        "priorityClassRef": {"group": group, "kind": kind, "name": name},
    }


def _outline(pod_set: PodSet) -> Object:
    least = {} if pod_set.min_count is None else {"minCount": pod_set.min_count}
    return {"name": pod_set.name, "count": pod_set.count, **least}


def _digest(spec: GangSpec) -> str:
    return blake2s(b"".join(each.encode() for each in spec.pod_sets), digest_size=8).hexdigest()
