"""Which devices a pod gets on a node, and so how many pods the node holds.

We choose a pod's node, and kube-scheduler chooses its devices. It takes one pod at a time, and
gives it the first devices that will do, with no thought for the next pod. So a node holds what that
yields, which can be less than the best packing. Pods that wait for devices can reach the scheduler
in any order, so the count is the least over those orders.

Both searches are bounded. A claim that takes too long to satisfy does not fit, and of very many
orders only some are tried.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gangline_scheduler.capacity.devices.asks import Ask, Part, selected, shares_for, taint_against
from gangline_scheduler.capacity.devices.layouts import Draws, Layout, Spot, Used

_MAX_TRIES = 5000
_MAX_ORDERS = 32
# On one node. Only a device that is shared without limit serves so many.
_MAX_PODS = 256


class DeviceRoom(NamedTuple):
    """A node's devices: what claims hold, and how many pods of each ask are yet to get theirs."""

    layout: Layout
    used: Used
    pending: tuple[tuple[Ask, int], ...] = ()


NO_DEVICES = DeviceRoom(Layout.of(), ())


class Option(NamedTuple):
    """A device that a request could have."""

    spot: Spot
    shares: Draws = ()
    # Its value for each of the request's constraints.
    values: tuple[object, ...] = ()
    # Why a selector fails on it. The scheduler gives up on a pod that gets this far.
    error: str | None = None


class Allocation(NamedTuple):
    """A pod's devices, each with the request that it serves, and what is in use with them."""

    devices: tuple[tuple[Part, Option], ...]
    used: Used


class _GivenUp(Exception):
    pass


def draws_of(spot: Spot, shares: Draws, used: Sequence[int]) -> Draws:
    """A shared device takes its counters once, however many claims it has."""
    counters = () if used[spot.slot] else spot.unit.counters
    return ((spot.slot, 1), *((spot.offset + slot, n) for slot, n in (*counters, *shares)))


def has_room(layout: Layout, draws: Draws, used: Sequence[int]) -> bool:
    return all(used[slot] + amount <= layout.sizes[slot] for slot, amount in draws)


@lru_cache(maxsize=4096)
def options(layout: Layout, ask: Ask, order: int = 0) -> list[list[Option]]:
    """For each request, the devices that suit it if they are free."""
    return [[*_options(part, layout.orders[order])] for part in ask.parts]


def _options(part: Part, spots: Sequence[Spot]) -> Iterator[Option]:
    for spot in spots:
        verdict = selected(part.request.selectors, spot.unit)
        if isinstance(verdict, str):
            yield Option(spot, error=verdict)
        elif verdict and not taint_against(part.request, spot.unit):
            shares = shares_for(part.request, spot.unit)
            values = tuple(tie.value_on(spot.unit) for tie in part.ties)
            if shares is not None and None not in values:
                yield Option(spot, shares, values)


class _Search:
    """Goes through the requests and their devices in order, and back when one cannot be served."""

    def __init__(self, layout: Layout, used: Used, ask: Ask, order: int) -> None:
        self._layout, self._parts, self._tries = layout, ask.parts, 0
        self._options = [
            [each for each in found if used[each.spot.slot] < layout.sizes[each.spot.slot]]
            for found in options(layout, ask, order)
        ]
        self._tied: dict[object, list[object]] = {}
        self.used = list(used)
        self.chosen: list[tuple[Part, Option]] = []

    def serve(self, index: int = 0, served: int = 0, start: int = 0) -> bool:
        if index < len(self._parts) and served == self._parts[index].request.count:
            index, served, start = index + 1, 0, 0
        if index == len(self._parts):
            return True
        part, found, tried = self._parts[index], self._options[index], set[object]()
        for at in range(start, len(found) - (part.request.count - served) + 1):
            option = found[at]
            spot = option.spot
            if self.used[spot.slot] >= self._layout.sizes[spot.slot]:
                continue
            self._tries += 1
            if option.error or self._tries > _MAX_TRIES:
                raise _GivenUp
            draws = draws_of(spot, option.shares, self.used)
            if (spot.unit, spot.offset) in tried or not self._allows(part, option, draws):
                continue
            # A device that is just like one that led nowhere would do the same.
            tried.add((spot.unit, spot.offset))
            self._take(part, option, draws)
            if self.serve(index, served + 1, at + 1):
                return True
            self._give_back(part, draws)
        return False

    def _allows(self, part: Part, option: Option, draws: Draws) -> bool:
        return has_room(self._layout, draws, self.used) and all(
            not (taken := self._tied.get(tie.place)) or (value in taken) != tie.distinct
            for tie, value in zip(part.ties, option.values, strict=True)
        )

    def _take(self, part: Part, option: Option, draws: Draws) -> None:
        self.chosen.append((part, option))
        for slot, amount in draws:
            self.used[slot] += amount
        for tie, value in zip(part.ties, option.values, strict=True):
            self._tied.setdefault(tie.place, []).append(value)

    def _give_back(self, part: Part, draws: Draws) -> None:
        self.chosen.pop()
        for slot, amount in draws:
            self.used[slot] -= amount
        for tie in part.ties:
            self._tied[tie.place].pop()


