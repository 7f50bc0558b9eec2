"""The answers, as public JSON. Times are milliseconds since 1970, and cpu is in millicores."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from pydantic import Field

from gangline_schemas.audit import AuditEvent
from gangline_schemas.base import Amounts, Model
from gangline_schemas.gangs import Charge, Ref
from gangline_schemas.policy import Budget, Settings
from gangline_schemas.reasons import Reason

T = TypeVar("T")
NodeState = Literal["Ready", "Occupied", "NotReady", "Cordoned"]
PodState = Literal["Gated", "Unscheduled", "Bound", "Terminating"]


class Some(Model, Generic[T]):
    """The first items of a list, and how long the whole list is."""

    items: tuple[T, ...] = ()
    total: int = 0


def some(items: Sequence[T], limit: int) -> Some[T]:
    return Some(items=tuple(items[:limit]), total=len(items))


def latest(items: Sequence[T], limit: int) -> Some[T]:
    return Some(items=tuple(items[-limit:]), total=len(items))


class Estimate(Model):
    """When a gang is expected to start, and what that rests on."""

    # None when there is no estimate, and then `basis` says why.
    start_ms: int | None = None
    basis: str
    # Going by past run times, about four starts in five are between these.
    earliest_ms: int | None = None
    latest_ms: int | None = None


class Prospect(Model):
    """For a gang that has not been submitted."""

    at_ms: int
    position: int | None = None
    estimate: Estimate
    preempts: tuple[Ref, ...] = ()


class Order(Model):
    """The figures besides priority and age that a waiting gang is ordered by."""

    # Its LocalQueue's, over that queue's weight, and its user's within that queue.
    usage: float | None = None
    user_usage: float | None = None
    limit_ms: int | None = None
    # It has waited for its queue's maximum.
    overdue: bool = False
    # It is over a budget.
    idle_only: bool = False
    message: str


class GangRow(Model):
    """One gang, as every list shows it."""

    uid: str
    ref: Ref
    # A phase of the ledger, BackingOff, Inactive, or how it ended.
    state: str
    since_ms: int
    local_queue: str
    cluster_queue: str | None = None
    priority: int = 0
    attempt: int = 0
    pods: int = 0
    # What it is charged, or would be.
    resources: Amounts = Field(default_factory=dict)
    flavors: tuple[str, ...] = ()
    # From 1, in its ClusterQueue. None unless it is in line.
    position: int | None = None
    order: Order | None = None
    reason: Reason | None = None
    message: str = ""
    estimate: Estimate | None = None


class QuotaUse(Model):
    """A queue's use of one resource in one flavor, beside its quota."""

    flavor: str
    resource: str
    used: int
    nominal: int
    borrowed: int = 0
    # What others borrow is put down to the lenders in proportion to their idle quota.
    lent: int = 0


class QueueRow(Model):
    """One ClusterQueue, with its counts and quotas."""

    name: str
    cohort: str | None = None
    strategy: str
    # Why it admits nothing.
    problem: str | None = None
    waiting: int
    running: int
    quotas: tuple[QuotaUse, ...]


class CohortRow(Model):
    """A cohort that has quota of its own, and how much of that its queues are using."""

    name: str
    parent: str | None = None
    quotas: tuple[QuotaUse, ...]


class Refusal(Model):
    """A policy object that is not in force, and why."""

    kind: str
    name: str
    problem: str


class Unqueued(Model):
    """A workload that names a queue and runs outside any quota, and why."""

    ref: Ref
    cause: str


class BudgetRow(Model):
    """One budget, and what has been used of it in this period. Decimals are strings."""

    budget: Budget
    hours: dict[str, str]
    cost: str | None = None
    spent: bool
    renews_ms: int
    message: str


class BoostRow(Model):
    """One boost that adds to a queue's nominal quota."""

    name: str
    cluster_queue: str
    extra: tuple[Charge, ...]
    until_ms: int
    ended: bool
    message: str


class SetAside(Model):
    """The records of one topic that could not be used."""

    topic: str
    count: int
    # Of the latest one.
    offset: int
    problem: str


class Progress(Model):
    """How far the journal goes. `step` is 0 until admission has taken one."""

    # By the clock of whoever answers.
    at_ms: int
    step: int
    step_ms: int
    # The earliest time that `at` can name.
    kept_from_ms: int
    # Nothing is decided until the watcher has listed these.
    unlisted: tuple[str, ...] = ()
    # Input records that admission has yet to read.
    unread: int = 0
    # Waiting or charged.
    gangs: int = 0
    # A sign that a service has stopped. With none, it may be stopped and have had no work since.
    problem: str | None = None


