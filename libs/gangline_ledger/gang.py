"""Gangs and their phases."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from gangline_schemas.checks import Answer
from gangline_schemas.facts import About, Demand, Growth, Outcome, Request
from gangline_schemas.gangs import Grant, Pin, Ref, Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.kinds import LEADER_WORKER_SET, STATEFUL_SET, group_uid
from gangline_schemas.reasons import Cause, Deactivation, Reason, Stop


class Phase(StrEnum):
    """Where a gang is in its life."""

    WAITING = "Waiting"  # Holds nothing. It may be backing off or inactive.
    RESERVED = "Reserved"  # Charged, and suspended until its admission checks pass.
    ADMITTED = "Admitted"  # Charged, and its start has not been seen yet.
    STARTING = "Starting"
    RUNNING = "Running"
    RECOVERING = "Recovering"
    STOPPING = "Stopping"  # Its stop has not been seen yet.
    DRAINING = "Draining"  # Stopped, and charged until its pods are gone.
    ENDING = "Ending"  # Finished or deleted, and charged until its pods are gone.


STARTED = frozenset({Phase.STARTING, Phase.RUNNING, Phase.RECOVERING})
LIVE = STARTED | {Phase.RESERVED, Phase.ADMITTED}
LEAVING = frozenset({Phase.STOPPING, Phase.DRAINING})
EMPTYING = frozenset({Phase.DRAINING, Phase.ENDING})

# A pod that outlives its gang is charged as a gang of its own, under this and the pod's uid.
ORPHAN_PREFIX = "stray-"


class QueueKey(NamedTuple):
    """A gang's place in its queue. The least goes first."""

    negated_priority: int
    queued_ms: int
    # The offset at which the log first showed its workload.
    position: int
    uid: str


