"""The stamp and the grant that a start or a stop leaves on a workload."""

import re
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, labels_of
from gangline_schemas import keys
from gangline_schemas.gangs import MAX_PODS, Grant, Stamp
from gangline_schemas.quantities import MAX_AMOUNT
from gangline_schemas.topics import MAX_RECORD_BYTES

_STAMP = re.compile(r"([^/]+)/([0-9]{1,15})/(start|stop)")
# Anyone can stamp an object that has no queue, and must not be able to use its attempts up.
_MAX_UNGUARDED_ATTEMPT = 1_000_000
_MAX_GRANT_BYTES = MAX_RECORD_BYTES // 2


def stamp_text(uid: str, attempt: int, phase: str) -> str:
    return f"{uid}/{attempt}/{phase}"


def read_stamp(obj: Object) -> Stamp | None:
    """A stamp with another object's uid was copied, and counts for nothing."""
    match = _STAMP.fullmatch(annotations_of(obj).get(keys.STAMP, ""))
    if match is None or match[1] != obj["metadata"].get("uid"):
        return None
    if int(match[2]) > _MAX_UNGUARDED_ATTEMPT and not guarded(obj, keys.STAMP):
        return None
    return Stamp(attempt=int(match[2]), phase="start" if match[3] == "start" else "stop")


def grant_text(grant: Grant) -> str:
    """Node lists are left out: they can outgrow an annotation, and the pods tell them."""
    slices = tuple(
        piece.model_copy(update={"placement": piece.placement.model_copy(update={"nodes": {}})})
        if piece.placement
        else piece
        for piece in grant.slices
    )
    return grant.model_copy(update={"slices": slices}).model_dump_json(exclude_defaults=True)


def guarded(obj: Object, key: str) -> str:
    """An annotation of ours. The hold guards only what has a queue, so any other is a user's."""
    return annotations_of(obj).get(key, "") if labels_of(obj).get(keys.QUEUE) else ""


def read_marks(obj: Object) -> dict[str, Any]:
    """The fields of a GangStatus that come from annotations, whatever the kind."""
    annotations, stamp = annotations_of(obj), read_stamp(obj)
    return {
        "stamp": stamp,
        "copied": stamp is None and (keys.STAMP in annotations or keys.UNDO in annotations),
        "grant": _grant(guarded(obj, keys.GRANT)) if stamp else None,
        "held": annotations.get(keys.HOLD, "false").lower() not in ("", "false"),
        "release": annotations[keys.RELEASE][:64] if keys.RELEASE in annotations else None,
    }


@lru_cache(maxsize=256)
def _grant(text: str) -> Grant | None:
    """Without one that we could have written, adoption works a grant out from the pods."""
    try:
        grant = Grant.model_validate_json(text)
    except ValidationError:
        return None
    sound = all(
        0 <= piece.count <= MAX_PODS
        and all(0 <= amount <= MAX_AMOUNT for amount in piece.amounts.values())
        for piece in grant.slices
    )
    return grant if sound and len(grant.encode()) <= _MAX_GRANT_BYTES else None
