"""Kubernetes as the services see it: plain JSON objects, listed, watched and written."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from gangline_schemas.errors import GanglineError

Object = dict[str, Any]
# A dict is a JSON merge patch, and a list is a JSON Patch.
Patch = Object | list[Object]


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, as the API server addresses it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True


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
