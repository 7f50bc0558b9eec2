"""What the nodes offer one need at this moment: a choice of nodes, or the reason for none."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

from gangline_scheduler.capacity.nodes import choosing
from gangline_scheduler.capacity.nodes.choosing import Group
from gangline_scheduler.capacity.nodes.domains import Domain, Domains
from gangline_scheduler.capacity.nodes.levels import Site
from gangline_scheduler.capacity.nodes.needs import Misfit, Need
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.nodes.shortage import pods_of, roomiest, shortages
from gangline_scheduler.capacity.nodes.views import View
from gangline_schemas.inputs import NodeSeen
from gangline_schemas.policy import Packing

_MAX_CAUSES = 12


class Survey:
    """The nodes that could take one need, from which a placement or a misfit is made."""

    def __init__(
        self,
        view: View,
        need: Need,
        own: Mapping[str, Room],
        prefer: set[str],
        anchors: set[Site],
        only: Mapping[str, int] | None,
    ) -> None:
        """`own` has the gang's nodes as it finds them, and `anchors` where such pods of it are."""
        self._view, self._levels, self._own = view, view.levels, own
        self._gauge = Gauge(need)
        self._groups = self._grouped(prefer, only)
        required = self._levels.required
        self._homes = {site[:required] for site in anchors if required and site[required - 1]}
        if self._homes:
            anchors = {site for site in anchors if site[:required] in self._homes}
        usable = (group for group in self._groups if group.capacity and self._is_home(group))
        self.domains = Domains(usable, self._levels, anchors if self._homes or not required else ())

    def choose(self, count: int, packing: Packing) -> dict[str, int] | None:
        domain = next(self.domains.candidates(count), None)
        return self.fill(domain, count, packing) if domain else None

    def fill(self, domain: Domain, count: int, packing: Packing) -> dict[str, int]:
        chosen: dict[str, int] = {}
        for members, pods in self.domains.share(domain, count):
            if self._gauge.exclusive:
                chosen |= choosing.fewest_machines(members, pods)
            else:
                chosen |= choosing.pack(members, pods, self._gauge, packing)
        return dict(sorted(chosen.items()))

    def capacity(self, name: str) -> int:
        return self._by_name.get(name, 0)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: group.capacity for group in self._groups for name in group.names}

    def fitting(self) -> int:
        """How many of the pods would fit."""
        best = roomiest(self.domains, self._levels.required)
        return best.most if best else 0

    def misfit(self, count: int, nodes: Mapping[str, NodeSeen]) -> Misfit:
        fitting = self.fitting()
        assert fitting < count
        details = list(shortages(self.domains, self._levels, count, anchored=bool(self._homes)))
        if self._homes and not self.domains.by_depth[0]:
            home = self._levels.name(min(self._homes))
            details.append(f"the gang's {home}, holds {pods_of(0, count)}")
        details += self._card_details(count, nodes)
        if not nodes:
            details.append("the cluster has no nodes")
        return Misfit(fitting, self._causes(), "; ".join(details) or None)

    def _grouped(self, prefer: Collection[str], only: Mapping[str, int] | None) -> list[Group]:
        """The view's groups, with the nodes that are special to this gang set apart."""
        eligible, capacity, own = self._view.eligible, self._gauge.capacity, self._own
        apart = {name for name in ((*own, *prefer) if only is None else only) if name in eligible}
        groups = []
        for name in apart:
            room, site = eligible[name]
            room = own.get(name, room)
            held = capacity(room) if only is None else min(capacity(room), only[name])
            groups.append(Group(room, site, [name], held, name in prefer, name in own))
        if only is not None:
            return groups
        thinned = {eligible[name] for name in apart}
        for room, sites in self._view.groups.items():
            held = capacity(room)
            for site, names in sites.items():
                if thinned and (room, site) in thinned:
                    names = [name for name in names if name not in apart]
                if names:
                    groups.append(Group(room, site, names, held))
        return groups

    def _is_home(self, group: Group) -> bool:
        return not self._homes or group.site[: self._levels.required] in self._homes

    def _causes(self) -> dict[str, int]:
        causes = self._view.refusals.copy()
        rooms: Counter[Room] = Counter()
        for group in self._groups:
            if self._is_home(group):
                rooms[group.room] += len(group.names)
            else:
                level = self._levels.labels[self._levels.required - 1]
                causes[f"node(s) were outside the gang's {level}"] += len(group.names)
        for room, size in rooms.items():
            for cause in self._gauge.causes(room):
                causes[cause] += size
        # Each node may have a taint of its own, and a reason must stay small.
        for cause in sorted(causes, key=lambda cause: (-causes[cause], cause))[_MAX_CAUSES:]:
            causes["node(s) had other causes"] += causes.pop(cause)
        return dict(sorted(causes.items()))

    def _card_details(self, count: int, nodes: Mapping[str, NodeSeen]) -> list[str]:
        """The node whose cards come closest, and the first whose cards cannot be read."""
        homes = filter(self._is_home, self._groups)
        short = [group for group in homes if self._gauge.is_short_of_cards(group.room)]
        details = []
        if readable := [(-group.capacity, group.names[0]) for group in short if group.room.deck]:
            most, name = min(readable)
            cards = nodes[name].cards or ()
            subject = f"the {len(cards)} cards of {name} hold"
            if len(cards) == 1:
                subject = f"card {cards[0].id} holds"
            details.append(f"{subject} {pods_of(-most, count)}")
        bare = (name for group in short if not group.room.deck for name in group.names)
        if broken := min((name for name in bare if nodes[name].problem), default=None):
            details.append(f"node {broken}: {nodes[broken].problem}")
        return details
