"""Which attributes of devices the gangs' claims read, known as soon as they are observed.

A new one has every node's devices worked out again. That can be done in pieces only if it is known
before the step decides.
"""

from gangline_scheduler.capacity.devices.asks import ask_of, names_read
from gangline_scheduler.capacity.devices.inventory import Inventory
from gangline_scheduler.state.cache import Cache
from gangline_schemas.devices import DeviceDemand
from gangline_schemas.inputs import GangSeen, PolicySeen, Seen
from gangline_schemas.policy import ClaimTemplate, DeviceClass


class AttributesRead:
    """Tells the inventory what the classes read, and the templates that some gang has named."""

    def __init__(self, cache: Cache, inventory: Inventory) -> None:
        self._cache, self._inventory = cache, inventory
        # Only these templates count, since any other may read what tells all nodes apart.
        self._named: set[str] = set()

    def notice(self, old: Seen | None, new: Seen | None) -> None:
        if isinstance(new, GangSeen):
            for pod_set in new.spec.pod_sets:
                for name in pod_set.shape.claims or ():
                    self._name(f"{new.ref.namespace}/{name}")
        elif isinstance(new, PolicySeen):
            self._learn(new)
        elif isinstance(old, PolicySeen) and isinstance(old.policy, ClaimTemplate):
            self._named.discard(old.uid)

    def _name(self, template: str) -> None:
        if template not in self._named:
            self._named.add(template)
            if seen := self._cache.policies.get(("ResourceClaimTemplate", template)):
                self._learn(seen)

    def _learn(self, seen: PolicySeen) -> None:
        if isinstance(seen.policy, DeviceClass):
            self._inventory.learn(names_read(seen.policy.selectors))
        elif isinstance(seen.policy, ClaimTemplate) and seen.uid in self._named:
            self._inventory.learn(ask_of(DeviceDemand(claims=(seen.policy.claim,))).reads)
