"""A gang made of plain pods, worked out from whichever of its pods exist.

Its stamp is the highest on any pod. Its uid comes from its name and its first pod's creation, so
that a group made again is a new gang; once it has started, its pods carry that uid.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf
from uuid import NAMESPACE_URL, uuid5

from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, InadmissibleReason, PodSet, Ref, Stamp
from gangline_schemas.inputs import Ending, GangSeen, GangStatus
from gangline_workloads.kinds.pod_members import (
    GROUP_NAME,
    GROUP_SIZE,
    Admitted,
    Member,
    State,
    made_in_turn,
)
from gangline_workloads.kinds.submission import bad_size, within_limit
from gangline_workloads.options import invalid_value, positive_number

SOURCE = "PodGang"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_OBJECT_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")


class PodGang:
    """The spec and status of a gang, worked out from its plain pods."""

    def __init__(
        self, ref: Ref, members: Iterable[Member], ended: Mapping[str, Ending] | None = None
    ) -> None:
        """`ended` has, by uid, the gangs that are known to be over, whatever pods are left."""
        self.ref = ref
        self.members = sorted(members, key=lambda member: (member.created_ms, member.name))
        first = self.members[0]
        self._latest = max(self.members, key=lambda m: m.stamp.order if m.stamp else (-1, False))
        self.stamp = self._latest.stamp
        self._grouped = ref.kind != "Pod"
        admitted = self._latest.admitted
        if not self._grouped:
            self.uid = first.uid
        elif admitted:
            self.uid = admitted.gang
        else:
            self.uid = str(uuid5(NAMESPACE_URL, f"{ref}/{first.created_ms}"))
        self._started = self.stamp is not None and self.stamp.phase == "start"
        self._out = self._in("released", "terminating")
        # A failed pod does not speak for the group, so that a mistake in one can be replaced.
        self._counted = self._in("succeeded", "released", "gated") or self.members
        self._size = positive_number(self._counted[0].size) if self._grouped else 1
        self._frozen = admitted if self._started or self._in("released") else None
        self.pod_sets = self._frozen.pod_sets if self._frozen else self._pod_sets()
        self.outcome = (ended or {}).get(self.uid) or self._outcome()

    def seen(self, version: int) -> GangSeen:
        return GangSeen(
            source=SOURCE,
            uid=self.uid,
            version=version,
            ref=self.ref,
            created_ms=self.members[0].created_ms,
            spec=self._spec(),
            status=self._status(),
        )

    def undo_text(self) -> str:
        ref = None if self.ref.kind in ("Pod", "PodGroup") else self.ref
        admitted = Admitted(gang=self.uid, pod_sets=self.pod_sets, ref=ref)
        return admitted.model_dump_json(exclude_defaults=True)

    def startable(self, attempt: int) -> list[Member]:
        """The pods that this attempt has room for and has not started. Any others stay gated."""
        start, room, chosen = Stamp(attempt=attempt, phase="start"), self._needed(), []
        # A pod that is stuck from an earlier attempt has given its place up.
        leaving = [m for m in self._in("terminating") if not m.stamp or m.stamp.attempt >= attempt]
        unfinished = self._in("released") + leaving + self._in("gated")
        for member in sorted(unfinished, key=lambda m: m.stamp != start):
            if member.role is None or room.get(member.role.name, 0) <= 0:
                continue
            room[member.role.name] -= 1
            if member.stamp is None or (
                member.state == "gated" and member.stamp.order < start.order
            ):
                chosen.append(member)
        return chosen

    def vanished(self, last: GangStatus | None = None) -> list[Member]:
        """Succeeded stand-ins for the pods of a running group that have left no trace.

        If it was short of a pod when `last` seen, only those that had succeeded by then count.
        Any beyond those keep the group running, but are marked as unseen.
        """
        if not (self._started and self._frozen) or self._latest.serving:
            return []
        marks = self._latest.marks | {"held": False, "release": None}
        done = self._latest._replace(state="succeeded", ready=False, stamp=None, marks=marks)
        succeeded_ms = last.succeeded_ms if last else None
        short = last and last.stamp == self.stamp and last.active < sum(last.needed.values())
        still_needed = last.needed if last and short else {}
        stand_ins = []
        for role in self.pod_sets:
            own = [m for m in self.members if m.role and m.role.name == role.name]
            # A pod that failed before another was made has been replaced, and fills no place.
            newest_ms = max((member.created_ms for member in own), default=0)
            replaced = sum(m.state == "failed" and (m.ended_ms or inf) <= newest_ms for m in own)
            missing = role.count - len(own) + replaced
            unexplained = self._needed()[role.name] - still_needed.get(role.name, 0)
            known = _succeeded_and_deleted(role, own, last) if last else 0
            stand_ins += [
                done._replace(
                    uid=f"{self.uid}/{role.name}/{number}",
                    role=role,
                    ended_ms=succeeded_ms if number < known else None,
                    unseen=number >= known,
                )
                for number in range(min(missing, unexplained))
            ]
        return stand_ins

    def _in(self, *states: State) -> list[Member]:
        return [member for state in states for member in self.members if member.state == state]

    def _pod_sets(self) -> tuple[PodSet, ...]:
        roles = [member.role for member in self._counted[: self._size] if member.role]
        if roles and self._size and self._is_fast():
            return (made_in_turn(roles[0]).evolve(count=self._size),)
        counts = Counter(role.name for role in roles)
        distinct = sorted({role.name: role for role in roles}.items())
        return tuple(role.model_copy(update={"count": counts[name]}) for name, role in distinct)

    def _is_fast(self) -> bool:
        return self._grouped and self._counted[0].fast

    def _needed(self) -> dict[str, int]:
        done = Counter(member.role.name for member in self._in("succeeded") if member.role)
        return {each.name: max(0, each.count - done[each.name]) for each in self.pod_sets}

    def _spec(self) -> GangSpec:
        # Pods that are added to a running gang cannot move it to another queue or hold it up.
        spec = (self._latest if self._frozen else self._counted[0]).spec
        reason = spec.inadmissible if self._frozen or not self._grouped else self._inadmissible()
        update = {"pod_sets": self.pod_sets, "inadmissible": reason}
        return within_limit(spec.model_copy(update=update))

    def _inadmissible(self) -> InadmissibleReason | None:
        first = self._counted[0]
        if not _OBJECT_NAME.fullmatch(self.ref.name):
            return invalid_value(GROUP_NAME, self.ref.name, "use lower-case letters, digits and -")
        if self._size is None:
            fix = "write the number of pods in the group, on each of them"
            return invalid_value(GROUP_SIZE, first.size or "", fix)
        for member in self._counted:
            if member.spec.inadmissible:
                return member.spec.inadmissible
            if (member.size, member.spec.queue) != (first.size, first.spec.queue):
                key = GROUP_SIZE if member.size != first.size else keys.QUEUE
                message = f"Pods {first.name} and {member.name} differ in {key}; make them agree."
                return InadmissibleReason(type="Invalid", message=message)
        if too_large := bad_size([self._size]):
            return too_large
        present = len(self._in("succeeded", "released", "gated"))
        if present >= self._size or (present and self._is_fast()):
            return None
        message = f"It has {present} of its {self._size} pods; {self._size - present} missing."
        return InadmissibleReason(type="Incomplete", message=message)

    def _outcome(self) -> Ending | None:
        if self._out:
            return None
        if self._size is not None and len(self._in("succeeded")) >= self._size:
            return "Unknown" if any(member.unseen for member in self.members) else "Succeeded"
        final = not self._grouped or not all(member.retriable for member in self.members)
        ran = self._in("failed") or (self.stamp and self._in("succeeded"))
        return "Failed" if final and ran and not self._in("gated") else None

    def _status(self) -> GangStatus:
        needed, outcome = self._needed(), self.outcome
        suspended = not self._started if self.stamp else not self._out
        ready = Counter(member.role.name for member in self._out if member.ready and member.role)
        half_stopped = any(m.stamp and m.stamp.phase == "start" for m in self.members)
        ends = (member.ended_ms for member in self.members if member.ended_ms)
        releases = (member.marks["release"] for member in self.members)
        unseen = Counter(m.role.name for m in self.members if m.unseen and m.role)
        successes = (m.ended_ms for m in self._in("succeeded") if m.ended_ms and self._grouped)
        return GangStatus(
            suspended=suspended,
            stamp=self.stamp,
            grant=self._latest.marks["grant"],
            ready=not suspended and all(ready[name] >= count for name, count in needed.items()),
            needed=needed,
            active=len(self._in("released")),
            terminating=len(self._in("terminating")),
            settled=suspended and not half_stopped and not self._in("released") and self._intact(),
            outcome=outcome,
            finished_ms=max(ends, default=None) if outcome and not unseen else None,
            held=any(member.marks["held"] for member in self._counted),
            release=max(filter(None, releases), default=None),
            awaiting_start=self._awaiting_start(),
            vanished=dict(unseen) or None,
            succeeded_ms=max(successes, default=None),
        )

    def _awaiting_start(self) -> int:
        """An adopted group is stamped too, so that its uid and pod sets outlast any one pod."""
        if self.stamp:
            return len(self.startable(self.stamp.attempt)) if self._started else 0
        adopted = self._grouped and self._in("released") and not self._inadmissible()
        return len(self.startable(1)) if adopted else 0

    def _intact(self) -> bool:
        """A lone pod that was deleted ends with that, and must never be queued again."""
        return self._grouped or not self._out


def _succeeded_and_deleted(role: PodSet, pods: list[Member], last: GangStatus) -> int:
    """How many of a pod set's pods had succeeded when `last` seen, and are not among these."""
    done = role.count - last.needed.get(role.name, role.count)
    by_ms = last.succeeded_ms or inf
    still_here = sum(pod.state == "succeeded" and (pod.ended_ms or 0) <= by_ms for pod in pods)
    return done - (last.vanished or {}).get(role.name, 0) - still_here


