"""ClusterQueue, Cohort and LocalQueue: the union of v1beta1 and v1beta2."""

from collections.abc import Iterator
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from gangline_schemas.api.base import ApiObject, LabelSelector, Part, Status, extra, keyed_by
from gangline_schemas.api.rules import Faults, repeats, rule
from gangline_schemas.api.values import Free, Int32, LabelKey, Name, StoredQuantity
from gangline_schemas.documents import FieldPath
from gangline_schemas.policy import StopPolicy
from gangline_schemas.quantities import parse_quantity

LENDING_WITHIN_NOMINAL = (
    "!has(self.lendingLimit) || "
    + ".compareTo(".join(
        f"(type(self.{name}) == int ? quantity('0').add(int(self.{name})) : quantity(self.{name}))"
        for name in ("lendingLimit", "nominalQuota")
    )
    + ") <= 0"
)
# For API servers that cannot afford the rule above.
LENDING_WITHIN_NOMINAL_IF_INTEGERS = (
    "!has(self.lendingLimit) || type(self.lendingLimit) != int || type(self.nominalQuota) != int"
    " || int(self.lendingLimit) <= int(self.nominalQuota)"
)
_NO_LIMITS = (
    "!has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f, "
    "f.resources.all(r, !has(r.borrowingLimit) && !has(r.lendingLimit))))"
)
_UP_TO_64 = Field(min_length=1, max_length=64)


class ResourceQuota(Part):
    """The quota of one resource in one flavor."""

    name: LabelKey
    nominal_quota: StoredQuantity
    borrowing_limit: StoredQuantity | None = None
    lending_limit: StoredQuantity | None = None


class QueueResourceQuota(ResourceQuota):
    """Only a Cohort may lend more than its own nominal quota."""

    @rule("lendingLimit must be less than or equal to the nominalQuota", LENDING_WITHIN_NOMINAL)
    def lending_within_nominal(self) -> Faults:
        if parse_quantity(self.lending_limit or 0) > parse_quantity(self.nominal_quota):
            yield ("lendingLimit",)


Q = TypeVar("Q", bound=ResourceQuota)


class FlavorQuotas(Part, Generic[Q]):
    """The quotas of one flavor in a resource group."""

    name: Name
    resources: Annotated[list[Q], _UP_TO_64]


class ResourceGroup(Part, Generic[Q]):
    """Resources that a pod set must take from the same flavor."""

    covered_resources: Annotated[list[LabelKey], _UP_TO_64, extra(list_type="set")]
    flavors: Annotated[list[FlavorQuotas[Q]], _UP_TO_64, keyed_by("name")]

    @rule(
        "each flavor's resources must match coveredResources, in names and order",
        "self.flavors.all(f, f.resources.map(r, r.name) == self.coveredResources)",
    )
    def flavors_cover_the_resources(self) -> Faults:
        for index, flavor in enumerate(self.flavors):
            if [quota.name for quota in flavor.resources] != self.covered_resources:
                yield ("flavors", index, "resources")


class FairSharing(Part):
    """A LocalQueue's weight in fair sharing."""

    weight: StoredQuantity = 1


class Share(FairSharing):
    """The weight of a ClusterQueue or a Cohort in fair sharing."""

    @rule(
        "weight must be 0 or greater than 1e-9",
        "!has(self.weight) || type(self.weight) == int || "
        "quantity(self.weight).compareTo(quantity('1n')) != 0",
    )
    def weight_is_not_tiny(self) -> Faults:
        if parse_quantity(self.weight) == parse_quantity("1n"):
            yield ("weight",)


def _in_one_group(names: str) -> str:
    return (
        "!has(self.resourceGroups) || self.resourceGroups.all(g, self.resourceGroups.exists_one("
        f"h, sets.intersects(g.{names}, h.{names})))"
    )


class QuotaSpec(Part, Generic[Q]):
    """The fields that a ClusterQueue and a Cohort have in common."""

    resource_groups: Annotated[list[ResourceGroup[Q]], Field(max_length=16)] = []
    fair_sharing: Share = Share()

    @rule("a resource may be covered only once", _in_one_group("coveredResources"))
    def resources_appear_once(self) -> Faults:
        return repeats(
            (("resourceGroups", g, "coveredResources", r), resource)
            for g, group in enumerate(self.resource_groups)
            for r, resource in enumerate(group.covered_resources)
        )

    @rule("a flavor may be listed only once", _in_one_group("flavors.map(f, f.name)"))
    def flavors_appear_once(self) -> Faults:
        return repeats(
            (("resourceGroups", g, "flavors", f, "name"), flavor.name)
            for g, group in enumerate(self.resource_groups)
            for f, flavor in enumerate(group.flavors)
        )

    def limits(self) -> Iterator[FieldPath]:
        for g, group in enumerate(self.resource_groups):
            for f, flavor in enumerate(group.flavors):
                for r, quota in enumerate(flavor.resources):
                    path = ("resourceGroups", g, "flavors", f, "resources", r)
                    if quota.borrowing_limit is not None:
                        yield (*path, "borrowingLimit")
                    if quota.lending_limit is not None:
                        yield (*path, "lendingLimit")


