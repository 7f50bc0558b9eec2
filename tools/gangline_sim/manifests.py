"""What a scenario's documents must look like, since no real API server is there to refuse them."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from gangline_kube.cluster import Object
from gangline_schemas.api.base import Count, DurationMs, Faults, Name, OpenPart, rule
from gangline_schemas.api.builtin import Quantities, Toleration
from gangline_schemas.api.configuration import to_settings
from gangline_schemas.api.policies import POLICY_KINDS, to_policy
from gangline_schemas.api.validation import InvalidObject, Problem, validate
from gangline_schemas.documents import Document
from gangline_schemas.gangs import MAX_PODS
from gangline_stack.pod_behaviour import PREFIX, BadAnnotation, behaviour_of

MAX_COPIES = 10_000


class Timing(OpenPart):
    """The annotations that say when and how a document is played."""

    at_ms: DurationMs = Field(0, alias="sim.gangline.io/at")
    action: Literal["apply", "patch", "delete"] = Field("apply", alias="sim.gangline.io/action")
    copies: str | int | None = Field(None, alias="sim.gangline.io/copies")
    every_ms: DurationMs = Field(0, alias="sim.gangline.io/every")

    @rule(f"write a whole number from 1 to {MAX_COPIES}")
    def copies_are_countable(self) -> Faults:
        text = str(1 if self.copies is None else self.copies)
        if not (len(text) < 9 and text.isdecimal() and 0 < int(text) <= MAX_COPIES):
            yield (PREFIX + "copies",)


class _TimedMetadata(OpenPart):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: Timing = Timing.model_construct()


class Timed(OpenPart):
    api_version: str
    kind: str
    metadata: _TimedMetadata = _TimedMetadata.model_construct()

    @rule("required; add it")
    def is_named(self) -> Faults:
        generated = self.metadata.generate_name and self.metadata.annotations.action == "apply"
        if not (self.metadata.name or generated or self.kind == "Configuration"):
            yield ("metadata", "name")


class _Metadata(OpenPart):
    name: Name | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class _Resources(OpenPart):
    requests: Quantities | None = None
    limits: Quantities | None = None


class _Container(OpenPart):
    name: str
    resources: _Resources | None = None


class _Requirement(OpenPart):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None


class _Term(OpenPart):
    match_expressions: list[_Requirement] | None = None
    match_fields: list[_Requirement] | None = None


class _Terms(OpenPart):
    node_selector_terms: list[_Term]


class _NodeAffinity(OpenPart):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(OpenPart):
    node_affinity: _NodeAffinity | None = None


class _Gate(OpenPart):
    name: str


class _PodSpec(OpenPart):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: list[Toleration] | None = None
    scheduling_gates: list[_Gate] | None = None
    termination_grace_period_seconds: Count | None = None


class _Pod(OpenPart):
    metadata: _Metadata | None = None
    spec: _PodSpec


class _JobSpec(OpenPart):
    template: _Pod
    parallelism: Annotated[int, Field(ge=0, le=MAX_PODS)] | None = None
    completions: Annotated[int, Field(ge=0, le=10 * MAX_PODS)] | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] | None = None
    backoff_limit: Annotated[int, Field(ge=0)] | None = None
    backoff_limit_per_index: Count | None = None
    active_deadline_seconds: Count | None = None
    suspend: bool | None = None

    @rule("an Indexed Job needs it; add it")
    def indexes_are_counted(self) -> Faults:
        if self.completion_mode == "Indexed" and self.completions is None:
            yield ("completions",)


class _Job(OpenPart):
    metadata: _Metadata
    spec: _JobSpec


class _Taint(OpenPart):
    key: str
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class _NodeSpec(OpenPart):
    taints: list[_Taint] | None = None
    unschedulable: bool | None = None


class _Condition(OpenPart):
    type: str
    status: str


class _NodeStatus(OpenPart):
    allocatable: Quantities | None = None
    capacity: Quantities | None = None
    conditions: list[_Condition] | None = None


class _Node(OpenPart):
    metadata: _Metadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


class _ConfigMap(OpenPart):
    data: dict[str, str] | None = None


_MODELS: dict[str, type[OpenPart]] = {
    "Job": _Job,
    "Pod": _Pod,
    "Node": _Node,
    "ConfigMap": _ConfigMap,
}
KINDS = (*_MODELS, *POLICY_KINDS, "Configuration")


def check(document: Document, body: Object) -> None:
    """Raises a GanglineError, with the document's file and line, if `body` is not valid."""
    kind = body["kind"]
    if kind == "Configuration":
        to_settings(replace(document, body=body))
        return
    try:
        if kind in POLICY_KINDS:
            to_policy(body)
        else:
            validate(_MODELS[kind], body, "")
        if kind in ("Job", "Pod"):
            _check_behaviour(body, ("spec", "template") if kind == "Job" else ())
    except InvalidObject as error:
        raise located(document, error) from None


def located(document: Document, error: InvalidObject) -> InvalidObject:
    line = document.line_of(error.problems[0].path)
    return InvalidObject(f"{document.source}:{line}", error.problems)


def _check_behaviour(pod: Any, path: tuple[str, ...]) -> None:
    for key in path:
        pod = pod[key]
    for key, text in (pod.get("metadata", {}).get("annotations") or {}).items():
        try:
            behaviour_of({"metadata": {"annotations": {key: text}}})
        except BadAnnotation as error:
            problem = Problem((*path, "metadata", "annotations", key), str(error))
            raise InvalidObject("", [problem]) from None
