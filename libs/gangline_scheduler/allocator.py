"""Gives pods their devices as kube-scheduler does, for a cluster that has none."""

from gangline_ledger.policies import Policies
from gangline_scheduler.capacity.devices.asks import ask_of
from gangline_scheduler.capacity.devices.inventory import Inventory
from gangline_scheduler.capacity.devices.search import allocate
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.queues.claims import ClaimReader
from gangline_schemas.devices import AllocatedDevice, DeviceDemand
from gangline_schemas.gangs import PodShape
from gangline_schemas.inputs import NodeSeen


class Allocator:
    """Its owner keeps `policies` and `inventory` up to date."""

    def __init__(self) -> None:
        self.policies = Policies()
        self.inventory = Inventory()

    def demand(self, namespace: str, pod: PodShape) -> DeviceDemand | None:
        """None if its claims cannot be made."""
        reader = ClaimReader(self.policies, self.inventory, None)
        demand = reader.read(namespace, pod.claims or (), pod_total(pod))
        return None if reader.problem else demand or DeviceDemand()

    def allocate(self, node: NodeSeen, demand: DeviceDemand) -> list[list[AllocatedDevice]] | None:
        """The devices of each claim on this node, if it has them."""
        ask = ask_of(demand).on(node.allocatable)
        self.inventory.learn(ask.reads)
        pools, layout = self.inventory.reached_by(node)
        used = tuple(n for pool in pools for n in self.inventory.used(pool, lambda claim: True))
        if (found := allocate(layout, used, ask)) is None:
            return None
        claims: list[list[AllocatedDevice]] = [[] for _ in range(ask.claims)]
        for part, option in found.devices:
            unit, slot, offset = option.spot
            pool, consumed = pools[layout.offsets.index(offset)], None
            if unit.shares is not None:
                shares = zip(unit.kind.seen.capacity, option.shares, strict=True)
                consumed = {name: f"{amount}m" for name, (_, amount) in shares}
            name = pool.names[slot - offset]
            claims[part.claim].append(AllocatedDevice(*pool.key, name, consumed))
        return claims
