"""The gangs of a StatefulSet or a LeaderWorkerSet, worked out from its pods and its own spec.

Its controller may make a pod only once an earlier one runs, so a gang's size comes from the
parent, and it is queued as soon as it has one pod.

A StatefulSet is one elastic gang. A pod that the gang's grant does not suit, as after a change of
its resources or queue, begins a second. The replicas that have no pod count towards the gang with
the newest pod, so a rollout moves them over one by one, and ends with one gang again.

A LeaderWorkerSet has a gang of a fixed size for each leader and revision.
"""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import NAMESPACE_URL, uuid5

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, InadmissibleReason, PodSet, Ref, Stamp
from gangline_schemas.inputs import Ending, GangStatus
from gangline_schemas.kinds import LEADER_WORKER_SET, STATEFUL_SET
from gangline_workloads.kinds.pod_gang import PodGang
from gangline_workloads.kinds.pod_members import LWS_PREFIX, Member, made_in_turn
from gangline_workloads.kinds.stamps import read_marks
from gangline_workloads.kinds.submission import Part, bad_size, read_spec, within_limit
from gangline_workloads.options import positive_number
from gangline_workloads.pod_specs import MAIN

LEADER, WORKER = "leader", "worker"
PARENTS = {info.kind: info for info in (STATEFUL_SET, LEADER_WORKER_SET)}


class Parent(NamedTuple):
    """What a StatefulSet or a LeaderWorkerSet says of the pods that it has yet to make."""

    # It makes some pods only once others run.
    in_turn: bool
    ordinals: range = range(0)
    # A LeaderWorkerSet's, if its leader has a template of its own.
    workers: GangSpec | None = None
    held: bool = False
    release: str | None = None


def read_parent(obj: Object) -> Parent:
    spec, marks = obj["spec"], read_marks(obj)
    if (templates := spec.get("leaderWorkerTemplate")) is None:
        first = dig(spec, "ordinals", "start") or 0
        ordinals = range(first, first + spec.get("replicas", 1))
        in_turn = spec.get("podManagementPolicy") != "Parallel"
        return Parent(in_turn, ordinals, None, marks["held"], marks["release"])
    exclusive = any(
        key.startswith(LWS_PREFIX) and "exclusive" in key for key in annotations_of(obj)
    )
    in_turn = exclusive or spec.get("startupPolicy") == "LeaderReady"
    volumes = "a persistent volume" if templates.get("volumeClaimTemplates") else None
    part = Part(WORKER, 1, templates["workerTemplate"], unmodelled=volumes)
    workers = read_spec({}, [part]) if templates.get("leaderTemplate") else None
    return Parent(in_turn, range(0), workers, marks["held"], marks["release"])


class _Plan(NamedTuple):
    """Empty pod sets come with the reason for that."""

    pod_sets: tuple[PodSet, ...]
    reason: InadmissibleReason | None = None
    rollout_count: int | None = None


class ReplicaGang(PodGang):
    """A gang whose pods a controller replaces, so that it never finishes."""

    def __init__(self, ref: Ref, members: list[Member], plan: _Plan, parent: Parent | None) -> None:
        self._plan, self._parent = plan, parent or Parent(in_turn=False)
        self._elastic = ref.kind == STATEFUL_SET.kind
        roles = {each.name: each for each in plan.pod_sets}
        workers = roles.get(WORKER) or roles.get(MAIN)
        named = (
            m._replace(role=roles.get(LEADER, workers) if _leads(m) else workers) for m in members
        )
        super().__init__(ref, named)
        self.uid, self.pod_sets = _uid(members), plan.pod_sets

    def startable(self, attempt: int) -> list[Member]:
        """No two pods have one place, and an elastic gang's gates are lifted within its grant."""
        start = Stamp(attempt=attempt, phase="start")
        return [
            member
            for member in self._in("released", "gated")
            if member.role
            and (self._elastic or member.ordinal < sum(each.count for each in self.pod_sets))
            and (not member.stamp or (member.state == "gated" and member.stamp.order < start.order))
        ]

    def vanished(self, last: GangStatus | None = None) -> list[Member]:
        return []

    def _outcome(self) -> Ending | None:
        return None

    def _inadmissible(self) -> InadmissibleReason | None:
        if not self._in("released", "gated"):
            return _incomplete("Its pods are going, and their replacements will be a new gang.")
        reasons = (member.spec.inadmissible for member in self._in("released", "gated"))
        counts = [each.count for each in self.pod_sets]
        return self._plan.reason or next(filter(None, reasons), None) or bad_size(counts)

    def _spec(self) -> GangSpec:
        spec, elastic = super()._spec(), self._elastic
        in_turn = elastic and self._parent.in_turn
        options = spec.options.evolve(elastic=elastic or None, in_turn=in_turn or None)
        rollout_count = None if spec.workload else self._plan.rollout_count
        return within_limit(spec.evolve(options=options, rollout_count=rollout_count))

    def _status(self) -> GangStatus:
        status, parent = super()._status(), self._parent
        release = max(filter(None, (status.release, parent.release)), default=None)
        return status.evolve(held=status.held or parent.held, release=release)


