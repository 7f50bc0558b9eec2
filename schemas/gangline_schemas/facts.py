"""What admission decided or learnt. Each fact carries its result, so no reader decides again."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

from gangline_schemas.base import Amounts, Model
from gangline_schemas.checks import Answer
from gangline_schemas.devices import DeviceDemand
from gangline_schemas.gangs import Charge, GangSpec, Grant, Pin, Ref, Slice
from gangline_schemas.policy import Budget, Policy
from gangline_schemas.reasons import Cause, Deactivation, Reason, Shortfall


class Demand(Model):
    """What one pod set asks for now. Amounts are for one pod."""

    count: int
    min_count: int | None = None
    # What the scheduler will see, and what quota is charged.
    real: Amounts
    charged: Amounts
    # Set if the charge depends on the size of a card: by flavor, what is more than `charged` there.
    by_flavor: dict[str, Amounts] | None = None
    devices: DeviceDemand | None = None

    def charged_on(self, flavor: str, resource: str) -> int:
        if self.by_flavor and resource in self.by_flavor.get(flavor, ()):
            return self.by_flavor[flavor][resource]
        return self.charged[resource]


class Request(Model):
    """A spec read under the policy in force. `demands` is in the order of its pod sets."""

    spec: GangSpec
    cluster_queue: str | None = None
    project: str
    priority: int = 0
    demands: tuple[Demand, ...] = ()
    # Why it cannot be considered at all.
    problem: Reason | None = None


class Growth(Model):
    """What a running gang asks for beyond what it holds, in the order of its pod sets."""

    demands: tuple[Demand, ...]
    # Its place in the queue.
    queued_ms: int


class Billing(Model):
    """A change in charges. What is returned (negative) was held from `since_ms` to `at_ms`."""

    cluster_queue: str
    project: str
    user: str
    since_ms: int
    at_ms: int
    charges: tuple[Charge, ...]
    # Set when its pods went unseen, at some time from `at_ms` to this. That time is not billed.
    unknown_until_ms: int | None = None
    # What its whole machines have beyond its charges, which is billed too from `at_ms` on. None in
    # the first scheduler's steps, whose attempts count towards no budget.
    unrequested: tuple[Charge, ...] | None = None


class About(TypedDict):
    """The fields that name a fact's gang, for use as keyword arguments."""

    gang: str
    ref: Ref
    attempt: int


class GangFact(Model):
    """A fact about one attempt of one gang."""

    gang: str
    ref: Ref
    attempt: int


class GangQueued(GangFact):
    """A new gang has joined its queue."""

    type: Literal["GangQueued"] = "GangQueued"
    created_ms: int
    # Its first offset on the `jobs` topic, which breaks ties between equal timestamps.
    position: int
    request: Request


class GangChanged(GangFact):
    """What a gang asks for has changed."""

    type: Literal["GangChanged"] = "GangChanged"
    request: Request
    # For a new priority class, the field manager that set it.
    by: str | None = None


class GangDeferred(GangFact):
    """A gang waits, for a new reason."""

    type: Literal["GangDeferred"] = "GangDeferred"
    reason: Reason


class CapacityReserved(GangFact):
    """Quota and nodes are kept for a gang until its victims' pods have gone."""

    type: Literal["CapacityReserved"] = "CapacityReserved"
    grant: Grant
    victims: tuple[str, ...]


class ReservationDropped(GangFact):
    """What was kept for a gang is free again."""

    type: Literal["ReservationDropped"] = "ReservationDropped"


class GangAdmitted(GangFact):
    """A gang has its quota, and is to be started once any admission checks have passed."""

    type: Literal["GangAdmitted"] = "GangAdmitted"
    grant: Grant
    billing: Billing
    # Why earlier flavors were passed over.
    skipped: tuple[Shortfall, ...] = ()
    # With these it is only Reserved, until `ChecksPassed`.
    checks: tuple[str, ...] | None = None


class ChecksChanged(GangFact):
    """A gang that holds quota now has these admission checks."""

    type: Literal["ChecksChanged"] = "ChecksChanged"
    checks: tuple[str, ...]


class CheckAnswered(GangFact):
    """An admission check has said something new of this attempt."""

    type: Literal["CheckAnswered"] = "CheckAnswered"
    answer: Answer


class ChecksPassed(GangFact):
    """A gang is to be started. Its grant has its checks' updates, and any delayed placement."""

    type: Literal["ChecksPassed"] = "ChecksPassed"
    grant: Grant


