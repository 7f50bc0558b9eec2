"""Pods, with the times that bills rest on: when each ended, and until when they were watched."""

from collections.abc import AsyncIterator

from gangline_kube.cluster import Change, Object
from gangline_kube.objects import labels_of, time_ms, version_of
from gangline_runtime.clock import Clock
from gangline_schemas import keys
from gangline_schemas.inputs import Gone, PodSeen
from gangline_watcher.feed import Event, Feed, OneToOne
from gangline_workloads.pods import ended_ms, is_finished, project_pod

_LEAST_MS_BETWEEN_HEARTBEATS = 10_000


class PodRelay(OneToOne):
    """Relays pods to the log."""

    def __init__(self, feed: Feed, clock: Clock) -> None:
        super().__init__(feed, self._project_pod)
        self._clock = clock
        self._gang_pods: set[str] = set()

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

    async def changed(self, obj: Object, deleted: bool) -> None:
        self._gang_pods.discard(obj["metadata"]["uid"])
        await super().changed(obj, deleted)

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
        if isinstance(record, PodSeen) and record.member:
            self._gang_pods.add(record.uid)
        return record
