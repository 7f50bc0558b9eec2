"""Kueue's Configuration document in both versions, with Gangline's settings under `gangline`."""

from typing import Annotated, Literal

from pydantic import Field

from gangline_schemas.api.base import LabelSelector, Part
from gangline_schemas.api.devices import DeviceSelector
from gangline_schemas.api.frameworks import Declarations, Framework
from gangline_schemas.api.rules import Faults, repeats, rule
from gangline_schemas.api.values import (
    Count,
    DurationMs,
    Free,
    LabelKey,
    LabelValue,
    Name,
    Quantity,
)
from gangline_schemas.policy import Capacity, FairStrategy

BOTH_STRATEGIES: list[FairStrategy] = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


class RequeuingStrategy(Part):
    """Where a timed-out gang rejoins its queue, and how long it backs off."""

    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


class WaitForPodsReady(Part):
    """The timeouts on a gang's pods becoming ready."""

    enable: bool | None = None
    timeout: DurationMs | None = None
    recovery_timeout: DurationMs | None = None
    unscheduled_timeout: DurationMs | None = None
    block_admission: bool | None = None
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


class FairSharing(Part):
    """Whether preemption follows the queues' shares, and by which rules."""

    enable: bool | None = None
    preemption_strategies: list[FairStrategy] = []

    @rule(f"list one strategy, or both in the order {', '.join(BOTH_STRATEGIES)}")
    def strategies_are_in_order(self) -> Faults:
        if len(self.preemption_strategies) > 1 and self.preemption_strategies != BOTH_STRATEGIES:
            yield ("preemptionStrategies",)


class AdmissionFairSharing(Part):
    """How past usage is measured, for the ClusterQueues that are ordered by it."""

    usage_half_life_time: DurationMs = 0
    # Zero stands for the default, as in Kueue.
    usage_sampling_interval: DurationMs = 0
    resource_weights: dict[
        LabelKey, Annotated[float, Field(ge=0, le=1e30, allow_inf_nan=False)]
    ] = {}


class Transformation(Part):
    """Turns a requested resource into others for quota."""

    input: LabelKey
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: LabelKey | None = None
    outputs: dict[LabelKey, Quantity] = {}


class DeviceSource(Part):
    """A counter or a capacity of one driver's devices."""

    name: Annotated[str, Field(min_length=1)]
    driver: Name
    device_selector: DeviceSelector | None = None


class ClassSource(Part):
    """What a DeviceClass is charged by, in place of its count."""

    counter: DeviceSource | None = None
    capacity: DeviceSource | None = None

    @rule("write either it or capacity")
    def has_one_source(self) -> Faults:
        if (self.counter is None) == (self.capacity is None):
            yield ("counter",)


class DeviceClassMapping(Part):
    """The quota resource that some DeviceClasses are charged as."""

    name: LabelKey
    device_class_names: Annotated[list[Name], Field(min_length=1)]
    sources: list[ClassSource] = []


def _measures(mapping: DeviceClassMapping) -> list[str]:
    return sorted(found.name for s in mapping.sources if (found := s.counter or s.capacity))


class Resources(Part):
    """Which requested resources count against quota, and as what."""

    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: list[str] = []
    transformations: list[Transformation] = []
    device_class_mappings: list[DeviceClassMapping] = []

    @rule("this class is mapped already; list it under one name")
    def classes_appear_once(self) -> Faults:
        """A class may be charged by several counters, each under a name of its own."""
        return repeats(
            (("deviceClassMappings", i, "deviceClassNames", j), f"{name} {_measures(each)}")
            for i, each in enumerate(self.device_class_mappings)
            for j, name in enumerate(each.device_class_names)
        )

    @rule("this input has a transformation already; merge their outputs")
    def inputs_appear_once(self) -> Faults:
        entries = enumerate(self.transformations)
        return repeats((("transformations", i, "input"), each.input) for i, each in entries)


class Integrations(Part):
    """The kinds of workload that are queued."""

    frameworks: list[Framework] = []
    external_frameworks: list[str] = []
    pod_options: Free = {}
    label_keys_to_copy: list[LabelKey] = []


class WorkloadRetention(Part):
    """How long a finished Workload is kept, and the job of one that Gangline deactivated."""

    after_finished: DurationMs | None = None
    after_deactivated_by_kueue: DurationMs | None = None


class RetentionPolicies(Part):
    """When objects are deleted."""

    workloads: WorkloadRetention = WorkloadRetention()


class ClientConnection(Part):
    """The limit on the rate of requests to the API server."""

    qps: Annotated[float, Field(allow_inf_nan=False)] | None = None
    burst: Count | None = None


class Packing(Part):
    """How a gang's nodes are chosen on a fixed flavor."""

    strategy: Literal["MostAllocated", "LeastAllocated"] = "MostAllocated"
    weights: dict[LabelKey, Count] = {}


class Drain(Part):
    """Which cordons and taints stop the gangs on a node."""

    on_cordon: bool = False
    taints: list[LabelKey] = []


class Gangline(Part):
    """The settings that Kueue does not have."""

    max_timeout: Annotated[DurationMs, Field(gt=0)] | None = None
    default_capacity: Capacity = "elastic"
    packing: Packing = Packing()
    drain: Drain = Drain()
    cloud: LabelValue = "default"
    kinds: Declarations = []
    history: Annotated[DurationMs, Field(gt=0)] | None = None


class Configuration(Part):
    """The whole Configuration document."""

    api_version: Literal["config.kueue.x-k8s.io/v1beta1", "config.kueue.x-k8s.io/v1beta2"]
    kind: Literal["Configuration"]
    metadata: Free = {}
    namespace: Name | None = None
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    fair_sharing: FairSharing | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    resources: Resources = Resources()
    integrations: Integrations = Integrations()
    client_connection: ClientConnection = ClientConnection()
    feature_gates: dict[str, bool] = {}
    gangline: Gangline = Gangline()

    multi_kueue: Free = {}
    object_retention_policies: RetentionPolicies = RetentionPolicies()
    queue_visibility: Free = {}
    visibility_server: Free = {}
    internal_cert_management: Free = {}
    webhook: Free = {}
    leader_election: Free = {}
    metrics: Free = {}
    health: Free = {}
    controller: Free = {}
    tls: Free = {}
    pprof_bind_address: str = ""

    @property
    def v1beta1(self) -> bool:
        return self.api_version.endswith("v1beta1")

    @rule(f"required in v1beta2; write [{', '.join(BOTH_STRATEGIES)}]")
    def fair_sharing_has_strategies(self) -> Faults:
        fair = self.fair_sharing
        if fair and not (self.v1beta1 or fair.enable is False or fair.preemption_strategies):
            yield ("fairSharing", "preemptionStrategies")
