"""What a waiting gang could be given now, or why it cannot start."""

from enum import IntEnum
from typing import NamedTuple

from gangline_ledger.charges import Usage, pod_counts
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.preempt.victims import Victim
from gangline_schemas.gangs import Grant, Slice
from gangline_schemas.reasons import Reason, Shortfall, Wait

MAX_SHORTFALLS = 16
_WAITS = {"Quota": Wait.QUOTA, "Pool": Wait.POOL, "Nodes": Wait.NODES}


class Mode(IntEnum):
    """How well a gang fits, from worst to best."""

    NEVER = 0
    NO_FIT = 1
    NO_VICTIMS = 2  # It would be entitled to preempt, if there were anyone to preempt.
    PREEMPT = 3
    RECLAIM = 4  # Every victim is in another queue.
    FIT = 5


class Assignment(NamedTuple):
    """Flavors, nodes and victims for a whole gang, or else what it lacks."""

    mode: Mode
    usage: Usage
    borrowing_height: int = 0
    slices: tuple[Slice, ...] = ()
    victims: tuple[Victim, ...] = ()
    # What was wrong with each flavor that was passed over.
    shortfalls: tuple[Shortfall, ...] = ()
    objection: Reason | None = None

    @property
    def viable(self) -> bool:
        return self.mode >= Mode.PREEMPT

    def grant(self, gang: Gang, queue: Queue) -> Grant:
        if gang.elastic if gang.growth else gang.request.spec.options.elastic:
            # The pods that it has no place for stay gated, so its counts are left alone.
            slices = tuple(piece.evolve(elastic=True) for piece in self.slices)
            return Grant(cluster_queue=queue.name, slices=slices)
        counts = pod_counts(self.slices)
        asked = zip(gang.request.spec.pod_sets, gang.demands, strict=True)
        reduced = {s.name: counts[s.name] for s, demand in asked if counts[s.name] < demand.count}
        return Grant(cluster_queue=queue.name, slices=self.slices, reduced=reduced)

    def reason(self) -> Reason:
        if self.objection:
            return self.objection
        closed = {short.flavor for short in self.shortfalls if short.cause == "Limit"}
        waits = (_WAITS.get(s.cause) for s in self.shortfalls if s.flavor not in closed)
        wait = next(filter(None, waits), Wait.NEVER_FITS)
        return Reason(type=wait, shortfalls=self.shortfalls[:MAX_SHORTFALLS])
