"""The kinds of Dynamic Resource Allocation, as far as they bear on admission."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gangline_schemas import devices, matching, policy
from gangline_schemas.api.base import OpenPart
from gangline_schemas.api.builtin import Builtin, Quantities, Toleration
from gangline_schemas.api.rules import Faults, rule
from gangline_schemas.api.values import Quantity

GROUP = "resource.k8s.io"


class Cel(OpenPart):
    """A CEL expression over one device."""

    expression: Annotated[str, Field(max_length=10 * 1024)]


class DeviceSelector(OpenPart):
    """A condition on devices."""

    cel: Cel


class DeviceClassSpec(OpenPart):
    """The spec of a DeviceClass."""

    selectors: list[DeviceSelector] = []
    extended_resource_name: str | None = None


class DeviceClass(Builtin):
    """A DeviceClass."""

    group = GROUP
    versions = ("v1beta1", "v1beta2", "v1")
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequests(OpenPart):
    """How much of each device's capacity a request needs."""

    requests: Quantities = {}


class ExactRequest(OpenPart):
    """A request for devices of one class."""

    device_class_name: str
    selectors: list[DeviceSelector] = []
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Annotated[int, Field(ge=1)] = 1
    admin_access: bool = False
    tolerations: list[Toleration] = []
    capacity: CapacityRequests = CapacityRequests()


class Request(OpenPart):
    """One request of a claim."""

    name: str
    exactly: ExactRequest | None = None
    first_available: list[Any] = []

    @rule("required; put the deviceClassName and the count under it")
    def asks_for_something(self) -> Faults:
        if not (self.exactly or self.first_available):
            yield ("exactly",)


class Constraint(OpenPart):
    """A condition on the devices of several requests together."""

    requests: list[str] = []
    match_attribute: str | None = None
    distinct_attribute: str | None = None

    @rule("write either it or distinctAttribute")
    def names_one_attribute(self) -> Faults:
        if bool(self.match_attribute) == bool(self.distinct_attribute):
            yield ("matchAttribute",)


class DeviceClaim(OpenPart):
    """The requests and constraints of a claim."""

    requests: Annotated[list[Request], Field(max_length=32)] = []
    constraints: list[Constraint] = []


class ClaimSpec(OpenPart):
    """The spec of a ResourceClaim."""

    devices: DeviceClaim = DeviceClaim()


class TemplateSpec(OpenPart):
    """The spec of a ResourceClaimTemplate."""

    spec: ClaimSpec


class ResourceClaimTemplate(Builtin):
    """A ResourceClaimTemplate."""

    group = GROUP
    versions = ("v1beta2", "v1")
    namespaced = True
    spec: TemplateSpec


class NodeSelectorTerm(OpenPart):
    """One alternative of a node selector."""

    match_expressions: list[Annotated[matching.Requirement, Field(strict=False)]] = []
    match_fields: list[Annotated[matching.Requirement, Field(strict=False)]] = []


class NodeSelector(OpenPart):
    """The nodes that match any of its terms."""

    node_selector_terms: list[NodeSelectorTerm]


class Attached(OpenPart):
    """Says which nodes reach some devices. With neither field, all do."""

    node_name: str | None = None
    node_selector: NodeSelector | None = None


class Amount(OpenPart):
    """The value of a counter."""

    value: Quantity


class ValidRange(OpenPart):
    """The amounts in which a capacity can be had."""

    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(OpenPart):
    """How claims share a device's capacity."""

    default: Quantity | None = None
    valid_values: list[Quantity] = []
    valid_range: ValidRange = ValidRange()


class Capacity(Amount):
    """One capacity of a device."""

    request_policy: RequestPolicy = RequestPolicy()


class CounterSet(OpenPart):
    """Counters that the partitions of one device draw on."""

    name: str
    counters: dict[str, Amount]


class Consumption(OpenPart):
    """What a device takes of one counter set."""

    counter_set: str
    counters: dict[str, Amount]


class DeviceTaint(OpenPart):
    """A taint on one device."""

    key: str
    value: str = ""
    effect: str


class Device(Attached):
    """One device of a ResourceSlice."""

    name: str
    # Each has one key, which is the type of its value.
    attributes: dict[str, dict[str, bool | int | str | list[Any]]] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: list[Consumption] = []
    taints: list[DeviceTaint] = []
    allow_multiple_allocations: bool = False


class Pool(OpenPart):
    """The pool that a ResourceSlice is part of."""

    name: str
    generation: int = 0
    resource_slice_count: Annotated[int, Field(ge=1)]


class SliceSpec(Attached):
    """The spec of a ResourceSlice."""

    driver: str
    pool: Pool
    devices: Annotated[list[Device], Field(max_length=128)] = []
    shared_counters: list[CounterSet] = []


class ResourceSlice(Builtin):
    """A ResourceSlice."""

    group = GROUP
    versions = ("v1beta2", "v1")
    spec: SliceSpec


def device_class(parsed: DeviceClass) -> policy.Policy:
    return policy.DeviceClass(
        name=parsed.key,
        selectors=tuple(each.cel.expression for each in parsed.spec.selectors),
        extended_resource=parsed.spec.extended_resource_name,
        created=str((parsed.metadata.model_extra or {}).get("creationTimestamp") or ""),
    )


def claim_template(parsed: ResourceClaimTemplate) -> policy.Policy:
    written = parsed.spec.spec.devices
    constraints = (
        devices.DeviceConstraint(
            attribute=each.match_attribute or each.distinct_attribute or "",
            distinct=not each.match_attribute,
            requests=tuple(each.requests),
        )
        for each in written.constraints
    )
    requests = (_request(each.name, each.exactly) for each in written.requests if each.exactly)
    return policy.ClaimTemplate(
        name=parsed.key,
        claim=devices.Claim(requests=tuple(requests), constraints=tuple(constraints)),
        unsupported=next(filter(None, map(_unsupported, written.requests)), None),
    )


def _request(name: str, exact: ExactRequest) -> devices.DeviceRequest:
    return devices.DeviceRequest(
        name=name,
        device_class=exact.device_class_name,
        count=exact.count,
        selectors=tuple(each.cel.expression for each in exact.selectors),
        tolerations=tuple(matching.Toleration(**each.model_dump()) for each in exact.tolerations),
        capacity={name: str(amount) for name, amount in exact.capacity.requests.items()} or None,
    )


def _unsupported(request: Request) -> str | None:
    if request.exactly is None:
        return "firstAvailable"
    if request.exactly.allocation_mode == "All":
        return "allocationMode: All"
    return "adminAccess" if request.exactly.admin_access else None
