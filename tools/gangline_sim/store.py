"""The API server's state and rules, with no waiting. `MemoryCluster` is the way in for services.

A stored object is never changed, only replaced, so readers share it and must not change it.
Objects are kept by kind, which makes every version of an API one store.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from hashlib import blake2s
from typing import NamedTuple
from uuid import UUID

from gangline_kube.cluster import Conflict, NotFound, Object, Patch, Refused, Resource
from gangline_kube.resources import NAMESPACES
from gangline_ledger.wording import timestamp
from gangline_runtime.clock import Clock
from gangline_sim.api_rules import check_update, job_spec_with_defaults, with_defaults
from gangline_sim.objects import copied, merged, patched

Key = tuple[str, str]  # Namespace and name.
# Both are called with the old object (None for a create) and the new (None for a deletion).
Observer = Callable[[Object | None, Object | None], None]
Review = Callable[[Object | None, Object], Object]

_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


class Write(NamedTuple):
    """One change of an object, which watches replay."""

    version: int
    old: Object | None
    new: Object | None


class Table:
    """One kind's objects, and their latest writes."""

    def __init__(self) -> None:
        self.objects: dict[Key, Object] = {}
        self.history: deque[Write] = deque()
        # A watch from an older version than this has missed something.
        self.forgotten = 0
        self.observers: list[Observer] = []


def key_of(item: Object) -> Key:
    metadata = item["metadata"]
    return metadata.get("namespace", ""), metadata["name"]


