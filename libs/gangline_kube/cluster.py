"""Kubernetes as the services see it: plain JSON objects, listed, watched and written."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from gangline_schemas.errors import GanglineError

Object = dict[str, Any]
# A dict is a JSON merge patch, and a list is a JSON Patch.
Patch = Object | list[Object]
# An object that outgrows etcd's limit is reported as a 500, though no retry can help.
_TOO_LARGE = ("etcdserver: request is too large", "trying to send message larger than max")


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, as the API server addresses it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def type_meta(self) -> Object:
        return {"apiVersion": self.api_version, "kind": self.kind}


class Page(NamedTuple):
    """One page of a listing."""

    items: list[Object]
    version: int  # The same on every page of one listing.


class Change(NamedTuple):
    """One event of a watch."""

    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: Object


class ClusterError(GanglineError):
    """A request did not succeed."""


class Unreachable(ClusterError):
    """No answer, a 401, a 429 or a 5xx. A write that raised this may have landed."""


class NotFound(ClusterError):
    """The object, or its whole resource, does not exist."""


class Conflict(ClusterError):
    """The object exists already, or a uid or resourceVersion precondition failed."""


class Expired(ClusterError):
    """The version is too old to watch or page from: list again."""


class Refused(ClusterError):
    """The request is invalid or forbidden, so repeating it will not help soon."""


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


class Cluster(Protocol):
    """`namespace` is "" for a cluster-scoped object, and for all namespaces in a listing."""

    def list(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Page]:
        """One consistent listing, as at least one page."""

    def watch(
        self,
        resource: Resource,
        version: int,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change]:
        """Changes after a version. It may end at any time, and the caller resumes it."""

    async def get(self, resource: Resource, namespace: str, name: str) -> Object: ...

    async def create(self, resource: Resource, body: Object) -> Object: ...

    async def patch(
        self, resource: Resource, namespace: str, name: str, patch: Patch, *, status: bool = False
    ) -> Object:
        """A `metadata.resourceVersion` or `metadata.uid` in the patch is a precondition."""

    async def delete(self, resource: Resource, namespace: str, name: str, *, uid: str = "") -> None:
        """Delete gracefully, with dependents collected in the background."""