class FlavorFungibility(Part):
    """Whether to try the next flavor before borrowing or preempting in this one."""

    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None

    @rule(
        "preference can only be set when both whenCanBorrow and whenCanPreempt are TryNextFlavor",
        "!has(self.preference) || (has(self.whenCanBorrow) && self.whenCanBorrow == 'TryNextFlavor'"
        " && (!has(self.whenCanPreempt) || self.whenCanPreempt == 'TryNextFlavor'))",
    )
    def preference_needs_a_full_search(self) -> Faults:
        if self.preference and {self.when_can_borrow, self.when_can_preempt} != {"TryNextFlavor"}:
            yield ("preference",)


class BorrowWithinCohort(Part):
    """Whom a gang that has to borrow may preempt in its cohort."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class Preemption(Part):
    """Whom a ClusterQueue's gangs may preempt."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()

    @rule(
        "borrowWithinCohort needs reclaimWithinCohort to be LowerPriority or Any",
        "self.?borrowWithinCohort.?policy.orValue('Never') == 'Never' || "
        "self.?reclaimWithinCohort.orValue('Never') != 'Never'",
    )
    def borrowing_needs_reclaiming(self) -> Faults:
        if self.borrow_within_cohort.policy != "Never" and self.reclaim_within_cohort == "Never":
            yield ("borrowWithinCohort", "policy")


class CheckRule(Part):
    """An admission check, and the flavors that it applies to."""

    name: Name
    on_flavors: list[Name] = []


class ChecksStrategy(Part):
    """A ClusterQueue's admission checks, by flavor."""

    admission_checks: list[CheckRule] = []


class AdmissionScope(Part):
    """Whether a ClusterQueue orders its LocalQueues by their past usage."""

    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(QuotaSpec[QueueResourceQuota]):
    """The spec of a ClusterQueue."""

    cohort: Name | None = None
    cohort_name: Name | None = None
    namespace_selector: LabelSelector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: Preemption = Preemption()
    stop_policy: StopPolicy = "None"
    admission_checks: list[Name] = []
    admission_checks_strategy: ChecksStrategy | None = None
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: Free | None = None

    @rule(
        "cohort and cohortName are two spellings of one field; keep only one",
        "!has(self.cohort) || !has(self.cohortName) || self.cohort == self.cohortName",
    )
    def spellings_agree(self) -> Faults:
        if self.cohort and self.cohort_name and self.cohort != self.cohort_name:
            yield ("cohort",)

    @rule(
        "borrowingLimit and lendingLimit need a cohort; set cohortName or remove them",
        f"has(self.cohort) || has(self.cohortName) || {_NO_LIMITS}",
    )
    def limits_need_a_cohort(self) -> Faults:
        return () if self.cohort or self.cohort_name else self.limits()

    @rule(
        "set either admissionChecks or admissionChecksStrategy, not both",
        "!has(self.admissionChecks) || size(self.admissionChecks) == 0 || "
        "!has(self.admissionChecksStrategy)",
    )
    def checks_are_given_once(self) -> Faults:
        if self.admission_checks and self.admission_checks_strategy:
            yield ("admissionChecks",)

    @rule("the queue has no such flavor, so the check would never apply; name one that it has")
    def checks_name_its_flavors(self) -> Faults:
        known = {flavor.name for group in self.resource_groups for flavor in group.flavors}
        strategy = self.admission_checks_strategy or ChecksStrategy()
        for c, check in enumerate(strategy.admission_checks):
            for f, flavor in enumerate(check.on_flavors):
                if flavor not in known:
                    yield ("admissionChecksStrategy", "admissionChecks", c, "onFlavors", f)


class CohortSpec(QuotaSpec[ResourceQuota]):
    """The spec of a Cohort."""

    parent_name: Name | None = None

    @rule(
        "borrowingLimit and lendingLimit need a parent; set parentName or remove them",
        f"has(self.parentName) || {_NO_LIMITS}",
    )
    def limits_need_a_parent(self) -> Faults:
        return () if self.parent_name else self.limits()


_IMMUTABLE = {"rule": "self == oldSelf", "message": "field is immutable; create a new LocalQueue"}


class LocalQueueSpec(Part):
    """The spec of a LocalQueue."""

    cluster_queue: Annotated[Name, extra(validations=[_IMMUTABLE])]
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing | None = None


class QueueStatus(Status):
    """The counts and usage that both kinds of queue report."""

    pending_workloads: int = 0
    reserving_workloads: int = 0
    admitted_workloads: int = 0
    flavors_reservation: list[Free] = []
    flavors_usage: list[Free] = []
    fair_sharing: Free = {}


class ClusterQueueStatus(QueueStatus):
    """The status of a ClusterQueue."""

    queueing_strategy: str = ""


class LocalQueueStatus(QueueStatus):
    """The status of a LocalQueue."""

    flavor_usage: list[Free] = []


class ClusterQueue(ApiObject):
    """Quota by flavor and resource, and the order in which gangs get it."""

    plural = "clusterqueues"
    short_names = ("cq",)
    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus | None = None


class Cohort(ApiObject):
    """ClusterQueues and cohorts that lend each other quota, with any quota that they share."""

    plural = "cohorts"
    short_names = ("co",)
    spec: CohortSpec = CohortSpec()


class LocalQueue(ApiObject):
    """A namespace's way in to a ClusterQueue."""

    plural = "localqueues"
    namespaced = True
    short_names = ("queue", "queues", "lq")
    spec: LocalQueueSpec
    status: LocalQueueStatus | None = None
