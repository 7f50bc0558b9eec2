"""What all kinds with a `suspend` field share.

A start is one write. A stop is up to three: suspend and stamp, rewind the status, undo the
injection. The undo annotation stays until the last, so it says that a stop is unfinished, and a
workload is never `settled` on the strength of a status from before the stop.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Literal, NamedTuple

from gangline_kube.cluster import Cluster, Conflict, Object, Refused, Resource
from gangline_kube.lookup import find
from gangline_kube.managed_fields import disown
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    dig,
    draft_of,
    patch_unchanged,
    section,
    time_ms,
    true_conditions,
    version_of,
    write,
)
from gangline_runtime.retrying import wait_s
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, Grant, InadmissibleReason, Ref
from gangline_schemas.inputs import GangSeen, GangStatus
from gangline_schemas.kinds import KindInfo
from gangline_workloads import elastic
from gangline_workloads.hold.disruptions import mark_pods
from gangline_workloads.hold.reapplying import EXTENDED, LOWERED
from gangline_workloads.kinds.injection import Added, Injection, Undo, read_undo, remove_injection
from gangline_workloads.kinds.kind import owner_reference
from gangline_workloads.kinds.stamps import grant_text, read_marks, stamp_text
from gangline_workloads.kinds.submission import Part, implied_deadline, read_spec, unreadable_spec

Outcome = Literal["Succeeded", "Failed"]
_OUTCOMES: tuple[Outcome, ...] = ("Succeeded", "Failed")
_UNDO_TRIES = 5


class Progress(NamedTuple):
    """What a workload's controller reports."""

    needed: dict[str, int]
    ready: bool = False
    active: int = 0
    terminating: int = 0
    # The controller has acted on a suspension.
    halted: bool = False
    evictable: bool = True


