"""Devices without their names, so that nodes with like devices are judged once.

What is in use is a row of numbers, one for each slot. A device has a slot, which counts its claims.
So has each shared counter, and each capacity of a device that claims can share, in thousandths.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, cast
from weakref import WeakValueDictionary

from gangline_scheduler.capacity.devices.quirks import NONE, Quirks, quirks_of
from gangline_scheduler.capacity.devices.selectors import Description, Trait
from gangline_schemas.devices import Attribute, DeviceCapacity, DeviceKind, Version
from gangline_schemas.inputs import DeviceTaintRuleSeen, ResourceSliceSeen
from gangline_schemas.quantities import MAX_AMOUNT, thousandths

Used = tuple[int, ...]
# Slots, each with the amount that is taken of it.
Draws = tuple[tuple[int, int], ...]


class Interned:
    """Equal ones are one object, which makes them cheap to hash and to compare."""

    _made: ClassVar[WeakValueDictionary[object, object]] = WeakValueDictionary()

    @classmethod
    def of(cls, *parts: object) -> Self:
        key = (cls, *parts)
        if (found := cls._made.get(key)) is None:
            found = cls._made[key] = cls(*parts)
        return cast(Self, found)


class Kind(Interned):
    """One driver's `DeviceKind`."""

    def __init__(self, driver: str, encoded: bytes) -> None:
        self.driver, self.seen = driver, DeviceKind.model_validate_json(encoded)
        self.capacity = {qualified(driver, name): c for name, c in self.seen.capacity.items()}
        sizes = (Trait(*name, "capacity", each.value) for name, each in self.capacity.items())
        self.traits = (*_traits(driver, self.seen.attributes), *sizes)


class Unit(NamedTuple):
    """One device of a pool. Its slots are counted from the pool's first."""

    kind: Kind
    own: tuple[Trait, ...]
    counters: Draws
    # If it can be shared, the slot of its first capacity. The others follow.
    shares: int | None

    @property
    def description(self) -> Description:
        return Description(self.kind.driver, self.shares is not None, self.kind.traits + self.own)


class PoolShape(Interned):
    """A pool's devices slice by slice, and the size of each slot. The devices' slots come first."""

    def __init__(self, slices: tuple[tuple[Unit, ...], ...], sizes: Used) -> None:
        self.units = [unit for units in slices for unit in units]
        self.slice_of = [index for index, units in enumerate(slices) for _ in units]
        self.sizes = sizes


class Spot(NamedTuple):
    """A device among a node's, with where its own slot and its pool's slots are."""

    unit: Unit
    slot: int
    offset: int


class Way(NamedTuple):
    """How a scheduler may go through a node's devices."""

    # Only newer schedulers go through slices by name. All go through a slice in order.
    backwards: bool = False
    quirks: Quirks = NONE


class Layout(Interned):
    """The pools that a node reaches, each with the devices of it that are out of reach."""

    def __init__(self, minor: int | None, *pools: tuple[PoolShape, frozenset[int]]) -> None:
        """`minor` is that of the cluster's Kubernetes, where it is known."""
        self.minor = minor
        self.sizes: Used = ()
        self.offsets: list[int] = []
        slices: dict[tuple[int, int], tuple[list[Spot], list[Spot]]] = {}
        for shape, unreached in pools:
            self.offsets.append(offset := len(self.sizes))
            self.sizes += shape.sizes
            for index, unit in enumerate(shape.units):
                whole, reached = slices.setdefault((offset, shape.slice_of[index]), ([], []))
                whole.append(spot := Spot(unit, offset + index, offset))
                if index not in unreached:
                    reached.append(spot)
        # Each slice's devices, and those of them that are in reach.
        self.slices = [(whole, reached) for whole, reached in slices.values() if reached]
        self.spots = tuple(spot for _, reached in self.slices for spot in reached)
        turns = (False, True) if len(self.slices) > 1 else (False,)
        self.ways = [Way(turn, quirks) for quirks in quirks_of(minor) for turn in turns]
        self.unused: Used = (0,) * len(self.sizes)


def qualified(driver: str, name: str) -> tuple[str, str]:
    domain, _, rest = name.rpartition("/")
    return domain or driver, rest


def shape_of(
    slices: Sequence[ResourceSliceSeen],
    rules: Sequence[DeviceTaintRuleSeen],
    read: Container[str] | None,
) -> PoolShape | None:
    """None if a device draws on a counter that is not there. Own attributes are kept if `read`."""
    sizes = [1 for each in slices for _ in each.devices]
    own_sets = [_counter_slots(each, sizes) for each in slices]
    pool_sets = {key: slot for slots in own_sets for key, slot in slots.items()}
    made: list[tuple[Unit, ...]] = []
    for each, own_slots in zip(slices, own_sets, strict=True):
        kinds = [Kind.of(each.driver, kind.encode()) for kind in each.kinds]
        units, slots = list[Unit](), pool_sets | own_slots
        for device in each.devices:
            kind, shares = kinds[device.kind], None
            if taints := [rule.taint for rule in rules if rule.device in (None, device.name)]:
                tainted = kind.seen.evolve(taints=(*(kind.seen.taints or ()), *taints))
                kind = Kind.of(each.driver, tainted.encode())
            consumed = dict(_counters(kind.seen.consumes))
            if not consumed.keys() <= slots.keys():
                return None
            if kind.seen.shareable:
                sizes[sum(map(len, made)) + len(units)], shares = MAX_AMOUNT, len(sizes)
                sizes += (thousandths(capacity.value) for capacity in kind.capacity.values())
            own = {
                name: value
                for name, value in (device.attributes or {}).items()
                if read is None or name.rpartition("/")[2] in read
            }
            draws = tuple((slots[key], amount) for key, amount in consumed.items())
            units.append(Unit(kind, tuple(_traits(each.driver, own)), draws, shares))
        made.append(tuple(units))
    return PoolShape.of(tuple(made), tuple(sizes))


def consumption(capacity: DeviceCapacity, asked: str | None) -> int | None:
    """What a claim takes of a shared device's capacity. None if its policy has no such amount."""
    if asked is None:
        return thousandths(capacity.default or capacity.value)
    amount = thousandths(asked)
    if capacity.valid_values:
        return min(
            (n for n in map(thousandths, capacity.valid_values) if n >= amount), default=None
        )
    least, step = thousandths(capacity.min or "0"), thousandths(capacity.step or "0") or 1
    amount = least + max(0, -((least - amount) // step)) * step
    return None if capacity.max and amount > thousandths(capacity.max) else amount


def _counters(sets: Mapping[str, Mapping[str, str]] | None) -> Iterator[tuple[object, int]]:
    for set_name, counters in (sets or {}).items():
        yield from (((set_name, name), thousandths(n)) for name, n in counters.items())


def _counter_slots(seen: ResourceSliceSeen, sizes: list[int]) -> dict[object, int]:
    slots = {}
    for key, size in _counters(seen.counters):
        slots[key] = len(sizes)
        sizes.append(size)
    return slots


def _traits(driver: str, attributes: Mapping[str, Attribute]) -> Iterator[Trait]:
    for name, value in attributes.items():
        if isinstance(value, Version):
            yield Trait(*qualified(driver, name), "version", value.version)
        else:
            yield Trait(*qualified(driver, name), type(value).__name__, value)
