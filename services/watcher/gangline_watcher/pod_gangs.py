"""The gangs that plain pods make: each pod alone, all the pods of a group, or replicas."""

import asyncio
from collections.abc import Container
from functools import partial

import structlog

from gangline_kube.cluster import Cluster, Object
from gangline_kube.objects import UNREADABLE, describe, version_of
from gangline_log.log import Log
from gangline_log.reading import read_range
from gangline_runtime.tasks import run_together
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import INPUT, Ending, GangSeen, GangStatus
from gangline_schemas.topics import Topic
from gangline_watcher.feed import Feed
from gangline_watcher.mirror import Mirror
from gangline_watcher.unqueued import unqueued
from gangline_watcher.workloads import is_managed
from gangline_workloads.kinds.kind import resource_of
from gangline_workloads.kinds.pod_gang import SOURCE, PodGang, gangs_of
from gangline_workloads.kinds.pod_members import Member, read_member
from gangline_workloads.kinds.replica_kinds import parent_name
from gangline_workloads.kinds.replicas import PARENTS, read_parent, replica_gangs
from gangline_workloads.pods import is_finished

logger = structlog.get_logger()

_RECALLED = 50_000
_RECALL_S = 10


class PodGangs:
    """A relay of pods. Only the members of groups are remembered.

    A restart or a lost watch hides which deleted pods had succeeded, and must never stop a healthy
    group. So a pod that is missing from a listing counts as finished until a new pod replaces it,
    unless the log shows that the group had already lost one. If the log does not show that the
    pod had succeeded, the group's outcome is Unknown.
    """

    def __init__(
        self, feed: Feed, log: Log, *, on: bool = True, declared: Container[str] = ()
    ) -> None:
        """Unless pods are `on`, only those that were held before are gangs."""
        self._feed, self._on, self._log, self._declared = feed, on, log, declared
        self._groups: dict[Ref, dict[str, Member]] = {}
        self._group_of_pod: dict[str, Ref] = {}
        self._sent_as: dict[Ref, set[str]] = {}
        # Deleting a pod that has done its work must not make a running group look short of one.
        self._succeeded: dict[Ref, dict[str, Member]] = {}
        self._presumed: dict[Ref, list[Member]] = {}
        # A gang ends once, whichever of its pods are deleted afterwards.
        self._ended: dict[Ref, dict[str, Ending]] = {}
        self._parents = {
            kind: Mirror(
                resource_of(info), partial(_ref_of, kind), read_parent, self._parent_changed
            )
            for kind, info in PARENTS.items()
        }
        # That of the latest pod event, and None during a listing.
        self._version: int | None = None
        self._turn = asyncio.Lock()

    async def follow_parents(self, cluster: Cluster) -> None:
        await run_together(*(mirror.run(cluster) for mirror in self._parents.values()))

    async def _parent_changed(self, parent: Ref) -> None:
        async with self._turn:
            if (version := self._version) is None:
                return
            alike = [ref for ref in self._groups if ref.name.startswith(parent.name)]
            for group in (ref for ref in alike if _parent_of(ref) == parent):
                # Later than all that was sent, and no later than the next pod event.
                await self._send_group(group, version + 1)

    def begin_listing(self) -> None:
        self._version = None
        self._feed.begin_listing()
        self._groups, self._group_of_pod, self._sent_as = {}, {}, {}

    async def listed(self, obj: Object, version: int) -> None:
        await self._place(obj, version, _read(obj, self._declared))

    async def end_listing(self, version: int | None) -> None:
        assert version is not None, "pods are always served"
        for memory in (self._succeeded, self._ended, self._presumed):
            for ref in memory.keys() - self._groups.keys():
                del memory[ref]
        for kind in sorted({ref.kind for ref in self._groups} & self._parents.keys()):
            await self._parents[kind].complete.wait()
        await self._presume()
        async with self._turn:
            self._version = version
            for group in list(self._groups):
                await self._send_group(group, version)
            await self._feed.end_listing(version)

    async def changed(self, obj: Object, deleted: bool) -> None:
        async with self._turn:
            self._version = version_of(obj)
            await self._change(obj, deleted, self._version)

    async def _change(self, obj: Object, deleted: bool, version: int) -> None:
        uid = obj["metadata"]["uid"]
        if (left := self._group_of_pod.pop(uid, None)) is not None:
            del self._groups[left][uid]
        joined = await self._place(obj, version, None if deleted else _read(obj, self._declared))
        if joined and not left:
            self._replace_presumed(joined, self._groups[joined][uid])
        for group in dict.fromkeys(filter(None, (left, joined))):
            await self._send_group(group, version)

    async def _place(self, pod: Object, version: int, member: Member | None) -> Ref | None:
        """Send a lone pod, and file a member under its group and return that."""
        meta = pod["metadata"]
        outside = None
        if member and not (self._on or member.stamp or member.state == "gated"):
            listed = pod | {"metadata": meta | {"resourceVersion": str(version)}}
            member, outside = None, None if is_finished(pod) else unqueued(SOURCE, "Pod", listed)
        # A lone pod that ends because it was deleted has neither failed nor succeeded.
        deleted = member and "deletionTimestamp" in meta and member.state != "terminating"
        if member is not None and member.alone and not deleted:
            ref = Ref(kind="Pod", namespace=meta["namespace"], name=member.name)
            await self._feed.send(PodGang(ref, [member]).seen(version))
        elif outside:
            await self._feed.send(outside)
        else:
            await self._feed.drop(meta["uid"], version)
        if member is None or (group := member.group) is None:
            return None
        self._groups.setdefault(group, {})[member.uid] = member
        self._group_of_pod[member.uid] = group
        if member.state == "succeeded" and "deletionTimestamp" not in meta:
            self._succeeded.setdefault(group, {})[member.uid] = member
        return group

    async def _presume(self) -> None:
        short = {g.uid: ref for ref in self._groups for g in self._gangs(ref, []) if _is_short(g)}
        last = await _last_statuses(self._log, set(short)) if short else {}
        for uid, status in last.items():
            if status.outcome:
                self._ended.setdefault(short[uid], {})[uid] = status.outcome
        self._presumed = {
            ref: [m for gang in self._gangs(ref, []) for m in gang.vanished(last.get(gang.uid))]
            for ref in short.values()
        }

    def _replace_presumed(self, group: Ref, newcomer: Member) -> None:
        for each in reversed(self._presumed.get(group, ())):
            if each.role and newcomer.role and each.role.name == newcomer.role.name:
                self._presumed[group].remove(each)
                return

    def _gangs(self, group: Ref, presumed: list[Member]) -> list[PodGang]:
        if parents := self._parents.get(group.kind):
            parent = parents.items.get(_parent_of(group))
            return replica_gangs(group, self._groups[group].values(), parent)
        members = {each.uid: each for each in presumed} | self._succeeded.get(group, {})
        members |= self._groups.get(group, {})
        return gangs_of(group, members.values(), self._ended.get(group))

    def _forget_departed(self, group: Ref) -> None:
        """A pod that is gone counts only while its gang has a started pod left."""
        pods = self._groups[group].values()
        started = {_gang_of(pod) for pod in pods if pod.stamp and pod.stamp.phase == "start"}
        if started:
            started.add(None)  # An adopted group's pod may succeed before it is stamped.
        if kept := [m for m in self._presumed.pop(group, ()) if _gang_of(m) in started]:
            self._presumed[group] = kept
        if kept := [m for m in self._succeeded.pop(group, {}).values() if _gang_of(m) in started]:
            self._succeeded[group] = {member.uid: member for member in kept}

    async def _send_group(self, group: Ref, version: int) -> None:
        self._forget_departed(group)
        gangs = self._gangs(group, self._presumed.get(group, []))
        for uid in sorted(self._sent_as.pop(group, set()) - {gang.uid for gang in gangs}):
            await self._feed.drop(uid, version)
        self._ended[group] = {gang.uid: gang.outcome for gang in gangs if gang.outcome}
        if gangs:
            self._sent_as[group] = {gang.uid for gang in gangs}
        elif not self._groups[group]:
            del self._groups[group], self._ended[group]
        for gang in gangs:
            await self._feed.send(gang.seen(version))


