"""The devices that kube-scheduler gives one pod: the first that will do, going back if need be.

The search is bounded. A claim that takes too long to satisfy does not fit.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gangline_scheduler.capacity.devices.asks import Ask, Part, selected, shares_for, taint_against
from gangline_scheduler.capacity.devices.layouts import Draws, Layout, Spot, Used, Way

_MAX_TRIES = 5000


class Option(NamedTuple):
    """A device that a request could have."""

    spot: Spot
    shares: Draws = ()
    # Its value for each of the request's constraints.
    values: tuple[object, ...] = ()
    # Why a selector fails on it. The scheduler gives up on a pod that gets this far.
    error: str | None = None
    # A taint or a missing attribute refuses it. It is listed only for the counters that it leaks.
    barred: bool = False
    # Under `checks_nth`, what each of its slice's first devices must have free. None is too much.
    checks: tuple[Draws | None, ...] = ()


class Allocation(NamedTuple):
    """A pod's devices, each with the request that it serves, and what is in use with them."""

    devices: tuple[tuple[Part, Option], ...]
    used: Used


class _GivenUp(Exception):
    pass


def draws_of(spot: Spot, shares: Draws, used: Sequence[int]) -> Draws:
    """A shared device takes its counters once, however many claims it has."""
    counters = () if used[spot.slot] else spot.unit.counters
    return ((spot.slot, 1), *_shifted(spot, (*counters, *shares)))


def has_room(layout: Layout, draws: Draws, used: Sequence[int]) -> bool:
    return all(used[slot] + amount <= layout.sizes[slot] for slot, amount in draws)


def allocate(layout: Layout, used: Used, ask: Ask, way: Way | None = None) -> Allocation | None:
    return _allocate(layout, used, ask, way or layout.ways[0])


@lru_cache(maxsize=4096)
def options(layout: Layout, ask: Ask, way: Way) -> list[list[Option]]:
    """For each request, the devices that suit it if they are free."""
    return [[*_options(part, layout, way)] for part in ask.parts]


@lru_cache(maxsize=4096)
def _allocate(layout: Layout, used: Used, ask: Ask, way: Way) -> Allocation | None:
    try:
        return _Search(layout, used, ask, way).run()
    except _GivenUp:
        return None


def _shifted(spot: Spot, draws: Draws) -> Draws:
    return tuple((spot.offset + slot, amount) for slot, amount in draws)


def _options(part: Part, layout: Layout, way: Way) -> Iterator[Option]:
    request, quirks = part.request, way.quirks
    for whole, reached in reversed(layout.slices) if way.backwards else layout.slices:
        checks = _checks(part, whole) if quirks.checks_nth else ()
        for spot in reached:
            verdict = selected(request.selectors, spot.unit)
            if isinstance(verdict, str):
                yield Option(spot, error=verdict)
            elif verdict and (shares := shares_for(request, spot.unit)) is not None:
                values = [tie.value_on(spot.unit) for tie in part.ties]
                barred = None in values or taint_against(request, spot.unit) is not None
                for at, tie in enumerate(part.ties):
                    if tie.distinct and quirks.ignores_values:
                        values[at] = spot.slot
                if not barred or (quirks.leaks_counters and spot.unit.counters):
                    yield Option(spot, shares, tuple(values), None, barred, checks)


def _checks(part: Part, spots: Sequence[Spot]) -> tuple[Draws | None, ...]:
    """Empty if none can fail, or if nothing shows that consumable capacity is switched on."""
    request = part.request
    if not request.capacity and all(spot.unit.shares is None for spot in spots):
        return ()
    first = ((spot, shares_for(request, spot.unit)) for spot in spots[: request.count])
    checks = tuple(shares and _shifted(spot, shares) for spot, shares in first)
    return () if checks == ((),) * request.count else checks


