"""A pool gives a gang whole machines, so it is billed for what it leaves unused on them too."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gangline_ledger.charges import FlavorResource, usage_of
from gangline_scheduler.capacity.capacity import Capacity
from gangline_schemas.gangs import Charge, Slice
from gangline_schemas.inputs import NodeSeen
from gangline_schemas.policy import Flavor


def unrequested(
    capacity: Capacity, nodes: Mapping[str, NodeSeen], queue: str, slices: Sequence[Slice]
) -> tuple[Charge, ...]:
    """What its machines have beyond its charges, of each resource with a quota or a price."""
    if not capacity.pools.types:
        return ()
    machines = {name: flavor for (flavor, _), name, _ in capacity.pools.machines(slices)}
    quotas = found.quotas if (found := capacity.trees.queues.get(queue)) else {}
    whole: Counter[FlavorResource] = Counter()
    for name, flavor in machines.items():
        prices = policy.hourly_prices if (policy := capacity.policies.get(Flavor, flavor)) else {}
        for resource, amount in nodes[name].allocatable.items() if name in nodes else ():
            if resource != "pods" and ((flavor, resource) in quotas or resource in prices):
                whole[flavor, resource] += amount
    whole.subtract(usage_of(slices))
    return tuple(Charge(flavor=f, resource=r, amount=n) for (f, r), n in sorted((+whole).items()))
