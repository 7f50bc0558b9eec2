"""Workload and WorkloadPriorityClass, and Kueue's kinds that are accepted and have no effect."""

from typing import Annotated, Literal

from pydantic import Field

from gangline_schemas.api.base import ApiObject, OpenPart, Part, Status, keyed_by
from gangline_schemas.api.builtin import Toleration
from gangline_schemas.api.rules import Faults, rule
from gangline_schemas.api.values import Count, Free, Int32


class PodSet(Part):
    """A Workload's group of identical pods."""

    name: str = "main"
    count: Count = 1
    min_count: Count | None = None
    template: Free = {}
    topology_request: Free | None = None


class PriorityClassRef(Part):
    """The class that a Workload's priority came from."""

    group: str
    kind: str
    name: str


class WorkloadSpec(Part):
    """One is written for every gang, so it has few rules and leaves pod templates unchecked."""

    pod_sets: list[PodSet] = []
    queue_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    priority_class_source: str = ""
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: Annotated[int, Field(ge=1)] | None = None
    preemption_gates: list[Free] = []

    @rule(
        "priorityClassName and priorityClassRef.name are two spellings of one field; keep only one",
        "!has(self.priorityClassRef) || !has(self.priorityClassName) || "
        "self.priorityClassName in ['', self.priorityClassRef.name]",
    )
    def spellings_agree(self) -> Faults:
        reference = self.priority_class_ref
        if reference and self.priority_class_name not in ("", reference.name):
            yield ("priorityClassName",)


class Admission(OpenPart):
    """The queue and the flavors that a Workload was admitted with."""

    cluster_queue: str = ""


class PodSetUpdate(Part):
    """What a Ready check adds to the pods of one pod set."""

    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class CheckState(OpenPart):
    """What one admission check says. Its controller may apply this entry alone."""

    name: str
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    message: str = ""
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None
    pod_set_updates: list[PodSetUpdate] = []


class WorkloadStatus(Status):
    """The status of a Workload."""

    admission: Admission | None = None
    admission_checks: Annotated[list[CheckState], keyed_by("name")] = []


class Workload(ApiObject):
    """One gang. Set spec.active to false to stop it, and to true to queue it again."""

    plural = "workloads"
    namespaced = True
    short_names = ("kwl", "kueueworkload", "kueueworkloads")
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus | None = None


class WorkloadPriorityClass(ApiObject):
    """A priority for queueing and preemption that leaves the pods' own priority alone."""

    plural = "workloadpriorityclasses"
    short_names = ("wpc",)
    value: Int32
    description: str = ""


class Inert(ApiObject):
    """A kind of Kueue's that can be stored and has no effect."""

    spec: Free = {}


class MultiKueueConfig(Inert):
    """Accepted so that Kueue's manifests apply. It has no effect."""

    plural = "multikueueconfigs"
    short_names = ("mkconf",)


class MultiKueueCluster(Inert):
    """Accepted so that Kueue's manifests apply. It has no effect."""

    plural = "multikueueclusters"
    short_names = ("mkc",)
