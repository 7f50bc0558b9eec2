"""The gangs that plain pods make: each pod alone, or all the pods of a group."""

import asyncio

import structlog

from gangline_kube.cluster import Object
from gangline_kube.kinds.pod_gang import SOURCE, PodGang
from gangline_kube.kinds.pod_members import Member, group_of, read_member
from gangline_kube.objects import UNREADABLE, describe, version_of
from gangline_log.log import Log
from gangline_log.reading import read_range
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import INPUT, GangSeen, GangStatus
from gangline_schemas.topics import Topic
from gangline_watcher.feed import Feed
from gangline_watcher.workloads import is_managed

logger = structlog.get_logger()

_RECALLED = 50_000
_RECALL_S = 10


class PodGangs:
    """A relay of pods. Only the members of groups are remembered.

    A restart forgets which deleted pods had succeeded, and must never stop a healthy group. So a
    pod that is missing from the first listing counts as succeeded until a new pod replaces it,
    unless the log shows that the group had already lost one.
    """

    def __init__(self, feed: Feed, log: Log) -> None:
        self._feed = feed
        self._log = log
        self._groups: dict[Ref, dict[str, Member]] = {}
        self._group_of_pod: dict[str, Ref] = {}
        self._sent_as: dict[Ref, str] = {}
        # Deleting a pod that has done its work must not make a running group look short of one.
        self._succeeded: dict[Ref, dict[str, Member]] = {}
        self._presumed: dict[Ref, list[Member]] = {}
        self._listed = False

    def begin_listing(self) -> None:
        self._feed.begin_listing()
        self._groups, self._group_of_pod, self._sent_as = {}, {}, {}

    async def listed(self, obj: Object, version: int) -> None:
        await self._place(obj, version, _read(obj))

    async def end_listing(self, version: int | None) -> None:
        assert version is not None, "pods are always served"
        self._succeeded = {
            ref: done for ref, done in self._succeeded.items() if ref in self._groups
        }
        await self._presume()
        self._listed = True
        for group in list(self._groups):
            await self._send_group(group, version)
        await self._feed.end_listing(version)

    async def changed(self, obj: Object, deleted: bool) -> None:
        uid, version = obj["metadata"]["uid"], version_of(obj)
        if (left := self._group_of_pod.pop(uid, None)) is not None:
            del self._groups[left][uid]
        joined = await self._place(obj, version, None if deleted else _read(obj))
        if joined and not left:
            self._replace_presumed(joined, self._groups[joined][uid])
        for group in dict.fromkeys(filter(None, (left, joined))):
            await self._send_group(group, version)

    async def _place(self, pod: Object, version: int, member: Member | None) -> Ref | None:
        """Send a lone pod, or file a member under its group and return that."""
        meta, name = pod["metadata"], group_of(pod)
        if member is not None and name is None:
            ref = Ref(kind="Pod", namespace=meta["namespace"], name=member.name)
            await self._feed.send(PodGang(ref, [member]).seen(version))
            return None
        await self._feed.drop(meta["uid"], version)
        if member is None or name is None:
            return None
        group = Ref(kind="PodGroup", namespace=meta["namespace"], name=name)
        self._groups.setdefault(group, {})[member.uid] = member
        self._group_of_pod[member.uid] = group
        if member.state == "succeeded" and "deletionTimestamp" not in meta:
            self._succeeded.setdefault(group, {})[member.uid] = member
        return group

    async def _presume(self) -> None:
        """Only the first listing can add stand-ins, and a later one may bring replacements."""
        gangs = [
            PodGang(ref, (self._succeeded.get(ref, {}) | pods).values())
            for ref, pods in self._groups.items()
            if not self._listed or self._presumed.get(ref)
        ]
        if self._listed:
            self._presumed = {
                gang.ref: [m for m in gang.vanished() if m.uid in before]
                for gang in gangs
                if (before := {each.uid for each in self._presumed[gang.ref]})
            }
        else:
            short = [gang for gang in gangs if gang.vanished()]
            last = await _last_statuses(self._log, {gang.uid for gang in short}) if short else {}
            self._presumed = {gang.ref: gang.vanished(last.get(gang.uid)) for gang in short}

    def _replace_presumed(self, group: Ref, newcomer: Member) -> None:
        for each in reversed(self._presumed.get(group, ())):
            if each.role and newcomer.role and each.role.name == newcomer.role.name:
                self._presumed[group].remove(each)
                return

    async def _send_group(self, group: Ref, version: int) -> None:
        members = self._groups[group]
        if any(member.stamp and member.stamp.phase == "start" for member in members.values()):
            presumed = {each.uid: each for each in self._presumed.get(group, ())}
            members = presumed | self._succeeded.get(group, {}) | members
        else:
            self._presumed.pop(group, None)
            self._succeeded.pop(group, None)
        gang = PodGang(group, members.values()) if members else None
        before = self._sent_as.pop(group, None)
        if before is not None and (gang is None or gang.uid != before):
            await self._feed.drop(before, version)
        if gang is None:
            del self._groups[group]
        else:
            self._sent_as[group] = gang.uid
            await self._feed.send(gang.seen(version))


def _read(pod: Object) -> Member | None:
    try:
        return read_member(pod) if is_managed(pod) else None
    except UNREADABLE as error:
        name = pod["metadata"].get("name")
        logger.warning("set aside", source=SOURCE, name=name, problem=describe(error))
        return None


async def _last_statuses(log: Log, uids: set[str]) -> dict[str, GangStatus]:
    """What an earlier watcher last said of these gangs, as far as the log's tail still tells."""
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
        logger.warning("cannot read back, so missing pods count as succeeded", error=str(error))
        return {}
    return statuses