class Check(NamedTuple):
    """An admission check's latest answer, and since when it has been in that state."""

    answer: Answer
    since_ms: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    """One gang as the journal has left it."""

    uid: str
    ref: Ref
    request: Request
    phase: Phase = Phase.WAITING
    attempt: int = 0

    # Its place in the queue. A timeout moves `queued_ms` on from `entered_ms` for one wait.
    created_ms: int
    entered_ms: int
    queued_ms: int
    position: int
    waiting_since_ms: int
    reason: Reason | None = None
    reservation: Grant | None = None
    victims: tuple[str, ...] = ()
    preempted_others_ms: int | None = None

    # The present attempt. `grant` is as admitted, and `slices` what is charged now.
    grant: Grant | None = None
    slices: tuple[Slice, ...] = ()
    admitted_ms: int = 0
    admitted_order: int = 0
    started_ms: int | None = None
    # When the running ready or recovery timeout began, less time spent waiting for us.
    clock_ms: int = 0
    # How much later that timeout falls, since nodes were on their way.
    extended_ms: int | None = None
    # How long it was unready before it recovered from a crash, at `clock_ms`.
    unready_ms: int | None = None
    scheduled: bool = False
    pins: tuple[Pin, ...] = ()
    gated_since_ms: int = 0

    # What it asks for while it runs. `reason` and `reservation` are then about that.
    growth: Growth | None = None
    scaled_up_ms: int | None = None
    # By pod set, the fewest pods that an elastic gang has held or asked for in this attempt.
    fewest: tuple[tuple[str, int], ...] = ()
    # The uids of the pods in its leaving slices.
    surrendered: tuple[str, ...] = ()
    # How often it has grown, and given up pods, in all its attempts.
    growths: int = 0
    shrinks: int = 0
    # Its admission checks, which outlast the attempt so as to explain its end. See `checks`.
    checks: tuple[Check, ...] = ()
    question: str | None = None
    # Whether the attempt has yet to pass them. `admitted_ms` moves on when it does.
    awaits_checks: bool = False
    # By check, how many attempts in a row it has sent back with Retry.
    check_retries: tuple[tuple[str, int], ...] = ()

    # The latest stop. A withdrawn proposal keeps its cause, since its write may yet land.
    cause: Cause | None = None
    proposed: bool = False
    stopped_ms: int | None = None
    stuck_at_ms: int | None = None
    others_run_on: bool = False

    # Across attempts.
    requeue_at_ms: int | None = None
    failures: int = 0
    retries: int = 0
    ran_ms: int = 0
    stops: tuple[tuple[Stop, int], ...] = ()
    # Flavors on which an attempt timed out, the latest last.
    avoid: tuple[str, ...] = ()
    # Its pods got stuck when it moved to better capacity.
    stuck_in_a_move: bool | None = None
    inactive: Deactivation | None = None
    deactivations: int = 0
    deactivated_ms: int | None = None
    release: str | None = None
    outcome: Outcome | None = None
    finished_ms: int | None = None
    # Set once the pods that outlived it are to be deleted.
    cleanup: bool | None = None

    def __deepcopy__(self, memo: object) -> "Gang":
        return self

    @property
    def queue_key(self) -> QueueKey:
        queued_ms = self.growth.queued_ms if self.growth else self.queued_ms
        return QueueKey(-self.request.priority, queued_ms, self.position, self.uid)

    @property
    def victim_key(self) -> QueueKey:
        """Its rank as a victim, which asking for more does not lower."""
        return self.queue_key._replace(queued_ms=self.queued_ms)

    @property
    def demands(self) -> tuple[Demand, ...]:
        """What it asks the admission cycle for."""
        return self.growth.demands if self.growth else self.request.demands

    @property
    def elastic(self) -> bool:
        """Whether this attempt can grow and shrink."""
        return bool(self.grant and self.grant.slices and self.grant.slices[0].elastic)

    @property
    def gated(self) -> bool:
        """Whether every pod of this attempt waits for us before it is scheduled."""
        return self.grant is not None and all(piece.gated for piece in self.grant.slices)

    @property
    def shrinking(self) -> bool:
        return self.elastic and any(piece.leaving for piece in self.slices)

    @property
    def usable_slices(self) -> tuple[Slice, ...]:
        return tuple(piece for piece in self.slices if not piece.leaving)

    @property
    def job_uid(self) -> str:
        """The uid that names its Workload. The gangs of a StatefulSet or of a leader share one."""
        if self.ref.kind == LEADER_WORKER_SET.kind and self.request.spec.workload is None:
            return group_uid(self.ref.namespace, self.ref.name)
        owner = self.request.spec.owner
        return owner.partition("/")[0] if owner and self.ref.kind == STATEFUL_SET.kind else self.uid

    @property
    def about(self) -> About:
        return {"gang": self.uid, "ref": self.ref, "attempt": self.attempt}

    @property
    def times_preempted(self) -> int:
        return dict(self.stops).get(Stop.PREEMPTED, 0) + self.shrinks

    def owns(self, pod: PodSeen) -> bool:
        """Whether a pod with its uid is of this attempt. Labels count only in its namespace."""
        attempt = pod.member is not None and pod.member.attempt in (None, self.attempt)
        return attempt and pod.namespace == self.ref.namespace

    @property
    def cluster_queue(self) -> str | None:
        return self.grant.cluster_queue if self.grant else self.request.cluster_queue

    @property
    def queued(self) -> bool:
        """Whether it wants to start now."""
        return self.phase is Phase.WAITING and not self.inactive and self.requeue_at_ms is None

    @property
    def asks(self) -> bool:
        """Whether it wants to start or to grow now."""
        return self.growth is not None or self.queued

    @property
    def going(self) -> bool:
        """Whether what it holds will soon be free. An ended gang's pods may run on for ever."""
        terminating = self.stuck_at_ms is not None and not self.others_run_on
        ending = self.phase is Phase.ENDING and terminating
        return self.grant is not None and (self.phase in LEAVING or ending)

    @property
    def state(self) -> str:
        """The phase as people are shown it."""
        if self.phase is not Phase.WAITING or self.queued:
            return self.phase.value
        return "Inactive" if self.inactive else "BackingOff"
