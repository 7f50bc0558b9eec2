"""What Gangline needs from a kind of workload."""

from hashlib import sha1
from typing import Protocol

from gangline_kube.cluster import Cluster, Object, Resource
from gangline_schemas.gangs import Grant, Ref
from gangline_schemas.inputs import GangSeen
from gangline_schemas.kinds import POD_CARRIERS, REGISTRY, KindInfo

_MAX_NAME_PREFIX = 247
_GROUPS = {held.kind: held.group for held in (*REGISTRY, *POD_CARRIERS)}


class Kind(Protocol):
    """The caller compares stamps and decides whether to write.

    Every write is conditional on the uid and resourceVersion of `live`, and a ClusterError is
    passed on.
    """

    name: str
    # Kueue's name for the kind in `integrations.frameworks`.
    framework: str
    resource: Resource

    async def read(self, cluster: Cluster, ref: Ref) -> Object | None: ...

    def project(self, live: Object) -> GangSeen:
        """The spec is the submitter's, started or not. What cannot be read is inadmissible."""

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        """Safe to repeat while the attempt runs."""

    async def stop(self, cluster: Cluster, live: Object, attempt: int) -> None:
        """Do whatever remains of the stop, which may be nothing."""

    def templates(self, live: Object) -> dict[str, Object]:
        """The pod template of each pod set, as it was submitted."""

    def owners(self, live: Object) -> list[Object]:
        """The owner references for the gang's Workload."""


def workload_name(ref: Ref, uid: str, growths: int = 0) -> str:
    """The name that Kueue gives the gang's Workload. Each growth has a Workload of its own."""
    if ref.kind in ("PodGroup", "Workload"):
        return ref.name
    identity = "\n".join((ref.kind, _GROUPS.get(ref.kind, ""), ref.name, uid))
    identity += f"\n{growths}" if growths else ""
    digest = sha1(identity.encode(), usedforsecurity=False).hexdigest()
    # A name may not have a dash after a dot, which is where a long one may have been cut.
    prefix = f"{ref.kind.lower()}-{ref.name}"[:_MAX_NAME_PREFIX].rstrip(".")
    return f"{prefix}-{digest[:5]}"


def owner_reference(resource: Resource, live: Object, *, controller: bool) -> Object:
    meta = live["metadata"]
    return resource.type_meta | {"name": meta["name"], "uid": meta["uid"], "controller": controller}


def resource_of(info: KindInfo) -> Resource:
    return Resource(info.api_version, info.kind, info.plural)
