"""Pods, with the times that bills rest on: when each ended, and until when they were watched."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from gangline_kube.cluster import Change, Object
from gangline_kube.objects import labels_of, time_ms, version_of
from gangline_runtime.clock import Clock
from gangline_schemas import keys
from gangline_schemas.inputs import Gone, PodHealth, PodHealthSeen, PodSeen, Seen
from gangline_watcher.feed import Event, Feed, OneToOne
from gangline_workloads.pod_health import health_of
from gangline_workloads.pods import ended_ms, is_finished, project_pod

_LEAST_MS_BETWEEN_HEARTBEATS = 10_000


class _Sent(NamedTuple):
    version: int
    # A digest of all but its version and health.
    rest: int
    health: PodHealth


class PodRelay(OneToOne):
    """Relays pods to the log."""

    def __init__(self, feed: Feed, clock: Clock) -> None:
        super().__init__(feed, self._project_pod)
        self._clock = clock
        # What was last sent of each pod that is in a gang.
        self._gang_pods: dict[str, _Sent] = {}
        self._scale_ups: set[str] = set()
        self.was_listed = asyncio.Event()

    async def with_heartbeats(self, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
        """Pass the events on, and log now and then that the watch is live, while a gang has pods.

        Only an event proves that. A quiet watch gets a bookmark about once a minute.
        """
        last_ms = 0
        async for event in events:
            now_ms = self._clock.now_ms()
            yield event
            due = abs(now_ms - last_ms) >= _LEAST_MS_BETWEEN_HEARTBEATS
            if due and self._gang_pods and isinstance(event, Change):
                last_ms = now_ms
                await self._feed.send_passed(version_of(event.object), now_ms)

    def begin_listing(self) -> None:
        super().begin_listing()
        self._gang_pods.clear()

    async def end_listing(self, version: int | None) -> None:
        assert version is not None, "pods are always served"
        await self._feed.end_listing(version, self._clock.now_ms())
        self._scale_ups &= self._gang_pods.keys()
        self.was_listed.set()

    async def changed(self, obj: Object, deleted: bool) -> None:
        uid = obj["metadata"]["uid"]
        if deleted or is_finished(obj):
            self._gang_pods.pop(uid, None)
            self._scale_ups.discard(uid)
        # Many a pod finishes and is deleted at once, and its last state says how it ended.
        await super().changed(obj, deleted and not is_finished(obj))

    async def note_scale_up(self, uid: str, coming: bool) -> None:
        """Take an autoscaler's word on whether it adds a node for a pod."""
        if (sent := self._gang_pods.get(uid)) and not sent.health.ready:
            (self._scale_ups.add if coming else self._scale_ups.discard)(uid)
            await self._send_health(uid, sent, sent.version, sent.health)

    def ended_ms(self, obj: Object) -> int:
        if is_finished(obj) and (finished_ms := ended_ms(obj)):
            return finished_ms
        # A watch that resumes shows a deletion late, and the end of the grace period bounds it.
        now_ms = self._clock.now_ms()
        return min(time_ms(obj["metadata"].get("deletionTimestamp")) or now_ms, now_ms)

    def _project_pod(self, pod: Object) -> PodSeen | Gone | None:
        # Only a gang's pods are billed, so nobody needs to know when the others ended.
        if is_finished(pod) and keys.POD_SET not in labels_of(pod):
            return None
        record = project_pod(pod)
        return record.evolve(health=health_of(pod)) if isinstance(record, Gone) else record

    async def _send(self, record: Seen) -> None:
        """A change of health alone takes a record a quarter of the size."""
        if not (isinstance(record, PodSeen) and record.health):
            self._gang_pods.pop(record.uid, None)
            return await super()._send(record)
        uid, rest = record.uid, hash(record.evolve(version=0, health=None).encode())
        if (sent := self._gang_pods.get(uid)) and sent.rest == rest:
            return await self._send_health(uid, sent, record.version, record.health)
        health = self._with_scale_up(uid, record.health)
        self._gang_pods[uid] = _Sent(record.version, rest, health)
        return await super()._send(record.evolve(health=health))

    async def _send_health(self, uid: str, sent: _Sent, version: int, health: PodHealth) -> None:
        health = self._with_scale_up(uid, health)
        self._gang_pods[uid] = _Sent(version, sent.rest, health)
        if health != sent.health:
            source = self._feed.source
            await super()._send(
                PodHealthSeen(source=source, uid=uid, version=version, health=health)
            )

    def _with_scale_up(self, uid: str, health: PodHealth) -> PodHealth:
        if health.ready:
            self._scale_ups.discard(uid)
        return health.evolve(scale_up=uid in self._scale_ups or None)
