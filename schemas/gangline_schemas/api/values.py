"""The types of single fields: names, labels, counts, quantities and durations."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from gangline_schemas.durations import parse_duration_ms
from gangline_schemas.quantities import parse_quantity
from gangline_schemas.selectors import LABEL_NAME, SUBDOMAIN, is_label_key, is_label_value

_UNSIGNED = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
DECIMAL = r"[0-9]{1,12}(\.[0-9]{1,12})?"
INT_OR_STRING = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "x-kubernetes-int-or-string": True,
}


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
        fix = "write one like cpu or example.com/gpu"
        raise ValueError(f"{text[:80]!r} is not a valid name; {fix}")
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
