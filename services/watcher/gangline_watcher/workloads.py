"""The workloads of each kind that Gangline queues."""

from collections.abc import Callable, Container

from gangline_kube.cluster import Object
from gangline_kube.managed_fields import manager_of
from gangline_kube.objects import (
    annotations_of,
    dig,
    labels_of,
)
from gangline_runtime.clock import Clock
from gangline_schemas import keys
from gangline_schemas.inputs import GangSeen, UnqueuedSeen
from gangline_watcher.feed import Feed, OneToOne
from gangline_watcher.unqueued import unqueued
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.kinds import Kind

_AUDITED = (
    ("annotations", keys.HOLD),
    ("annotations", keys.RELEASE),
    ("labels", keys.PRIORITY_CLASS),
)


def is_managed(obj: Object, declared: Container[str] = ()) -> bool:
    annotations = annotations_of(obj)
    ours = labels_of(obj).get(keys.QUEUE) or keys.STAMP in annotations or keys.USER in annotations
    return bool(ours) and not has_exempt_owner(obj, declared)


class WorkloadRelay(OneToOne):
    """Relays one kind. While the kind is off, only what was held before is a gang."""

    def __init__(
        self,
        feed: Feed,
        kind: Kind,
        clock: Clock,
        amend: Callable[[GangSeen], GangSeen] = lambda seen: seen,
        *,
        on: bool = True,
        declared: Container[str] = (),
    ) -> None:
        super().__init__(feed, self._project_workload)
        self._kind, self._clock, self._amend, self._on = kind, clock, amend, on
        self._declared = declared

    def _project_workload(self, obj: Object) -> GangSeen | UnqueuedSeen | None:
        if not is_managed(obj, self._declared):
            return None
        seen = self._kind.project(obj)
        if managers := _managers(obj):
            seen = seen.evolve(managers=managers)
        was_held = seen.status.stamp or (seen.status.suspended and seen.spec.user)
        if self._on or was_held:
            return self._amend(seen)
        idle = seen.status.suspended or seen.status.outcome
        return None if idle else unqueued(seen.source, seen.ref.kind, obj)

    def ended_ms(self, obj: Object) -> int:
        return self._clock.now_ms()


def _managers(obj: Object) -> dict[str, str]:
    present = (mark for mark in _AUDITED if dig(obj, "metadata", *mark))
    return {mark[1]: name for mark in present if (name := manager_of(obj, "metadata", *mark))}
