"""Workloads of each kind, and the `spec.active` switch on their Workload objects."""

from collections.abc import Callable

from gangline_kube.cluster import Object
from gangline_kube.managed_fields import manager_of
from gangline_kube.objects import annotations_of, count_in, dig, labels_of, version_of
from gangline_runtime.clock import Clock
from gangline_schemas import keys
from gangline_schemas.inputs import GangSeen, SpecActiveSeen
from gangline_watcher.feed import Feed, OneToOne
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.kinds import Kind

SPEC_ACTIVE_SOURCE = "Workload"
_AUDITED = (
    ("annotations", keys.HOLD),
    ("annotations", keys.RELEASE),
    ("labels", keys.PRIORITY_CLASS),
)


def is_managed(obj: Object) -> bool:
    annotations = annotations_of(obj)
    ours = labels_of(obj).get(keys.QUEUE) or keys.STAMP in annotations or keys.USER in annotations
    return bool(ours) and not has_exempt_owner(obj)


class WorkloadRelay(OneToOne):
    """Relays one kind. While the kind is off, it relays only what was held before."""

    def __init__(
        self,
        feed: Feed,
        kind: Kind,
        clock: Clock,
        amend: Callable[[GangSeen], GangSeen] = lambda seen: seen,
        *,
        on: bool = True,
    ) -> None:
        super().__init__(feed, self._project_workload)
        self._kind, self._clock, self._amend, self._on = kind, clock, amend, on

    def _project_workload(self, obj: Object) -> GangSeen | None:
        if not is_managed(obj):
            return None
        seen = self._kind.project(obj)
        if managers := _managers(obj):
            seen = seen.evolve(managers=managers)
        was_held = seen.status.stamp or (seen.status.suspended and seen.spec.user)
        return self._amend(seen) if self._on or was_held else None

    def ended_ms(self, obj: Object) -> int:
        return self._clock.now_ms()


def _managers(obj: Object) -> dict[str, str]:
    present = (mark for mark in _AUDITED if dig(obj, "metadata", *mark))
    return {mark[1]: name for mark in present if (name := manager_of(obj, "metadata", *mark))}


def spec_active_relay(feed: Feed) -> OneToOne:
    return OneToOne(feed, _project_spec_active, key=_gang_of)


def _gang_of(workload: Object) -> str:
    return labels_of(workload).get(keys.JOB_UID, "")


def _project_spec_active(workload: Object) -> SpecActiveSeen | None:
    active = dig(workload, "spec", "active") is not False
    deactivation = count_in(annotations_of(workload), keys.DEACTIVATION)
    if not _gang_of(workload) or (active and deactivation is None):
        return None
    return SpecActiveSeen(
        source=SPEC_ACTIVE_SOURCE,
        uid=_gang_of(workload),
        version=version_of(workload),
        namespace=workload["metadata"]["namespace"],
        active=active,
        deactivation=deactivation,
        manager=manager_of(workload, "spec", "active"),
    )
