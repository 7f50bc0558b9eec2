"""Reading and conditionally writing Kubernetes objects, whatever their kind."""

from datetime import datetime
from typing import Any

import orjson

from gangline_kube.cluster import Cluster, Object, Resource
from gangline_schemas.errors import GanglineError

# What reading raises when an object is not of the shape that its kind promises.
UNREADABLE = (GanglineError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
MAX_LABEL = 63
_MAX_MESSAGE = 400


def describe(error: Exception) -> str:
    """One short line about an UNREADABLE error."""
    text = f"it has no field {error}" if isinstance(error, KeyError) else str(error)
    return " ".join(text.split())[:_MAX_MESSAGE]


def labels_of(obj: Object) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def count_in(marks: dict[str, str], key: str) -> int | None:
    """A counter that we keep in a label or an annotation."""
    text = marks.get(key, "")
    return int(text) if text.isdecimal() and len(text) <= 15 else None


def version_of(obj: Object) -> int:
    return int(obj["metadata"].get("resourceVersion") or 0)


def controller_of(obj: Object) -> Object | None:
    owners = obj["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), None)


def true_conditions(obj: Object) -> dict[str, Object]:
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return {entry["type"]: entry for entry in conditions if entry.get("status") == "True"}


def time_ms(timestamp: str | None) -> int | None:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000) if timestamp else None


def dig(obj: Object, *path: str) -> Any:
    """The value at a path, or None."""
    value: Any = obj
    for key in path:
        if (value := value.get(key)) is None:
            return None
    return value


def section(obj: Object, *path: str) -> Object:
    """The mapping at a path, which is created if need be."""
    for key in path:
        if obj.get(key) is None:
            obj[key] = {}
        obj = obj[key]
    return obj


def draft_of(live: Object) -> Object:
    """A copy whose spec, labels and annotations may be edited and given to `write`."""
    marks = {"labels": dict(labels_of(live)), "annotations": dict(annotations_of(live))}
    spec = orjson.loads(orjson.dumps(live.get("spec") or {}))
    return live | {"metadata": live["metadata"] | marks, "spec": spec}


async def write(
    cluster: Cluster, resource: Resource, live: Object, draft: Object, *, status: bool = False
) -> Object:
    """Turn `live` into `draft` with one patch, unless it has changed since it was read."""
    patch = _difference(live, draft)
    return await patch_unchanged(cluster, resource, live, patch, status=status) if patch else live


async def patch_unchanged(
    cluster: Cluster, resource: Resource, live: Object, patch: Object, *, status: bool = False
) -> Object:
    meta = live["metadata"]
    conditions = {"uid": meta["uid"], "resourceVersion": meta["resourceVersion"]}
    patch = patch | {"metadata": patch.get("metadata", {}) | conditions}
    namespace = meta.get("namespace", "")
    return await cluster.patch(resource, namespace, meta["name"], patch, status=status)


def _difference(old: Object, new: Object) -> Object:
    patch: Object = {key: None for key in old if key not in new}
    for key, value in new.items():
        before = old.get(key)
        if value is before or value == before or (before is None and value == {}):
            continue
        if not (isinstance(value, dict) and isinstance(before, dict)):
            patch[key] = value
        elif inner := _difference(old[key], value):
            patch[key] = inner
    return patch
