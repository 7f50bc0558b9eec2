"""Who wrote an object's fields, and giving up Gangline's claim to those that an apply sets."""

from collections.abc import Sequence

import structlog

from gangline_kube.cluster import Cluster, Object, Refused, Resource
from gangline_kube.objects import dig
from gangline_schemas.keys import FIELD_MANAGER

log = structlog.get_logger()

_TRIES = 3
_NAMED = 3


def manager_of(obj: Object, *path: str) -> str | None:
    """The field manager that set a field. Several own it if they applied the same value."""
    fields = [f"f:{field}" for field in path]
    return _names([e for e in _writes(obj) if dig(e, "fieldsV1", *fields) is not None])


def latest_write(obj: Object) -> tuple[str | None, str] | None:
    """Its field manager and its time, which is in whole seconds."""
    entries = _writes(obj)
    time = max((entry.get("time") or "" for entry in entries), default="")
    return (
        (_names([entry for entry in entries if entry.get("time") == time]), time) if time else None
    )


def _writes(obj: Object) -> list[Object]:
    entries = obj["metadata"].get("managedFields") or ()
    return [entry for entry in entries if not entry.get("subresource")]


def _names(entries: list[Object]) -> str | None:
    names = {entry["manager"] for entry in entries if entry.get("manager")}
    return " or ".join(sorted(names)[:_NAMED]) or None


async def disown(
    cluster: Cluster, resource: Resource, live: Object, paths: Sequence[tuple[str, ...]]
) -> Object:
    """The object afterwards. Only one that has been applied on the server is written.

    The API server gives a writer each field that it changes, so this takes a write of its own.
    """
    meta, refusal = live["metadata"], None
    for _ in range(_TRIES):
        if not (patch := _removals(live, paths)):
            return live
        try:
            return await cluster.patch(resource, meta["namespace"], meta["name"], patch)
        except Refused as error:  # Another write has reordered the entries.
            refusal = error
            fresh = await cluster.get(resource, meta["namespace"], meta["name"])
            if fresh["metadata"]["uid"] != meta["uid"]:
                return live
            live = fresh
    log.warning("a server-side apply may conflict", name=meta["name"], error=str(refusal))
    return live


def _removals(live: Object, paths: Sequence[tuple[str, ...]]) -> list[Object]:
    entries = live["metadata"].get("managedFields") or ()
    if not any(entry.get("operation") == "Apply" for entry in entries):
        return []
    patch: list[Object] = []
    for index, entry in enumerate(entries):
        at = f"/metadata/managedFields/{index}"
        for path in paths if entry.get("manager") == FIELD_MANAGER else ():
            fields = ("fieldsV1", *(f"f:{field}" for field in path))
            if dig(entry, *fields) is not None:
                patch.append({"op": "test", "path": f"{at}/manager", "value": FIELD_MANAGER})
                patch.append({"op": "remove", "path": "/".join((at, *fields))})
    same = {"op": "test", "path": "/metadata/uid", "value": live["metadata"]["uid"]}
    return [same, *patch] if patch else []
