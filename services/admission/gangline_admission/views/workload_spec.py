"""A gang as a Workload's metadata and spec. Pure."""

from collections.abc import Sequence
from copy import deepcopy

from gangline_admission.views.mirror import Key, identity, only
from gangline_admission.views.replicas import is_shared
from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig, labels_of, true_conditions
from gangline_kube.resources import WORKLOADS
from gangline_ledger.checks import spec_digest
from gangline_ledger.gang import Gang
from gangline_schemas import keys
from gangline_schemas.gangs import PodSet
from gangline_schemas.inputs import SpecActiveSeen
from gangline_workloads.kinds import kind_for, workload_name
from gangline_workloads.workload_objects import (
    DEACTIVATION_TARGET,
    edited_priority,
    gang_of,
    owner_of,
    priority_class_of,
)

KUEUE_FINALIZER = "kueue.x-k8s.io/resource-in-use"
_MARKS = (
    keys.DEACTIVATION,
    keys.GANG,
    keys.POD_SETS,
    keys.PRIORITY,
    keys.PREBUILT_FOR,
    keys.SLICE_NAME,
    keys.PENDING_SLICE,
)
_OPTIONAL = (
    "priorityClassName",
    "priorityClassSource",
    "priorityClassRef",
    "maximumExecutionTimeSeconds",
)


def address(gang: Gang) -> Key:
    growths = 0 if is_shared(gang) else gang.growths
    name = gang.request.spec.workload or workload_name(gang.ref, gang.job_uid, growths)
    return gang.ref.namespace, name


def blank(gang: Gang) -> Object:
    namespace, name = address(gang)
    metadata = {"namespace": namespace, "name": name}
    return WORKLOADS.type_meta | {"metadata": metadata, "spec": {"active": True}}


def trimmed(workload: Object) -> Object:
    """Without its pod templates, which are most of its size."""
    source, spec = workload["metadata"], workload.get("spec") or {}
    metadata = identity(workload) | only(source, "finalizers", "deletionTimestamp")
    metadata["labels"] = only(labels_of(workload), keys.JOB_UID)
    metadata["annotations"] = only(annotations_of(workload), *_MARKS)
    metadata["ownerReferences"] = list(filter(None, [owner_of(workload)]))
    outline = [only(each, "name", "count", "minCount") for each in spec.get("podSets") or ()]
    status = only(workload, "status")
    return {"metadata": metadata, "spec": spec | {"podSets": outline}, **status}


def shows_pod_sets(workload: Object, gang: Gang) -> bool:
    spec = gang.request.spec
    return (
        gang_of(workload) == gang.uid
        and annotations_of(workload).get(keys.POD_SETS) == spec_digest(spec)
        and workload["spec"]["podSets"] == [_outline(gang, pod_set) for pod_set in spec.pod_sets]
    )


def set_pod_sets(draft: Object, gang: Gang, owner: Object, copied_labels: Sequence[str]) -> None:
    kind, spec, metadata = (
        kind_for(gang.ref, gang.request.spec),
        gang.request.spec,
        draft["metadata"],
    )
    templates = kind.templates(owner)
    draft["spec"]["podSets"] = [
        _outline(gang, pod_set) | {"template": _with_unique_env(templates.get(pod_set.name, {}))}
        for pod_set in spec.pod_sets
    ]
    metadata["ownerReferences"] = kind.owners(owner)
    first = next(iter(owner.get("items", ())), owner)
    metadata["labels"] |= only(labels_of(first), *copied_labels) | {keys.JOB_UID: gang.job_uid}
    metadata["annotations"][keys.POD_SETS] = spec_digest(spec)
    marks = annotations_of(first)
    parameters = (key for key in marks if key.startswith(keys.REQUEST_PARAMETERS))
    metadata["annotations"] |= only(marks, *parameters)


def _with_unique_env(template: Object) -> Object:
    """A pod may set a variable twice, and the last counts. Kueue's Workload CRD refuses that."""
    template = deepcopy(template)
    for field in ("initContainers", "containers"):
        for container in dig(template, "spec", field) or ():
            if env := container.get("env"):
                container["env"] = list({each.get("name"): each for each in env}.values())
    return template


def set_fields(draft: Object, gang: Gang) -> None:
    spec, asked = draft["spec"], gang.request.spec
    _set_priority(draft, gang)
    for field in _OPTIONAL:
        spec.pop(field, None)
    spec["queueName"] = asked.queue
    if asked.priority_class:
        spec |= _priority_class("kueue.x-k8s.io", "WorkloadPriorityClass", asked.priority_class)
    elif asked.pod_priority_class:
        spec |= _priority_class("scheduling.k8s.io", "PriorityClass", asked.pod_priority_class)
    if limit_ms := asked.options.max_execution_ms:
        spec["maximumExecutionTimeSeconds"] = max(1, limit_ms // 1000)


def _set_priority(draft: Object, gang: Gang) -> None:
    """An edited priority stands until the job is given another class."""
    spec, asked = draft["spec"], gang.request.spec
    same_class = priority_class_of(draft)[1] == (
        asked.priority_class or asked.pod_priority_class or ""
    )
    if same_class and edited_priority(draft) is not None:
        return
    # The ledger has its class's priority again only once it has seen that the edit is over.
    if asked.priority is None or "priority" not in spec:
        spec["priority"] = gang.request.priority - (asked.boost or 0)
    draft["metadata"]["annotations"][keys.PRIORITY] = str(spec["priority"])


def set_active(draft: Object, gang: Gang, seen: SpecActiveSeen | None, released: bool) -> None:
    """`spec.active` is the user's, but for one `false` at each deactivation of ours.

    `seen` is `spec.active` as last observed, and `released` whether `gangline release` has been
    run since the last deactivation.
    """
    spec, annotations = draft["spec"], draft["metadata"]["annotations"]
    true = true_conditions(draft)
    # MultiKueue's manager evicts so. If it saw the spec change before it saw Evicted, it would
    # delete the job, and wait for ever to hear that its pods had gone.
    if DEACTIVATION_TARGET in true and ("Evicted" in true or "QuotaReserved" not in true):
        spec["active"] = False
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


def _outline(gang: Gang, pod_set: PodSet) -> Object:
    """Until a rollout's gang starts, its checks must see all the replicas that they would pass."""
    unstarted = gang.grant is None or gang.awaits_checks
    count = (gang.request.spec.rollout_count if unstarted else None) or pod_set.count
    least = {"minCount": pod_set.min_count} if pod_set.min_count else {}
    return {"name": pod_set.name, "count": count, **least}
