"""Keeps one Workload for each gang.

Most are only views, and may lag. One that a check's controller or its own maker reads is a
channel, and is written at once.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gangline_admission.committed import CommittedState
from gangline_admission.live import read_live
from gangline_admission.views import prebuilt, replicas, workload_slices
from gangline_admission.views import workload_spec as specs
from gangline_admission.views.mirror import Key, Mirror, key_of
from gangline_admission.views.pace import Backlog, Pace
from gangline_admission.views.topology_assignment import with_topology
from gangline_admission.views.workload_status import (
    finished,
    status_of,
    without_deactivation_target,
)
from gangline_kube.cluster import Cluster, Conflict, NotFound, Object
from gangline_kube.lookup import find
from gangline_kube.objects import draft_of, true_conditions, write
from gangline_kube.resources import WORKLOADS
from gangline_ledger.checks import certain_checks
from gangline_ledger.gang import Gang
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_schemas.facts import Outcome
from gangline_schemas.gangs import Ref
from gangline_schemas.kinds import LEADER_WORKER_SET
from gangline_schemas.policy import ClusterQueue
from gangline_workloads.kinds import KINDS, kind_of
from gangline_workloads.kinds.kind import resource_of
from gangline_workloads.workload_objects import DEACTIVATION_TARGET, gang_of, is_foreign

_WORKERS = 8
_STATES_KEPT = 8
# Beyond this many, the oldest ending is given up, and is left for the next restart to find.
_ENDINGS_KEPT = 20_000


class _State(NamedTuple):
    gang: Gang
    at_ms: int


class Workloads:
    """`repaired` is told of a gang whose Workload had fallen behind without our knowing."""

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        committed: CommittedState,
        pace: Pace,
        repaired: Callable[[Gang], None],
    ) -> None:
        self._cluster, self._clock, self._committed = cluster, clock, committed
        self._repaired = repaired
        self._mirror = Mirror(cluster, WORKLOADS, _worth_keeping, self._changed)
        self._gangs: Backlog[str] = Backlog(pace, self._write_gang, _WORKERS)
        self._channels: Backlog[str] = Backlog(pace, self._write_gang, _WORKERS, urgent=True)
        self._writing: set[str] = set()
        self._slices = workload_slices.Slices(cluster, self._mirror)
        self._orphans: Backlog[Key] = Backlog(pace, self._write_orphan, 1)
        # What each gang has been through since its Workload was written, oldest first.
        self._unwritten: dict[str, list[_State]] = {}
        self._endings: dict[str, None] = {}
        # The gangs that lack the Workload that they name: a prebuilt one, or a shared one.
        self._wanted: dict[Key, set[str]] = {}

    def follow(self, gang: Gang, at_ms: int) -> None:
        states = self._unwritten.get(gang.uid, [])
        self._unwritten[gang.uid] = [*states[1 - _STATES_KEPT :], _State(gang, at_ms)]
        self._add(gang)
        if gang.outcome:
            self._endings[gang.uid] = None
            if len(self._endings) > _ENDINGS_KEPT:
                self._forget(next(iter(self._endings)))

    def check(self, uid: str) -> None:
        if (gang := self._committed.gangs.get(uid)) and gang.outcome != "Stray":
            self._add(gang)

    def _add(self, gang: Gang) -> None:
        (self._channels if gang.checks or _is_anothers(gang) else self._gangs).add(gang.uid)

    def check_queue(self, name: str) -> None:
        for gang in self._committed.gangs.values():
            if gang.cluster_queue == name:
                self.check(gang.uid)

    def check_all(self) -> None:
        self._unwritten.clear()
        self._endings.clear()
        for uid in self._committed.gangs:
            self.check(uid)
        for key in self._mirror:
            self._changed(self._mirror.get(key) or {})

    async def run(self) -> None:
        async def once_listed() -> None:
            await self._mirror.listed.wait()
            await run_together(self._gangs.run(), self._channels.run(), self._orphans.run())

        await run_together(self._mirror.run(), once_listed())

    def _changed(self, workload: Object) -> None:
        self._offer(key_of(workload))
        if self._is_known(uid := gang_of(workload)):
            self._slices.note(workload)
            self.check(uid)
        elif uid:
            self._orphans.add(key_of(workload))

    def _offer(self, key: Key) -> None:
        for uid in sorted(self._wanted.pop(key, ())):
            self.check(uid)

    def _is_known(self, uid: str) -> bool:
        return uid in self._committed.gangs or uid in self._unwritten

    def _forget(self, uid: str) -> None:
        self._unwritten.pop(uid, None)
        self._endings.pop(uid, None)
        if uid not in self._committed.gangs:
            self._slices.forget(uid)

    async def _write_gang(self, uid: str) -> None:
        """A gang can be in both backlogs, and an older state must not be written over a newer."""
        if uid in self._writing:
            raise Conflict("its Workload is being written")
        self._writing.add(uid)
        try:
            await self._write_states(uid)
        finally:
            self._writing.discard(uid)

    async def _write_states(self, uid: str) -> None:
        unwritten, current = self._unwritten.get(uid), self._committed.gangs.get(uid)
        states = unwritten or ([_State(current, self._clock.now_ms())] if current else [])
        if not states:
            return
        gang = states[-1].gang
        if live := await self._write_spec(workload_slices.current(gang)):
            status = live.get("status") or {}
            # Until the scheduler has handed a prebuilt Workload over, its status is its own.
            for state in (state for state in states if not _awaits_handover(state.gang)):
                shown = workload_slices.current(state.gang)
                if shown.outcome and replicas.outlasts_its_gang(live):
                    status = replicas.on_hold(status, state.at_ms)
                    continue
                status = status_of(shown, status, state.at_ms, self._certain(shown))
                status = with_topology(status, shown, self._committed.reports)
            if live["spec"].get("active") is False:
                status = without_deactivation_target(status)
            if await self._write_status(live, status):
                if not unwritten:
                    self._repaired(gang)
                if DEACTIVATION_TARGET in true_conditions({"status": status}):
                    self._add(gang)  # Its spec.active is next.
            if workload_slices.has_slices(gang):
                await self._write_other_slices(gang, states[-1].at_ms)
        written = {id(state) for state in states}
        if later := [state for state in self._unwritten.get(uid, ()) if id(state) not in written]:
            self._unwritten[uid] = later
        else:
            self._forget(uid)
        if live and replicas.is_shared(gang):
            self._offer(key_of(live))
            if not self._is_known(uid):
                self._orphans.add(key_of(live))

    async def _write_other_slices(self, gang: Gang, at_ms: int) -> None:
        pending = workload_slices.pending(gang)
        wanted = {specs.address(each) for each in (gang, pending) if each}
        await self._slices.retire(gang.uid, wanted, at_ms)
        if pending and (live := await self._write_spec(pending)):
            await self._write_status(live, status_of(pending, live.get("status") or {}, at_ms))

    def _certain(self, gang: Gang) -> tuple[str, ...]:
        queue = self._committed.reports.policies.get(ClusterQueue, gang.cluster_queue)
        return certain_checks(queue) if queue and queue.checks else ()

    async def _write_spec(self, gang: Gang) -> Object | None:
        """The Workload as it then is, or None if there is to be none."""
        key = specs.address(gang)
        # The mirror does not hold finished ones.
        live = self._mirror.get(key) or (await self._read(key) if gang.outcome else None)
        write_over = self._write_anothers if _is_anothers(gang) else self._write_over
        try:
            return await write_over(live, gang)
        except Conflict:
            return await write_over(await self._read(key), gang)

    async def _write_anothers(self, live: Object | None, gang: Gang) -> Object | None:
        """A Workload that someone else made. It is never made again, and its spec is theirs."""
        if gang.ref.kind != WORKLOADS.kind:
            live = await self._bound(live, gang)
        elif gang.outcome or (live and "Finished" in true_conditions(live)):
            return None
        if live is None or gang_of(live) != gang.uid or prebuilt.is_out_of_sync(live):
            return None
        draft = draft_of(live)
        specs.drop_finalizer(draft)
        self._set_active(draft, gang.uid)
        answer = await write(self._cluster, WORKLOADS, live, draft)
        self._mirror.wrote(answer)
        return None if answer["metadata"].get("deletionTimestamp") else answer

    async def _bound(self, live: Object | None, gang: Gang) -> Object | None:
        """The prebuilt Workload that a gang names, tied to it now if it can be."""
        key, seen = specs.address(gang), self._committed.reports.workloads.get(gang.uid)
        waiting = self._wanted.setdefault(key, set())
        if gang.outcome or (live and prebuilt.is_bound(live, gang)):
            waiting.discard(gang.uid)
            if not waiting:
                del self._wanted[key]
            return live
        waiting.add(gang.uid)
        whole = await find(self._cluster, WORKLOADS, key[1], key[0])
        if whole is None or seen is None or seen.spec.inadmissible:
            return whole
        if prebuilt.may_bind(whole, gang) and (owner := await self._owner(gang)):
            whole = await prebuilt.bind(self._cluster, whole, gang, owner, self._clock.now_ms())
            self._mirror.wrote(whole)
        return whole

    async def _write_over(self, live: Object | None, gang: Gang) -> Object | None:
        holder = gang_of(live) if live else ""
        if live and holder != gang.uid and not await self._may_take(live, gang):
            return None
        shared = replicas.is_shared(gang)
        draft = draft_of(live or specs.blank(gang))
        if not (live and specs.shows_pod_sets(live, gang)):
            if owner := await self._owner(gang):
                copied = self._committed.reports.policies.settings.copied_labels
                specs.set_pod_sets(draft, gang, owner, copied)
            elif holder != gang.uid:
                return None
        specs.set_fields(draft, gang)
        specs.drop_finalizer(draft)
        if shared:
            replicas.hand_over(draft, gang)
        if workload_slices.has_slices(gang):
            await self._slices.link(draft, gang)
        if not workload_slices.is_pending(gang):
            self._set_active(draft, gang.uid)
        if live:
            answer = await write(self._cluster, WORKLOADS, live, draft)
        else:
            answer = await self._cluster.create(WORKLOADS, draft)
        if answer is not live:
            self._mirror.wrote(answer)
            self._slices.note(answer)
        if answer["metadata"].get("deletionTimestamp"):
            return None
        if holder and holder != gang.uid and not shared:
            await self._write_status(answer, {})
            return await self._read(key_of(answer))
        return answer

    async def _may_take(self, live: Object, gang: Gang) -> bool:
        """For a Workload that shows another gang. A pod group chooses a name that may be taken."""
        other = self._committed.gangs.get(holder := gang_of(live))
        if not replicas.is_shared(gang):
            return other is None or other.outcome is not None
        if holder in self._unwritten or not replicas.takes_over(gang, other):
            self._wanted.setdefault(key_of(live), set()).add(gang.uid)
            return False
        if await self._write_status(live, replicas.without_checks(live.get("status") or {})):
            raise Conflict("its answers have just been taken off")
        return True

    def _set_active(self, draft: Object, uid: str) -> None:
        """From the gang as it is now, not as it was when this write began."""
        reports = self._committed.reports
        if (gang := self._committed.gangs.get(uid)) and (seen := reports.workloads.get(uid)):
            released = seen.status.release != gang.release
            specs.set_active(draft, gang, reports.spec_active.get(gang.job_uid), released)

    async def _write_status(self, live: Object, status: Object) -> bool:
        if status == (live.get("status") or {}):
            return False
        draft = live | {"status": status}
        self._mirror.wrote(await write(self._cluster, WORKLOADS, live, draft, status=True))
        return True

    async def _owner(self, gang: Gang) -> Object | None:
        owner = await read_live(self._cluster, gang)
        metadata = owner["metadata"] if owner else {}
        stays = metadata.get("uid") == gang.uid and not metadata.get("deletionTimestamp")
        return owner if stays else None

    async def _read(self, key: Key) -> Object | None:
        namespace, name = key
        live = await find(self._cluster, WORKLOADS, name, namespace)
        return specs.trimmed(live) if live else None

    async def _write_orphan(self, key: Key) -> None:
        """Finish a Workload whose gang ended just before a crash, or while Kueue was going."""
        live = self._mirror.get(key)
        if live is None or self._is_known(gang_of(live)):
            return
        if replicas.outlasts_its_gang(live):
            status = replicas.on_hold(live.get("status") or {}, self._clock.now_ms())
            await self._write_status(live, status)
            await self._delete_if_scaled_away(key, live)
            return
        done = "Finished" in true_conditions(live)
        outcome = None if done or is_foreign(live) else await self._outcome(live)
        if outcome:
            status = finished(live.get("status") or {}, outcome, self._clock.now_ms())
            await self._write_status(live, status)
            self._orphans.add(key)
        elif done or live["metadata"].get("deletionTimestamp"):
            draft = draft_of(live)
            specs.drop_finalizer(draft)
            self._mirror.wrote(await write(self._cluster, WORKLOADS, live, draft))

    async def _delete_if_scaled_away(self, key: Key, live: Object) -> None:
        if (name := replicas.leader_set_of(live)) is None:
            return
        leader_set = await find(self._cluster, resource_of(LEADER_WORKER_SET), name, key[0])
        wanted = key in self._wanted or self._is_known(gang_of(self._mirror.get(key) or live))
        if leader_set and not wanted and replicas.is_scaled_away(live, leader_set):
            with suppress(NotFound):
                await self._cluster.delete(WORKLOADS, *key, uid=live["metadata"]["uid"])

    async def _outcome(self, workload: Object) -> Outcome | None:
        namespace, name = key_of(workload)
        reference: Object = next(iter(workload["metadata"]["ownerReferences"]), {})
        declared = self._committed.reports.policies.settings.kinds
        if (kind := kind_of(reference, declared)) is None:
            return None
        if kind.name == "Pod" and not reference.get("controller"):
            kind = KINDS["PodGroup"]
        else:
            name = reference["name"]
        owner = await kind.read(self._cluster, Ref(kind=kind.name, namespace=namespace, name=name))
        if owner is None or owner["metadata"]["uid"] != gang_of(workload):
            return "Deleted"
        return kind.project(owner).status.outcome


def _is_anothers(gang: Gang) -> bool:
    return gang.ref.kind == WORKLOADS.kind or gang.request.spec.workload is not None


def _awaits_handover(gang: Gang) -> bool:
    spec = gang.request.spec
    waits = spec.workload and spec.inadmissible and spec.inadmissible.type == "Incomplete"
    return bool(waits) and not gang.outcome


def _worth_keeping(workload: Object) -> Object | None:
    """Memory does not grow with finished Workloads."""
    held = specs.KUEUE_FINALIZER in (workload["metadata"].get("finalizers") or ())
    return specs.trimmed(workload) if held or "Finished" not in true_conditions(workload) else None
