"""What a scenario's documents must look like, since no real API server is there to refuse them."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from gangline_kube.cluster import Object
from gangline_schemas.api.base import OpenPart, Part
from gangline_schemas.api.builtin import Quantities, Toleration
from gangline_schemas.api.configuration import to_settings
from gangline_schemas.api.devices import ResourceSlice
from gangline_schemas.api.flavors import Taint
from gangline_schemas.api.policies import POLICY_KINDS, to_policy
from gangline_schemas.api.rules import Faults, rule
from gangline_schemas.api.validation import InvalidObject, Problem, located, validate
from gangline_schemas.api.values import Count, Name
from gangline_schemas.documents import Document
from gangline_schemas.gangs import MAX_PODS
from gangline_stack.pod_behaviour import BadAnnotation, behaviour_of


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


class _Claim(OpenPart):
    name: str
    resource_claim_template_name: str | None = None


class _PodSpec(OpenPart):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: list[Toleration] | None = None
    resource_claims: list[_Claim] | None = None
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


class _NodeSpec(OpenPart):
    taints: list[Taint] | None = None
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


_MODELS: dict[str, type[Part]] = {
    "Job": _Job,
    "Pod": _Pod,
    "Node": _Node,
    "ResourceSlice": ResourceSlice,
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
        raise located(document, error.problems) from None


def _check_behaviour(pod: Any, path: tuple[str, ...]) -> None:
    for key in path:
        pod = pod[key]
    for key, text in (pod.get("metadata", {}).get("annotations") or {}).items():
        try:
            behaviour_of({"metadata": {"annotations": {key: text}}})
        except BadAnnotation as error:
            problem = Problem((*path, "metadata", "annotations", key), str(error))
            raise InvalidObject("", [problem]) from None