@lru_cache(maxsize=4096)
def allocate(layout: Layout, used: Used, ask: Ask, order: int = 0) -> Allocation | None:
    search = _Search(layout, used, ask, order)
    try:
        return Allocation(tuple(search.chosen), tuple(search.used)) if search.serve() else None
    except _GivenUp:
        return None


@lru_cache(maxsize=4096)
def pods_held(room: DeviceRoom, ask: Ask) -> int:
    """How many more such pods get their devices without costing a pending pod its own."""
    at_most = _MAX_PODS
    for order in range(len(room.layout.orders)):
        at_most = _held_in_order(room, ask, at_most, order)
    return at_most


def _held_in_order(room: DeviceRoom, ask: Ask, at_most: int, order: int) -> int:
    pending = dict(room.pending)
    alike = pending.pop(ask, 0)
    asks, limits = [ask, *pending], [alike + at_most, *pending.values()]
    # By round, how many pods of each ask have been served, and what is then in use.
    states = [((0,) * len(asks), room.used)]
    while states and limits[0] > alike:
        following = set()
        for served, used in states:
            for i, each in enumerate(asks):
                if served[i] >= limits[i] or served[0] > limits[0]:
                    continue
                if found := allocate(room.layout, used, each, order):
                    following.add(((*served[:i], served[i] + 1, *served[i + 1 :]), found.used))
                else:
                    limits[0] = served[0] - (i > 0)
        states = sorted(following)
        if len(states) > _MAX_ORDERS:
            states = [*states[: -1 : len(states) // _MAX_ORDERS + 1], states[-1]]
    return max(0, limits[0] - alike)


def dealt(room: DeviceRoom, *more: tuple[Ask, int]) -> Used:
    """What is in use once the pending pods, and then these, have what they can get."""
    used = room.used
    for ask, pods in (*room.pending, *more):
        for _ in range(pods):
            if (found := allocate(room.layout, used, ask)) is None:
                break
            used = found.used
    return used


def in_use(room: DeviceRoom, *more: tuple[Ask, int]) -> int:
    """How many devices then have a claim."""
    used = dealt(room, *more)
    return sum(used[spot.slot] > 0 for spot in room.layout.spots)


@lru_cache(maxsize=4096)
def shortage(room: DeviceRoom, ask: Ask, held: int) -> str:
    """Why the node cannot take one pod more than it holds."""
    layout, used = room.layout, dealt(room, (ask, held))
    if allocate(layout, used, ask):
        return "node(s) had devices for it only if pods were scheduled in the right order"
    for part, found in zip(ask.parts, options(layout, ask), strict=True):
        request, name = part.request, part.request.device_class
        if error := next((o.error for o in found if o.error and not used[o.spot.slot]), None):
            return f"node(s) had a {name} device on which a selector fails ({error})"
        if len(found) < request.count:
            matching = (s.unit for s in layout.spots if selected(request.selectors, s.unit) is True)
            if key := next(filter(None, (taint_against(request, u) for u in matching)), None):
                return f"node(s) had {name} devices with untolerated taint {key}"
            return f"node(s) had too few {name} devices that match request {request.name}"
        free = (o for o in found if has_room(layout, draws_of(o.spot, o.shares, used), used))
        if sum(not option.error for option in free) < request.count:
            return f"Insufficient {name} devices"
    if tie := next((tie for part in ask.parts for tie in part.ties), None):
        which = "distinct" if tie.distinct else "the same"
        return f"node(s) had too few free devices with {which} {tie.domain}/{tie.name}"
    return f"Insufficient {ask.parts[-1].request.device_class} devices"
