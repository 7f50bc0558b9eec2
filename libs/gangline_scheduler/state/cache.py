"""The cluster as the input topics have shown it.

Duplicate, late and reordered observations change nothing: versions are ordered per object, a
deletion leaves a tombstone, and an unknown object no newer than its source's floor (its last
listing) is ignored. Tombstones at or below the floor are therefore dropped.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from pydantic import Field

from gangline_ledger.checks import counts_for
from gangline_ledger.gang import ORPHAN_PREFIX, Gang
from gangline_ledger.pod_health import describe_troubles, health_of
from gangline_schemas import inputs as i
from gangline_schemas.base import Model
from gangline_schemas.checks import Answer
from gangline_schemas.kinds import KindInfo
from gangline_schemas.policy import Settings


class Change(NamedTuple):
    """An object before and after an input. None means that it is absent."""

    old: i.Observation | None
    new: i.Observation | None


class Gap(Model):
    """The time before a listing of pods in which they were not watched."""

    from_ms: int = 0
    to_ms: int = 0


class Lost(Model):
    """A pod that a listing lacked, so that its end is not known."""

    attempt: int | None = None
    last_seen_ms: int


class Failure(Model):
    """A pod of a gang that ended badly."""

    attempt: int | None = None
    node: str | None = None
    health: i.PodHealth


class Notes(Model):
    """What was reported about one gang of the ledger, kept until the ledger forgets it."""

    due: dict[i.Timer, i.Due] = Field(default_factory=dict)
    refusal: i.WriteRefused | None = None
    last_pod_ended_ms: int | None = None
    # Cleared when another of its pods is seen to end.
    lost: Lost | None = None
    # The latest few, and whether the last of its pods to end had succeeded.
    failures: tuple[Failure, ...] | None = None
    finishing: bool | None = None
    # Of a workload that is gone: when it went, and what it last showed.
    gone_ms: int | None = None
    last_status: i.GangStatus | None = None

    def now_ms(self, ours_ms: int, timer: i.Timer) -> int:
        """The evictor's clock may be ahead of ours, and it reports a deadline only once."""
        due = self.due.get(timer)
        return max(ours_ms, due.at_ms) if due else ours_ms


class _Rest(Model):
    watching: i.Watching | None = None
    sessions: dict[str, int]
    floors: dict[str, int]
    tombstones: dict[str, dict[str, int]]
    first_offsets: dict[str, int]
    notes: dict[str, Notes]
    watched_ms: int = 0
    gap: Gap = Gap()
    stuck_ms: int | None = None


_NO_NOTES = Notes()
_MOST_FAILURES = 16


