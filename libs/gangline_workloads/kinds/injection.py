"""What a start adds to a pod template, and how to take exactly that away again."""

from copy import deepcopy
from typing import Annotated, Self

from pydantic import Field, ValidationError

from gangline_kube.cluster import Object, Refused
from gangline_kube.objects import MAX_LABEL, annotations_of, controller_of, labels_of, section
from gangline_schemas import keys
from gangline_schemas.base import Model
from gangline_schemas.gangs import Grant, Ref
from gangline_schemas.kinds import LEADER_WORKER_SET, STATEFUL_SET, group_uid
from gangline_schemas.matching import Toleration
from gangline_workloads.kinds.kind import workload_name
from gangline_workloads.steering import INJECTED_GATES, add_selector, add_tolerations, remove_gates

_LABELS = (keys.GANG, keys.ATTEMPT, keys.POD_SET, keys.LOCAL_QUEUE, keys.CLUSTER_QUEUE)
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class Added(Model):
    """What one template did not have already. Our labels and gate need no record."""

    selector: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    # From admission checks.
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()


class Undo(Model):
    """Kept on a workload from its start until its stop is complete. A new one may be a user's."""

    added: dict[str, Added] = Field(default_factory=dict)
    # A field of the spec that partial admission lowered, to its old and its new value.
    lowered: dict[str, tuple[_Count, _Count]] = Field(default_factory=dict)

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def read_undo(obj: Object) -> Undo:
    try:
        return Undo.model_validate_json(annotations_of(obj).get(keys.UNDO, "{}"))
    except ValidationError:
        return Undo()


class Injection(Model):
    """One attempt's start, as it is written on each of its templates."""

    ref: Ref
    uid: str
    queue: str
    attempt: int
    grant: Grant
    workload: str

    @classmethod
    def of(cls, ref: Ref, uid: str, live: Object, attempt: int, grant: Grant) -> Self:
        queue = labels_of(live).get(keys.QUEUE, "")
        first = next(iter(live.get("items", ())), live)
        prebuilt = (annotations_of(first) | labels_of(first)).get(keys.PREBUILT_WORKLOAD)
        maker = controller_of(first) if ref.kind == STATEFUL_SET.kind else None
        led = group_uid(ref.namespace, ref.name) if ref.kind == LEADER_WORKER_SET.kind else None
        name = prebuilt or workload_name(ref, maker["uid"] if maker else led or uid)
        return cls(ref=ref, uid=uid, queue=queue, attempt=attempt, grant=grant, workload=name)

    def apply(self, template: Object, pod_set: str) -> Added:
        marks = self.label(template, pod_set)
        spec = template["spec"]
        slices = [piece for piece in self.grant.slices if piece.pod_set == pod_set]
        selector, tolerations = [], []
        for piece in slices:
            if piece.span is None:
                selector += add_selector(spec, piece.node_labels)
                tolerations += add_tolerations(spec, piece.pod_tolerations)
        if any(piece.gated for piece in slices) and not spec.get("nodeName"):
            gates = spec.get("schedulingGates") or []
            spec["schedulingGates"] = [*gates, {"name": keys.PLACEMENT_GATE}]
        return Added.model_validate({"selector": selector, "tolerations": tolerations, **marks})

    def as_patch(self, template: Object, pod_set: str) -> tuple[Object, Added]:
        """What `apply` would add, for a controller that lays it over a template of its own."""
        started = deepcopy(template)
        patch: Object = {"metadata": {}, "spec": {}}
        added = self.apply(started, pod_set)
        for half, fields in patch.items():
            before = template.get(half) or {}
            for field, value in started[half].items():
                old = before.get(field) or type(value)()
                if value and value != old and isinstance(value, dict):
                    fields[field] = {k: v for k, v in value.items() if old.get(k) != v}
                elif value and value != old:
                    fields[field] = [each for each in value if each not in old]
        return patch, added

    def label(self, template: Object, pod_set: str) -> dict[str, list[str]]:
        """Returns the keys of the labels and annotations that admission checks added."""
        piece = next((each for each in self.grant.slices if each.pod_set == pod_set), None)
        wanted = {"labels": piece.labels, "annotations": piece.annotations} if piece else {}
        added = {
            field: _add_marks(template, field, marks) for field, marks in wanted.items() if marks
        }
        values = (self.uid, str(self.attempt), pod_set, self.queue, self.grant.cluster_queue)
        section(template, "metadata", "labels").update(
            (key, value)
            for key, value in zip(_LABELS, values, strict=True)
            if 0 < len(value) <= MAX_LABEL
        )
        section(template, "metadata", "annotations")[keys.WORKLOAD] = self.workload
        if any(piece.elastic for piece in self.grant.slices):
            template["metadata"]["annotations"][keys.SLICE_NAME] = self.workload
        return added


def _add_marks(template: Object, field: str, marks: dict[str, str]) -> list[str]:
    # A plain pod that was stopped at its gate still has what its last attempt added.
    restarted = keys.UNDO in annotations_of(template) and "uid" in template["metadata"]
    present = section(template, "metadata", field)
    for key, value in marks.items():
        if present.get(key, value) != value and not restarted:
            raise Refused(
                f"an admission check sets {key}={value} in the {field} of its pods, but their "
                f"template has {present[key]}; remove that key from the template"
            )
    added = [key for key in marks if key not in present]
    present.update(marks)
    return added


def remove_injection(template: Object, added: Added | None) -> None:
    """Also removes Kueue's labels, from a template that Kueue started."""
    spec, meta = template["spec"], template.pop("metadata", None) or {}
    _discard(meta, "labels", _LABELS)
    _discard(
        meta, "annotations", (keys.WORKLOAD, keys.SLICE_NAME, keys.UNDO, keys.IGNORE_DISRUPTIONS)
    )
    if added:
        _discard(meta, "labels", added.labels)
        _discard(meta, "annotations", added.annotations)
    if meta:
        template["metadata"] = meta
    remove_gates(spec, INJECTED_GATES)
    if added is None:
        return
    _discard(spec, "nodeSelector", added.selector)
    tolerations = spec.pop("tolerations", None) or ()
    if kept := [t for t in tolerations if Toleration.model_validate(t) not in added.tolerations]:
        spec["tolerations"] = kept


def remove_labels(pod: Object) -> None:
    _discard(pod["metadata"], "labels", _LABELS)


def _discard(parent: Object, field: str, names: tuple[str, ...]) -> None:
    entries = parent.pop(field, None) or {}
    if kept := {key: value for key, value in entries.items() if key not in names}:
        parent[field] = kept
