"""Giving up Gangline's claim to fields, so that a server-side apply does not conflict with it."""

from collections.abc import Sequence

import structlog

from gangline_kube.cluster import Cluster, Object, Refused, Resource
from gangline_kube.objects import dig
from gangline_schemas.keys import FIELD_MANAGER

log = structlog.get_logger()

_TRIES = 3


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
