"""The parts of Kubernetes' own kinds that bear on admission."""

from typing import Literal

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
    max_limit_request_ratio: Quantities = {}


class LimitRangeSpec(OpenPart):
    limits: list[LimitItem] = []


class LimitRange(Builtin):
    namespaced = True
    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(OpenPart):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class ScopeSelector(OpenPart):
    match_expressions: list[ScopeRequirement] = []


class ResourceQuotaSpec(OpenPart):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Builtin):
    namespaced = True
    spec: ResourceQuotaSpec = ResourceQuotaSpec()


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