class Status(Model):
    """The queues, and the gangs that wait and run in them."""

    at_ms: int
    # These two are None in an answer from Workload objects.
    log: Progress | None = None
    configuration: Settings | None = None
    paused: str | None = None
    refused: Some[Refusal] = Some[Refusal]()
    unqueued: Some[Unqueued] = Some[Unqueued]()
    set_aside: tuple[SetAside, ...] = ()
    queues: Some[QueueRow] = Some[QueueRow]()
    cohorts: Some[CohortRow] = Some[CohortRow]()
    # Why a filter can match nothing.
    unmatched: str | None = None
    budgets: Some[BudgetRow] = Some[BudgetRow]()
    boosts: Some[BoostRow] = Some[BoostRow]()
    waiting: Some[GangRow]
    running: Some[GangRow]


class Attempt(Model):
    """One admission of a gang, and how it ended."""

    number: int
    admitted_ms: int
    flavors: tuple[str, ...] = ()
    ready_ms: int | None = None
    ended_ms: int | None = None
    # How it ended, in words.
    end: str | None = None


class PodRow(Model):
    """One pod of a gang."""

    name: str
    pod_set: str
    state: PodState
    node: str | None = None
    ready: bool | None = None
    # What is wrong with it, in Kubernetes' words.
    cause: str | None = None
    # Those that its claims hold, each as driver/pool/device.
    devices: tuple[str, ...] = ()


class Deadline(Model):
    """A timer that is running for a gang."""

    timer: str
    at_ms: int
    # What happens then.
    message: str


class Why(Model):
    """Where one gang stands, and the reason."""

    at_ms: int
    gang: GangRow
    ahead: Some[GangRow] = Some[GangRow]()
    holders: Some[GangRow] = Some[GangRow]()
    # The latest ones.
    attempts: Some[Attempt] = Some[Attempt]()
    pods: Some[PodRow] = Some[PodRow]()
    deadlines: tuple[Deadline, ...] = ()
    # What each of its pods claims, in words.
    claims: tuple[str, ...] = ()
    # What keeps its pods from being pinned on a fixed flavor.
    unpinned: str | None = None
    # Those that a waiting gang counts towards.
    budgets: tuple[BudgetRow, ...] = ()
    # Then only `gang` is filled in.
    from_workloads: bool = False


class Event(Model):
    """One thing that happened to a gang."""

    at_ms: int
    type: str
    attempt: int
    message: str


class History(Model):
    """What has happened to one gang."""

    uid: str
    ref: Ref
    # False when the log no longer has its beginning.
    complete: bool
    # The latest ones, oldest first.
    events: Some[Event]
    # The uid of the gang that had its name just before it.
    predecessor: str | None = None


class Span(Model):
    """A period that a gang spent in one state."""

    state: str
    attempt: int
    from_ms: int
    # None while it lasts.
    to_ms: int | None = None


class Preemption(Model):
    """One preemption of a gang, and by whom."""

    at_ms: int
    by_uid: str
    by: Ref
    message: str


class Bar(Model):
    """One gang's row of the timeline."""

    uid: str
    ref: Ref
    cluster_queue: str | None = None
    outcome: str | None = None
    spans: tuple[Span, ...]
    preemptions: tuple[Preemption, ...] = ()


class Timeline(Model):
    """The gangs that lived in a window of time."""

    from_ms: int
    to_ms: int
    # In order of arrival. Those in a preemption are kept first, and then those that hold quota.
    bars: Some[Bar]
    # Why a filter can match nothing.
    unmatched: str | None = None


class Holding(Model):
    """What one gang, or other pods, hold on a node."""

    # A gang, or else a pod that Gangline does not manage, which has no uid here.
    name: str
    uid: str | None = None
    resources: Amounts


class CardRow(Model):
    """One shared GPU, and how much of it is in use."""

    id: str
    healthy: bool
    slots: int
    used_slots: int
    memory_mib: int
    used_memory_mib: int
    cores: int
    used_cores: int


class NodeRow(Model):
    """One node, with what it has and who holds it."""

    name: str
    state: NodeState
    product: str | None = None
    pool: str | None = None
    partition: str | None = None
    allocatable: Amounts
    requested: Amounts
    free: Amounts
    holders: Some[Holding]
    # The gang that has a pool's machine, however little of it that gang requests.
    held_by: Ref | None = None
    # Why what is free there is not on offer.
    withheld: str | None = None
    # On a pool's machine, the gangs that the pool did not put there.
    occupants: tuple[Ref, ...] = ()
    cards: tuple[CardRow, ...] = ()
    problem: str | None = None


