"""Policy objects in the one form that the scheduler reads, whichever API version they came in."""

from typing import Annotated, Literal

from pydantic import Field

from gangline_schemas.base import Amounts, Model
from gangline_schemas.declarations import Declaration
from gangline_schemas.devices import Claim, DeviceClassMapping
from gangline_schemas.gangs import Charge
from gangline_schemas.matching import Requirement, Selector, Taint, Toleration

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
FairStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
Capacity = Literal["elastic", "fixed"]
Period = Literal["Week", "Month"]


class Named(Model):
    """The base of every policy object."""

    # "namespace/name" for a namespaced object.
    name: str
    # Fields that are set, not honoured, and harmless to ignore.
    ignored: tuple[str, ...] = ()


class Quota(Model):
    """A nominal amount, with the limits on borrowing more and lending it."""

    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class FlavorQuotas(Model):
    """The quotas of one flavor, by resource."""

    flavor: str
    quotas: dict[str, Quota]


class ResourceGroup(Model):
    """Resources that a pod set must take from the same flavor."""

    resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class QuotaHolder(Named):
    """What a ClusterQueue and a Cohort have in common: quotas, a parent and a weight."""

    cohort: str | None = None
    groups: tuple[ResourceGroup, ...] = ()
    weight: float = 1


class Cohort(QuotaHolder):
    """A group of queues and cohorts that lend each other quota."""

    kind: Literal["Cohort"] = "Cohort"


class CheckRule(Model):
    """An admission check of a queue, and the flavors that it applies to. None listed means all."""

    name: str
    flavors: tuple[str, ...] = ()


class ClusterQueue(QuotaHolder):
    """A queue's quotas, with its rules for order, flavors and preemption."""

    kind: Literal["ClusterQueue"] = "ClusterQueue"
    # None matches no namespace, and an empty selector matches all.
    namespaces: Selector | None = None
    strategy: Literal["BestEffortFIFO", "StrictFIFO", "Backfill", "ShortestFirst"] = (
        "BestEffortFIFO"
    )
    stop_at_borrowing: bool = True
    stop_at_preempting: bool = False
    prefer_preempting: bool = False
    preempt_within: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim: Literal["Never", "LowerPriority", "Any"] = "Never"
    preempt_to_borrow: bool = False
    preempt_to_borrow_up_to: int | None = None
    stop_policy: StopPolicy = "None"
    terminating: bool = False
    # A field that we do not honour and that it would be unsafe to ignore.
    unsupported: str | None = None
    max_bypass_ms: int = 3_600_000
    default_time_limit_ms: int | None = None
    min_runtime_ms: int | None = None
    checks: tuple[CheckRule, ...] = ()
    # After this long a gang goes first, and is booked a start.
    max_wait_ms: int | None = None
    by_usage: bool = False

    @property
    def books_starts(self) -> bool:
        return self.strategy == "Backfill" or self.max_wait_ms is not None


class LocalQueue(Named):
    """A namespace's way into a ClusterQueue."""

    kind: Literal["LocalQueue"] = "LocalQueue"
    cluster_queue: str
    stop_policy: StopPolicy = "None"
    # Under admission fair sharing: its weight, and whether its users are ordered by usage too.
    weight: float = 1
    by_user: bool = False


class Budget(Named):
    """The hours, by resource, or the cost that may be used in a period. Both are decimals."""

    kind: Literal["Budget"] = "Budget"
    # One of the two is set.
    cluster_queue: str | None = None
    project: str | None = None
    period: Period
    hours: dict[str, str] = Field(default_factory=dict)
    cost: str | None = None
    when_spent: Literal["Wait", "IdleOnly"] = "Wait"

    @property
    def scope(self) -> str:
        return f"project {self.project}" if self.project else f"ClusterQueue {self.cluster_queue}"


class Boost(Named):
    """A QuotaBoost: more nominal quota for a ClusterQueue until a time."""

    kind: Literal["QuotaBoost"] = "QuotaBoost"
    cluster_queue: str
    until_ms: int
    extra: tuple[Charge, ...]


class PriceCorrection(Model):
    """The prices that should have been in force in a period."""

    from_ms: int
    to_ms: int
    hourly_prices: dict[str, str]


