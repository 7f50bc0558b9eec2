"""The devices that claims hold on a node, or will hold once the planned pods have theirs.

A claim that was made for a pod holds its devices for as long as that pod exists. Kubernetes frees
them a moment later, and a preemptor must not look for more victims meanwhile.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from gangline_scheduler.capacity.devices.allocation import NO_DEVICES, DeviceRoom, dealt
from gangline_scheduler.capacity.devices.asks import Ask, selected
from gangline_scheduler.capacity.devices.inventory import Inventory, Pool
from gangline_scheduler.capacity.devices.layouts import Layout, Spot
from gangline_scheduler.capacity.devices.search import allocate, draws_of, has_room
from gangline_schemas.base import Amounts
from gangline_schemas.inputs import NodeSeen, ResourceClaimSeen
from gangline_schemas.policy import DeviceClass
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX


class Pending(NamedTuple):
    """Pods of one holder that are yet to get their devices on a node."""

    holder: str
    ask: Ask
    pods: int


class ClassReport(NamedTuple):
    """A node's or a pool's devices of one class, under the extended resource that stands for it."""

    resource: str
    size: int
    requested: int
    # Those that could be had. Taints and counters can leave a device neither free nor requested.
    free: int
    holders: Amounts


class Claimed:
    """Lays the claims that hold, and the pods that are pending, over the inventory."""

    def __init__(
        self, inventory: Inventory, holder_of: Callable[[ResourceClaimSeen], str | None]
    ) -> None:
        self.inventory, self.holder_of = inventory, holder_of

    def room(self, node: NodeSeen, pending: Iterable[Pending]) -> DeviceRoom:
        """Attached devices count as free here, or each claim on one would change every room."""
        if not self.inventory:
            return NO_DEVICES
        pools, layout = self.inventory.reached_by(node)
        own = (self.inventory.used(pool, self.holder_of) for pool in pools if pool.node)
        used = tuple(chain.from_iterable(own))
        asks: Counter[Ask] = Counter()
        for _, ask, pods in pending if pools else ():
            asks[ask] += pods
        waiting = tuple(sorted(asks.items(), key=lambda each: each[0].key))
        return DeviceRoom(layout, used + layout.unused[len(used) :], waiting)

    def empty_room(self, node: NodeSeen) -> DeviceRoom:
        layout = self.inventory.reached_by(node)[1]
        return DeviceRoom(layout, layout.unused)

    def report(
        self, node: NodeSeen, pending: Sequence[Pending], classes: Sequence[DeviceClass]
    ) -> Iterator[ClassReport]:
        pools, layout = self.inventory.reached_by(node)
        room, own = self.room(node, pending), [pool for pool in pools if pool.node]
        held = [*chain.from_iterable(map(self._held, own, layout.offsets))]
        used = room.used
        for holder, ask, pods in sorted(pending, key=lambda each: (each.ask.key, each.holder)):
            for _ in range(pods):
                if found := allocate(layout, used, ask):
                    held += ((holder, option.spot.slot) for _, option in found.devices)
                    used = found.used
        local = layout.spots[: sum(len(pool.names) for pool in own)]
        return _by_class(classes, DeviceRoom(layout, used), local, held, node.allocatable)

    def report_attached(self, classes: Sequence[DeviceClass]) -> Iterator[tuple[str, ClassReport]]:
        """By pool, the devices that several nodes reach. Only allocated claims count here."""
        for pool in self.inventory.attached():
            layout = Layout.of(None, (pool.shape, frozenset()))
            room = DeviceRoom(layout, self.inventory.used(pool, self.holder_of))
            for found in _by_class(classes, room, layout.spots, [*self._held(pool, 0)], {}):
                yield pool.key[1], found

    def _held(self, pool: Pool, offset: int) -> Iterator[tuple[str, int]]:
        for claim, _, slot in self.inventory.allocations(pool):
            if holder := self.holder_of(claim):
                yield holder, offset + slot


def _by_class(
    classes: Sequence[DeviceClass],
    room: DeviceRoom,
    devices: Sequence[Spot],
    held: Sequence[tuple[str, int]],
    advertised: Amounts,
) -> Iterator[ClassReport]:
    layout, used, _ = room
    for each in classes:
        spots = [spot for spot in devices if selected(each.selectors, spot.unit) is True]
        slots = {spot.slot for spot in spots}
        idle = (spot for spot in spots if not (used[spot.slot] or spot.unit.kind.seen.taints))
        resource = each.extended_resource
        if not resource or advertised.get(resource):
            resource = DEVICE_CLASS_PREFIX + each.name
        if spots:
            yield ClassReport(
                resource,
                size=len(spots),
                requested=sum(used[slot] > 0 for slot in slots),
                free=sum(has_room(layout, draws_of(spot, (), used), used) for spot in idle),
                holders=Counter(holder for holder, slot in held if slot in slots),
            )


class AttachedPools:
    """The devices that several nodes reach, while they are dealt to one node after another."""

    def __init__(self, claimed: Claimed) -> None:
        self._inventory = inventory = claimed.inventory
        self.used = {p.key: inventory.used(p, claimed.holder_of) for p in inventory.attached()}

    def room(self, node: NodeSeen, room: DeviceRoom) -> DeviceRoom:
        """A node's room with what others have taken of these."""
        used = list(room.used)
        for key, slots in self._slots(node):
            used[slots] = self.used[key]
        return room._replace(used=tuple(used))

    def deal(self, node: NodeSeen, room: DeviceRoom, *more: tuple[Ask, int]) -> DeviceRoom:
        """Serves the node's pending pods and then these, and returns its room afterwards."""
        used = dealt(self.room(node, room), *more)
        self.used = self.used | {key: used[slots] for key, slots in self._slots(node)}
        return DeviceRoom(room.layout, used)

    def _slots(self, node: NodeSeen) -> Iterator[tuple[tuple[str, str], slice]]:
        pools, layout = self._inventory.reached_by(node)
        for pool, offset in zip(pools, layout.offsets, strict=True):
            if pool.node is None:
                yield pool.key, slice(offset, offset + len(pool.shape.sizes))


def could_use_attached(inventory: Inventory, ask: Ask) -> bool:
    units = {unit for pool in inventory.attached() for unit in pool.shape.units}
    return any(selected(part.request.selectors, unit) for part in ask.parts for unit in units)