class AttachedRow(Model):
    """The devices of one class in a DRA pool that several nodes reach."""

    pool: str
    resource: str
    allocatable: int
    requested: int
    free: int
    holders: Some[Holding]


class Room(Model):
    """The largest pod that still fits, going by one resource."""

    resource: str
    # None if no queue has quota for the resource on these nodes.
    flavor: str | None = None
    node: str
    free: Amounts


class Nodes(Model):
    """The nodes, and the room that is left on them."""

    at_ms: int
    nodes: Some[NodeRow]
    # Over all the nodes that take pods, listed or not.
    allocatable: Amounts
    free: Amounts
    # Over those too that are cordoned or not ready.
    installed: Amounts = Field(default_factory=dict)
    in_use: Amounts = Field(default_factory=dict)
    # What more pods could have between them.
    offered: Amounts = Field(default_factory=dict)
    # The devices that can be asked about, the commonest first.
    devices: tuple[str, ...] = ()
    # By resource, the flavors that `largest` has an entry for if they have room.
    flavors: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    largest: tuple[Room, ...] = ()
    # By resource, how many nodes could give a pod each amount.
    nodes_by_free: dict[str, dict[int, int]] = Field(default_factory=dict)
    pools: tuple[str, ...] = ()
    attached: tuple[AttachedRow, ...] = ()


class PartitionRow(Model):
    """One partition of a pool."""

    machine_type: str
    name: str
    size: int
    used: int


class MachineRow(Model):
    """One machine of a pool, and the gang that holds it."""

    node: str
    machine_type: str
    state: Literal["Idle", "Occupied", "Allocated", "Draining", "Unavailable"]
    partition: str | None = None
    gang: Ref | None = None
    since_ms: int | None = None
    user: str | None = None
    score: int | None = None
    # The gangs that the pool did not put there.
    occupants: tuple[Ref, ...] = ()


class PoolRequest(Model):
    """A gang that waits for a pool's machines."""

    gang: GangRow
    machine_type: str
    user: str
    # Its priority in each partition that is open to it.
    scores: dict[str, int]


class LaunchFailure(Model):
    """An attempt that got no machine in time."""

    at_ms: int
    gang: Ref
    attempt: int
    machine_type: str
    message: str


class Pool(Model):
    """The three lists are named as Anyscale names them, and `totals` has their whole lengths."""

    at_ms: int
    name: str
    problem: str | None = None
    partitions: tuple[PartitionRow, ...]
    machines: tuple[MachineRow, ...]
    requests: tuple[PoolRequest, ...]
    recent_launch_failures: tuple[LaunchFailure, ...] = Field(alias="recent_launch_failures")
    totals: dict[str, int]


class Verification(Model):
    """How many steps were decided again, and how many could not be."""

    steps: int
    # Steps of another core version, and those before the first that verifying can begin at.
    skipped: int


class Replayed(Status):
    """A status that was rebuilt from the log alone."""

    # Of the whole state: equal in every process that has read the log as far.
    digest: str
    verified: Verification | None = None


class UsageTotal(Model):
    """Decimals are strings, rounded to six places."""

    # Its value for each of the keys asked for.
    group: dict[str, str]
    resource: str
    # What `hours` counts: core, GiB or unit.
    unit: str
    hours: str
    # The part of `hours` that ended in an eviction.
    lost_hours: str
    # The most that gangs which ended unseen can have held besides. It is not in `hours` or `cost`.
    unknown_hours: str = "0.000000"
    # None when none of it had a price.
    cost: str | None = None
    # The parts of `hours` within the queue's nominal quota and above it.
    own_hours: str = "0.000000"
    borrowed_hours: str = "0.000000"
    # The part of `own_hours` on a pool's whole machines that no pod requested.
    unrequested_hours: str = "0.000000"


class GpuHours(Model):
    """Where the hours of the cluster's GPUs went. The last three add up to the first."""

    # The day or the month, if usage is grouped by one.
    group: dict[str, str]
    resource: str
    installed_hours: str
    queued_hours: str
    outside_hours: str
    idle_hours: str


class Usage(Model):
    """Resource-hours and their cost, by group."""

    by: tuple[str, ...]
    since_ms: int
    until_ms: int
    rows: tuple[UsageTotal, ...]
    cost: str | None = None
    gpus: tuple[GpuHours, ...] = ()


class AuditPage(Model):
    """Some audit records, and where the next page begins."""

    events: tuple[AuditEvent, ...]
    # The last step read, and its time: ask for what comes after them.
    step: int
    step_ms: int
    more: bool