class Store:
    """The objects of a simulated cluster."""

    def __init__(self, clock: Clock, *, history: int = 10_000) -> None:
        self.clock = clock
        self.version = 1
        # Kinds that answer 404, as one does whose CRD is not installed.
        self.unserved: set[str] = set()
        self.tables: defaultdict[str, Table] = defaultdict(Table)
        self._history = history
        self._dependents: dict[str, dict[tuple[str, Key], None]] = {}

    def observe(self, resource: Resource, observer: Observer) -> None:
        """Called during each write, so it must put off any write of its own."""
        self.tables[resource.kind].observers.append(observer)

    def table(self, resource: Resource) -> Table:
        if resource.kind in self.unserved:
            raise NotFound(f"The server does not serve {resource.plural}.")
        return self.tables[resource.kind]

    def all(self, resource: Resource) -> list[Object]:
        return list(self.table(resource).objects.values())

    def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return self.table(resource).objects.get((namespace, name))

    def get(self, resource: Resource, namespace: str, name: str) -> Object:
        if (item := self.find(resource, namespace, name)) is None:
            raise NotFound(f'{resource.plural} "{name}" not found')
        return item

    def create(self, resource: Resource, body: Object, review: Review | None = None) -> Object:
        item = merged({"apiVersion": resource.api_version, "kind": resource.kind}, copied(body))
        metadata = item.setdefault("metadata", {})
        uid = UUID(bytes=blake2s(b"%d" % self.version, digest_size=16).digest(), version=4)
        if "name" not in metadata:
            metadata["name"] = self._generated_name(resource, metadata, uid.int)
        if not resource.namespaced:
            metadata.pop("namespace", None)
        elif not self.find(NAMESPACES, "", metadata.setdefault("namespace", "default")):
            raise NotFound(f'namespaces "{metadata["namespace"]}" not found')
        if key_of(item) in self.table(resource).objects:
            raise Conflict(f'{resource.plural} "{metadata["name"]}" already exists')
        created = timestamp(self.clock.now_ms())
        metadata.update(uid=str(uid), creationTimestamp=created, generation=1)
        item = with_defaults(item)
        return self.put(None, review(None, item) if review else item)

    def patch(
        self, old: Object, patch: Patch, *, status: bool = False, review: Review | None = None
    ) -> Object:
        new = patched(old, patch)
        for field in ("uid", "resourceVersion"):
            if new["metadata"].get(field, old["metadata"][field]) != old["metadata"][field]:
                raise Conflict(f'{old["kind"]} "{key_of(old)[1]}" has another {field} by now')
        if status:
            return self.put(old, old | {"status": new.get("status", {})})
        new.pop("status", None)
        new |= {key: old[key] for key in ("apiVersion", "status") if key in old}
        identity = {key: value for key, value in old["metadata"].items() if key in _IDENTITY}
        new["metadata"] = new["metadata"] | identity
        if old["kind"] == "Job":
            new["spec"] = job_spec_with_defaults(new["spec"])
        new = review(old, new) if review else new
        if new.get("spec") != old.get("spec"):
            check_update(old, new)
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        new = self.put(old, new)
        if new["metadata"].get("deletionGracePeriodSeconds") == 0:
            self.delete(new, grace_s=0)
        return new

    def delete(self, item: Object, *, grace_s: int | None = None, orphan: bool = False) -> None:
        metadata = item["metadata"]
        if grace_s is None:
            if "deletionTimestamp" in metadata:
                return
            grace_s = _grace_s(item)
        if grace_s or metadata.get("finalizers"):
            due = timestamp(self.clock.now_ms() + grace_s * 1000)
            marks = {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace_s}
            if metadata.get("deletionGracePeriodSeconds") != grace_s:
                self.put(item, merged(item, {"metadata": marks}))
            return
        dependents = list(self._dependents.get(metadata["uid"], ()))
        if not orphan:
            self._write(item, None)
        for kind, key in dependents:
            if dependent := self.tables[kind].objects.get(key):
                self._disown(dependent, metadata["uid"], orphan)
        if orphan:
            self._write(item, None)

    def put(self, old: Object | None, new: Object) -> Object:
        """Store an object unchecked. As in Kubernetes, a write that changes nothing is none."""
        if old is not None and new == old:
            return old
        new = new | {"metadata": new["metadata"] | {"resourceVersion": str(self.version + 1)}}
        self._write(old, new)
        return new

    def _generated_name(self, resource: Resource, metadata: Object, seed: int) -> str:
        if "generateName" not in metadata:
            raise Refused(f"A {resource.kind} needs metadata.name or metadata.generateName.")
        while True:
            name = f"{metadata['generateName'][:58]}{seed % 16**5:05x}"
            if self.find(resource, metadata.get("namespace", "default"), name) is None:
                return name
            seed += 1

    def _disown(self, dependent: Object, owner: str, orphan: bool) -> None:
        others = [r for r in dependent["metadata"]["ownerReferences"] if r["uid"] != owner]
        if orphan or others:
            owners = {"metadata": {"ownerReferences": others or None}}
            self.put(dependent, merged(dependent, owners))
        else:
            self.delete(dependent)

    def _write(self, old: Object | None, new: Object | None) -> None:
        item = new or old
        assert item is not None
        kind, key = item["kind"], key_of(item)
        table = self.tables[kind]
        self.version += 1
        if new is None:
            del table.objects[key]
        else:
            table.objects[key] = new
        for owner in _owners(old) - _owners(new):
            del self._dependents[owner][kind, key]
            if not self._dependents[owner]:
                del self._dependents[owner]
        for owner in _owners(new):
            self._dependents.setdefault(owner, {})[kind, key] = None
        table.history.append(Write(self.version, old, new))
        if len(table.history) > self._history:
            table.forgotten = table.history.popleft().version
        for observer in table.observers:
            observer(old, new)


def _owners(item: Object | None) -> set[str]:
    references = item["metadata"].get("ownerReferences") if item else None
    return {reference["uid"] for reference in references or ()}


def _grace_s(item: Object) -> int:
    """Only a pod with a kubelet to stop it is given time."""
    if item["kind"] != "Pod" or not item["spec"].get("nodeName"):
        return 0
    finished = item["status"]["phase"] in ("Succeeded", "Failed")
    return 0 if finished else int(item["spec"]["terminationGracePeriodSeconds"])
