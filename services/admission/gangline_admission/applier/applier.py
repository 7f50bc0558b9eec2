"""Writes each gang's start, stop and pins.

Every write is decided again from the live object, goes only over a lower stamp, and is
conditional on the version that was read. So a repeated, delayed or deposed writer does no harm.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from math import inf

import structlog

from gangline_admission.accepted import Accepted
from gangline_admission.applier.contact import Contact
from gangline_admission.core.rules.edits import admits
from gangline_admission.core.rules.stops import jumped_the_start
from gangline_admission.core.state import Input
from gangline_kube import pods
from gangline_kube.cluster import (
    Cluster,
    ClusterError,
    Conflict,
    NotFound,
    Object,
    Refused,
    Unreachable,
)
from gangline_kube.kinds import KINDS, Kind
from gangline_kube.resources import PODS
from gangline_ledger.gang import LEAVING, STARTED, Gang, Phase
from gangline_log.log import Log, LogUnavailable
from gangline_runtime.tasks import run_together
from gangline_runtime.work_queue import WorkQueue
from gangline_schemas import keys
from gangline_schemas.facts import GangAdopted, GangStarted, GangUnready
from gangline_schemas.gangs import Pin
from gangline_schemas.inputs import GangSeen, PodSeen, WriteRefused
from gangline_schemas.journal import Step
from gangline_schemas.reasons import Stop
from gangline_schemas.topics import Topic

_WORKERS = 16
_PINS_AT_ONCE = 8
_CONFLICTS_IN_A_ROW = 3
_LONGEST_CONTACT_MS = 60_000
# How early a timeout may seem without being put off, since we learn of its start a little late.
_SKEW_MS = 1000


class Applier:
    def __init__(self, cluster: Cluster, log: Log, accepted: Accepted) -> None:
        self._cluster, self._log, self._accepted = cluster, log, accepted
        self._contact = Contact(cluster)
        # On monotonic time, for the readiness clocks that began while this process led.
        self._unready_since_s: dict[str, float] = {}
        # A gang whose pods still waited for us at its deadline gets its time again, once.
        self._reprieved: set[str] = set()
        self._queue: WorkQueue[str] = WorkQueue(self._work, _WORKERS)
        for uid in sorted(accepted.gangs):
            self._consider(uid)

    def is_busy(self) -> bool:
        return bool(len(self._queue))

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None:
        for fact in step.facts:
            if isinstance(fact, GangStarted | GangAdopted | GangUnready):
                self._unready_since_s[fact.gang] = asyncio.get_running_loop().time()
        for uid in before:
            self._consider(uid)
        for *_, record in inputs:
            if isinstance(record, GangSeen) and self._was_undone(record):
                self._consider(record.uid)

    async def run(self) -> None:
        await run_together(self._queue.run(), self._contact.run())

    def _was_undone(self, seen: GangSeen) -> bool:
        """A start that misses a new pod, or a stop that someone has reverted, yields no fact."""
        gang = self._accepted.gangs.get(seen.uid)
        resumed = gang is not None and gang.phase in LEAVING and not seen.status.suspended
        return resumed or bool(seen.status.awaiting_start)

    def _consider(self, uid: str) -> None:
        gang = self._accepted.gangs.get(uid)
        unready = gang is not None and gang.phase in (Phase.STARTING, Phase.RECOVERING)
        if not unready:
            self._unready_since_s.pop(uid, None)
            self._reprieved.discard(uid)
        if self._accepted.books.policies.settings.observe:
            return
        timed = self._accepted.books.policies.settings.readiness.enabled or (gang and gang.proposed)
        self._contact.watch(uid, unready and bool(timed))
        if gang and self._needs_a_write(gang):
            self._queue.add(uid)

    def _needs_a_write(self, gang: Gang) -> bool:
        if gang.phase not in STARTED:
            return gang.phase is Phase.ADMITTED or gang.phase in LEAVING
        return bool(gang.proposed or gang.pins) or self._awaits_start(gang)

    def _awaits_start(self, gang: Gang) -> bool:
        seen = self._accepted.books.cache.gangs.get(gang.uid)
        return bool(seen and seen.status.awaiting_start)

    async def _work(self, uid: str) -> bool:
        for _ in range(_CONFLICTS_IN_A_ROW):
            gang = self._accepted.gangs.get(uid)
            if gang is None or not self._needs_a_write(gang):
                return True
            try:
                return await self._write(gang)
            except Conflict:
                continue
            except (ClusterError, LogUnavailable) as error:
                if isinstance(error, Unreachable):
                    self._contact.broke()
                structlog.get_logger().warning(
                    "write failed", gang=str(gang.ref), attempt=gang.attempt, cause=str(error)
                )
                break
        return False

    async def _write(self, gang: Gang) -> bool:
        if gang.pins:
            await self._pin_all(gang)
            return True
        timed_out = gang.proposed and await self._timeout_is_fair(gang)
        if gang.proposed and not (timed_out or self._awaits_start(gang)):
            return False
        kind = KINDS[gang.ref.kind]
        live = await kind.read(self._cluster, gang.ref)
        if self._accepted.gangs.get(gang.uid) is not gang:
            return False
        seen = kind.project(live) if live else None
        if live is None or seen is None or seen.uid != gang.uid or seen.status.outcome:
            return True
        stamp = seen.status.stamp.order if seen.status.stamp else (0, True)
        if gang.proposed and seen.status.awaiting_start and gang.uid not in self._reprieved:
            self._reprieved.add(gang.uid)
            self._unready_since_s[gang.uid], timed_out = asyncio.get_running_loop().time(), False
        if timed_out or gang.phase in LEAVING:
            return stamp > (gang.attempt, True) or await self._stop(gang, kind, live, seen)
        started = stamp > (gang.attempt, False) or await self._start(gang, kind, live, seen)
        return started and not gang.proposed

    async def _start(self, gang: Gang, kind: Kind, live: Object, seen: GangSeen) -> bool:
        assert gang.grant
        stamp = seen.status.stamp
        if gang.phase in STARTED or (stamp and stamp.order == (gang.attempt, False)):
            if not seen.status.awaiting_start:
                return True
        elif not admits(gang.request.spec, seen.spec) or jumped_the_start(
            seen.status, self._accepted.books
        ):
            return False
        try:
            await kind.start(self._cluster, live, gang.attempt, gang.grant)
        except Refused as error:
            await self._report(gang, error)
            return False
        return True

    async def _stop(self, gang: Gang, kind: Kind, live: Object, seen: GangSeen) -> bool:
        status = seen.status
        if not status.suspended and (not status.evictable or (gang.proposed and status.ready)):
            return False
        if gang.proposed and status.suspended and status.stamp and status.stamp.phase == "start":
            return False  # Someone else suspended it, which is no failure. The core will see that.
        await kind.stop(self._cluster, live, gang.attempt)
        return True

    async def _timeout_is_fair(self, gang: Gang) -> bool:
        """Not after an outage or a jump of a clock, and not while pods may be waiting for us."""
        assert gang.cause
        unready_s = asyncio.get_running_loop().time() - self._unready_since_s.get(gang.uid, -inf)
        if unready_s * 1000 + _SKEW_MS < (gang.cause.timeout_ms or 0):
            return False
        if self._contact.unbroken_ms() < min((gang.cause.timeout_ms or 0) / 4, _LONGEST_CONTACT_MS):
            return False
        if gang.cause.type is not Stop.UNSCHEDULED_TIMEOUT and not any(
            p.gated for p in gang.slices
        ):
            return True
        live = [pods.project_pod(pod) for pod in await self._pods_of(gang)]
        known = self._accepted.books.cache.pods
        return not self._accepted.in_flight and all(
            pod.uid in known
            and (known[pod.uid].node, known[pod.uid].gated) == (pod.node, pod.gated)
            for pod in live
            if isinstance(pod, PodSeen)
        )

    async def _pods_of(self, gang: Gang) -> list[Object]:
        labels = f"{keys.GANG}={gang.uid},{keys.ATTEMPT}={gang.attempt}"
        pages = self._cluster.list(PODS, gang.ref.namespace, labels=labels)
        return [pod async for page in pages for pod in page.items]

    async def _pin_all(self, gang: Gang) -> None:
        live = {pod["metadata"]["uid"]: pod for pod in await self._pods_of(gang)}
        todo = iter([(live[pin.uid], pin) for pin in gang.pins if pin.uid in live])
        lanes = (self._pin_each(gang, todo) for _ in range(_PINS_AT_ONCE))
        for error in await asyncio.gather(*lanes, return_exceptions=True):
            if isinstance(error, Refused):
                await self._report(gang, error)
            if error:
                raise error

    async def _pin_each(self, gang: Gang, todo: Iterator[tuple[Object, Pin]]) -> None:
        conflict = None
        for pod, pin in todo:
            piece = next(
                (p for p in gang.slices if (p.pod_set, p.span) == (pin.pod_set, pin.span)), None
            )
            try:
                if piece:
                    await pods.pin(self._cluster, pod, pin, piece)
            except NotFound:
                continue
            except Conflict as error:
                conflict = error
        if conflict:
            raise conflict

    async def _report(self, gang: Gang, error: Refused) -> None:
        refusal = WriteRefused(gang=gang.uid, attempt=gang.attempt, message=str(error)[:500])
        await self._log.append(Topic.TIMERS, [refusal.encode()])