class Cache:
    """The latest observation of each workload, pod, node and policy object."""

    def __init__(self, known: Container[str]) -> None:
        """`known` holds the uids of the ledger's gangs."""
        self._known = known
        self.watching: i.Watching | None = None
        self.gangs: dict[str, i.GangSeen] = {}
        self.unqueued: dict[str, i.UnqueuedSeen] = {}
        self.spec_active: dict[str, i.SpecActiveSeen] = {}
        # By the Workload's own uid, and then again by its gang's.
        self.workloads: dict[str, i.WorkloadSeen] = {}
        self._workloads_of: dict[str, dict[str, i.WorkloadSeen]] = {}
        self.pods: dict[str, i.PodSeen] = {}
        self.members: dict[str, dict[str, i.PodSeen]] = {}
        self.nodes: dict[str, i.NodeSeen] = {}
        self.devices: dict[str, i.DevicesSeen] = {}
        self.policies: dict[tuple[str, str], i.PolicySeen] = {}
        self.first_offsets: dict[str, int] = {}
        self._objects: defaultdict[str, dict[str, i.Observation]] = defaultdict(dict)
        self._tombstones: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._floors: dict[str, int] = {}
        self._sessions: dict[str, int] = {}
        self._notes: dict[str, Notes] = {}
        # The latest time at which pods are known to have been watched, and the latest gap.
        self._watched_ms = 0
        self.gap = Gap()
        # The latest time at which the evictor, whose clock may be ahead, called pods stuck.
        self.stuck_ms = 0

    def unlisted(self) -> list[str]:
        """The sources that the present watcher has yet to list."""
        if self.watching is None:
            return ["every kind"]
        session = self.watching.session
        return [name for name in self.watching.sources if self._sessions.get(name, -1) < session]

    @property
    def kubernetes_minor(self) -> int | None:
        return self.watching.kubernetes_minor if self.watching else None

    def notes(self, uid: str) -> Notes:
        return self._notes.get(uid, _NO_NOTES)

    def workloads_of(self, gang: Gang | i.GangSeen) -> list[i.WorkloadSeen]:
        """The records of its Workload and of any copy. One in another namespace is nobody's."""
        if not (found := self._workloads_of.get(gang.uid)):
            return []
        own = (seen for seen in found.values() if seen.namespace == gang.ref.namespace)
        return sorted(own, key=lambda seen: seen.name)

    def answers(self, gang: Gang) -> tuple[Answer, ...]:
        """What its admission checks say of it as it is now."""
        asked = [seen for seen in self.workloads_of(gang) if counts_for(seen.question, gang)]
        return max(asked, key=lambda seen: seen.version).answers if asked else ()

    def heir_of(self, uid: str) -> str | None:
        """The gang that has taken over the prebuilt Workload of this uid."""
        seen = self.workloads.get(uid)
        return seen.gang if seen and seen.gang != uid else None

    def observe(self, record: i.AnyInput, offset: int) -> list[Change]:
        match record:
            case i.PodHealthSeen():
                if pod := self.pods.get(record.uid):
                    return self._see(pod.evolve(version=record.version, health=record.health), 0)
            case i.Seen():
                return self._see(record, offset)
            case i.Due():
                self._note_due(record)
            case i.WriteRefused():
                self._note(record.gang, refusal=record)
            case i.Watching():
                if self.watching is None or record.session >= self.watching.session:
                    self.watching = record
            case i.Restored():
                self.watching, self._sessions = None, {}
            case i.Passed():
                self._raise_floor(record.source, record.version)
                self._watched_ms = max(self._watched_ms, record.at_ms or 0)
            case i.Listed():
                return self._end_listing(record) + self._drop_undeclared()
        return []

    def forget(self, uid: str) -> None:
        """The ledger is done with a gang, so memory need not grow with finished ones."""
        self._notes.pop(uid, None)
        if (seen := self.gangs.get(uid)) and seen.status.outcome:
            self._remove(seen.source, uid, seen.version)

    def _see(self, record: i.Observation | i.Gone, offset: int) -> list[Change]:
        source, uid = record.source, record.uid
        old = self._objects[source].get(uid)
        if old is None:
            buried = max(self._floors.get(source, -1), self._tombstones[source].get(uid, -1))
            if record.version <= buried:
                return []
        elif record.version < old.version:
            return []
        if isinstance(record, i.Gone):
            if record.at_ms:
                self._note_end(old, record.at_ms)
            if isinstance(old, i.PodSeen) and old.health:
                self._note_outcome(old, record.health)
            return self._remove(source, uid, record.version)
        if isinstance(record, i.GangSeen):
            if record.status.outcome and uid not in self._known:
                return self._remove(source, uid, record.version)
            self.first_offsets.setdefault(uid, offset)
            record = _compact(record)
        if isinstance(record, i.PolicySeen) and isinstance(old, i.PolicySeen):
            record = _succeeding(old, record)
        if old is not None:
            self._unindex(old)
        self._tombstones[source].pop(uid, None)
        self._index(record)
        return [Change(old, record)]

    def _remove(self, source: str, uid: str, version: int) -> list[Change]:
        self._tombstones[source][uid] = version
        old = self._objects[source].pop(uid, None)
        if old is None:
            return []
        self._unindex(old)
        if isinstance(old, i.GangSeen):
            self.first_offsets.pop(uid, None)
            self._note(uid, last_status=old.status)
        return [Change(old, None)]

    def _end_listing(self, listed: i.Listed) -> list[Change]:
        source = listed.source
        self._sessions[source] = max(self._sessions.get(source, -1), listed.session)
        missing = [u for u, seen in self._objects[source].items() if seen.version < listed.version]
        changes = [c for uid in sorted(missing) for c in self._remove(source, uid, listed.version)]
        self._raise_floor(source, listed.version)
        if listed.at_ms is not None:
            for pod, _ in changes:
                self._note_loss(pod)
            if listed.at_ms > self.gap.to_ms:
                self.gap = Gap(from_ms=self._watched_ms, to_ms=listed.at_ms)
            self._watched_ms = max(self._watched_ms, listed.at_ms)
        return changes

    def _drop_undeclared(self) -> list[Change]:
        """Nothing more will be heard of a kind that the configuration has stopped declaring."""
        seen = self.policies.get(("Configuration", Settings().name))
        settings = seen and seen.policy
        if self.watching is None or self.unlisted() or not isinstance(settings, Settings):
            return []
        # A watcher that starts with a bad configuration follows none, and the last good one stays.
        kept = {*self.watching.sources, *(KindInfo.of(k).qualified for k in settings.kinds or ())}
        dropped = [
            each
            for source in sorted(self._objects.keys() - kept)
            for _, each in sorted(self._objects[source].items())
            if isinstance(each, i.GangSeen) and each.spec.declaration
        ]
        # With no tombstone of its own version, it returns if its kind is declared again.
        return [c for each in dropped for c in self._remove(each.source, each.uid, -1)]

    def _note_end(self, seen: i.Observation | None, at_ms: int) -> None:
        if isinstance(seen, i.GangSeen):
            self._note(seen.uid, gone_ms=at_ms)
        elif isinstance(seen, i.PodSeen) and seen.member:
            for uid in (seen.member.gang, ORPHAN_PREFIX + seen.uid):
                ended_ms = max(self.notes(uid).last_pod_ended_ms or 0, at_ms)
                self._note(uid, last_pod_ended_ms=ended_ms, lost=None)

    def _note_outcome(self, pod: i.PodSeen, health: i.PodHealth | None) -> None:
        assert pod.member
        uid = pod.member.gang
        self._note(uid, finishing=(health and health.ready) or None)
        if health and health.reason:
            failure = Failure(attempt=pod.member.attempt, node=pod.node, health=health)
            self._note(uid, failures=(*(self.notes(uid).failures or ()), failure)[-_MOST_FAILURES:])

    def troubles(self, gang: Gang) -> str | None:
        """What is wrong with this attempt's pods, or else what those that are missing failed of."""
        members = sorted(self.members.get(gang.uid, {}).items())
        live = [pod for _, pod in members if gang.owns(pod) and pod.gone_by_ms is None]
        total = max(sum(piece.count for piece in gang.slices), len(live), 1)
        healths = [health_of(pod, self.nodes) for pod in live]
        unexplained = total - sum(bool(h and (h.ready or h.reason)) for h in healths)
        failures = reversed(self.notes(gang.uid).failures or ())
        failed = [each.health for each in failures if each.attempt in (None, gang.attempt)]
        leaving = [pod.health for _, pod in members if gang.owns(pod) and pod.gone_by_ms]
        missing = [each for each in (*leaving, *failed) if each and each.reason]
        return describe_troubles([*healths, *missing[:unexplained]], total)

    def _note_loss(self, seen: i.Observation | None) -> None:
        if isinstance(seen, i.PodSeen) and seen.member:
            lost = Lost(attempt=seen.member.attempt, last_seen_ms=self._watched_ms)
            for uid in (seen.member.gang, ORPHAN_PREFIX + seen.uid):
                self._note(uid, lost=lost)

    def _raise_floor(self, source: str, version: int) -> None:
        floor = self._floors[source] = max(self._floors.get(source, -1), version)
        self._tombstones[source] = {u: v for u, v in self._tombstones[source].items() if v > floor}

    def _note_due(self, due: i.Due) -> None:
        if due.timer is i.Timer.STUCK:
            self.stuck_ms = max(self.stuck_ms, due.at_ms)
        known = self.notes(due.gang).due
        old = known.get(due.timer)
        if old is None or (old.attempt, old.at_ms) < (due.attempt, due.at_ms):
            self._note(due.gang, due=known | {due.timer: due})

    def _note(self, uid: str, **changes: object) -> None:
        if uid in self._known:
            self._notes[uid] = self.notes(uid).model_copy(update=changes)

    def _index(self, seen: i.Observation) -> None:
        self._objects[seen.source][seen.uid] = seen
        match seen:
            case i.GangSeen():
                self.gangs[seen.uid] = seen
            case i.UnqueuedSeen():
                self.unqueued[seen.uid] = seen
            case i.PodSeen():
                self.pods[seen.uid] = seen
                if seen.member:
                    self.members.setdefault(seen.member.gang, {})[seen.uid] = seen
            case i.NodeSeen():
                # A node that was made again has a new uid, and may be listed before the old goes.
                other = self.nodes.get(seen.name)
                if other is None or other.version <= seen.version:
                    self.nodes[seen.name] = seen
            case i.ResourceSliceSeen() | i.ResourceClaimSeen() | i.DeviceTaintRuleSeen():
                self.devices[seen.uid] = seen
            case i.SpecActiveSeen():
                self.spec_active[seen.uid] = seen
            case i.WorkloadSeen():
                self.workloads[seen.uid] = seen
                self._workloads_of.setdefault(seen.gang, {})[seen.uid] = seen
            case i.PolicySeen():
                self.policies[seen.source, seen.uid] = seen

    def _unindex(self, seen: i.Observation) -> None:
        match seen:
            case i.GangSeen():
                self.gangs.pop(seen.uid, None)
            case i.UnqueuedSeen():
                self.unqueued.pop(seen.uid, None)
            case i.PodSeen():
                self.pods.pop(seen.uid, None)
                if seen.member and (siblings := self.members.get(seen.member.gang)):
                    siblings.pop(seen.uid, None)
                    if not siblings:
                        del self.members[seen.member.gang]
            case i.NodeSeen():
                if self.nodes.get(seen.name) is seen:
                    del self.nodes[seen.name]
            case i.ResourceSliceSeen() | i.ResourceClaimSeen() | i.DeviceTaintRuleSeen():
                self.devices.pop(seen.uid, None)
            case i.SpecActiveSeen():
                self.spec_active.pop(seen.uid, None)
            case i.WorkloadSeen():
                del self.workloads[seen.uid], self._workloads_of[seen.gang][seen.uid]
                if not self._workloads_of[seen.gang]:
                    del self._workloads_of[seen.gang]
            case i.PolicySeen():
                self.policies.pop((seen.source, seen.uid), None)

    def dump(self) -> Iterator[bytes]:
        """Tagged lines for a snapshot. The state is captured now, and encoded as it is read."""
        buried = sorted(self._tombstones.items())
        rest = _Rest(
            watching=self.watching,
            sessions=dict(sorted(self._sessions.items())),
            floors=dict(sorted(self._floors.items())),
            tombstones={s: dict(sorted(t.items())) for s, t in buried if t},
            first_offsets=dict(sorted(self.first_offsets.items())),
            notes=dict(sorted(self._notes.items())),
            watched_ms=self._watched_ms,
            gap=self.gap,
            stuck_ms=self.stuck_ms or None,
        )
        items: list[Model] = [rest]
        for _, objects in sorted(self._objects.items()):
            items += (objects[uid] for uid in sorted(objects))
        return ((b"cache " if item is rest else b"seen ") + item.encode() for item in items)

    def load(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            tag, _, data = line.partition(b" ")
            if tag == b"seen":
                seen = i.INPUT.validate_json(data)
                assert isinstance(seen, i.Observation)
                self._index(_compact(seen) if isinstance(seen, i.GangSeen) else seen)
            elif tag == b"cache":
                rest = _Rest.model_validate_json(data)
                self.watching, self._notes = rest.watching, rest.notes
                self._sessions, self._floors = rest.sessions, rest.floors
                self._tombstones.update(rest.tombstones)
                self.first_offsets = rest.first_offsets
                self._watched_ms, self.gap = rest.watched_ms, rest.gap
                self.stuck_ms = rest.stuck_ms or 0


def _succeeding(old: i.PolicySeen, new: i.PolicySeen) -> i.PolicySeen:
    if new.problem:
        return new.evolve(policy=old.policy)
    # A write that only removes fields leaves no entry, so an unchanged one is not its author's.
    if new.edit and old.edit and new.policy != old.policy:
        repeated = new.edit.time == old.edit.time and old.edit.manager in (None, new.edit.manager)
        if repeated or new.edit.time < old.edit.time:
            return new.evolve(edit=i.Edit(time=old.edit.time))
    return new


def _compact(seen: i.GangSeen) -> i.GangSeen:
    status = seen.status
    if status.grant:
        status = status.evolve(grant=status.grant.shared())
    return seen.evolve(spec=seen.spec.shared(), status=status.shared())
