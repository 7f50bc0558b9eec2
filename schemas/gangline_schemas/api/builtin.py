"""The parts of Kubernetes' own kinds that bear on admission."""

from pydantic import ConfigDict

from gangline_schemas.api.base import ApiObject, Int32, OpenPart, Quantity

Quantities = dict[str, Quantity]


class Builtin(ApiObject):
    model_config = ConfigDict(extra="allow")
    group = ""
    versions = ("v1",)


class Namespace(Builtin):
    pass


class LimitItem(OpenPart):
    type: str
    default: Quantities = {}
    default_request: Quantities = {}
    min: Quantities = {}
    max: Quantities = {}


class LimitRangeSpec(OpenPart):
    limits: list[LimitItem] = []


class LimitRange(Builtin):
    namespaced = True
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(OpenPart):
    pod_fixed: Quantities = {}


class Toleration(OpenPart):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Scheduling(OpenPart):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Builtin):
    group = "node.k8s.io"
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class PriorityClass(Builtin):
    group = "scheduling.k8s.io"
    value: Int32 = 0
    global_default: bool = False