def _ref_of(kind: str, parent: Object) -> Ref:
    return Ref(
        kind=kind, namespace=parent["metadata"]["namespace"], name=parent["metadata"]["name"]
    )


def _parent_of(group: Ref) -> Ref:
    return group.evolve(name=parent_name(group))


def _gang_of(member: Member) -> str | None:
    return member.admitted.gang if member.admitted else None


def _is_short(gang: PodGang) -> bool:
    """Whether some of the pods that it was admitted with are gone."""
    if gang.members[0].serving:
        return False
    stamped = sum(member.admitted is not None for member in gang.members)
    return 0 < stamped < sum(each.count for each in gang.pod_sets) or bool(gang.vanished())


def _read(pod: Object, declared: Container[str]) -> Member | None:
    try:
        return read_member(pod) if is_managed(pod, declared) else None
    except UNREADABLE as error:
        name = pod["metadata"].get("name")
        logger.warning("set aside", source=SOURCE, name=name, problem=describe(error))
        return None


async def _last_statuses(log: Log, uids: set[str]) -> dict[str, GangStatus]:
    """What a watcher last said of these gangs, as far as the log's tail still tells."""
    statuses = {}
    try:
        async with asyncio.timeout(_RECALL_S):
            first, end = await log.bounds(Topic.JOBS)
            async for batch in read_range(log, Topic.JOBS, max(first, end - _RECALLED), end):
                for value in (each.value for each in batch if SOURCE.encode() in each.value):
                    seen = INPUT.validate_json(value)
                    if isinstance(seen, GangSeen) and seen.uid in uids:
                        statuses[seen.uid] = seen.status
    except (*UNREADABLE, TimeoutError) as error:
        logger.warning("cannot read back, so missing pods count as unseen", error=str(error))
        return {}
    return statuses
