"""The records on the input topics: what the watcher saw, and the deadlines that fell due.

Each object belongs to a `source`, the kind that was listed and watched to find it. Its
`version` is a resourceVersion: its own after a change, and the listing's within a listing. So
after `Listed`, whatever of that source has an older version no longer exists.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from gangline_schemas.base import Amounts, Model
from gangline_schemas.checks import Answer
from gangline_schemas.devices import AllocatedDevice, Counters, Device, SharedKind
from gangline_schemas.gangs import GangSpec, Grant, PodShape, Ref, Stamp
from gangline_schemas.matching import NodeTerm, Taint
from gangline_schemas.policy import Policy


class Input(Model):
    """The base of every record on an input topic."""

    format: Literal[1] = 1


class Watching(Input):
    """On `policy`: a watcher began. Nothing is decided until it has listed every source."""

    type: Literal["Watching"] = "Watching"
    cluster: str
    # The cluster's resourceVersion when the watcher began.
    session: int
    sources: tuple[str, ...]
    # 34 for Kubernetes 1.34. Its scheduler's choice of devices differs by release.
    kubernetes_minor: int | None = None


class Restored(Input):
    """On `policy`: what comes before is from a backup, so every source must be listed again."""

    type: Literal["Restored"] = "Restored"


class Listed(Input):
    """On the source's own topic, after every object of the listing."""

    type: Literal["Listed"] = "Listed"
    source: str
    session: int
    version: int
    # For pods: when the watcher listed them.
    at_ms: int | None = None


class Passed(Input):
    """Every change to a source up to this version has been sent, so tombstones may go."""

    type: Literal["Passed"] = "Passed"
    source: str
    version: int
    # For pods: a time at which the watch was live, and so those not yet gone still existed.
    at_ms: int | None = None


class Seen(Input):
    """The state of one object at one resource version."""

    source: str
    uid: str
    version: int


class PodHealth(Model):
    """Whether a gang's pod does its work, and if not, the cause in Kubernetes' words."""

    # A pod whose containers have exited well counts as ready.
    ready: bool = False
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    restarts: int | None = None
    # Its kubelet would not run it.
    rejected: bool | None = None
    # An autoscaler has said that it adds a node for it.
    scale_up: bool | None = None


class Gone(Seen):
    """An object was deleted or stopped mattering, as a finished pod does."""

    type: Literal["Gone"] = "Gone"
    # When it ended, by Kubernetes' clock if it says, or else when the watcher saw it go.
    at_ms: int | None = None
    # How a gang's pod finished.
    health: PodHealth | None = None


class Edit(Model):
    """The latest write to an object, by its managedFields."""

    manager: str | None = None
    time: str


class PolicySeen(Seen):
    """`source` is the policy's kind and `uid` its name. A bad one has only a problem."""

    type: Literal["PolicySeen"] = "PolicySeen"
    policy: Policy | None = None
    problem: str | None = None
    edit: Edit | None = None


class Card(Model):
    """One GPU that HAMi can share among pods."""

    id: str
    product: str = ""
    slots: int
    memory_mib: int
    cores: int
    healthy: bool = True
    # It keeps the pods that it has, and takes no more.
    cordoned: bool | None = None


class NodeSeen(Seen):
    """A node, as the watcher saw it."""

    type: Literal["NodeSeen"] = "NodeSeen"
    name: str
    labels: dict[str, str] = Field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    allocatable: Amounts
    ready: bool = True
    cordoned: bool = False
    # HAMi's cards. Empty, with a problem, when their annotation cannot be read.
    cards: tuple[Card, ...] | None = None
    problem: str | None = None


class ResourceSliceSeen(Seen):
    """On `nodes`: some of the devices in one pool of a DRA driver."""

    type: Literal["ResourceSliceSeen"] = "ResourceSliceSeen"
    name: str
    driver: str
    pool: str
    generation: int = 0
    # How many slices the pool has in this generation.
    slices: int = 1
    # With neither, its devices can be reached from all nodes, unless their kinds say otherwise.
    node: str | None = None
    nodes: tuple[NodeTerm, ...] | None = None
    counters: Counters | None = None
    kinds: tuple[SharedKind, ...] = ()
    devices: tuple[Device, ...] = ()


class ResourceClaimSeen(Seen):
    """On `nodes`: a ResourceClaim that has been allocated."""

    type: Literal["ResourceClaimSeen"] = "ResourceClaimSeen"
    namespace: str
    name: str
    # The uid of the pod that it was made for, and ends with.
    pod: str | None = None
    devices: tuple[AllocatedDevice, ...] = ()


class DeviceTaintRuleSeen(Seen):
    """On `nodes`: an administrator's taint on devices. A name that is left out stands for all."""

    type: Literal["DeviceTaintRuleSeen"] = "DeviceTaintRuleSeen"
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    taint: Taint


class CardUse(Model):
    """The part of a shared GPU that one pod holds."""

    card: str
    memory_mib: int
    cores: int


class Rank(Model):
    """A pod's index, in one of the `jobs` that share its pod set equally."""

    index: int
    job: int = 0
    jobs: int = 1


class Membership(Model):
    """Which gang a pod belongs to, going by its labels."""

    gang: str
    # None for a pod of a workload that was started by someone else.
    attempt: int | None = None
    pod_set: str
    queue: str | None = None
    span: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    rank: Rank | None = None