class Suspendable(ABC):
    """The adapter of a kind with a `suspend` field. It stamps, starts, stops and restores."""

    # The value of `managedBy` that means the kind's own controller.
    controller: str = ""
    # The conditions that end it well and badly.
    endings: tuple[str, str]
    # The fields of the status that keep the templates from being edited.
    locks: tuple[str, ...] = ()
    # Whether its controller follows a change of size, so that it can be elastic.
    scales = False

    def __init__(self, info: KindInfo) -> None:
        self._info, self.name, self.framework = info, info.kind, info.frameworks[0]
        self.resource = Resource(info.api_version, info.kind, info.plural)
        # The mapping that holds `suspend`, `managedBy` and `activeDeadlineSeconds`.
        self.policy_path = ("spec", *info.suspend_path[:-1])
        self._flag = info.suspend_path[-1]

    @abstractmethod
    def parts(self, obj: Object) -> list[Part]: ...

    @abstractmethod
    def progress(self, live: Object) -> Progress: ...

    def inadmissible(self, submitted: Object) -> InadmissibleReason | None:
        """Something peculiar to the kind that keeps it from being queued."""
        return None

    def ending(self, live: Object) -> tuple[Outcome | None, int | None]:
        conditions = true_conditions(live)
        for outcome, condition in zip(_OUTCOMES, self.endings, strict=True):
            if condition in conditions:
                return outcome, time_ms(conditions[condition].get("lastTransitionTime"))
        return None, None

    def lower(self, draft: Object, reduced: dict[str, int]) -> dict[str, tuple[int, int]]:
        """Write a partial admission's counts, and return them as `Undo.lowered`."""
        return {}

    async def unlock(self, cluster: Cluster, live: Object) -> Object:
        """Make the templates of a suspended workload editable."""
        if any(dig(live, "status", field) for field in self.locks):
            return await self.patch_status(cluster, live, dict.fromkeys(self.locks))
        return live

    async def rewind(self, cluster: Cluster, live: Object) -> Object:
        """Unlock, and clear whatever could be mistaken for an answer to this suspension."""
        conditions = dig(live, "status", "conditions") or []
        others = [entry for entry in conditions if entry["type"] != "Suspended"]
        if others == conditions:
            return await self.unlock(cluster, live)
        status: Object = {**dict.fromkeys(self.locks), "conditions": others}
        return await self.patch_status(cluster, live, status)

    async def patch_status(self, cluster: Cluster, live: Object, status: Object) -> Object:
        return await patch_unchanged(cluster, self.resource, live, {"status": status}, status=True)

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        mark_pods(self._info, draft)
        return {part.name: injection.apply(part.template, part.name) for part in self.parts(draft)}

    async def read(self, cluster: Cluster, ref: Ref) -> Object | None:
        return await find(cluster, self.resource, ref.name, ref.namespace)

    def project(self, live: Object) -> GangSeen:
        meta = live["metadata"]
        try:
            spec, status = self.spec(live), self._status(live)
        except UNREADABLE as error:
            spec = unreadable_spec(live, error)
            status = GangStatus(suspended=self.is_suspended(live), needed={}, **read_marks(live))
            # It must still be able to end and to settle, and no timeout can be judged.
            with suppress(*UNREADABLE):
                status = self._status(live, Progress({}, ready=True, halted=True))
        return GangSeen(
            source=self.name,
            uid=meta.get("uid", ""),
            version=version_of(live),
            ref=self._ref(live),
            created_ms=time_ms(meta.get("creationTimestamp")) or 0,
            spec=spec,
            status=status,
        )

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        uid = live["metadata"]["uid"]
        marks = {keys.STAMP: stamp_text(uid, attempt, "start"), keys.GRANT: grant_text(grant)}
        if self.is_suspended(live):
            live = await self.unlock(cluster, live)
            draft = self.restored(live)
            added = self.inject(draft, Injection.of(self._ref(live), uid, live, attempt, grant))
            marks[keys.UNDO] = Undo(added=added, lowered=self.lower(draft, grant.reduced)).text()
            section(draft, *self.policy_path)[self._flag] = False
        else:
            draft = draft_of(live)  # It runs already, so its templates must be left alone.
        draft["metadata"]["annotations"] |= marks
        await self._disown(cluster, await write(cluster, self.resource, live, draft))

    async def stop(self, cluster: Cluster, live: Object, attempt: int) -> None:
        if self.ending(live)[0]:
            return
        stamp = stamp_text(live["metadata"]["uid"], attempt, "stop")
        if not self._is_stopped(live, stamp):
            draft = draft_of(live)
            draft["metadata"]["annotations"] |= {keys.STAMP: stamp}
            draft["metadata"]["annotations"].setdefault(keys.UNDO, Undo().text())
            section(draft, *self.policy_path)[self._flag] = True
            live = await self._disown(cluster, await write(cluster, self.resource, live, draft))
        if keys.UNDO in annotations_of(live):
            await self._undo(cluster, await self.rewind(cluster, live), stamp)

    def templates(self, live: Object) -> dict[str, Object]:
        try:
            return {part.name: part.template for part in self.parts(self.restored(live))}
        except UNREADABLE:
            return {}

    def owners(self, live: Object) -> list[Object]:
        return [owner_reference(self.resource, live, controller=True)]

    def is_suspended(self, live: Object) -> bool:
        return self._policy(live).get(self._flag) is True

    async def _disown(self, cluster: Cluster, live: Object) -> Object:
        paths = (
            (*self.policy_path, self._flag),
            *(("spec", count) for count in LOWERED),
            *(("spec", "template", "spec", field) for field in EXTENDED),
        )
        return await disown(cluster, self.resource, live, paths)

    async def _undo(self, cluster: Cluster, live: Object, stamp: str) -> None:
        """The controller's answer to the rewind races with this write.

        Giving up would rewind again and repeat the race, so the write is retried here.
        """
        meta, counts = live["metadata"], True
        for tries in range(1, _UNDO_TRIES + 1):
            try:
                await write(cluster, self.resource, live, self.restored(live, counts=counts))
                return
            except (Conflict, Refused) as error:
                if isinstance(error, Refused):
                    if dig(live, "status", "active"):
                        # Newer API servers lock a Job's template until it has no active pod.
                        await asyncio.sleep(wait_s(tries))
                    elif counts and read_undo(live).lowered:
                        counts = False  # Counts that it may not have must not block its stop.
                    else:
                        raise
                live = await cluster.get(self.resource, meta["namespace"], meta["name"])
                if tries == _UNDO_TRIES or live["metadata"]["uid"] != meta["uid"]:
                    raise
                if self.ending(live)[0]:
                    return
                if not self._is_stopped(live, stamp):
                    raise
                live = await self.unlock(cluster, live)

    def _is_stopped(self, live: Object, stamp: str) -> bool:
        return self.is_suspended(live) and annotations_of(live).get(keys.STAMP) == stamp

    def restored(self, live: Object, *, counts: bool = True) -> Object:
        """A draft of the workload as it was submitted."""
        undo, draft = read_undo(live), draft_of(live)
        spec = draft["spec"]
        # Counts that the user has changed since are theirs to keep.
        if counts and all(spec.get(field) == new for field, (_, new) in undo.lowered.items()):
            spec.update((field, old) for field, (old, _) in undo.lowered.items())
        try:
            for part in self.parts(draft):
                remove_injection(part.template, undo.added.get(part.name))
        except UNREADABLE:
            draft = draft_of(live)  # It must still be possible to stop it.
        for key in (keys.UNDO, keys.GRANT):
            draft["metadata"]["annotations"].pop(key, None)
        return draft

    def spec(self, live: Object) -> GangSpec:
        submitted = self.restored(live) if keys.UNDO in annotations_of(live) else live
        policy = self._policy(live)
        inadmissible = self._foreign_manager(policy) or self.inadmissible(submitted)
        parts, implied = self.parts(submitted), implied_deadline(policy)
        if self.scales:
            inadmissible = inadmissible or elastic.problem(live, (p.template for p in parts))
            implied["elastic"] = self.is_elastic(live) or None
        spec = read_spec(submitted, parts, inadmissible, **implied)
        if spec.options.elastic:
            return elastic.with_refusal(spec)
        ignored = elastic.is_elastic(live) and not self.scales
        return spec.evolve(ignored=(*spec.ignored, keys.ELASTIC)) if ignored else spec

    def is_elastic(self, live: Object) -> bool:
        if not elastic.is_elastic(live):
            return False
        templates = (part.template for part in self.parts(live) if not part.late)
        return self.is_suspended(live) or elastic.are_gated(templates)

    def _status(self, live: Object, progress: Progress | None = None) -> GangStatus:
        suspended, marks = self.is_suspended(live), read_marks(live)
        # A copy of a gang that was admitted in part will start with its original counts.
        progress = progress or self.progress(self.restored(live) if marks["copied"] else live)
        outcome, finished_ms = self.ending(live)
        # A copy's injection has never run, and the start replaces it.
        undone = marks["stamp"] is None or keys.UNDO not in annotations_of(live)
        return GangStatus(
            suspended=suspended,
            ready=progress.ready and not suspended,
            needed=progress.needed,
            active=progress.active,
            terminating=progress.terminating,
            settled=suspended and undone and (progress.halted or not live.get("status")),
            evictable=progress.evictable,
            outcome=outcome,
            started_ms=time_ms(dig(live, "status", "startTime")),
            finished_ms=finished_ms,
            **marks,
        )

    def _foreign_manager(self, policy: Object) -> InadmissibleReason | None:
        manager = policy.get("managedBy") or self.controller
        if manager == self.controller:
            return None
        message = f"managedBy is {manager}, so its pods would not run here; submit it without."
        return InadmissibleReason(type="Unsupported", message=message)

    def _policy(self, live: Object) -> Object:
        return dig(live, *self.policy_path) or {}

    def _ref(self, live: Object) -> Ref:
        meta = live["metadata"]
        return Ref(kind=self.name, namespace=meta.get("namespace", ""), name=meta.get("name", ""))
