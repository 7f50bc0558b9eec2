"""The view of capacity in which the admission cycle makes its choices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gangline_ledger.deadlines import is_stuck, min_runtime_until_ms
from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.capacity import spares
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.state.cache import Cache
from gangline_schemas.gangs import Grant, Ref, Slice
from gangline_schemas.inputs import PodSeen, Timer


@dataclass(frozen=True)
class Snapshot:
    """The cluster as it will be once the preemptions and deletions under way are over.

    Choices are made here, so that they do not depend on which victim goes first, and nobody can
    take what a preemption frees. Unlike Kueue's, it is an overlay on the live tables and no copy.
    """

    capacity: Capacity
    cache: Cache
    now_ms: int
    # Every reservation added, and the gangs that are stopping for one taken away.
    planning: Overlay
    # Where backfill expects each blocked head to start. Nothing is held there.
    booked: dict[Ref, tuple[Gang, tuple[Slice, ...]]] = field(default_factory=dict)
    # By gang, its reservation's key in `planning`.
    _reservations: dict[str, str] = field(default_factory=dict)

    def add_reservation(self, gang: Gang, grant: Grant) -> None:
        self._reservations[gang.uid] = self.planning.add(gang, grant.cluster_queue, grant.slices)

    def drop_reservation(self, gang: Gang) -> None:
        self.planning.drop(self._reservations.pop(gang.uid))

    def remove_leaving(self, gang: Gang) -> None:
        """Take away all that a gang has been told to give up."""
        if earlier := self.planning.removed.get(spares.leaving_uid(gang.uid)):
            self.planning.restore(earlier)
        self.planning.remove(spares.leaving(gang, self.cache.members.get(gang.uid, {}).values()))

    def victims_in(self, gang: Gang) -> Iterator[Gang]:
        """What can be taken from a victim: its spare pods, and then all of it."""
        if gang.elastic and gang.phase in LIVE:
            # A stuck pod has no slot, and giving it up would free nothing.
            pods = self.cache.members.get(gang.uid, {}).values()
            yield from spares.offers(gang, [pod for pod in pods if not self._is_stuck(pod)])
        yield gang

    def terminating_on(self, nodes: Iterable[str]) -> list[Gang]:
        """The gangs that the plan keeps, and that have a pod going from one of these nodes."""
        gangs = self.capacity.ledger.gangs
        pods = (pod for node in nodes for pod in self.capacity.nodes.pods_on(node))
        going = (pod for pod in pods if pod.gone_by_ms and not self._is_stuck(pod))
        uids = {pod.member.gang for pod in going if pod.member} - self.planning.removed.keys()
        return [gangs[uid] for uid in sorted(uids) if uid in gangs]

    def _is_stuck(self, pod: PodSeen) -> bool:
        notes = self.cache.notes(pod.member.gang if pod.member else "")
        return is_stuck(pod, notes.now_ms(self.now_ms, Timer.STUCK))

    def can_remove(self, gang: Gang) -> bool:
        """Whether a gang may be a victim."""
        if gang.uid in self.planning.removed:
            return False
        if gang.phase not in LIVE:
            return gang.going
        seen = self.cache.gangs.get(gang.uid)
        now_ms = self.cache.notes(gang.uid).now_ms(self.now_ms, Timer.MIN_RUNTIME)
        too_young = (min_runtime_until_ms(gang, self.capacity.policies) or 0) > now_ms
        return seen is not None and seen.status.evictable and not too_young
