"""Dynamic Resource Allocation on the simulated cluster.

A pod's claims are made as it is bound, already allocated, and go when it ends.
"""

import asyncio
from collections.abc import Callable

from gangline_kube.cluster import Object
from gangline_kube.objects import dig
from gangline_kube.resources import CLAIM_TEMPLATES, DEVICE_CLASSES, RESOURCE_CLAIMS
from gangline_scheduler import Allocator
from gangline_schemas.api.policies import to_policy
from gangline_schemas.devices import AllocatedDevice, DeviceDemand
from gangline_sim.store import Store
from gangline_watcher.devices import PROJECTIONS
from gangline_watcher.nodes import project_node
from gangline_workloads.pod_specs import shape_of

Allocated = list[list[AllocatedDevice]]
_NOTHING = DeviceDemand()


class Claims:
    """Allocates devices for the simulated scheduler. It is `on_change` that a pod may now fit."""

    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store, self._on_change, self._allocator = store, on_change, Allocator()
        self._made: dict[str, list[Object]] = {}
        for resource in (DEVICE_CLASSES, CLAIM_TEMPLATES):
            store.observe(resource, self._policy_changed)
        for resource in PROJECTIONS:
            store.observe(resource, self._devices_changed)

    def demand(self, pod: Object) -> DeviceDemand | None:
        """None while its claims cannot be made."""
        if not (pod["spec"].get("resourceClaims") or self._store.all(DEVICE_CLASSES)):
            return _NOTHING
        return self._allocator.demand(pod["metadata"]["namespace"], shape_of(pod["spec"]))

    def allocate(self, node: Object, demand: DeviceDemand) -> Allocated | None:
        if not (demand.claims or demand.extended):
            return []
        return self._allocator.allocate(project_node(node), demand)

    def make(self, pod: Object, claims: Allocated) -> None:
        meta = pod["metadata"]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
        metadata = {"generateName": f"{meta['name']}-", "namespace": meta["namespace"]}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        for devices in claims:
            made = self._store.create(RESOURCE_CLAIMS, {"metadata": metadata})
            status = {"allocation": {"devices": {"results": [*map(_result, devices)]}}}
            self._store.put(made, made | {"status": status})
            self._made.setdefault(meta["uid"], []).append(made["metadata"])

    def release(self, pod: str) -> None:
        for metadata in self._made.pop(pod, ()):
            asyncio.get_running_loop().call_soon(self._delete, metadata)

    def _delete(self, metadata: Object) -> None:
        if claim := self._store.find(RESOURCE_CLAIMS, metadata["namespace"], metadata["name"]):
            self._store.delete(claim)

    def _policy_changed(self, old: Object | None, new: Object | None) -> None:
        policy = to_policy(new or old or {})
        self._allocator.policies.put(policy.kind, policy.name, policy if new else None)
        self._on_change()

    def _devices_changed(self, old: Object | None, new: Object | None) -> None:
        inventory = self._allocator.inventory
        project = next(p for r, p in PROJECTIONS.items() if r.kind == dig(new or old or {}, "kind"))
        if seen := new and project(new):
            inventory.set(seen)
        elif old:
            inventory.drop(old["metadata"]["uid"])
        self._on_change()


def _result(device: AllocatedDevice) -> Object:
    result: Object = {"driver": device.driver, "pool": device.pool, "device": device.device}
    if device.consumed is not None:
        result |= {"shareID": "shared", "consumedCapacity": device.consumed}
    return result
