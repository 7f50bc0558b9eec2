"""A gang, whatever its kind: what it asks for, and what it is given."""

from typing import Annotated, Literal

from pydantic import Field

from gangline_schemas.base import Amounts, Model
from gangline_schemas.declarations import Declaration
from gangline_schemas.matching import NodeTerm, Toleration, device_tolerations

MAX_PODS = 10_000
MAX_SPEC_BYTES = 64_000
# As an unmodelled constraint: nothing may wait for all of such pods to exist.
MADE_IN_TURN = "pods that start after others"


class Ref(Model):
    """The kind, namespace and name of a gang's workload."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        prefix = "" if self.kind == "Job" else f"{self.kind.lower()}/"
        return f"{self.namespace}/{prefix}{self.name}"


class Container(Model):
    """The requests and limits of one container."""

    role: Literal["main", "init", "sidecar"] = "main"
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)


class PodShape(Model):
    """The parts of a pod spec that decide what it requests. Init containers come first."""

    containers: tuple[Container, ...]
    pod_level: Container | None = None
    overhead: Amounts | None = None
    runtime_class: str | None = None
    # The ResourceClaimTemplate of each of its claims.
    claims: tuple[str, ...] | None = None


class CardFilter(Model):
    """Which of HAMi's cards a pod takes. A type is any part of a product's name, in upper case."""

    types: tuple[str, ...] = ()
    not_types: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()

    def allows(self, product: str, card_id: str) -> bool:
        product = product.upper()
        return (
            (not self.types or any(part in product for part in self.types))
            and not any(part in product for part in self.not_types)
            and (not self.ids or card_id in self.ids)
            and card_id not in self.not_ids
        )


class SliceLayer(Model):
    """Each run of `size` ranks shares one domain of this level."""

    level: str
    size: int


class Constraints(Model):
    """Where a pod may run."""

    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    node_name: str | None = None
    cards: CardFilter | None = None
    required_topology: str | None = None
    preferred_topology: str | None = None
    unconstrained_topology: bool | None = None
    # Widest first.
    slice_layers: tuple[SliceLayer, ...] | None = None
    # Names the leader and the workers that share a flavor and a domain.
    pod_set_group: str | None = None
    # Names a constraint that we do not model (a volume, pod affinity), so pods are not pinned.
    unmodelled: str | None = None


class PodSet(Model):
    """A gang's group of identical pods."""

    name: str
    count: int
    min_count: int | None = None
    shape: PodShape
    constraints: Constraints = Constraints()


class Template(Model):
    """What decides which ResourceQuotas count the pods that a pod set has yet to create."""

    priority_class: str | None = None
    # It has an activeDeadlineSeconds of its own.
    terminating: bool = False
    cross_namespace_affinity: bool = False
    # Its pods are made only after others, which may have ended by then.
    late: bool = False


class Options(Model):
    """What a submitter sets with labels and annotations."""

    workload_type: Literal["job", "service", "workspace"] = "job"
    max_execution_ms: int | None = None
    # The workload's own limit (activeDeadlineSeconds): used for planning, never enforced by us.
    active_deadline_ms: int | None = None
    ready_timeout_ms: int | None = None
    recovery_timeout_ms: int | None = None
    starting_timeout_ms: int | None = None
    requeue_timeout_ms: int | None = None
    max_retries: int = 0
    min_resources: Amounts | None = None
    flavor_order: tuple[str, ...] | None = None
    replace_after_ms: int | None = None
    # Its pod sets may be scaled while it runs. The kind must then gate every pod that it makes.
    elastic: bool | None = None
    allowed_flavors: tuple[str, ...] | None = None
    # Each pod is made once the one before is ready, so each gets the ready timeout.
    in_turn: bool | None = None


class InadmissibleReason(Model):
    """Something on the object itself that keeps it from being queued."""

    type: Literal["Invalid", "Unsupported", "Gated", "Incomplete"]
    message: str


class GangSpec(Model):
    """What the submitter wrote, without anything that a start injected."""

    queue: str
    user: str = ""
    priority_class: str | None = None
    pod_priority_class: str | None = None
    # From its Workload: a priority that replaces its class's, and an amount to add to either.
    priority: int | None = None
    boost: int | None = None
    # The name of a prebuilt Workload to use, instead of one that we make.
    workload: str | None = None
    # For a replica of a service, the name of the Revision that it belongs to.
    revision: str | None = None
    # For pods that a controller makes again: its uid and revision, which their backoff belongs to.
    owner: str | None = None
    pod_sets: tuple[PodSet, ...]
    # In a StatefulSet's rollout, the pods that its one pod set will have once all have moved to it.
    rollout_count: int | None = None
    # One for each pod set. None if the pods exist already, so that nothing can refuse them.
    templates: tuple[Template, ...] | None = None
    options: Options = Options()
    inadmissible: Annotated[InadmissibleReason | None, Field(alias="obstacle")] = None
    # Fields that are set, not honoured, and harmless to ignore.
    ignored: tuple[str, ...] = ()
    # Of a kind that the configuration declares, so that it can be stopped whatever that says later.
    declaration: Declaration | None = None


class Stamp(Model):
    """Our last write on a workload. Ordered start(n) < stop(n) < start(n + 1)."""

    attempt: int
    phase: Literal["start", "stop"]

    @property
    def order(self) -> tuple[int, bool]:
        return self.attempt, self.phase == "stop"


class Charge(Model):
    """An amount of one resource, counted against one flavor's quota."""

    flavor: str
    resource: str
    amount: int


class Machine(Model):
    """Which partition, under which rule, a pool's machine is counted in."""

    pool: str
    partition: str
    rule: int
    priority: int


class Placement(Model):
    """The nodes that one part of a gang is counted on."""

    nodes: dict[str, int]
    # False when capacity was only checked and the scheduler is left to choose.
    pinned: bool = True
    machine: Machine | None = None


class Slice(Model):
    """Some pods of one pod set, with a flavor for each resource. Amounts are for one pod."""

    pod_set: str
    count: int
    flavors: dict[str, str]
    amounts: Amounts
    node_labels: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    placement: Placement | None = None
    # Its flavor in a spanning gang, whose pods get labels and tolerations one by one.
    span: str | None = None
    # What its pods use in all beyond `amounts`, having been resized or given sidecars.
    extra: Amounts | None = None
    # Of an elastic gang, whose pods are all gated so that none starts without a place in a slice.
    elastic: bool | None = None
    # Given up to a preemptor, and charged until its pods have gone.
    leaving: bool | None = None
    # What admission checks add to its pods.
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None

    @property
    def pod_tolerations(self) -> tuple[Toleration, ...]:
        """Its flavors', and where we count on nodes, those that clouds add for each device."""
        return self.tolerations + (device_tolerations(self.amounts) if self.placement else ())

    @property
    def gated(self) -> bool:
        pinned = self.placement is not None and self.placement.pinned
        return pinned or self.span is not None or bool(self.elastic)


class Grant(Model):
    """One admission. A start leaves it on the workload, less its node lists, for adoption."""

    cluster_queue: str
    slices: tuple[Slice, ...]
    # The pod sets that were admitted in part, with the count that the start must write.
    reduced: dict[str, int] = Field(default_factory=dict)


class Pin(Model):
    """What to write on one gated pod as its gate is lifted."""

    uid: str
    name: str
    pod_set: str
    node: str | None = None
    span: str | None = None
