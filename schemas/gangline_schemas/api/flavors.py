"""ResourceFlavor and Topology: which nodes a quota stands for, and how they are grouped."""

from typing import Annotated, Literal

from pydantic import Field

from gangline_schemas.api.base import ApiObject, Part, keyed_by
from gangline_schemas.api.rules import Faults, repeats, rule
from gangline_schemas.api.values import LabelKey, LabelValue, Name

_UP_TO_8 = Field(max_length=8)
_HOSTNAME = "kubernetes.io/hostname"


class Taint(Part):
    """A taint that a flavor's nodes have."""

    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    time_added: str | None = None


class Toleration(Part):
    """A toleration that a flavor adds to the pods admitted on it."""

    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    @rule(
        "operator must be Exists when key is empty",
        "self.?key.orValue('') != '' || self.?operator.orValue('') == 'Exists'",
    )
    def no_key_means_exists(self) -> Faults:
        if not self.key and self.operator != "Exists":
            yield ("operator",)

    @rule(
        "value must be empty when operator is Exists",
        "self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''",
    )
    def exists_takes_no_value(self) -> Faults:
        if self.operator == "Exists" and self.value:
            yield ("value",)

    @rule(
        "effect must be NoExecute when tolerationSeconds is set",
        "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'",
    )
    def seconds_need_no_execute(self) -> Faults:
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            yield ("effect",)


class FlavorSpec(Part):
    """The spec of a ResourceFlavor."""

    node_labels: Annotated[dict[LabelKey, LabelValue], _UP_TO_8] = {}
    node_taints: Annotated[list[Taint], _UP_TO_8] = []
    tolerations: Annotated[list[Toleration], _UP_TO_8] = []
    topology_name: Name | None = None

    @rule(
        "each key must be a label key, such as example.com/gpu-model",
        "!has(self.nodeLabels) || self.nodeLabels.all(key, "
        "key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))",
    )
    def keys_are_label_keys(self) -> Faults:
        """OpenAPI cannot constrain a map's keys. Here their type has done it."""
        return ()

    @rule(
        "at least one nodeLabel is required when topologyName is set",
        "!has(self.topologyName) || (has(self.nodeLabels) && size(self.nodeLabels) > 0)",
    )
    def topology_needs_labels(self) -> Faults:
        if self.topology_name and not self.node_labels:
            yield ("topologyName",)


class Level(Part):
    """One level of a Topology, named by its node label."""

    node_label: LabelKey


class TopologySpec(Part):
    """The levels of a Topology, widest first."""

    levels: Annotated[list[Level], Field(min_length=1, max_length=16), keyed_by("nodeLabel")]

    @rule("a level may be listed only once")
    def levels_appear_once(self) -> Faults:
        return repeats((("levels", i), level.node_label) for i, level in enumerate(self.levels))

    @rule(
        f"{_HOSTNAME} can only be the lowest level; move it last",
        f"self.levels.all(level, level.nodeLabel != '{_HOSTNAME}') || "
        f"self.levels[size(self.levels) - 1].nodeLabel == '{_HOSTNAME}'",
    )
    def hostname_is_lowest(self) -> Faults:
        for index, level in enumerate(self.levels[:-1]):
            if level.node_label == _HOSTNAME:
                yield ("levels", index)


class ResourceFlavor(ApiObject):
    """A kind of node that quota is counted on."""

    plural = "resourceflavors"
    short_names = ("flavor", "flavors", "rf")
    spec: FlavorSpec = FlavorSpec()


class Topology(ApiObject):
    """The node labels that group nodes, widest first: block, rack, host."""

    plural = "topologies"
    short_names = ("topo",)
    spec: TopologySpec
