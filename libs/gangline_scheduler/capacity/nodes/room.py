"""A node's free state, and how many of one kind of pod it holds."""

from dataclasses import dataclass, field

from gangline_scheduler.capacity.devices import allocation
from gangline_scheduler.capacity.devices.allocation import NO_DEVICES, DeviceRoom
from gangline_scheduler.capacity.nodes.cards import Deck, asks_of, pods_held, shortages
from gangline_scheduler.capacity.nodes.needs import Need
from gangline_scheduler.capacity.shares import PER_CARD, PRIORITY
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import MAX_PODS
from gangline_schemas.policy import Packing
from gangline_schemas.quantities import MAX_AMOUNT, is_device

_FULL = 1_000_000
_DEVICE_WEIGHT = 10


@dataclass(slots=True, unsafe_hash=True)
class Room:
    """Nameless and never changed, so that nodes in the same state are judged once."""

    allocatable: Amounts = field(hash=False)
    requested: Amounts = field(hash=False)
    deck: Deck | None = field(hash=False)
    # Whether another gang has it as a machine, and whether another gang is there at all.
    claimed: bool = False
    shared: bool = False
    devices: DeviceRoom = field(default=NO_DEVICES, hash=False)
    _digest: int = field(init=False)

    def __post_init__(self) -> None:
        amounts = frozenset(self.allocatable.items()), frozenset(self.requested.items())
        self._digest = hash((amounts, self.deck, self.devices))


class Gauge:
    """Measures rooms for one need."""

    def __init__(self, need: Need) -> None:
        self.exclusive = need.exclusive
        self.asks = asks_of(need.shape, need.constraints.cards)
        # Devices come first, as they are the likeliest to have run out.
        asked = sorted(need.real.items(), key=lambda each: not is_device(each[0]))
        self._amounts = {name: n for name, n in asked if n > 0} | {"pods": 1}
        self._claims = need.devices
        self._wants_device = bool(need.devices) or any(map(is_device, self._amounts))

    def capacity(self, room: Room) -> int:
        if self._claims and (ask := self._claims.on(room.allocatable)).parts:
            held = allocation.pods_held(room.devices, ask)
            return held and min(held, self._held_but_for_claims(room))
        return self._held_but_for_claims(room)

    def _held_but_for_claims(self, room: Room) -> int:
        if self._is_closed(room):
            return 0
        held = MAX_AMOUNT
        for name, amount in self._amounts.items():
            if (limit := self._limit(room, name, amount)) is not None and limit < held:
                if not limit:
                    return 0
                held = limit
        if self.asks and room.deck is not None:
            return pods_held(room.deck, self.asks, held)
        return held

    def is_short_of_cards(self, room: Room) -> bool:
        if self._is_closed(room) or not self.asks or room.deck is None:
            return False
        otherwise = min(self._limits(room).values())
        return not room.deck or pods_held(room.deck, self.asks, otherwise + 1) <= otherwise

    def causes(self, room: Room) -> list[str]:
        """What keeps the room from holding one pod more than its capacity."""
        if self._is_closed(room):
            return ["node(s) were held by another gang"]
        if self._claims and (held := self.capacity(room)) < self._held_but_for_claims(room):
            return [allocation.shortage(room.devices, self._claims.on(room.allocatable), held)]
        if self.is_short_of_cards(room):
            return shortages(room.deck or (), self.asks)
        limits = self._limits(room)
        least = min(limits.values())
        short = (name for name, limit in limits.items() if limit == least)
        return ["Too many pods" if name == "pods" else f"Insufficient {name}" for name in short]

    def rank(self, room: Room, pods: int, packing: Packing) -> tuple[int, int]:
        """Lower is better, for the room with this many of the pods added."""
        fullness = weights = devices = 0
        for name, size in room.allocatable.items():
            if size <= 0:
                continue
            devices += is_device(name)
            asked = self._amounts.get(name, 0)
            if name in packing.weights or name in ("cpu", "memory") or (asked and name != "pods"):
                weight = packing.weights.get(name, _DEVICE_WEIGHT if is_device(name) else 1)
                used = min(size, room.requested.get(name, 0) + asked * pods)
                fullness += weight * used * _FULL // size
                weights += weight
        if spots := room.devices.layout.spots:
            devices += 1
            if self._claims:
                used = allocation.in_use(room.devices, (self._claims.on(room.allocatable), pods))
                fullness += _DEVICE_WEIGHT * used * _FULL // len(spots)
                weights += _DEVICE_WEIGHT
        fullness //= max(weights, 1)
        # A pod with no device could strand a node's GPUs by using up its processors.
        stranded = 0 if self._wants_device else devices
        return stranded, -fullness if packing.strategy == "MostAllocated" else fullness

    def _is_closed(self, room: Room) -> bool:
        return room.claimed or (self.exclusive and room.shared)

    def _limits(self, room: Room) -> dict[str, int]:
        limits = {name: self._limit(room, name, n) for name, n in self._amounts.items()}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def _limit(self, room: Room, name: str, amount: int) -> int | None:
        """None if something other than this count serves the resource."""
        if not (size := room.allocatable.get(name)):
            if self._claims and name in self._claims.extended:
                return None
            if size is None and (name == PRIORITY or (name in PER_CARD and room.deck is not None)):
                return None
            size = MAX_PODS if size is None and name == "pods" else 0
        free = size - room.requested.get(name, 0)
        return free // amount if free > 0 else 0
