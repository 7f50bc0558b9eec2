"""Waiting gangs in groups, so that one refusal answers for many.

Gangs of one equivalence class get the same answer. The classes of one bucket differ only in cpu,
memory and time limit, which in a real queue is where nearly all gangs differ. What refuses the
least that any of them asks for refuses the whole bucket.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from gangline_ledger.deadlines import stated_limit_ms
from gangline_ledger.gang import Gang
from gangline_scheduler.queues.order import Place
from gangline_scheduler.queues.waking import Ask, Lack, Sleep
from gangline_schemas.base import Amounts
from gangline_schemas.facts import Demand
from gangline_schemas.quantities import is_device
from gangline_schemas.reasons import Wait

# Preemption tells gangs apart by how often they were preempted, up to this many times.
PREEMPTIONS_THAT_COUNT = 4
COMPUTE = frozenset({"cpu", "memory"})

_AMOUNTS = {"requests": set(COMPUTE), "limits": set(COMPUTE)}
_OF_POD_SET: Any = {"shape": {"containers": {"__all__": _AMOUNTS}, "pod_level": _AMOUNTS}}
_OF_DEMAND: Any = {"real": set(COMPUTE), "charged": set(COMPUTE)}
_FOR_EVER_MS = 1 << 60


def bucket_key(gang: Gang, preempts: bool) -> Hashable:
    """Whatever else can give two gangs of a queue different answers belongs in here."""
    request, options = gang.request, gang.request.spec.options
    return (
        "".join(each.model_dump_json(exclude=_OF_POD_SET) for each in request.spec.pod_sets),
        "".join(each.model_dump_json(exclude=_OF_DEMAND) for each in request.demands),
        tuple(map(_magnitudes, request.demands)),
        gang.uid if gang.growth else None,
        request.priority if preempts else None,
        request.project,
        request.spec.revision,
        options.workload_type,
        options.flavor_order,
        options.allowed_flavors,
        gang.avoid,
        bool(gang.cause and gang.cause.by),
        min(gang.times_preempted, PREEMPTIONS_THAT_COUNT),
    )


def class_key(gang: Gang) -> Hashable:
    """What tells the classes of one bucket apart."""
    amounts = (each for demand in gang.request.demands for each in (demand.real, demand.charged))
    compute = (each.get(name) for each in amounts for name in ("cpu", "memory"))
    return gang.request.priority, stated_limit_ms(gang), *compute


def _magnitudes(demand: Demand) -> tuple[int, ...]:
    """Without a device, cpu and memory decide, so a bucket keeps them within a factor of two."""
    both = (each.get(r, -1) for each in (demand.real, demand.charged) for r in ("cpu", "memory"))
    if has_device(demand):
        return tuple(min(amount, 1) for amount in both)
    return tuple(amount if amount < 0 else amount.bit_length() for amount in both)


def has_device(demand: Demand) -> bool:
    return bool(demand.devices) or any(n and is_device(name) for name, n in demand.real.items())


class Sleeper:
    """Gangs that are refused together."""

    __slots__ = ("key", "sleep", "wait")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        # None while it is awake.
        self.sleep: Sleep | None = None
        # The type of its latest refusal.
        self.wait: Wait | None = None


class Bucket(Sleeper):
    """Equivalence classes of one queue that differ only in cpu, memory and time limit."""

    __slots__ = (
        "asks",
        "classes",
        "had",
        "heads",
        "least",
        "limits_ms",
        "longer_than_ms",
        "most",
        "probed",
    )

    def __init__(self, key: Hashable, demands: tuple[Demand, ...]) -> None:
        super().__init__(key)
        self.classes: dict[Hashable, EquivalenceClass] = {}
        # Each class's first member, sorted.
        self.heads: list[Place] = []
        # Bounds on every gang that has been in it.
        self.least = self.most = demands
        # Under backfill, its sleep holds only for the classes whose time limit is longer.
        self.longer_than_ms: int | None = None
        # The time limit that each class states, sorted. It is -1 for those that state none.
        self.limits_ms: list[int] = []
        # Whether its latest refusal took more than the bounds on quota and nodes.
        self.probed = False
        # Those bounds, as its least last met them all, and what that needs on each flavor.
        self.had: list[Lack] = []
        self.asks: list[Ask] | None = None

    def widen(self, demands: tuple[Demand, ...]) -> None:
        least, most = _bound(min, self.least, demands), _bound(max, self.most, demands)
        if least is not self.least or most is not self.most:
            self.least, self.most, self.sleep, self.asks = least, most, None, None


class EquivalenceClass(Sleeper):
    """Waiting gangs of one queue that would all get the same answer."""

    __slots__ = ("bucket", "limit_ms", "members")

    def __init__(self, key: Hashable, bucket: Bucket, limit_ms: int | None) -> None:
        super().__init__(key)
        self.bucket, self.limit_ms = bucket, limit_ms
        self.members: list[Place] = []


def resized(gang: Gang, demands: tuple[Demand, ...]) -> Gang:
    """A gang that stands in for its bucket: it has these demands, and it may run for ever."""
    spec = gang.request.spec
    options = spec.options.evolve(active_deadline_ms=_FOR_EVER_MS, max_execution_ms=None)
    request = gang.request.evolve(demands=demands, spec=spec.evolve(options=options))
    return replace(gang, request=request)


def _bound(
    pick: Callable[[int, int], int], old: tuple[Demand, ...], new: tuple[Demand, ...]
) -> tuple[Demand, ...]:
    """`old` itself if it bounds the new demands already."""

    def of(ours: Amounts, theirs: Amounts) -> Amounts:
        return {name: pick(amount, theirs[name]) for name, amount in ours.items()}

    found = [
        (a, of(a.real, b.real), of(a.charged, b.charged)) for a, b in zip(old, new, strict=True)
    ]
    if all((each.real, each.charged) == (real, charged) for each, real, charged in found):
        return old
    return tuple(each.evolve(real=real, charged=charged) for each, real, charged in found)
