"""What every API object is made of.

A model is the one definition of its object: `validate` checks a manifest against it, and the CRD
is generated from it. A rule across fields is written once in CEL and once in Python, side by side.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema
from pydantic.alias_generators import to_camel

from gangline_schemas.documents import FieldPath
from gangline_schemas.durations import parse_duration_ms
from gangline_schemas.matching import Requirement, Selector
from gangline_schemas.quantities import parse_quantity
from gangline_schemas.selectors import LABEL_NAME, SUBDOMAIN, is_label_key, is_label_value

Faults = Iterable[FieldPath]
Check = Callable[[Any], Faults]

_UNSIGNED = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
INT_OR_STRING = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "x-kubernetes-int-or-string": True,
}


@dataclass(frozen=True)
class Rule:
    """A constraint between fields, stated in CEL for the API server and in Python for us."""

    message: str
    # None when the API server does not check it.
    cel: str | None
    faults: Check


def rule(message: str, cel: str | None = None) -> Callable[[Check], Rule]:
    """Marks a method that yields the paths, from its own object, that break the rule."""
    return lambda faults: Rule(message, cel, faults)


def rules_of(model: type[BaseModel]) -> list[Rule]:
    return [each for cls in model.__mro__ for each in vars(cls).values() if isinstance(each, Rule)]


def _add_rules(schema: dict[str, Any], model: type[BaseModel]) -> None:
    if rules := [{"rule": r.cel, "message": r.message} for r in rules_of(model) if r.cel]:
        schema["x-kubernetes-validations"] = rules


class Part(BaseModel):
    """A part of an API object. It refuses fields that it does not know."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        ignored_types=(Rule,),
        json_schema_extra=_add_rules,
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


def repeats(values: Iterable[tuple[FieldPath, str]]) -> Faults:
    """The paths of the values that were seen before."""
    seen: set[str] = set()
    for path, value in values:
        if value in seen:
            yield path
        seen.add(value)


def _quantity(value: Any) -> Any:
    if parse_quantity(value) < 0:
        raise ValueError(f"{value} is negative; write 0 or more")
    return value


def _stored_quantity(value: Any) -> Any:
    if isinstance(_quantity(value), float) and not value.is_integer():
        raise ValueError(f'the API server takes a fraction only in quotes; write "{value}"')
    return value


def _label_key(text: str) -> str:
    if not is_label_key(text):
        raise ValueError(
            f"{text[:80]!r} is not a valid name; write one like cpu or example.com/gpu"
        )
    return text


def _label_value(text: str) -> str:
    if not is_label_value(text):
        raise ValueError("write up to 63 letters, digits, '-', '_' or '.', with no '-_.' at an end")
    return text


Free = dict[str, Any]
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(max_length=253, pattern=f"^{SUBDOMAIN}$")]
LabelKey = Annotated[
    str,
    AfterValidator(_label_key),
    WithJsonSchema(
        {"type": "string", "maxLength": 317, "pattern": f"^({SUBDOMAIN}/)?{LABEL_NAME}$"}
    ),
]
LabelValue = Annotated[
    str,
    AfterValidator(_label_value),
    WithJsonSchema({"type": "string", "maxLength": 63, "pattern": f"^({LABEL_NAME})?$"}),
]
Quantity = Annotated[str | int | float, PlainValidator(_quantity)]
# In a custom resource. The length is what keeps rules that compare them within CEL's budget.
StoredQuantity = Annotated[
    str | int | float,
    PlainValidator(_stored_quantity),
    WithJsonSchema({**INT_OR_STRING, "pattern": _UNSIGNED, "minimum": 0, "maxLength": 32}),
]
DurationMs = Annotated[int, PlainValidator(parse_duration_ms), WithJsonSchema({"type": "string"})]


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
