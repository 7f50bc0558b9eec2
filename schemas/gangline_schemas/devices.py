"""Dynamic Resource Allocation: the devices that drivers publish, and what claims ask of them.

Quantities stay as Kubernetes spells them. A name with no domain is in its driver's.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from gangline_schemas.base import Amounts, Model
from gangline_schemas.matching import NodeTerm, Taint, Toleration


class Version(Model):
    """An attribute that is a semantic version."""

    version: str


Attribute = bool | int | str | Version
# By the name of a counter set, then of a counter.
Counters = dict[str, dict[str, str]]


class DeviceCapacity(Model):
    """How much of something a device has, and the amounts in which claims may share it."""

    value: str
    default: str | None = None
    valid_values: tuple[str, ...] | None = None
    min: str | None = None
    max: str | None = None
    step: str | None = None


class DeviceKind(Model):
    """What some devices of a ResourceSlice have in common."""

    attributes: dict[str, Attribute] = Field(default_factory=dict)
    capacity: dict[str, DeviceCapacity] = Field(default_factory=dict)
    consumes: Counters | None = None
    # Only those that keep claims away.
    taints: tuple[Taint, ...] | None = None
    # Several claims may hold it at once, each with a part of its capacity.
    shareable: bool | None = None
    # Set where each device of a slice has its own nodes.
    nodes: tuple[NodeTerm, ...] | None = None


SharedKind = Annotated[DeviceKind, AfterValidator(DeviceKind.shared)]


# A cluster has tens of thousands, and a model would take several times the memory.
@dataclass(frozen=True, slots=True)
class Device:
    """One device: its kind's place in the slice's list, and the attributes that are its own."""

    name: str
    kind: int
    attributes: dict[str, Attribute] | None = None


@dataclass(frozen=True, slots=True)
class AllocatedDevice:
    """A device that a claim holds. One that is shared has the capacity that the claim consumes."""

    driver: str
    pool: str
    device: str
    consumed: dict[str, str] | None = None


class DeviceRequest(Model):
    """So many devices of one class."""

    name: str
    device_class: str
    count: int = 1
    # CEL expressions, all of which must hold.
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: dict[str, str] | None = None


class DeviceConstraint(Model):
    """An attribute that the devices of some requests, or of all, must share or must not."""

    attribute: str
    distinct: bool = False
    requests: tuple[str, ...] = ()


class Claim(Model):
    """The requests of one ResourceClaim."""

    requests: tuple[DeviceRequest, ...]
    constraints: tuple[DeviceConstraint, ...] = ()


class DeviceDemand(Model):
    """What one pod asks of DRA. Each request's selectors begin with its class's."""

    claims: tuple[Claim, ...] = ()
    # By extended resource, what stands in for it on a node that does not advertise it.
    extended: dict[str, DeviceRequest] = Field(default_factory=dict)
    # The quota for its claims, and the other name under which an extended resource is charged.
    charged: Amounts = Field(default_factory=dict)
    renamed: dict[str, str] = Field(default_factory=dict)
    # Names a selector that we cannot evaluate. It is left out, and the pods are not pinned.
    unmodelled: str | None = None


class QuotaSource(Model):
    """The counter or the capacity that a class is charged by, in place of its count."""

    name: str
    is_counter: bool
    driver: str
    selector: str | None = None


class DeviceClassMapping(Model):
    """The quota resource that some DeviceClasses are charged as."""

    name: str
    classes: tuple[str, ...]
    sources: tuple[QuotaSource, ...] = ()
