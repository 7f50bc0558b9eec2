"""One plain pod, reduced to what its gang needs to know. It keeps no env, args or secrets."""

from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from gangline_kube.cluster import Object
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    controller_of,
    dig,
    labels_of,
    time_ms,
    true_conditions,
)
from gangline_schemas import keys
from gangline_schemas.base import Model
from gangline_schemas.gangs import GangSpec, PodSet, Stamp
from gangline_workloads.kinds.stamps import guarded, read_marks
from gangline_workloads.kinds.submission import (
    Part,
    bad_size,
    implied_deadline,
    read_spec,
    unreadable_spec,
)
from gangline_workloads.pod_specs import MAIN
from gangline_workloads.pods import ended_ms, is_finished
from gangline_workloads.steering import ADMISSION_GATES, has_gate

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
RETRIABLE = "kueue.x-k8s.io/retriable-in-group"
_SUSPENDING_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
_SERVICE_OWNERS = ("ReplicaSet", "StatefulSet")
_MAX_NAME = 253

State = Literal["gated", "released", "terminating", "succeeded", "failed"]


class Admitted(Model):
    """Kept in each pod's undo annotation: a gang has no other object to outlast its pods."""

    gang: str
    pod_sets: tuple[PodSet, ...]


class Member(NamedTuple):
    """One plain pod of a gang."""

    uid: str
    name: str
    created_ms: int
    # As if the pod were a gang of one.
    spec: GangSpec
    role: PodSet | None
    state: State
    ready: bool
    ended_ms: int | None
    size: str | None
    retriable: bool
    marks: dict[str, Any]
    stamp: Stamp | None
    admitted: Admitted | None
    # It stands in for a pod that vanished, and that is not known to have succeeded.
    unseen: bool = False


def group_of(pod: Object) -> str | None:
    # Kueue grouped a StatefulSet's pods itself, so no later pod would join or replace them.
    if annotations_of(pod).get(_SUSPENDING_PARENT) == "statefulset":
        return None
    name = labels_of(pod).get(GROUP_NAME) or annotations_of(pod).get(GROUP_NAME)
    return name[:_MAX_NAME] if name else None


def template_of(pod: Object) -> Object:
    spec = {field: value for field, value in pod["spec"].items() if field != "nodeName"}
    marks = {"labels": labels_of(pod), "annotations": annotations_of(pod)}
    return {"metadata": marks, "spec": spec}


def read_member(pod: Object) -> Member:
    meta, annotations, marks = pod["metadata"], annotations_of(pod), read_marks(pod)
    admitted = _admitted(guarded(pod, keys.UNDO)) if marks["stamp"] else None
    owner = controller_of(pod) or {}
    is_service = owner.get("kind") in _SERVICE_OWNERS
    implied: dict[str, Any] = {"workload_type": "service"} if is_service else {}
    try:
        implied |= implied_deadline(pod["spec"])
        spec = read_spec(pod, [Part(MAIN, 1, template_of(pod))], **implied)
    except UNREADABLE as error:
        spec = unreadable_spec(pod, error)
    if owner.get("kind") == "ReplicaSet":
        spec = spec.model_copy(update={"revision": f"{meta.get('namespace')}/{owner['name']}"})
    if owner:
        revision = labels_of(pod).get("controller-revision-hash", "")
        spec = spec.model_copy(update={"owner": f"{owner['uid']}/{revision}"})
    state = _state(pod)
    return Member(
        uid=meta.get("uid", ""),
        name=meta.get("name", ""),
        created_ms=time_ms(meta.get("creationTimestamp")) or 0,
        spec=spec,
        role=_role(pod, spec, admitted),
        state=state,
        ready=state == "released" and "Ready" in true_conditions(pod),
        ended_ms=ended_ms(pod) if is_finished(pod) else None,
        size=annotations.get(GROUP_SIZE),
        retriable=annotations.get(RETRIABLE) != "false",
        marks=marks,
        stamp=marks["stamp"],
        admitted=admitted,
    )


def _state(pod: Object) -> State:
    deleted = "deletionTimestamp" in pod["metadata"]
    stopped = annotations_of(pod).get(keys.STAMP, "").endswith("/stop")
    if is_finished(pod):
        # A pod that exits cleanly because we stopped it has not done its work.
        done = dig(pod, "status", "phase") == "Succeeded" and not (deleted and stopped)
        return "succeeded" if done else "failed"
    if has_gate(pod.get("spec") or {}, *ADMISSION_GATES):
        return "failed" if deleted else "gated"
    return "terminating" if deleted else "released"


def _role(pod: Object, spec: GangSpec, admitted: Admitted | None) -> PodSet | None:
    """A started pod's spec is no longer as submitted, so its role is the one that it was given."""
    name = labels_of(pod).get(keys.POD_SET)
    for pod_set in admitted.pod_sets if admitted else ():
        if pod_set.name == name:
            return pod_set
    if not spec.pod_sets or group_of(pod) is None:
        return next(iter(spec.pod_sets), None)
    digest = sha256(spec.pod_sets[0].encode()).hexdigest()[:8]
    return spec.pod_sets[0].model_copy(update={"name": digest})


@lru_cache(maxsize=256)
def _admitted(text: str) -> Admitted | None:
    try:
        admitted = Admitted.model_validate_json(text)
    except ValidationError:
        return None
    counts = [pod_set.count for pod_set in admitted.pod_sets]
    return None if counts and bad_size(counts) else admitted
