"""A pod's claims, made ready for matching against devices."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gangline_scheduler.capacity.devices.layouts import (
    Draws,
    Interned,
    Unit,
    consumption,
    qualified,
)
from gangline_scheduler.capacity.devices.selectors import selector
from gangline_schemas.devices import Claim, DeviceDemand, DeviceRequest
from gangline_schemas.matching import untolerated
from gangline_schemas.quantities import thousandths


class Tie(NamedTuple):
    """A constraint, with the place that tells it from the pod's others."""

    place: tuple[int, int]
    domain: str
    name: str
    distinct: bool

    def value_on(self, unit: Unit) -> object:
        found = (t for t in unit.description.traits if t[:2] == (self.domain, self.name))
        return next((trait[2:] for trait in found if trait.type != "capacity"), None)


class Part(NamedTuple):
    """One request, with the claim that it is in and the constraints on it."""

    claim: int
    request: DeviceRequest
    ties: tuple[Tie, ...]


class Ask(Interned):
    """All the requests of one pod, in the order in which the scheduler serves them."""

    def __init__(self, encoded: bytes) -> None:
        self.key, self._demand = encoded, DeviceDemand.model_validate_json(encoded)
        self.extended = tuple(self._demand.extended)
        claims = list(self._demand.claims)
        if self.extended:
            claims.append(Claim(requests=tuple(self._demand.extended.values())))
        self.claims = len(claims)
        self.parts = [
            Part(index, request, _ties(index, claim, request))
            for index, claim in enumerate(claims)
            for request in claim.requests
        ]
        reads = names_read(text for part in self.parts for text in part.request.selectors)
        tied = {tie.name for part in self.parts for tie in part.ties}
        # The attributes that bear on it, or None for all.
        self.reads = None if reads is None else reads | tied

    def on(self, allocatable: Mapping[str, int]) -> "Ask":
        """A node that advertises an extended resource serves it from its device plugin."""
        if not self.extended:
            return self
        advertised = tuple(name for name in self.extended if allocatable.get(name))
        return self._without(advertised) if advertised else self

    def _without(self, names: tuple[str, ...]) -> "Ask":
        rest = {name: each for name, each in self._demand.extended.items() if name not in names}
        return ask_of(self._demand.evolve(extended=rest))


def ask_of(demand: DeviceDemand) -> Ask:
    return _recent(DeviceDemand(claims=demand.claims, extended=demand.extended).encode())


_recent = lru_cache(maxsize=256)(Ask.of)


def names_read(expressions: Iterable[str]) -> frozenset[str] | None:
    names: frozenset[str] = frozenset()
    for expression in expressions:
        if (reads := selector(expression).reads) is None:
            return None
        names |= reads
    return names


def selected(expressions: Iterable[str], unit: Unit) -> bool | str:
    """Whether all select the device, or why one fails on it."""
    description = unit.description
    verdicts = (selector(expression).verdict(description) for expression in expressions)
    return next((verdict for verdict in verdicts if verdict is not True), True)


def taint_against(request: DeviceRequest, unit: Unit) -> str | None:
    taint = untolerated(unit.kind.seen.taints or (), request.tolerations)
    return taint.key if taint else None


def shares_for(request: DeviceRequest, unit: Unit) -> Draws | None:
    """What the request takes of a device's capacity. None if the device could never serve it."""
    # The scheduler goes by how a capacity's name is spelled, with its domain or without.
    capacities, asked = unit.kind.seen.capacity, request.capacity or {}
    sizes = {name: thousandths(capacity.value) for name, capacity in capacities.items()}
    if any(thousandths(amount) > sizes.get(name, -1) for name, amount in asked.items()):
        return None
    if unit.shares is None:
        return ()
    draws = []
    for slot, (name, capacity) in enumerate(capacities.items(), unit.shares):
        if (amount := consumption(capacity, asked.get(name))) is None:
            return None
        draws.append((slot, amount))
    return tuple(draws)


def _ties(index: int, claim: Claim, request: DeviceRequest) -> tuple[Tie, ...]:
    return tuple(
        Tie((index, place), *qualified("", each.attribute), each.distinct)
        for place, each in enumerate(claim.constraints)
        if not each.requests or request.name in each.requests
    )
