"""blockAdmission: two gangs must never each hold half of the same nodes.

A blocker is a gang of several pods that has quota, or a reservation, and pods without a node. It
holds up a gang of several pods that could use the same nodes, unless that gang fits whole on the
room that is left once the blockers' missing pods have been served. A single pod cannot be half
placed, so it neither blocks nor is blocked, though the room that it is about to take counts.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import nsmallest
from typing import NamedTuple

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import coming_slices, is_pinned, pods_in
from gangline_scheduler.capacity.nodes import Misfit, Need
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.cycle.ample_room import AmpleRoom
from gangline_scheduler.preempt.victims import Victim
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.gangs import Placement, Slice
from gangline_schemas.policy import Packing
from gangline_schemas.reasons import Reason, Wait

_NAMED = 3
# The scheduler spreads pods by default, which leaves the least room for a large one.
_SPREAD = Packing(strategy="LeastAllocated")


class _Missing(NamedTuple):
    """Pods of one slice that have no node."""

    gang: Gang
    piece: Slice
    pods: int
    # Equal for pods that the nodes cannot tell apart.
    key: Hashable


class BlockAdmission:
    """Finds the gangs that hold another up. It is good for one step, in which no pod changes."""

    def __init__(self, state: SchedulerState, snapshot: Snapshot) -> None:
        self._state, self._snapshot, self._capacity = state, snapshot, snapshot.capacity
        self._missing: dict[tuple[str, bool], list[_Missing]] = {}
        self._ample_room = AmpleRoom(state)

    def held_up(
        self, gang: Gang, slices: Sequence[Slice], victims: Sequence[Victim] = ()
    ) -> Reason | None:
        """Why a gang that fits may still not start, nor evict anyone in order to."""
        if pause := self._state.pause():
            return pause
        blockers = self.blockers(gang, slices, [victim.gang for victim in victims])
        return naming(Wait.OTHERS_NOT_READY, blockers) if blockers else None

    def blockers(self, gang: Gang, slices: Sequence[Slice], victims: Sequence[Gang]) -> list[Gang]:
        """The gangs that would hold up a start on these slices, after these evictions."""
        readiness = self._state.policies.settings.readiness
        if not (readiness.enabled and readiness.block_admission) or pods_in(slices) < 2:
            return []
        if self._ample_room.is_there_for(gang, slices):
            return []
        missing = list(self._others_missing(gang, victims))
        # The slots of a placed slice are held on their nodes already.
        unplanned = [each for each in missing if each.piece.placement is None]
        others = {m.gang.uid: m.gang for m in missing if pods_in(coming_slices(m.gang)) > 1}
        if not others or (is_pinned(slices) and not unplanned):
            return []
        with Overlay(self._capacity, without=victims) as served:
            self._serve(served, unplanned)
            if all(self._place(served, gang, p, p.count, Packing()) == p.count for p in slices):
                return []
        ours = [self._capacity.need_of(gang, piece) for piece in slices]
        return [other for other in others.values() if self._shares_nodes(other, ours)]

    def _others_missing(self, gang: Gang, victims: Sequence[Gang]) -> Iterator[_Missing]:
        found = {other.uid: other for other in self._state.unready_gangs()}
        # Preemptors do not wait for each other: each fitted beside the earlier ones.
        if not gang.reservation:
            found |= {other.uid: other for other, _ in self._state.reservations()}
        others = (found[uid] for uid in found.keys() - {gang.uid, *(v.uid for v in victims)})
        # In the order in which their pods reach the scheduler.
        for other in sorted(others, key=lambda g: (bool(g.reservation), g.admitted_order, g.uid)):
            key = other.uid, other.reservation is None
            if key not in self._missing:
                self._missing[key] = list(self._missing_of(other))
            yield from self._missing[key]

    def _missing_of(self, gang: Gang) -> Iterator[_Missing]:
        cache, slices = self._snapshot.cache, coming_slices(gang)
        if gang.uid not in cache.gangs:
            return
        lacking = Counter(cache.gangs[gang.uid].status.needed)
        bound: Counter[tuple[str, str | None]] = Counter()
        for pod in () if gang.reservation else cache.members.get(gang.uid, {}).values():
            member = pod.member
            if member and member.attempt in (None, gang.attempt) and pod.node:
                bound[member.pod_set, member.span] += pod.gone_by_ms is None
                lacking[member.pod_set] -= pod.gone_by_ms is None
        for piece in slices:
            present = min(piece.count, bound[piece.pod_set, piece.span])
            bound[piece.pod_set, piece.span] -= present
            if (pods := min(piece.count - present, lacking[piece.pod_set])) > 0:
                lacking[piece.pod_set] -= pods
                need = self._capacity.need_of(gang, piece)
                key = (
                    need.shape.encode(),
                    need.constraints.encode(),
                    tuple(need.real.items()),
                    need.devices,
                )
                yield _Missing(gang, piece, pods, key)

    def _serve(self, served: Overlay, missing: Sequence[_Missing]) -> None:
        """Give nodes to as many of the missing pods as fit, those that are alike together."""
        alike: dict[Hashable, list[_Missing]] = {}
        for each in missing:
            alike.setdefault(each.key, []).append(each)
        for group in alike.values():
            pods = sum(each.pods for each in group)
            self._place(served, group[0].gang, group[0].piece, pods, _SPREAD)

    def _place(self, served: Overlay, gang: Gang, piece: Slice, pods: int, packing: Packing) -> int:
        """Suppose as many of these pods on nodes as fit, and return their number."""
        nodes, need = self._capacity.nodes, self._capacity.need_of(gang, piece)
        found: Mapping[str, int] | Misfit = nodes.place(gang.uid, need, pods, packing, words=False)
        if isinstance(found, Misfit):
            found = nodes.place(gang.uid, need, found.fitting, packing)
        if isinstance(found, Misfit):
            return 0
        machine = piece.placement.machine if piece.placement else None
        placement = Placement(nodes=dict(found), machine=machine)
        served.add(gang, "", [piece.evolve(placement=placement)])
        return sum(found.values())

    def _shares_nodes(self, other: Gang, ours: Sequence[Need]) -> bool:
        theirs = [self._capacity.need_of(other, piece) for piece in coming_slices(other)]
        return any(self._capacity.nodes.overlap(a, b) for a in ours for b in theirs)


def naming(wait: Wait, gangs: Iterable[Gang]) -> Reason:
    ordered = [(gang.admitted_order, gang.uid, gang.ref) for gang in gangs]
    refs = tuple(ref for *_, ref in nsmallest(_NAMED, ordered))
    return Reason(type=wait, gangs=refs, count=len(ordered))
