"""Views of only the nodes that could take a pod of about some size.

A cluster with a backlog is nearly full, so these are small, and placing looks at nothing else. The
size is rounded down, so that gangs which all differ share a few views.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from gangline_scheduler.capacity.nodes.needs import Need
from gangline_scheduler.capacity.nodes.ranking import Ranking
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.nodes.views import View, refusal
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.capacity.shares import PER_CARD
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import PodShape
from gangline_schemas.inputs import NodeSeen, PodSeen
from gangline_schemas.policy import Packing
from gangline_schemas.quantities import is_device

_FEW_GROUPS = 200
_SHORTLIST = 50


def coarse_amounts(real: Amounts) -> Amounts:
    """A pod's whole devices or, if it has none, its cpu rounded down to a power of two."""
    devices = {r: n for r, n in real.items() if n and is_device(r) and r not in PER_CARD}
    cpu = real.get("cpu", 0)
    return devices or ({"cpu": 1 << (cpu.bit_length() - 1)} if cpu else {})


def view_amounts(need: Need) -> Amounts:
    """A pod with claims is judged by those, as one with whole devices is."""
    amounts = coarse_amounts(need.real)
    return {} if need.devices and "cpu" in amounts else amounts


def is_only_compute(pod: PodSeen, room: Room) -> bool:
    """Whether a pod of no gang held only cpu and memory, in a room that has pod slots to spare."""
    devices = (size for name, size in room.allocatable.items() if is_device(name))
    slots = room.allocatable.get("pods", 0) - room.requested.get("pods", 0)
    plain = pod_total(pod.shape).keys() <= {"cpu", "memory"} and not (pod.member or pod.cards)
    most = max((*devices, len(room.devices.layout.spots)))
    return plain and not pod.shape.claims and slots > most


class CoarseView(View):
    """A view without the nodes that are too full for a need's coarse amounts."""

    def __init__(self, need: Need, names: Iterable[str]) -> None:
        super().__init__(need, names)
        bare = PodShape(containers=())
        amounts = view_amounts(need)
        self._gauge = Gauge(Need(amounts, bare, need.constraints, devices=need.devices))
        self._held: dict[str, int] = {}
        # How many such pods fit on them all.
        self.pods = 0
        # By encoded packing.
        self._rankings: dict[bytes, Ranking] = {}

    def shortlist(self, need: Need, count: int, packing: Packing) -> tuple[list[str], int] | None:
        """The best nodes, enough to hold the pods if any do, and how many it looked at.

        None while so few nodes differ that all can be compared.
        """
        if len(self.groups) <= _FEW_GROUPS:
            self._rankings.clear()
            return None
        if (key := packing.encode()) not in self._rankings:
            rooms = ((name, room) for name, (room, _) in self.eligible.items())
            self._rankings[key] = Ranking(self._gauge, packing, rooms)
        gauge, names, seen = Gauge(need), list[str](), 0
        for name in self._rankings[key]:
            seen += 1
            if held := gauge.capacity(self.eligible[name][0]):
                names.append(name)
                count -= held if packing.strategy == "MostAllocated" else 1
            if count <= 0 and len(names) >= _SHORTLIST:
                break
        return names, seen

    def refresh(self, nodes: Mapping[str, NodeSeen], room_of: Callable[[NodeSeen], Room]) -> None:
        for name in self.stale:
            node = nodes.get(name)
            room = room_of(node) if node else None
            if entry := self.eligible.get(name):
                # A node that has changed has a new room. One that was only supposed to has not.
                if entry[0] is room:
                    continue
                self.pods -= self._held.pop(name)
                self._remove(name)
                for ranking in self._rankings.values():
                    ranking.remove(name, entry[0])
            if node and room:
                # A machine that is claimed is still open to its own gang.
                held = self._gauge.capacity(replace(room, claimed=False) if room.claimed else room)
                if held and not refusal(node, self._need.constraints):
                    self._held[name] = held
                    self.pods += held
                    self._add(node, room)
                    for ranking in self._rankings.values():
                        ranking.add(name, room)
        self.stale.clear()
