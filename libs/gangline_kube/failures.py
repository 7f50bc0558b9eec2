"""What the API server's refusals and errors mean to a caller."""

import orjson

from gangline_kube.cluster import (
    ClusterError,
    Conflict,
    Expired,
    NotFound,
    Object,
    Refused,
    Unreachable,
)

# An object that outgrows etcd's limit is reported as a 500, though no retry can help.
_TOO_LARGE = ("etcdserver: request is too large", "trying to send message larger than max")


def parse_status(body: bytes) -> Object:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:  # A proxy's page, or the server's plain-text 404.
        status = None
    if isinstance(status, dict):
        return status
    return {"message": " ".join(body[:200].decode(errors="replace").split())}


def failure(server: str, code: int, status: Object) -> ClusterError:
    message = status.get("message") or f"HTTP {code}"
    causes = (status.get("details") or {}).get("causes") or []
    if code == 404:
        return NotFound(message)
    # A wrong uid in a patch is reported as an edit of an immutable field.
    if code == 409 or (code == 422 and any(c.get("field") == "metadata.uid" for c in causes)):
        return Conflict(message)
    if code == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in causes):
        return Expired(message)
    if code == 401:  # A refusal would be held against the gang that we were writing.
        return Unreachable(f"The API server at {server} rejected our credentials: {message}")
    if code in (408, 429) or (code >= 500 and not any(text in message for text in _TOO_LARGE)):
        return Unreachable(f"The API server at {server} answered {code}: {message}")
    return Refused(message)
