"""How many pods a node's devices hold, and why no more.

We choose a pod's node, and kube-scheduler chooses its devices. It takes one pod at a time, and
gives it the first devices that will do, with no thought for the next pod. So a node holds what that
yields, which can be less than the best packing. Pods that wait for devices can reach the scheduler
in any order, so the count is the least over those orders.

Of very many orders only some are tried.
"""

from functools import lru_cache
from typing import NamedTuple

from gangline_scheduler.capacity.devices.asks import Ask, selected, taint_against
from gangline_scheduler.capacity.devices.layouts import Layout, Used, Way
from gangline_scheduler.capacity.devices.search import allocate, draws_of, has_room, options

_MAX_ORDERS = 32
# On one node. Only a device that is shared without limit serves so many.
_MAX_PODS = 256


class DeviceRoom(NamedTuple):
    """A node's devices: what claims hold, and how many pods of each ask are yet to get theirs."""

    layout: Layout
    used: Used
    pending: tuple[tuple[Ask, int], ...] = ()


NO_DEVICES = DeviceRoom(Layout.of(None), ())


@lru_cache(maxsize=4096)
def pods_held(room: DeviceRoom, ask: Ask) -> int:
    """How many more such pods get their devices without costing a pending pod its own."""
    at_most = _MAX_PODS
    for way in room.layout.ways:
        at_most = _held_in_order(room, ask, at_most, way)
    return at_most


def _held_in_order(room: DeviceRoom, ask: Ask, at_most: int, way: Way) -> int:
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
                if found := allocate(room.layout, used, each, way):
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
    if allocate(layout, used, ask, Way()):
        return f"node(s) had devices that the scheduler of Kubernetes 1.{layout.minor} would miss"
    for part, found in zip(ask.parts, options(layout, ask, Way()), strict=True):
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
