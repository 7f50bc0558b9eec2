"""The hold, played by its own mutations. Its refusals are in CEL, which only a real server runs."""

from gangline_kube.cluster import Object
from gangline_kube.resources import LOCAL_QUEUES, NAMESPACES
from gangline_schemas.matching import selects
from gangline_schemas.policy import Settings
from gangline_sim.objects import copied
from gangline_sim.store import Store
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.hold.mutation import mutate
from gangline_workloads.hold.scopes import DEFAULT_QUEUE, NOT_SYSTEM, SCOPES, HoldSettings

USER = "simulator"


def held(store: Store, settings: Settings, old: Object | None, new: Object) -> Object:
    """A user's create or update, as it is stored."""
    namespace = new["metadata"].get("namespace")
    if namespace is None or has_exempt_owner(old or new, creating=old is None):
        return new
    has_default = (namespace, DEFAULT_QUEUE) in store.tables[LOCAL_QUEUES.kind].objects
    hold = HoldSettings.of(settings, [namespace] if has_default else [])
    namespace_labels = store.get(NAMESPACES, "", namespace)["metadata"]["labels"]
    for scope in SCOPES:
        kind = next((kind for kind in scope.kinds_on(hold) if kind.kind == new["kind"]), None)
        if (
            kind is not None
            and ("CREATE" if old is None else "UPDATE") in scope.operations
            and selects(scope.labels, new["metadata"].get("labels") or {})
            and (namespaces := scope.namespaces(hold)) is not None
            and selects((*namespaces, *NOT_SYSTEM), namespace_labels)
        ):
            new = copied(new)
            mutate(scope, kind, new, old, USER)
    return new