class _Search:
    """Goes through the requests and their devices in order, and back when one cannot be served."""

    def __init__(self, layout: Layout, used: Used, ask: Ask, way: Way) -> None:
        self._layout, self._parts, self._quirks, self._tries = layout, ask.parts, way.quirks, 0
        self._used = list(used)
        self._options = [[*filter(self._is_free, found)] for found in options(layout, ask, way)]
        # By constraint, the requests that have a device, each with that device's value.
        self._tied: dict[object, list[tuple[str, object]]] = {}
        self._chosen: list[tuple[Part, Option]] = []
        # What refused devices have kept.
        self._leaked: list[tuple[int, int]] = []
        # Where a try can leave a trace, no try may be left out.
        self._tries_all = any(map(self._leaves_traces, self._parts, self._options))
        self._stops_early = not self._tries_all and not any(
            option.error or self._repeats(option) for found in self._options for option in found
        )

    def run(self) -> Allocation | None:
        for part, found in zip(self._parts, self._options, strict=True):
            if len(found) < part.request.count and not any(map(self._repeats, found)):
                return None
        if not self._serve(0, 0, 0):
            return None
        self._draw(self._leaked, -1)
        return Allocation(tuple(self._chosen), tuple(self._used))

    def _serve(self, index: int, served: int, start: int) -> bool:
        if index < len(self._parts) and served == self._parts[index].request.count:
            index, served, start = index + 1, 0, 0
        if index == len(self._parts):
            return True
        part, found, tried = self._parts[index], self._options[index], set[object]()
        spared = part.request.count - served - 1 if self._stops_early else 0
        for at in range(start, len(found) - spared):
            option = found[at]
            spot = option.spot
            if self._used[spot.slot] >= self._layout.sizes[spot.slot]:
                continue
            self._tries += 1
            if option.error or self._tries > _MAX_TRIES:
                raise _GivenUp
            draws = draws_of(spot, option.shares, self._used)
            if (spot.unit, spot.offset) in tried or not self._take(part, option, draws, served):
                continue
            if not self._tries_all:
                # A device that is just like one that led nowhere would do the same.
                tried.add((spot.unit, spot.offset))
            from_top = self._tries_all and self._quirks.repeats
            if self._serve(index, served + 1, 0 if from_top else at + 1 - self._repeats(option)):
                return True
            self._give_back(part, draws)
        return False

    def _take(self, part: Part, option: Option, draws: Draws, served: int) -> bool:
        """Returns whether the request gets the device."""
        if not has_room(self._layout, draws, self._used):
            return False
        counters = draws[1 : len(draws) - len(option.shares)]
        if option.barred or not self._meets_constraints(part, option):
            self._leak(counters if self._quirks.leaks_counters else ())
            return False
        for tie, value in zip(part.ties, option.values, strict=True):
            if tie.distinct and self._quirks.forgets_values:
                self._forget(tie.place, part)
            self._tied.setdefault(tie.place, []).append((part.request.name, value))
        if option.checks and not self._passes(option.checks, served):
            self._leak(draws if option.spot.unit.shares is None else counters)
            return False
        self._chosen.append((part, option))
        self._draw(draws, 1)
        return True

    def _give_back(self, part: Part, draws: Draws) -> None:
        self._chosen.pop()
        self._draw(draws, -1)
        for tie in part.ties:
            if tie.distinct and self._quirks.forgets_values:
                self._forget(tie.place, part)
            else:
                self._tied[tie.place].pop()

    def _meets_constraints(self, part: Part, option: Option) -> bool:
        return all(
            (value == other) != tie.distinct
            for tie, value in zip(part.ties, option.values, strict=True)
            for _, other in self._tied.get(tie.place, ())
        )

    def _passes(self, checks: Sequence[Draws | None], served: int) -> bool:
        if served >= len(checks):
            raise _GivenUp  # The scheduler would read past the end of the slice.
        needed = checks[served]
        return needed is not None and has_room(self._layout, needed, self._used)

    def _forget(self, place: object, part: Part) -> None:
        taken = self._tied.get(place, ())
        self._tied[place] = [each for each in taken if each[0] != part.request.name]

    def _leak(self, draws: Draws) -> None:
        self._leaked += draws
        self._draw(draws, 1)

    def _draw(self, draws: Sequence[tuple[int, int]], sign: int) -> None:
        for slot, amount in draws:
            self._used[slot] += sign * amount

    def _is_free(self, option: Option) -> bool:
        spot, used = option.spot, self._used
        if used[spot.slot] >= self._layout.sizes[spot.slot]:
            return False
        if option.error or not (option.shares or spot.unit.counters):
            return True
        return has_room(self._layout, draws_of(spot, option.shares, used), used)

    def _repeats(self, option: Option) -> bool:
        return self._quirks.repeats and option.spot.unit.shares is not None

    def _leaves_traces(self, part: Part, found: Sequence[Option]) -> bool:
        quirks = self._quirks
        if quirks.forgets_values and any(tie.distinct for tie in part.ties):
            return True
        leaks = quirks.leaks_counters and bool(part.ties)
        return any(o.checks or o.barred or (leaks and o.spot.unit.counters) for o in found)