class AdmissionCheck(Named):
    """A condition that a gang must meet after it has quota, and who decides it."""

    kind: Literal["AdmissionCheck"] = "AdmissionCheck"
    controller: str
    # "group/Kind" and the name of the object that configures it.
    parameters_kind: str | None = None
    parameters_name: str | None = None
    # What its controller reports, unless that is Gangline.
    active: bool = False
    message: str = ""
    timeout_ms: int | None = None


class ProvisioningConfig(Named):
    """How a provisioning check asks the autoscaler for nodes."""

    kind: Literal["ProvisioningRequestConfig"] = "ProvisioningRequestConfig"
    provisioning_class: str
    parameters: dict[str, str] = Field(default_factory=dict)
    managed_resources: tuple[str, ...] = ()
    merge: Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None = None
    # A node label, to the detail of the request's status that holds its value.
    selectors: dict[str, str] = Field(default_factory=dict)
    backoff_limit: int = 3
    backoff_base_ms: int = 60_000
    backoff_max_ms: int = 1_800_000


class Flavor(Named):
    """A ResourceFlavor: the nodes that a quota stands for."""

    kind: Literal["ResourceFlavor"] = "ResourceFlavor"
    node_labels: dict[str, str] = Field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    # None leaves it to the configuration. A flavor with a topology is "fixed".
    capacity: Capacity | None = None
    topology: str | None = None
    # Resource to the price of one unit (a core, a GiB, a device) for an hour, as a decimal.
    hourly_prices: dict[str, str] = Field(default_factory=dict)
    price_corrections: tuple[PriceCorrection, ...] | None = None


class Topology(Named):
    """The node labels that group nodes into domains, widest first."""

    kind: Literal["Topology"] = "Topology"
    levels: tuple[str, ...]


class WorkloadPriorityClass(Named):
    """A priority for gangs that does not affect their pods."""

    kind: Literal["WorkloadPriorityClass"] = "WorkloadPriorityClass"
    value: int


class PriorityClass(Named):
    """A pod priority, which a gang takes unless it names its own."""

    kind: Literal["PriorityClass"] = "PriorityClass"
    value: int
    global_default: bool = False


class Namespace(Named):
    """A namespace's labels."""

    kind: Literal["Namespace"] = "Namespace"
    labels: dict[str, str] = Field(default_factory=dict)


class Limits(Model):
    """A LimitRange's defaults and bounds for one type of object."""

    type: Literal["Container", "Pod"]
    default_limits: Amounts = Field(default_factory=dict)
    default_requests: Amounts = Field(default_factory=dict)
    minimum: Amounts = Field(default_factory=dict)
    maximum: Amounts = Field(default_factory=dict)
    # Resource to the most that a limit may be over its request, in thousandths.
    max_ratios: dict[str, int] | None = None


class LimitRange(Named):
    """The defaults and bounds on the requests of a namespace's pods."""

    kind: Literal["LimitRange"] = "LimitRange"
    limits: tuple[Limits, ...]


class ResourceQuota(Named):
    """Kubernetes' own cap on a namespace, as far as it counts pods."""

    kind: Literal["ResourceQuota"] = "ResourceQuota"
    # Over the names of scopes. The value of `PriorityClass` is the pod's class.
    scopes: Selector = ()
    pods: int | None = None
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)


class RuntimeClass(Named):
    """What a RuntimeClass adds to its pods."""

    kind: Literal["RuntimeClass"] = "RuntimeClass"
    overhead: Amounts = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class DeviceClass(Named):
    """The devices that claims may ask for by one name."""

    kind: Literal["DeviceClass"] = "DeviceClass"
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None
    # In RFC 3339. Of two classes for one extended resource, the newer serves it.
    created: str = ""


class ClaimTemplate(Named):
    """A ResourceClaimTemplate: the claim that each pod that names it gets."""

    kind: Literal["ResourceClaimTemplate"] = "ResourceClaimTemplate"
    claim: Claim
    # A field whose cost cannot be known before its pods are placed.
    unsupported: str | None = None


class Rule(Model):
    """The priority and the quota that a partition gives the gangs that a selector matches."""

    selector: Selector
    priority: int = 0
    quota: int | None = None


class Partition(Model):
    """A share of a machine type's machines, with its own rules."""

    name: str
    size: int
    # The size is a percentage of the flavor's nodes.
    percent: bool = False
    rules: tuple[Rule, ...] = ()


