"""Rooms for pods that could use devices which several nodes reach.

Placing takes each node's room to be its own. So these devices are first dealt out: to the pods that
are planned already, and then to each node in turn for as many pods as it holds. Any choice among
the rooms that result can be served.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from gangline_scheduler.capacity.devices.inventory import PoolKey
from gangline_scheduler.capacity.devices.layouts import Used
from gangline_scheduler.capacity.nodes.claimed import AttachedPools
from gangline_scheduler.capacity.nodes.needs import Need
from gangline_scheduler.capacity.nodes.occupancy import Occupancy
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_schemas.gangs import MAX_PODS
from gangline_schemas.inputs import NodeSeen


def share_out(
    occupancy: Occupancy,
    nodes: Mapping[str, NodeSeen],
    need: Need,
    rooms: Iterable[tuple[str, Room]],
    domain_of: Callable[[str], Hashable] = lambda name: None,
    wanted: Mapping[str, int] | None = None,
) -> dict[str, Room]:
    """`rooms` take their turns in order. Only one domain will be chosen, so each starts afresh."""
    assert need.devices
    pools, gauge, served = AttachedPools(occupancy.claimed), Gauge(need), {}
    for name in sorted(occupancy.nodes_with_pending() & nodes.keys()):
        served[name] = pools.deal(nodes[name], occupancy.room(nodes[name]).devices)
    planned, shared = pools.used, {}
    by_domain = dict[Hashable, dict[PoolKey, Used]]()
    for name, room in rooms:
        node, domain = nodes[name], domain_of(name)
        pools.used = by_domain.get(domain, planned)
        devices = pools.room(node, served.get(name, room.devices))
        # Pending pods were dealt theirs first, but a new one may reach the scheduler before them.
        shared[name] = min(replace(room, devices=devices), room, key=gauge.capacity)
        if pods := min(gauge.capacity(shared[name]), wanted[name] if wanted else MAX_PODS):
            pools.deal(node, devices, (need.devices.on(node.allocatable), pods))
            by_domain[domain] = pools.used
    return shared
