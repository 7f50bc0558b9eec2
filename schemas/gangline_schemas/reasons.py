"""Why a gang waits and why one is stopped: typed here, and put into words at the edge."""

from enum import StrEnum
from typing import Literal

from gangline_schemas.base import Model
from gangline_schemas.gangs import Ref


class Wait(StrEnum):
    """The types of reason for which a gang waits."""

    INVALID = "Invalid"
    UNSUPPORTED = "Unsupported"
    GATED = "Gated"
    INCOMPLETE = "Incomplete"
    QUEUE_MISSING = "QueueMissing"
    QUEUE_INACTIVE = "QueueInactive"
    NAMESPACE_MISMATCH = "NamespaceMismatch"
    NEVER_FITS = "NeverFits"
    QUOTA = "Quota"
    POOL = "Pool"
    NODES = "Nodes"
    BEHIND_HEAD = "BehindHead"
    WOULD_DELAY_HEAD = "WouldDelayHead"
    OTHERS_NOT_READY = "OthersNotReady"
    VICTIMS_STOPPING = "VictimsStopping"
    PAUSED = "Paused"
    BACKOFF = "Backoff"
    INACTIVE = "Inactive"
    BUDGET = "Budget"
    ADMISSION_CHECK = "AdmissionCheck"


class Shortfall(Model):
    """Why one flavor cannot take one pod set."""

    cause: Literal[
        "Uncovered",  # The queue has no quota for the resource.
        "Limit",  # More than the queue could ever have.
        "Quota",
        "Mismatch",  # A taint or a node label, named in `detail`.
        "Pool",  # Counted in machines.
        "Nodes",  # Counted in pods.
        "TimedOut",  # An earlier attempt timed out there, so others go first.
    ]
    pod_set: str
    flavor: str | None = None
    resource: str | None = None
    needed: int = 0
    available: int = 0
    # How many nodes each cause rules out, in the scheduler's words.
    nodes: dict[str, int] | None = None
    detail: str | None = None


class Reason(Model):
    """Why a gang waits, with the figures and the other gangs involved."""

    type: Wait
    detail: str | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    # The first few gangs that it waits for, and how many there are in all.
    gangs: tuple[Ref, ...] = ()
    count: int | None = None
    until_ms: int | None = None


class Stop(StrEnum):
    """The types of cause for which a gang is stopped."""

    READY_TIMEOUT = "ReadyTimeout"
    UNSCHEDULED_TIMEOUT = "UnscheduledTimeout"
    RECOVERY_TIMEOUT = "RecoveryTimeout"
    FAILED_TO_START = "FailedToStart"
    PREEMPTED = "Preempted"
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    DEACTIVATED = "Deactivated"
    SPEC_CHANGED = "SpecChanged"
    SUSPENDED = "Suspended"
    NOT_ADMITTED = "NotAdmitted"
    NODE_DRAINING = "NodeDraining"
    REPLACED = "Replaced"
    ADMISSION_CHECK = "AdmissionCheck"
    CHECK_TIMEOUT = "AdmissionCheckTimeout"


Basis = Literal[
    "InClusterQueue",
    "InCohortReclamation",
    "InCohortReclaimWhileBorrowing",
    "InCohortFairSharing",
    "InMachinePool",
    "InRollout",
]


class Preemptor(Model):
    """The eviction notice: who took the capacity, and by what right."""

    gang: str
    ref: Ref
    cluster_queue: str
    cloud: str
    project: str
    user: str
    basis: Basis


class Cause(Model):
    """Why a gang is stopped, and by whom."""

    type: Stop
    detail: str | None = None
    by: Preemptor | None = None
    timeout_ms: int | None = None
    # Set when the stop counts as a failed attempt, and the gang then waits this long.
    backoff_ms: int | None = None


Deactivation = Literal[
    "User",
    "RequeuingLimitExceeded",
    "MaximumExecutionTimeExceeded",
    "StartingTimeout",
    "RequeueTimeout",
    "AdmissionCheck",
]
