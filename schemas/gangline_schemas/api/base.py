"""What every API object is made of.

A model is the one definition of its object: `validate` checks a manifest against it, and the CRD
is generated from it.
"""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gangline_schemas.api.rules import Faults, Rule, add_rules, rule
from gangline_schemas.api.values import LabelKey, LabelValue
from gangline_schemas.matching import Requirement, Selector


class Part(BaseModel):
    """A part of an API object. It refuses fields that it does not know."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        ignored_types=(Rule,),
        json_schema_extra=add_rules,
    )


class OpenPart(Part):
    """Keeps the fields that it does not name."""

    model_config = ConfigDict(extra="allow")


def extra(**schema: Any) -> Any:
    """Kubernetes' additions to OpenAPI: `list_type` is `x-kubernetes-list-type`."""
    keys = {f"x-kubernetes-{key.replace('_', '-')}": value for key, value in schema.items()}
    return Field(json_schema_extra=keys)


def keyed_by(key: str) -> Any:
    return extra(list_type="map", list_map_keys=[key])


class Expression(Part):
    """One of a label selector's `matchExpressions`."""

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] = []

    @rule(
        "give values with In and NotIn, and none with Exists and DoesNotExist",
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    )
    def values_suit_operator(self) -> Faults:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            yield ("values",)


class LabelSelector(Part):
    """Kubernetes' LabelSelector."""

    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[Expression] = []

    def requirements(self) -> Selector:
        labels = sorted(self.match_labels.items())
        return (
            *(Requirement(key=key, operator="In", values=(value,)) for key, value in labels),
            *(Requirement(**each.model_dump()) for each in self.match_expressions),
        )


class Metadata(OpenPart):
    """The fields of an object's metadata that Gangline reads."""

    name: Annotated[str, Field(min_length=1)]
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class Condition(OpenPart):
    """One condition of an object's status."""

    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class Status(OpenPart):
    """Open, so that no field of either version is erased and no view is refused."""

    conditions: Annotated[list[Condition], keyed_by("type")] = []


class ApiObject(Part):
    """A whole Kubernetes object. Its class variables describe its resource."""

    group: ClassVar[str] = "kueue.x-k8s.io"
    # The last is the one that is stored.
    versions: ClassVar[tuple[str, ...]] = ("v1beta1", "v1beta2")
    plural: ClassVar[str]
    namespaced: ClassVar[bool] = False
    short_names: ClassVar[tuple[str, ...]] = ()

    api_version: str = ""
    kind: str
    metadata: Metadata
    status: Status | None = None

    @rule("this version is not served; write the current one, such as kueue.x-k8s.io/v1beta2")
    def version_is_served(self) -> Faults:
        served = {f"{self.group}/{version}".lstrip("/") for version in self.versions}
        if self.api_version and self.api_version not in served:
            yield ("apiVersion",)

    @property
    def key(self) -> str:
        namespace = f"{self.metadata.namespace or 'default'}/" if self.namespaced else ""
        return namespace + self.metadata.name