class WorkloadTakenOver(GangFact):
    """A gang takes the place in the queue of the prebuilt Workload that it names."""

    type: Literal["WorkloadTakenOver"] = "WorkloadTakenOver"
    workload: str
    since_ms: int


class GangAdopted(GangFact):
    """It was found running, and is charged whether or not it fits."""

    type: Literal["GangAdopted"] = "GangAdopted"
    grant: Grant
    billing: Billing


class GangStarted(GangFact):
    """Kubernetes shows the gang's start."""

    type: Literal["GangStarted"] = "GangStarted"
    # By Kubernetes' clock. Usage counts from here.
    started_ms: int


class PodsPinned(GangFact):
    """Some of a gang's pods were given their nodes."""

    type: Literal["PodsPinned"] = "PodsPinned"
    pins: tuple[Pin, ...]
    waiting_since_ms: int


class GatesLifted(GangFact):
    """None of a gang's pods waits at a placement gate any more."""

    type: Literal["GatesLifted"] = "GatesLifted"


class GangScheduled(GangFact):
    """Every pod of a gang has a node."""

    type: Literal["GangScheduled"] = "GangScheduled"


class GangReady(GangFact):
    """Every pod of a gang is ready."""

    type: Literal["GangReady"] = "GangReady"
    # After a crash: how long it was unready, which counts again if it soon crashes once more.
    unready_ms: int | None = None


class GangUnready(GangFact):
    """A gang that was ready has a pod that is not."""

    type: Literal["GangUnready"] = "GangUnready"
    # What is wrong with its pods.
    detail: str | None = None
    # How much of its recovery timeout a crash loop has used already.
    unready_ms: int | None = None


class TimeoutExtended(GangFact):
    """A gang's timeout is put off, since nodes for its pods are on their way."""

    type: Literal["TimeoutExtended"] = "TimeoutExtended"
    by_ms: int


class CleanupOrdered(GangFact):
    """The pods that run on after a gang has finished are to be deleted."""

    type: Literal["CleanupOrdered"] = "CleanupOrdered"
    count: int


class GangReshaped(GangFact):
    """Pods finished and returned their share, extra ones appeared, or some got other nodes."""

    type: Literal["GangReshaped"] = "GangReshaped"
    slices: tuple[Slice, ...]
    billing: Billing
    # The part of `slices` that the admission cycle has just granted to its request for growth.
    added: tuple[Slice, ...] | None = None


class GrowthRequested(GangFact):
    """A running gang waits in its queue for more pods, or for another number of them."""

    type: Literal["GrowthRequested"] = "GrowthRequested"
    growth: Growth


class GrowthWithdrawn(GangFact):
    """A running gang no longer waits for more pods."""

    type: Literal["GrowthWithdrawn"] = "GrowthWithdrawn"


class ShrinkOrdered(GangFact):
    """An elastic gang is to give up some pods to a preemptor, and runs on with the rest."""

    type: Literal["ShrinkOrdered"] = "ShrinkOrdered"
    cause: Cause
    # All that it holds. What it gives up is marked as leaving.
    slices: tuple[Slice, ...]
    # The uids of the pods to delete.
    pods: tuple[str, ...]


class StopProposed(GangFact):
    """A timeout fell due. The stop is written only if the workload is still unready."""

    type: Literal["StopProposed"] = "StopProposed"
    cause: Cause


class StopWithdrawn(GangFact):
    """A stop was called off before it was written."""

    type: Literal["StopWithdrawn"] = "StopWithdrawn"


class StopOrdered(GangFact):
    """A gang is to be stopped."""

    type: Literal["StopOrdered"] = "StopOrdered"
    cause: Cause


class GangStopped(GangFact):
    """The stop was seen on the workload. Its pods may still be there."""

    type: Literal["GangStopped"] = "GangStopped"
    cause: Cause


class PodsTerminating(GangFact):
    """A gang's pods are ending, and it keeps its quota until they have."""

    type: Literal["PodsTerminating"] = "PodsTerminating"
    stuck_at_ms: int
    # False when others run on, in a running gang or orphaned by a deletion.
    all_of_them: bool = True


class PodsStuck(GangFact):
    """Some of a gang's pods have outlasted their time to end."""

    type: Literal["PodsStuck"] = "PodsStuck"
    pods: tuple[str, ...]
    count: int
    # Set when they keep nodes from a preemptor, and the gang then waits this long.
    backoff_ms: int | None = None


class GangReleased(GangFact):
    """An attempt is over, and its quota is returned."""

    type: Literal["GangReleased"] = "GangReleased"
    billing: Billing
    evicted: bool