class PodSeen(Seen):
    """A pod that has not finished. One of no gang matters only if it is bound or has claims."""

    type: Literal["PodSeen"] = "PodSeen"
    namespace: str
    name: str
    created_ms: int
    shape: PodShape
    member: Membership | None = None
    node: str | None = None
    # Whether it still has our placement gate, and the node that we pinned it to.
    gated: bool = False
    pinned_to: str | None = None
    cards: tuple[CardUse, ...] | None = None
    # Its deletionTimestamp, which is the end of its grace period.
    gone_by_ms: int | None = None
    health: PodHealth | None = None


class PodHealthSeen(Seen):
    """Nothing of a gang's pod has changed but its health."""

    type: Literal["PodHealthSeen"] = "PodHealthSeen"
    health: PodHealth


# Unknown: a pod group whose other pods succeeded, while one vanished unseen.
Ending = Literal["Succeeded", "Failed", "Unknown"]


class GangStatus(Model):
    """What a workload and its controller report of a gang."""

    suspended: bool
    # Only a stamp with the workload's own uid. `copied` says that it carries another's.
    stamp: Stamp | None = None
    copied: bool = False
    grant: Grant | None = None
    ready: bool = False
    # By pod set, how many pods must still run at once. Finished pods can lower it.
    needed: dict[str, int]
    # Pods as the workload's own controller counts them.
    active: int = 0
    terminating: int = 0
    # Suspended, with the injection undone, and its controller has caught up with both.
    settled: bool = False
    # False when suspending it would do harm, such as marking it Complete.
    evictable: bool = True
    outcome: Ending | None = None
    started_ms: int | None = None
    finished_ms: int | None = None
    held: bool = False
    # Changes each time that someone runs `gangline release`.
    release: str | None = None
    # Pods of a started gang that the start has yet to reach, so it must be written again.
    awaiting_start: int = 0
    # For a pod group's next watcher: by pod set, how many pods are left out of `needed` only
    # because they vanished unseen, and when the last of those that did succeed ended.
    vanished: dict[str, int] | None = None
    succeeded_ms: int | None = None


class GangSeen(Seen):
    """A gang's workload, as the watcher saw it."""

    type: Literal["GangSeen"] = "GangSeen"
    ref: Ref
    created_ms: int
    spec: GangSpec
    status: GangStatus
    # By key, the field managers of its hold, its release and its priority class.
    managers: dict[str, str] | None = None


class UnqueuedSeen(Seen):
    """A workload that names a queue and runs outside any quota, because its kind is off."""

    type: Literal["UnqueuedSeen"] = "UnqueuedSeen"
    ref: Ref


class SpecActiveSeen(Seen):
    """A Workload that is inactive or bears our deactivation. `uid` is its job's."""

    type: Literal["SwitchSeen"] = "SwitchSeen"
    # A Workload speaks only for a gang of its own namespace.
    namespace: str | None = None
    active: bool
    deactivation: int | None = None
    # The field manager of `spec.active`.
    manager: str | None = None
    # Which of a StatefulSet's gangs it shows, and so whose the deactivation is.
    gang: str | None = None


class WorkloadSeen(Seen):
    """What others have written on a Workload. One on which they wrote nothing has no record."""

    type: Literal["WorkloadSeen"] = "WorkloadSeen"
    gang: str
    namespace: str
    name: str
    # What its admission checks were last asked, and their entries.
    question: str | None = None
    answers: tuple[Answer, ...] = ()
    priority: int | None = None
    boost: int | None = None
    allowed_flavors: tuple[str, ...] | None = None
    # For a prebuilt one, the digest of the pod sets that it was found to match.
    prebuilt_for: str | None = None
    problem: str | None = None


class Timer(StrEnum):
    """The kinds of deadline that a gang can have."""

    READY = "Ready"
    UNSCHEDULED = "Unscheduled"
    RECOVERY = "Recovery"
    BACKOFF = "Backoff"
    EXECUTION = "Execution"
    STARTING = "Starting"
    REQUEUE = "Requeue"
    STUCK = "Stuck"
    MIN_RUNTIME = "Shield"
    REPLACE = "Replace"
    ROLLOUT = "Rollout"
    CHECK = "Check"
    CLEANUP = "Cleanup"
    MAX_WAIT = "MaxWait"
    # A budget renews or a boost ends. Its report has the object's KIND/NAME in place of a gang.
    ALLOWANCE = "Allowance"


class Due(Input):
    """A deadline of one attempt has passed."""

    type: Literal["Due"] = "Due"
    gang: str
    attempt: int
    timer: Timer
    at_ms: int
    backoff_ms: int | None = None


class WriteRefused(Input):
    """On `timers`: the API server will not take this attempt's start or one of its pins."""

    type: Literal["WriteRefused"] = "WriteRefused"
    gang: str
    attempt: int
    message: str


DevicesSeen = ResourceSliceSeen | ResourceClaimSeen | DeviceTaintRuleSeen
Observation = (
    PolicySeen
    | NodeSeen
    | DevicesSeen
    | PodSeen
    | GangSeen
    | SpecActiveSeen
    | WorkloadSeen
    | UnqueuedSeen
)
AnyInput = (
    Watching | Restored | Listed | Passed | Gone | PodHealthSeen | Observation | Due | WriteRefused
)
INPUT: TypeAdapter[AnyInput] = TypeAdapter(Annotated[AnyInput, Field(discriminator="type")])