def replica_gangs(ref: Ref, members: Iterable[Member], parent: Parent | None) -> list[PodGang]:
    """Oldest first. With no `parent`, no more pods are expected."""
    ordered = sorted(members, key=_age)
    groups = _grouped(ref, [member for member in ordered if not member.alone])
    if ref.kind == LEADER_WORKER_SET.kind:
        return [ReplicaGang(ref, each, _group_plan(each, parent), parent) for each in groups]
    # A stopped gang gives its places up at once, since their next pods wait for a new admission.
    live = [group for group in groups if not _is_over(group)]
    placed = [*(m for group in live for m in group), *(m for m in ordered if m.alone)]
    ordinals = parent.ordinals if parent else range(0)
    vacant = len(ordinals) - len({m.ordinal for m in placed if m.ordinal in ordinals})
    # What is found running is charged without a limit, so that must be no more than does run.
    heirs = [group for group in live if _stamp(group) or group[0].state == "gated"]
    heir = max(heirs, key=lambda group: _age(group[-1]), default=None)
    gangs: list[PodGang] = []
    for group in groups:
        count = sum(m.ordinal in ordinals or m.state == "released" for m in group)
        plan = _set_plan(group, count + (vacant if group is heir else 0))
        if group is heir and 0 < sum(each.count for each in plan.pod_sets) < len(ordinals):
            plan = plan._replace(rollout_count=len(ordinals))
        gangs.append(ReplicaGang(ref, group, plan, parent))
    return gangs


def _grouped(ref: Ref, members: list[Member]) -> list[list[Member]]:
    stamped: dict[str, list[Member]] = {}
    for member in members:
        if member.admitted:
            stamped.setdefault(member.admitted.gang, []).append(member)
    groups = list(stamped.values())
    takers = [group for group in groups if not _is_over(group)]
    for member in members:
        if member.admitted is None and member.state != "failed":
            group = next((each for each in reversed(takers) if _takes(ref, each, member)), None)
            if group is None:
                groups.append(group := [])
                takers.append(group)
            group.append(member)
    return sorted((sorted(group, key=_age) for group in groups), key=lambda g: _age(g[0]))


def _takes(ref: Ref, group: list[Member], pod: Member) -> bool:
    first = group[0]
    if ref.kind == LEADER_WORKER_SET.kind:
        return pod.revision == first.revision
    both_wait = pod.state == "gated" and (first.stamp or first.state == "gated")
    both_run = pod.state != "gated" and (
        _is_started(first) if first.stamp else first.state != "gated"
    )
    return bool(both_wait or both_run) and pod.spec.queue == first.spec.queue and _suits(first, pod)


def _suits(first: Member, pod: Member) -> bool:
    """Whether a grant for one pod is right for another. One that ran has its flavor's selector."""
    if first.role is None or pod.role is None:
        return first.role is pod.role
    ours, theirs = first.role.constraints, pod.role.constraints
    selects_less = theirs.node_selector.items() <= ours.node_selector.items()
    unpinned = theirs.unmodelled is None or ours.unmodelled is not None
    alike = theirs.evolve(node_selector=ours.node_selector, unmodelled=ours.unmodelled) == ours
    return pod.role.shape == first.role.shape and selects_less and unpinned and alike


def _set_plan(group: list[Member], count: int) -> _Plan:
    role = next((m.role for m in group if m.admitted), group[0].role)
    if role is None:
        return _Plan((), group[0].spec.inadmissible)
    reason = None if count else _incomplete("Its StatefulSet wants none of its pods.")
    return _Plan((role.evolve(count=count),), reason)


def _group_plan(group: list[Member], parent: Parent | None) -> _Plan:
    if admitted := next((m.admitted for m in group if m.admitted and m.state != "gated"), None):
        return _Plan(admitted.pod_sets)
    leader = next(filter(_leads, group), None)
    if leader is None or parent is None:
        return _Plan((), _incomplete("Its leader or its LeaderWorkerSet is missing."))
    size, workers = positive_number(leader.size) or 1, parent.workers
    if leader.role is None:
        return _Plan((), leader.spec.inadmissible)
    if workers is None:
        pod_sets = [leader.role.evolve(name=MAIN, count=size)]
    else:
        others = (each.evolve(count=size - 1) for each in workers.pod_sets if size > 1)
        pod_sets = [leader.role.evolve(name=LEADER, count=1), *others]
    if parent.in_turn and size > 1:
        pod_sets[-1] = made_in_turn(pod_sets[-1])
    return _Plan(tuple(pod_sets), workers.inadmissible if workers else None)


def _incomplete(message: str) -> InadmissibleReason:
    return InadmissibleReason(type="Incomplete", message=message)


def _age(member: Member) -> tuple[int, int]:
    return member.created_ms, member.ordinal


def _leads(member: Member) -> bool:
    return member.ordinal == 0


def _is_started(member: Member) -> bool:
    return member.stamp is not None and member.stamp.phase == "start"


def _stamp(group: list[Member]) -> Stamp | None:
    return max((m.stamp for m in group if m.stamp), key=lambda stamp: stamp.order, default=None)


def _is_over(group: list[Member]) -> bool:
    """Whether it was stopped, and none of its pods waits to be started again."""
    stamp = _stamp(group)
    return bool(stamp and stamp.phase == "stop") and all(m.state != "gated" for m in group)


def _uid(group: list[Member]) -> str:
    """Once it has been stamped, its pods carry it."""
    stamped = (member.admitted.gang for member in group if member.admitted)
    return next(stamped, None) or str(uuid5(NAMESPACE_URL, f"{keys.GANG}/{group[0].uid}"))