class GangRequeued(GangFact):
    """A gang is back in its queue."""

    type: Literal["GangRequeued"] = "GangRequeued"
    after: Literal["Backoff", "StartingTimeout", "RequeueTimeout"]


class GangDeactivated(GangFact):
    """A gang is out of its queue until someone releases it."""

    type: Literal["GangDeactivated"] = "GangDeactivated"
    why: Deactivation
    # The last `gangline release` seen, so that only a later one reactivates it.
    release: str | None = None
    # The field manager that made the change, if Kubernetes names one.
    by: str | None = None


class GangReactivated(GangFact):
    """A deactivated gang may be admitted again."""

    type: Literal["GangReactivated"] = "GangReactivated"
    # The field manager that made the change, if Kubernetes names one.
    by: str | None = None


Outcome = Literal["Succeeded", "Failed", "Unknown", "Deleted", "Stray", "HandedOver"]


class GangEnded(GangFact):
    """The ledger forgets it once it holds nothing. `Stray` is the outcome of an orphan pod."""

    type: Literal["GangEnded"] = "GangEnded"
    outcome: Outcome
    finished_ms: int | None = None
    # What its pods failed of.
    detail: str | None = None


class PolicyChanged(Model):
    """A policy object was created, changed or deleted."""

    type: Literal["PolicyChanged"] = "PolicyChanged"
    kind: str
    name: str
    old: Policy | None = None
    new: Policy | None = None
    # The field manager that made the change, if Kubernetes names one.
    by: str | None = None


class PolicyRefused(Model):
    """The last good version stays in force."""

    type: Literal["PolicyRefused"] = "PolicyRefused"
    kind: str
    name: str
    problem: str


class BudgetSpent(Model):
    """A budget holds new gangs back until it renews."""

    type: Literal["BudgetSpent"] = "BudgetSpent"
    kind: Literal["Budget"] = "Budget"
    name: str
    budget: Budget
    until_ms: int
    # What had been used, for each limit that is reached.
    hours: dict[str, str]
    cost: str | None = None


class BudgetOpened(Model):
    """A spent budget has renewed, or was raised or deleted."""

    type: Literal["BudgetOpened"] = "BudgetOpened"
    kind: Literal["Budget"] = "Budget"
    name: str


class BoostChanged(Model):
    """What a boost adds to its queue's nominal quota from now on."""

    type: Literal["BoostChanged"] = "BoostChanged"
    kind: Literal["QuotaBoost"] = "QuotaBoost"
    name: str
    cluster_queue: str
    extra: tuple[Charge, ...]
    until_ms: int
    # Once it has ended, `extra` is what the gangs that were admitted by `until_ms` still hold.
    ended: bool = False


class GpusCounted(Model):
    """The nodes' GPUs changed, or those that pods of no gang hold."""

    type: Literal["GpusCounted"] = "GpusCounted"
    kind: Literal["Cluster"] = "Cluster"
    name: Literal["gpus"] = "gpus"
    installed: Amounts
    outside: Amounts
    # The names that DRA's classes and their mappings give to the same GPUs, with the one to show.
    aliases: dict[str, str] | None = None


class RecordsSetAside(Model):
    """Input records that could not be used were skipped."""

    type: Literal["RecordsSetAside"] = "RecordsSetAside"
    topic: str
    # The first such record, and what is wrong with it.
    offset: int
    problem: str
    count: int


AnyGangFact = (
    GangQueued
    | GangChanged
    | GangDeferred
    | CapacityReserved
    | ReservationDropped
    | GangAdmitted
    | ChecksChanged
    | CheckAnswered
    | ChecksPassed
    | WorkloadTakenOver
    | GangAdopted
    | GangStarted
    | PodsPinned
    | GatesLifted
    | GangScheduled
    | GangReady
    | GangUnready
    | TimeoutExtended
    | CleanupOrdered
    | GangReshaped
    | GrowthRequested
    | GrowthWithdrawn
    | ShrinkOrdered
    | StopProposed
    | StopWithdrawn
    | StopOrdered
    | GangStopped
    | PodsTerminating
    | PodsStuck
    | GangReleased
    | GangRequeued
    | GangDeactivated
    | GangReactivated
    | GangEnded
)
AllowanceFact = BudgetSpent | BudgetOpened | BoostChanged
Fact = Annotated[
    AnyGangFact | PolicyChanged | PolicyRefused | AllowanceFact | GpusCounted | RecordsSetAside,
    Field(discriminator="type"),
]
