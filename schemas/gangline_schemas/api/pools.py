"""MachinePool. The API server checks only its shape; other problems are reported on its status."""

import re
import reprlib
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from gangline_schemas.api.base import ApiObject, OpenPart, Part, Status
from gangline_schemas.api.rules import Faults, repeats, rule
from gangline_schemas.api.values import INT_OR_STRING, Count, Int32, Name
from gangline_schemas.selectors import parse_selector

# What a rule's selector is matched against.
RULE_LABELS = ("workload-type", "cloud", "project")

Title = Annotated[str, Field(min_length=1, max_length=253)]


def _selector(text: str) -> str:
    parse_selector(text)
    return text


def _size(size: Any) -> str:
    if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2})%", str(size)):
        raise ValueError(
            f"{reprlib.repr(size)} is not a size; write a number of machines, such as 12, "
            'or a whole percentage up to "100%"'
        )
    return str(size)


class PartitionRule(Part):
    """The priority and the quota that a partition gives the gangs that a selector matches."""

    selector: Annotated[str, AfterValidator(_selector)] = ""
    priority: Int32 = 0
    quota: Count | None = None


class Partition(Part):
    """A share of a machine type's machines, with its own rules."""

    name: Title
    size: Annotated[str, PlainValidator(_size), WithJsonSchema(INT_OR_STRING)]
    rules: list[PartitionRule] = []


class MachineType(Part):
    """The machines of one flavor in a pool."""

    name: Title
    flavor: Name
    partitions: list[Partition] = []

    @rule("duplicate partition name; rename it or merge the two")
    def partitions_appear_once(self) -> Faults:
        return repeats((("partitions", i, "name"), p.name) for i, p in enumerate(self.partitions))


class PoolSpec(Part):
    """The spec of a MachinePool."""

    machine_types: list[MachineType] = []

    @rule("duplicate machine type name; rename it or merge the two")
    def types_appear_once(self) -> Faults:
        types = enumerate(self.machine_types)
        return repeats((("machineTypes", i, "name"), each.name) for i, each in types)

    @rule("another machine type has this flavor; give each its own")
    def flavors_appear_once(self) -> Faults:
        types = enumerate(self.machine_types)
        return repeats((("machineTypes", i, "flavor"), each.flavor) for i, each in types)


class PartitionStatus(OpenPart):
    """How many of a partition's machines are in use."""

    machine_type: str = ""
    name: str = ""
    size: int = 0
    used: int = 0


class PoolStatus(Status):
    """The status of a MachinePool."""

    size: int = 0
    used: int = 0
    waiting: int = 0
    partitions: list[PartitionStatus] = []


class MachinePool(ApiObject):
    """A fixed set of machines, split into partitions whose rules say who comes first."""

    group = "gangline.io"
    versions = ("v1alpha1",)
    plural = "machinepools"
    short_names = ("pool", "pools")
    spec: PoolSpec
    status: PoolStatus | None = None
