"""The GPUs that DRA's drivers publish, and those that claims of no gang hold.

Kubernetes does not say which devices are GPUs, so their classes' names do. A device is counted
once however many classes select it, as its pool changes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gangline_ledger.policies import Policies
from gangline_ledger.usage.hours import is_gpu
from gangline_scheduler.capacity.devices.asks import names_read, selected
from gangline_scheduler.capacity.devices.inventory import Inventory, PoolKey, pools_of
from gangline_scheduler.capacity.devices.layouts import PoolShape
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.pieces import Costs, at_once
from gangline_scheduler.queues.claims import can_evaluate
from gangline_scheduler.state.cache import Cache
from gangline_schemas.devices import DeviceClassMapping
from gangline_schemas.inputs import NodeSeen, PodSeen, ResourceClaimSeen, ResourceSliceSeen, Seen
from gangline_schemas.policy import DeviceClass
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX

# The classes that select a device, by their places among all.
Selecting = tuple[int, ...]


class Counts(NamedTuple):
    """Devices by the classes that select them."""

    installed: Counter[Selecting]
    outside: Counter[Selecting]


class ClaimableGpus:
    """Totals that follow each change of a slice or a claim, or of its node or pod."""

    def __init__(self, cache: Cache, inventory: Inventory, policies: Policies) -> None:
        self._cache, self._inventory, self._policies = cache, inventory, policies
        self._classes: list[DeviceClass] = []
        self._mappings: Sequence[DeviceClassMapping] = ()
        self._by_pool: dict[PoolKey, Counts] = {}
        self._totals = Counts(Counter(), Counter())
        self._stale: set[PoolKey] = set()
        self._changed = False

    def notice(self, seen: Seen | None) -> None:
        if not self._classes:
            return
        match seen:
            case ResourceSliceSeen():
                self._stale.add((seen.driver, seen.pool))
            case ResourceClaimSeen():
                self._stale.update(pools_of(seen))
            case PodSeen():
                for claim in self._inventory.claims_of(seen.uid):
                    self._stale.update(pools_of(claim))
            case NodeSeen():
                self._stale.update(self._inventory.pools_on(seen.name))

    def follow_policy(self) -> None:
        self._mappings = self._policies.settings.device_class_mappings or ()
        classes = [each for each in self._policies.all(DeviceClass) if can_evaluate(each)]
        classes = classes if any(map(_has_gpus, classes)) else []
        if classes != self._classes:
            self._classes, self._stale = classes, {*self._by_pool, *self._inventory.pool_keys()}

    def refresh(self) -> bool:
        """Returns whether the totals may have changed."""
        at_once(self.count_stale())
        changed, self._changed = self._changed, False
        return changed

    def count_stale(self) -> Costs:
        if not self._stale:
            return
        selectors = tuple(each.selectors for each in self._classes)
        self._inventory.learn(names_read(text for each in selectors for text in each))
        while self._stale:
            key = self._stale.pop()
            old, new = self._by_pool.pop(key, None), self._count(key, selectors)
            if new:
                self._by_pool[key] = new
            if old != new:
                self._changed = True
                for total, counts in zip(self._totals, old or (), strict=False):
                    total.subtract(counts)
                for total, counts in zip(self._totals, new or (), strict=False):
                    total.update(counts)
            yield 100

    def totals(self) -> Iterator[Counter[str]]:
        """Those installed, and then those held outside any queue, by resource."""
        for counts in self._totals:
            named = Counter[str]()
            for selecting, count in (+counts).items():
                if name := self._name(selecting):
                    named[name] += count
            yield named

    def aliases(self) -> dict[str, str]:
        """The other names that quota may have for these GPUs, each with the one to show."""
        found: dict[str, str] = {}
        for place, each in enumerate(self._classes):
            names = {self._name(some) for some in +self._totals.installed if place in some}
            if not names and _has_gpus(each):
                names = {_resource(each)}
            if len(names) == 1 and (name := names.pop()):
                own = each.name, each.extended_resource, DEVICE_CLASS_PREFIX + each.name
                mapped = (m.name for m in self._mappings_of(each) if not m.sources)
                _join(found, [*mapped, name, *filter(None, own)])
        return {alias: name for alias, name in sorted(found.items()) if alias != name}

    def _name(self, selecting: Selecting) -> str | None:
        """None for a device that is no GPU, or that is billed by size and so not by the hour."""
        classes = [self._classes[place] for place in selecting]
        if any(mapping.sources for each in classes for mapping in self._mappings_of(each)):
            return None
        first = min(filter(_has_gpus, classes), key=lambda c: not c.extended_resource, default=None)
        return _resource(first) if first else None

    def _mappings_of(self, of_class: DeviceClass) -> list[DeviceClassMapping]:
        return [mapping for mapping in self._mappings if of_class.name in mapping.classes]

    def _count(self, key: PoolKey, selectors: tuple[tuple[str, ...], ...]) -> Counts | None:
        pool = self._inventory.pool(key) if selectors else None
        if pool is None or (pool.node and pool.node not in self._cache.nodes):
            return None
        selecting, installed = _selecting(pool.shape, selectors)
        held = self._inventory.allocations(pool)
        slots = {slot for claim, _, slot in held if self._is_outside(claim)}
        return Counts(installed, Counter(selecting[slot] for slot in slots))

    def _is_outside(self, claim: ResourceClaimSeen) -> bool:
        """A pod that asks for its GPUs as an extended resource is counted by that request."""
        if claim.pod is None:
            return True
        pod = self._cache.pods.get(claim.pod)
        if pod is None or pod.member:
            return False
        return bool(pod.shape.claims) or not any(map(is_gpu, pod_total(pod.shape)))


@lru_cache(maxsize=256)
def _selecting(
    shape: PoolShape, selectors: tuple[tuple[str, ...], ...]
) -> tuple[list[Selecting], Counter[Selecting]]:
    by_slot = [
        tuple(place for place, each in enumerate(selectors) if selected(each, unit) is True)
        for unit in shape.units
    ]
    return by_slot, Counter(by_slot)


def _has_gpus(of_class: DeviceClass) -> bool:
    return of_class.name.partition(".")[0] == "gpu" or is_gpu(of_class.extended_resource or "")


def _resource(of_class: DeviceClass) -> str:
    return of_class.extended_resource or of_class.name


def _join(shown_as: dict[str, str], names: list[str]) -> None:
    """Makes these names one, and with them all that any of them stood for already."""
    joined = [shown_as.get(name, name) for name in names]
    members = [*names, *(name for name, shown in shown_as.items() if shown in joined)]
    shown_as.update(dict.fromkeys(members, joined[0]))
