"""Kueue's topology annotations on a pod template, and the labels that give a pod its rank."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from gangline_kube.cluster import Object
from gangline_kube.objects import UNREADABLE, annotations_of, count_in, labels_of
from gangline_schemas import keys
from gangline_schemas.gangs import InadmissibleReason, SliceLayer
from gangline_schemas.inputs import Rank
from gangline_schemas.selectors import is_label_key
from gangline_workloads.options import invalid_value, whole_number

_MAX_LAYERS = 3
_MAX_GROUP_NAME = 256
# The first that a pod has counts. A LeaderWorkerSet's pods also have their StatefulSet's index.
_INDEXES = (
    keys.POD_INDEX,
    "leaderworkerset.sigs.k8s.io/worker-index",
    "training.kubeflow.org/replica-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_JOBS = "jobset.sigs.k8s.io/replicatedjob-replicas"


class _Layer(BaseModel):
    topology: str
    size: Annotated[int, Field(ge=1, lt=2**31, strict=True)]


_LAYERS = TypeAdapter(list[_Layer])


class TopologyRequest(NamedTuple):
    """The topology fields of a pod set's Constraints, and the first mistake in them."""

    fields: dict[str, Any]
    problem: InadmissibleReason | None


def _level(text: str) -> str:
    if not is_label_key(text):
        raise ValueError(text)
    return text


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(text)
    return text[0].lower() in "t1"


def _layers(text: str) -> tuple[SliceLayer, ...]:
    layers = _LAYERS.validate_json(text)
    distinct = len({layer.topology for layer in layers}) == len(layers)
    if not (distinct and 1 <= len(layers) <= _MAX_LAYERS):
        raise ValueError(text)
    return tuple(SliceLayer(level=_level(layer.topology), size=layer.size) for layer in layers)


def _group_name(text: str) -> str:
    if not 0 < len(text) <= _MAX_GROUP_NAME:
        raise ValueError(text)
    return text


_LEVEL = "the node label of a level, such as topology.kubernetes.io/zone"
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    keys.REQUIRED_TOPOLOGY: (_level, _LEVEL),
    keys.PREFERRED_TOPOLOGY: (_level, _LEVEL),
    keys.UNCONSTRAINED_TOPOLOGY: (_boolean, "true or false"),
    keys.SLICE_TOPOLOGY: (_level, _LEVEL),
    keys.SLICE_SIZE: (lambda text: whole_number(text, 1), "a number of pods above zero"),
    keys.SLICE_LAYERS: (
        _layers,
        f'1 to {_MAX_LAYERS} different levels as JSON, such as [{{"topology": "rack", "size": 8}}]',
    ),
    keys.POD_SET_GROUP: (_group_name, f"a name of 1 to {_MAX_GROUP_NAME} characters"),
    keys.POD_INDEX_OFFSET: (whole_number, "a whole number, such as 1"),
}


def read_topology(annotations: Mapping[str, str]) -> TopologyRequest:
    values, problem = dict[str, Any](), None
    for key, (parse, wanted) in _PARSERS.items():
        # A chart often leaves an annotation empty where it has no value for it.
        if text := str(annotations.get(key) or "").strip():
            try:
                values[key] = parse(text)
            except UNREADABLE:
                problem = problem or invalid_value(key, text, f"write {wanted}")
    layers = values.get(keys.SLICE_LAYERS)
    if keys.SLICE_TOPOLOGY in values and keys.SLICE_SIZE in values:
        layers = (SliceLayer(level=values[keys.SLICE_TOPOLOGY], size=values[keys.SLICE_SIZE]),)
    if problem is None and (conflict := _conflict(values)):
        problem = InadmissibleReason(type="Invalid", message=conflict)
    fields = {
        "required_topology": values.get(keys.REQUIRED_TOPOLOGY),
        "preferred_topology": values.get(keys.PREFERRED_TOPOLOGY),
        "unconstrained_topology": values.get(keys.UNCONSTRAINED_TOPOLOGY) or None,
        "slice_layers": None if problem else layers,
        "pod_set_group": values.get(keys.POD_SET_GROUP),
    }
    return TopologyRequest(fields, problem)


def _conflict(values: Mapping[str, Any]) -> str | None:
    placed = [key for key in (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY) if key in values]
    pair = [key for key in (keys.SLICE_TOPOLOGY, keys.SLICE_SIZE) if key in values]
    layered = [keys.SLICE_LAYERS] if keys.SLICE_LAYERS in values else []
    for key, others in (
        (keys.UNCONSTRAINED_TOPOLOGY, placed),
        (keys.SLICE_LAYERS, pair),
        (keys.POD_SET_GROUP, pair + layered),
    ):
        if values.get(key) and others:
            return f"{key} cannot go with {others[0]}; remove one."
    if len(pair) == 1:
        missing = keys.SLICE_SIZE if pair == [keys.SLICE_TOPOLOGY] else keys.SLICE_TOPOLOGY
        return f"{pair[0]} needs {missing}; add it."
    if keys.POD_SET_GROUP in values and not placed:
        return f"{keys.POD_SET_GROUP} needs a level to share; add {keys.REQUIRED_TOPOLOGY}."
    for outer, inner in pairwise(values.get(keys.SLICE_LAYERS, ())):
        if outer.size % inner.size:
            return (
                f"{keys.SLICE_LAYERS} has slices of {inner.size} inside slices of {outer.size}; "
                "make each size divide the one before."
            )
    return None


def bad_topology(templates: Iterable[Object]) -> InadmissibleReason | None:
    problems = (read_topology(annotations_of(template)).problem for template in templates)
    return next(filter(None, problems), None)


def rank_of(pod: Object) -> Rank | None:
    annotations = annotations_of(pod)
    marks = annotations | labels_of(pod)
    names = (annotations.get(keys.POD_INDEX_LABEL, keys.POD_INDEX), *_INDEXES)
    index = next((count_in(marks, name) for name in names if name in marks), None)
    offset = count_in(annotations, keys.POD_INDEX_OFFSET) or 0
    if index is None or index < offset:
        return None
    job, jobs = count_in(marks, _JOB_INDEX) or 0, count_in(marks, _JOBS) or 1
    return Rank(index=index - offset, job=job, jobs=jobs)