def gangs_of(
    ref: Ref, members: Iterable[Member], ended: Mapping[str, Ending] | None = None
) -> list[PodGang]:
    """The gangs that have shared a name, oldest first. Pods made after one ends are the next."""
    gangs: list[PodGang] = []
    pods: list[Member] = []
    started_as: str | None = None
    over_ms: float = 0
    for member in sorted(members, key=lambda member: (member.created_ms, member.name)):
        own = member.admitted.gang if member.admitted else None
        if own and started_as:
            is_next = own != started_as
        else:
            # A gang's uid comes from its first pod's time, so the next needs another.
            later = bool(pods) and member.created_ms > pods[0].created_ms
            is_next = later and 0 < over_ms <= member.created_ms
            is_next = is_next and PodGang(ref, pods, ended).outcome is not None
        if is_next:
            gangs.append(PodGang(ref, pods, ended))
            pods, started_as, over_ms = [], None, 0
        pods.append(member)
        started_as, over_ms = started_as or own, max(over_ms, _over_ms(member))
    return [*gangs, PodGang(ref, pods, ended)] if pods else []


def _over_ms(member: Member) -> float:
    """The earliest that a gang with this pod can have ended. A spare holds nothing up."""
    if member.state in ("succeeded", "failed"):
        return member.ended_ms or member.created_ms + 1
    return 0 if member.state == "gated" else inf
