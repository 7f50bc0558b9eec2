"""One plain pod, reduced to what its gang needs to know. It keeps no env, args or secrets."""

import re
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
from gangline_schemas.gangs import MADE_IN_TURN, GangSpec, PodSet, Ref, Stamp
from gangline_schemas.kinds import LEADER_WORKER_SET, STATEFUL_SET
from gangline_workloads.kinds.stamps import guarded, read_marks, read_stamp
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
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
SERVING = "kueue.x-k8s.io/pod-group-serving"
LWS_PREFIX = "leaderworkerset.sigs.k8s.io/"
_REPLICA_NAME = re.compile(r"(.+)-(0|[1-9][0-9]{0,9})")
_SERVICE_OWNERS = ("ReplicaSet", "StatefulSet")
_MAX_NAME = 253

State = Literal["gated", "released", "terminating", "succeeded", "failed"]


class Admitted(Model):
    """Kept in each pod's undo annotation: a gang has no other object to outlast its pods."""

    gang: str
    pod_sets: tuple[PodSet, ...]
    # The gang's name, which an orphaned replica would not otherwise tell.
    ref: Ref | None = None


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
    group: Ref | None = None
    # It speaks for those of its group that do not exist yet.
    fast: bool = False
    serving: bool = False
    # A replica's place, which is 0 for a leader, and the revision of its LeaderWorkerSet.
    ordinal: int = 0
    revision: str = ""

    @property
    def alone(self) -> bool:
        """Whether it is a gang of one. Release 0.1 started each pod of a StatefulSet as that."""
        return self.group is None or (self.admitted is not None and self.admitted.gang == self.uid)


def group_of(pod: Object) -> Ref | None:
    """The pod group, the StatefulSet, or the group of a LeaderWorkerSet that it belongs to."""
    meta, labels, annotations = pod["metadata"], labels_of(pod), annotations_of(pod)
    admitted = _admitted(guarded(pod, keys.UNDO)) if read_stamp(pod) else None
    if admitted and admitted.ref:
        return admitted.ref
    namespace = meta.get("namespace", "")
    # Kueue grouped replicas itself, so no later pod would join or replace them under that name.
    name = not _grouped_by_kueue(pod) and (labels.get(GROUP_NAME) or annotations.get(GROUP_NAME))
    if name:
        return Ref(kind="PodGroup", namespace=namespace, name=name[:_MAX_NAME])
    owner, match = controller_of(pod) or {}, _REPLICA_NAME.fullmatch(meta.get("name", ""))
    made = owner.get("apiVersion"), owner.get("kind"), owner.get("name")
    if not match or made != (STATEFUL_SET.api_version, STATEFUL_SET.kind, match[1]):
        return None
    if f"{LWS_PREFIX}name" not in labels:
        return Ref(kind=STATEFUL_SET.kind, namespace=namespace, name=match[1])
    leader = match[1] if _is_worker(pod) else meta["name"]
    return Ref(kind=LEADER_WORKER_SET.kind, namespace=namespace, name=leader)


def _grouped_by_kueue(pod: Object) -> bool:
    parent = annotations_of(pod).get(keys.SUSPENDING_PARENT)
    return parent in (*STATEFUL_SET.frameworks, *LEADER_WORKER_SET.frameworks)


def _is_worker(pod: Object) -> bool:
    return f"{LWS_PREFIX}leader-name" in annotations_of(pod)


def _ordinal(pod: Object, group: Ref) -> int:
    match = _REPLICA_NAME.fullmatch(pod["metadata"].get("name", ""))
    return int(match[2]) if match and (group.kind == STATEFUL_SET.kind or _is_worker(pod)) else 0


def made_in_turn(pod_set: PodSet) -> PodSet:
    return pod_set.evolve(constraints=pod_set.constraints.evolve(unmodelled=MADE_IN_TURN))


def template_of(pod: Object) -> Object:
    spec = {field: value for field, value in pod["spec"].items() if field != "nodeName"}
    marks = {"labels": labels_of(pod), "annotations": annotations_of(pod)}
    return {"metadata": marks, "spec": spec}


def read_member(pod: Object) -> Member:
    meta, annotations, marks = pod["metadata"], annotations_of(pod), read_marks(pod)
    admitted = _admitted(guarded(pod, keys.UNDO)) if marks["stamp"] else None
    owner = controller_of(pod) or {}
    group = group_of(pod)
    replica = group is not None and group.kind != "PodGroup"
    serving = replica or (group is not None and annotations.get(SERVING) == "true")
    is_service = serving or owner.get("kind") in _SERVICE_OWNERS
    implied: dict[str, Any] = {"workload_type": "service"} if is_service else {}
    try:
        implied |= implied_deadline(pod["spec"])
        submitted = _without_workload(pod) if _grouped_by_kueue(pod) else pod
        spec = read_spec(submitted, [Part(MAIN, 1, template_of(pod))], **implied)
    except UNREADABLE as error:
        spec = unreadable_spec(pod, error)
    if owner.get("kind") == "ReplicaSet":
        spec = spec.model_copy(update={"revision": f"{meta.get('namespace')}/{owner['name']}"})
    if owner:
        revision = labels_of(pod).get("controller-revision-hash", "")
        spec = spec.model_copy(update={"owner": f"{owner['uid']}/{revision}"})
    # A service's pod has no work to finish, so one that has exited is to be replaced.
    state = "failed" if serving and is_finished(pod) else _state(pod)
    return Member(
        uid=meta.get("uid", ""),
        name=meta.get("name", ""),
        created_ms=time_ms(meta.get("creationTimestamp")) or 0,
        spec=spec,
        role=_role(pod, spec, admitted, hashed=group is not None and not replica),
        state=state,
        ready=state == "released" and "Ready" in true_conditions(pod),
        ended_ms=ended_ms(pod) if is_finished(pod) else None,
        size=annotations.get(f"{LWS_PREFIX}size" if replica else GROUP_SIZE),
        retriable=serving or annotations.get(RETRIABLE) != "false",
        marks=marks,
        stamp=marks["stamp"],
        admitted=admitted,
        group=group,
        fast=annotations.get(FAST_ADMISSION) == "true",
        serving=serving,
        ordinal=_ordinal(pod, group) if group and replica else 0,
        revision=labels_of(pod).get(f"{LWS_PREFIX}template-revision-hash", ""),
    )


def _without_workload(pod: Object) -> Object:
    """Kueue's own Workload for a replica has no meaning once Kueue has gone."""
    marks = {"labels": labels_of(pod), "annotations": annotations_of(pod)}
    kept = {
        name: {k: v for k, v in each.items() if k != keys.PREBUILT_WORKLOAD}
        for name, each in marks.items()
    }
    return pod | {"metadata": pod["metadata"] | kept}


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


def _role(pod: Object, spec: GangSpec, admitted: Admitted | None, *, hashed: bool) -> PodSet | None:
    """A started pod's spec is no longer as submitted, so its role is the one that it was given."""
    name = labels_of(pod).get(keys.POD_SET)
    for pod_set in admitted.pod_sets if admitted else ():
        if pod_set.name == name:
            return pod_set
    if not spec.pod_sets or not hashed:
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