class MachineType(Model):
    """The machines of one flavor in a pool."""

    name: str
    flavor: str
    partitions: tuple[Partition, ...]


class Pool(Named):
    """A MachinePool: whole machines, shared out by rules."""

    kind: Literal["MachinePool"] = "MachinePool"
    machine_types: tuple[MachineType, ...]


class Revision(Named):
    """One version of a service's replicas. A higher number in the same family replaces it."""

    kind: Literal["ReplicaSet"] = "ReplicaSet"
    family: str
    number: int


class OtherController(Named):
    """Another admission controller that is live in the cluster. Admission pauses for it."""

    kind: Literal["Rival"] = "Rival"


class Transformation(Model):
    """Turns a requested resource into others for quota."""

    input: str
    replace: bool = False
    multiply_by: str | None = None
    # Output resource to its factor, as a decimal. Factors apply to whole units, cpu included.
    outputs: dict[str, str]


class Readiness(Model):
    """The timeouts and backoffs of `waitForPodsReady`."""

    timeout_ms: int = 300_000
    # Zero turns it off.
    recovery_timeout_ms: int = 180_000
    unscheduled_timeout_ms: int | None = None
    # The most that a workload's own annotations may ask for.
    max_timeout_ms: int = 7_200_000
    enabled: bool = True
    block_admission: bool = True
    requeue_by: Literal["Eviction", "Creation"] = "Eviction"
    backoff_base_ms: int = 60_000
    # Zero means no cap.
    backoff_max_ms: int = 3_600_000
    backoff_limit: int | None = None


class Packing(Model):
    """How a gang's nodes are chosen on a fixed flavor."""

    strategy: Literal["MostAllocated", "LeastAllocated"] = "MostAllocated"
    # A resource that is not listed weighs 10 if it is a device, and 1 otherwise.
    weights: dict[str, int] = Field(default_factory=dict)


class UsageSharing(Model):
    """The settings of `admissionFairSharing`."""

    half_life_ms: int
    interval_ms: int
    # A resource that is not listed weighs 1.
    weights: dict[str, float] = Field(default_factory=dict)


class Settings(Named):
    """The configuration in force. The defaults apply when there is no document."""

    kind: Literal["Configuration"] = "Configuration"
    name: str = "gangline"
    source: str = "defaults"
    readiness: Readiness = Readiness()
    # Empty when fair sharing is off.
    fair_strategies: tuple[FairStrategy, ...] = ()
    usage_sharing: UsageSharing | None = None
    excluded_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] | None = None
    ignore_undeclared: bool = False
    manage_unlabelled: bool = False
    managed_namespaces: Selector = (
        Requirement(
            key="kubernetes.io/metadata.name",
            operator="NotIn",
            values=("kube-system", "gangline-system"),
        ),
    )
    # Kueue's names for the kinds that are on. None is all of them.
    frameworks: tuple[str, ...] | None = None
    # Listed in `integrations`, and not admitted by Gangline.
    unsupported_frameworks: tuple[str, ...] = ()
    # Kinds of the user's own, which are always on.
    kinds: tuple[Declaration, ...] | None = None
    qps: float = 1000
    burst: int = 2000
    default_capacity: Capacity = "elastic"
    packing: Packing = Packing()
    drain_on_cordon: bool = False
    drain_taints: tuple[str, ...] = ()
    cloud: str = "default"
    history_ms: int = 30 * 86_400_000
    copied_labels: tuple[str, ...] = ()
    # How long to keep a finished Workload, and a job that we deactivated. None is for ever.
    keep_finished_ms: int | None = None
    keep_deactivated_ms: int | None = None
    # Record what another controller does, and decide nothing.
    observe: bool = False


Policy = Annotated[
    ClusterQueue
    | Cohort
    | LocalQueue
    | AdmissionCheck
    | ProvisioningConfig
    | Flavor
    | Topology
    | WorkloadPriorityClass
    | PriorityClass
    | Namespace
    | LimitRange
    | ResourceQuota
    | RuntimeClass
    | DeviceClass
    | ClaimTemplate
    | Pool
    | Budget
    | Boost
    | Revision
    | OtherController
    | Settings,
    Field(discriminator="kind"),
]
