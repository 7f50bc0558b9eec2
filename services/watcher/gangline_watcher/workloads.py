"""Workloads of each kind, their pods, and the `spec.active` switch on their Workload objects."""

from gangline_kube.cluster import Object
from gangline_kube.hold.kinds import has_exempt_owner
from gangline_kube.kinds import Kind
from gangline_kube.objects import annotations_of, count_in, dig, labels_of, version_of
from gangline_kube.pods import ended_ms, is_finished, project_pod
from gangline_schemas import keys
from gangline_schemas.inputs import GangSeen, Gone, PodSeen, SwitchSeen
from gangline_watcher.feed import Feed, OneToOne

SWITCH_SOURCE = "Workload"


def is_managed(obj: Object) -> bool:
    annotations = annotations_of(obj)
    ours = labels_of(obj).get(keys.QUEUE) or keys.STAMP in annotations or keys.USER in annotations
    return bool(ours) and not has_exempt_owner(obj)


def workload_relay(feed: Feed, kind: Kind) -> OneToOne:
    def project(obj: Object) -> GangSeen | None:
        return kind.project(obj) if is_managed(obj) else None

    return OneToOne(feed, project)


class PodRelay(OneToOne):
    def __init__(self, feed: Feed) -> None:
        super().__init__(feed, _project_pod)

    def ended_ms(self, obj: Object) -> int | None:
        return ended_ms(obj) if is_finished(obj) else None


def _project_pod(pod: Object) -> PodSeen | Gone | None:
    # Only a gang's pods are billed, so nobody needs to know when the others ended.
    return None if is_finished(pod) and keys.POD_SET not in labels_of(pod) else project_pod(pod)


def switch_relay(feed: Feed) -> OneToOne:
    return OneToOne(feed, _project_switch, key=_gang_of)


def _gang_of(workload: Object) -> str:
    return labels_of(workload).get(keys.JOB_UID, "")


def _project_switch(workload: Object) -> SwitchSeen | None:
    active = dig(workload, "spec", "active") is not False
    deactivation = count_in(annotations_of(workload), keys.DEACTIVATION)
    if not _gang_of(workload) or (active and deactivation is None):
        return None
    return SwitchSeen(
        source=SWITCH_SOURCE,
        uid=_gang_of(workload),
        version=version_of(workload),
        namespace=workload["metadata"]["namespace"],
        active=active,
        deactivation=deactivation,
    )
