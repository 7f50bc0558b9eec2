"""The pools of devices that drivers publish, and the claims that hold some of them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gangline_scheduler.capacity.devices.layouts import (
    Layout,
    PoolShape,
    Spot,
    Unit,
    Used,
    qualified,
    shape_of,
)
from gangline_scheduler.capacity.devices.search import draws_of
from gangline_schemas.devices import AllocatedDevice
from gangline_schemas.inputs import (
    DevicesSeen,
    DeviceTaintRuleSeen,
    NodeSeen,
    ResourceClaimSeen,
    ResourceSliceSeen,
)
from gangline_schemas.matching import NodeTerm
from gangline_schemas.quantities import MAX_AMOUNT, thousandths

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
# A driver, and its name for the pool.
PoolKey = tuple[str, str]


class Pool(NamedTuple):
    """The latest generation of a pool, once all its slices are there."""

    key: PoolKey
    slices: Sequence[ResourceSliceSeen]
    shape: PoolShape
    names: tuple[str, ...]
    # The node that it is local to. Other pools are attached to several.
    node: str | None


class Inventory:
    """Files slices and claims as they come, and works pools out when somebody asks."""

    def __init__(
        self,
        on_change: Callable[[str], None] = lambda node: None,
        on_reset: Callable[[], None] = lambda: None,
        on_claim: Callable[[str], None] = lambda pod: None,
    ) -> None:
        """`on_change` is told of a node whose devices have changed, and `on_reset` of all.

        `on_claim` is told of a pod whose claims have changed, wherever their devices are.
        """
        self._on_change, self._on_reset, self._on_claim = on_change, on_reset, on_claim
        self._seen: dict[str, DevicesSeen] = {}
        self._slices: dict[PoolKey, dict[str, ResourceSliceSeen]] = {}
        self._claims: dict[PoolKey, dict[str, ResourceClaimSeen]] = {}
        self._claims_by_pod: dict[str, dict[str, ResourceClaimSeen]] = {}
        self._rules: dict[str, DeviceTaintRuleSeen] = {}
        # By node, the pools that have a slice on it. Under None are those with a slice on none.
        self._pools_by_node: dict[str | None, dict[str, PoolKey]] = {}
        self._pools: dict[PoolKey, Pool | None] = {}
        self._attached: list[Pool] | None = None
        self._units: dict[str, list[Unit]] = {}
        # The attributes that some request has read, or None for all.
        self._read: frozenset[str] | None = frozenset()
        self._minor: int | None = None

    def __bool__(self) -> bool:
        return bool(self._slices)

    def set(self, seen: DevicesSeen) -> bool:
        """Returns whether anything has changed."""
        old = self._seen.get(seen.uid)
        if old is not None and old.evolve(version=seen.version) == seen:
            self._file(seen)
            return False
        self.drop(seen.uid)
        self._file(seen)
        self._changed(seen)
        return True

    def drop(self, uid: str) -> bool:
        if (old := self._seen.pop(uid, None)) is None:
            return False
        self._changed(old)
        if isinstance(old, ResourceSliceSeen):
            unfile(self._slices, (old.driver, old.pool), uid)
            unfile(self._pools_by_node, old.node, uid)
        elif isinstance(old, DeviceTaintRuleSeen):
            del self._rules[uid]
        else:
            unfile(self._claims_by_pod, old.pod or "", uid)
            for key in pools_of(old):
                unfile(self._claims, key, uid)
        return True

    def set_release(self, minor: int | None) -> bool:
        """Follow the scheduler of Kubernetes 1.`minor`. Returns whether anything has changed."""
        old, self._minor = self._minor, minor
        if changed := old != minor and bool(self):
            self._on_reset()
        return changed

    def learn(self, names: frozenset[str] | None) -> None:
        """Keep these attributes from now on, where they tell the devices of a slice apart."""
        if self._read is None or (names is not None and names <= self._read):
            return
        new = None if names is None else names - self._read
        self._read = None if names is None else self._read | names
        own = {
            name
            for pool in filter(None, self._pools.values())
            for each in pool.slices
            for device in each.devices
            for name in device.attributes or ()
        }
        if any(new is None or name.rpartition("/")[2] in new for name in own):
            self._pools.clear()
            self._forget_all()
            self._on_reset()

    def claims_of(self, pod: str) -> Collection[ResourceClaimSeen]:
        return self._claims_by_pod.get(pod, {}).values()

    def pod_changed(self, pod: str) -> None:
        for claim in self.claims_of(pod):
            self._changed(claim)

    def pool_keys(self) -> Collection[PoolKey]:
        return self._slices.keys()

    def pools_on(self, node: str) -> list[PoolKey]:
        return sorted({*self._pools_by_node.get(node, {}).values()})

    def pool(self, key: PoolKey) -> Pool | None:
        if key not in self._pools and key in self._slices:
            self._pools[key] = self._made(key)
        return self._pools.get(key)

    def attached(self) -> list[Pool]:
        """The pools that are not local to one node."""
        if self._attached is None:
            keys = (key for key, slices in self._slices.items() if _node_of(slices) is None)
            self._attached = [*filter(None, map(self.pool, sorted(keys)))]
        return self._attached

    def reached_by(self, node: NodeSeen) -> tuple[list[Pool], Layout]:
        """Its own pools, and then the attached ones."""
        pools = [pool for key in self.pools_on(node.name) if (pool := self.pool(key)) and pool.node]
        parts = [(pool.shape, frozenset[int]()) for pool in pools]
        for pool in self.attached():
            if len(unreached := _unreached(pool, node)) < len(pool.names):
                pools.append(pool)
                parts.append((pool.shape, unreached))
        return pools, Layout.of(self._minor if parts else None, *parts)

    def allocations(self, pool: Pool) -> Iterator[tuple[ResourceClaimSeen, AllocatedDevice, int]]:
        """Each device of the pool that a claim names, with its slot."""
        for claim in self._claims.get(pool.key, {}).values():
            for each in claim.devices:
                if (each.driver, each.pool) == pool.key and each.device in pool.names:
                    yield claim, each, pool.names.index(each.device)

    def used(self, pool: Pool, holds: Callable[[ResourceClaimSeen], object]) -> Used:
        used = [0] * len(pool.shape.sizes)
        for claim, device, slot in self.allocations(pool):
            if not holds(claim):
                continue
            unit = pool.shape.units[slot]
            for at, amount in draws_of(Spot(unit, slot, 0), _shares(unit, device), used):
                used[at] += amount
            if unit.shares is not None and device.consumed is None:
                used[slot] += MAX_AMOUNT  # It was allocated whole, before it could be shared.
        return tuple(used)

    def units(self, driver: str) -> list[Unit]:
        """One of each kind of device that a driver publishes."""
        if driver not in self._units:
            pools = (self.pool(key) for key in sorted(self._slices) if key[0] == driver)
            shapes = dict.fromkeys(pool.shape for pool in pools if pool)
            self._units[driver] = [*dict.fromkeys(unit for s in shapes for unit in s.units)]
        return self._units[driver]

    def _file(self, seen: DevicesSeen) -> None:
        self._seen[seen.uid] = seen
        if isinstance(seen, ResourceSliceSeen):
            key = seen.driver, seen.pool
            self._slices.setdefault(key, {})[seen.uid] = seen
            self._pools_by_node.setdefault(seen.node, {})[seen.uid] = key
        elif isinstance(seen, DeviceTaintRuleSeen):
            self._rules[seen.uid] = seen
        else:
            if seen.pod:
                self._claims_by_pod.setdefault(seen.pod, {})[seen.uid] = seen
            for key in pools_of(seen):
                self._claims.setdefault(key, {})[seen.uid] = seen

    def _changed(self, seen: DevicesSeen) -> None:
        """Call it while the object is filed."""
        if isinstance(seen, ResourceClaimSeen):
            if seen.pod:
                self._on_claim(seen.pod)
            for key in pools_of(seen):
                if node := _node_of(self._slices.get(key, {})):
                    self._on_change(node)
        elif isinstance(seen, DeviceTaintRuleSeen):
            for key in [key for key in self._slices if _covers(seen, key)]:
                self._pool_changed(key)
        else:
            self._pool_changed((seen.driver, seen.pool))

    def _pool_changed(self, key: PoolKey) -> None:
        self._pools.pop(key, None)
        self._units.clear()
        if node := _node_of(self._slices[key]):
            self._on_change(node)
        else:
            self._forget_all()
            self._on_reset()

    def _forget_all(self) -> None:
        self._attached = None
        self._units.clear()

    def _made(self, key: PoolKey) -> Pool | None:
        """The scheduler leaves a pool alone while it is incomplete or contradicts itself."""
        every = self._slices[key].values()
        generation = max(each.generation for each in every)
        slices = sorted((s for s in every if s.generation == generation), key=lambda s: s.name)
        names = tuple(device.name for each in slices for device in each.devices)
        if not names or len(slices) != slices[0].slices or len({*names}) < len(names):
            return None
        rules = [rule for _, rule in sorted(self._rules.items()) if _covers(rule, key)]
        if (shape := shape_of(slices, rules, self._read)) is None:
            return None
        return Pool(key, slices, shape, names, _node_of(self._slices[key]))


def unfile(index: dict[K, dict[str, T]], outer: K, inner: str) -> None:
    entries = index.get(outer, {})
    entries.pop(inner, None)
    if not entries:
        index.pop(outer, None)


def pools_of(claim: ResourceClaimSeen) -> Iterable[PoolKey]:
    return dict.fromkeys((each.driver, each.pool) for each in claim.devices)


def _covers(rule: DeviceTaintRuleSeen, key: PoolKey) -> bool:
    return rule.driver in (None, key[0]) and rule.pool in (None, key[1])


def _node_of(slices: Mapping[str, ResourceSliceSeen]) -> str | None:
    nodes = {each.node for each in slices.values()}
    return nodes.pop() if len(nodes) == 1 else None


def _unreached(pool: Pool, node: NodeSeen) -> frozenset[int]:
    def allows(terms: Sequence[NodeTerm] | None) -> bool:
        return terms is None or any(term.selects(node.name, node.labels) for term in terms)

    reached: list[bool] = []
    for each in pool.slices:
        here = each.node in (None, node.name) and allows(each.nodes)
        kinds = [here and allows(kind.nodes) for kind in each.kinds]
        reached += (kinds[device.kind] for device in each.devices)
    return frozenset(slot for slot, is_reached in enumerate(reached) if not is_reached)


def _shares(unit: Unit, device: AllocatedDevice) -> tuple[tuple[int, int], ...]:
    if unit.shares is None or not device.consumed:
        return ()
    consumed = {qualified(device.driver, name): n for name, n in device.consumed.items()}
    slots = enumerate(unit.kind.capacity, unit.shares)
    return tuple((slot, thousandths(consumed.get(name, "0"))) for slot, name in slots)
