"""Workloads that name a queue while their kind is off, and so run outside any quota."""

from gangline_kube.cluster import Object
from gangline_kube.objects import controller_of, dig, labels_of, version_of
from gangline_schemas import keys
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import UnqueuedSeen
from gangline_schemas.kinds import KindInfo


def unqueued(source: str, kind: str, obj: Object) -> UnqueuedSeen | None:
    meta = obj["metadata"]
    if not labels_of(obj).get(keys.QUEUE):
        return None
    ref = Ref(kind=kind, namespace=meta["namespace"], name=meta["name"])
    return UnqueuedSeen(source=source, uid=meta["uid"], version=version_of(obj), ref=ref)


def unqueued_carrier(kind: KindInfo, obj: Object) -> UnqueuedSeen | None:
    """With the label in its template too, it is its pods that are queued or reported."""
    carried = labels_of(dig(obj, *kind.templates[-1]) or {}).get(keys.QUEUE)
    idle = dig(obj, "spec", "replicas") == 0
    return None if carried or idle or controller_of(obj) else unqueued(kind.kind, kind.kind, obj)
