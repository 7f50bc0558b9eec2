"""The parts of Kubernetes' own kinds that bear on admission."""

from typing import ClassVar, Literal

from pydantic import ConfigDict

from gangline_schemas.api.base import ApiObject, OpenPart
from gangline_schemas.api.values import Int32, Quantity

Quantities = dict[str, Quantity]


class Builtin(ApiObject):
    """An object of one of Kubernetes' own kinds, which the API server has validated."""

    model_config = ConfigDict(extra="allow")
    group = ""
    versions: ClassVar[tuple[str, ...]] = ("v1",)


class Namespace(Builtin):
    """A Namespace, which matters for its labels."""


class LimitItem(OpenPart):
    """A LimitRange's defaults and bounds for one type of object."""

    type: str
    default: Quantities = {}
    default_request: Quantities = {}
    min: Quantities = {}
    max: Quantities = {}
    max_limit_request_ratio: Quantities = {}


class LimitRangeSpec(OpenPart):
    """The spec of a LimitRange."""

    limits: list[LimitItem] = []


class LimitRange(Builtin):
    """A LimitRange, whose defaults change what pods request."""

    namespaced = True
    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(OpenPart):
    """One expression of a ResourceQuota's scope selector."""

    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class ScopeSelector(OpenPart):
    """Selects the pods that a ResourceQuota counts."""

    match_expressions: list[ScopeRequirement] = []


class ResourceQuotaSpec(OpenPart):
    """The spec of a ResourceQuota."""

    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Builtin):
    """Kubernetes' own quota on a namespace, which can refuse a gang's pods."""

    namespaced = True
    spec: ResourceQuotaSpec = ResourceQuotaSpec()


class Overhead(OpenPart):
    """What a RuntimeClass adds to each pod's requests."""

    pod_fixed: Quantities = {}


class Toleration(OpenPart):
    """A toleration that a RuntimeClass gives its pods."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Scheduling(OpenPart):
    """The nodes that a RuntimeClass confines its pods to."""

    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Builtin):
    """A RuntimeClass, which changes what pods request and where they run."""

    group = "node.k8s.io"
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class PriorityClass(Builtin):
    """A pod PriorityClass, which gives a gang its priority unless it names its own."""

    group = "scheduling.k8s.io"
    value: Int32 = 0
    global_default: bool = False
