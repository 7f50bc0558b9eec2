"""What the nodes offer one need at this moment: a choice of nodes, or the reason for none."""

from collections import Counter
from collections.abc import Collection, Mapping

from gangline_scheduler.capacity.nodes import choosing
from gangline_scheduler.capacity.nodes.choosing import Group, by_domain, held_by
from gangline_scheduler.capacity.nodes.needs import Misfit, Need
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.nodes.views import Site, View
from gangline_schemas.inputs import NodeSeen
from gangline_schemas.policy import Packing

_MAX_CAUSES = 12


class Survey:
    """The nodes that could take one need, from which a placement or a misfit is made."""

    def __init__(
        self, view: View, need: Need, own: Mapping[str, Room], prefer: set[str], anchors: set[Site]
    ) -> None:
        """`own` has the gang's nodes as it finds them, and `anchors` where such pods of it are."""
        self._view = view
        self._gauge = Gauge(need)
        self._required = need.constraints.required_topology
        self._near = {site.preferred for site in anchors}
        self._groups = self._grouped(own, prefer)
        self._homes = {site.required for site in anchors} - {None}
        self._open = [group for group in self._groups if group.capacity and self._is_home(group)]

    def choose(self, count: int, packing: Packing) -> dict[str, int] | None:
        groups = self._open
        if self._required:
            domains = by_domain(groups, lambda site: site.required)
            groups = domains.get(choosing.tightest(domains, count), [])
        if held_by(groups) < count:
            return None
        chosen: dict[str, int] = {}
        for members, pods in choosing.gather(groups, count, self._near):
            if self._gauge.exclusive:
                chosen |= choosing.fewest_machines(members, pods)
            else:
                chosen |= choosing.pack(members, pods, self._gauge, packing)
        return dict(sorted(chosen.items()))

    def misfit(self, count: int, nodes: Mapping[str, NodeSeen]) -> Misfit:
        domains = by_domain(self._open, lambda site: site.required)
        sizes = ((-held_by(groups), name or "") for name, groups in domains.items())
        most, largest = min(sizes, default=(0, min(map(str, self._homes), default="")))
        fitting = -most
        assert fitting < count
        details = self._card_details(count, nodes)
        if self._required and largest:
            which = "the gang's" if self._homes else "the largest"
            details.insert(0, f"{which} {self._required}, {largest}, holds {_of(fitting, count)}")
        if not nodes:
            details.append("the cluster has no nodes")
        return Misfit(fitting, self._causes(), "; ".join(details) or None)

    def _grouped(self, own: Mapping[str, Room], prefer: Collection[str]) -> list[Group]:
        """The view's groups, with the nodes that are special to this gang set apart."""
        eligible, capacity = self._view.eligible, self._gauge.capacity
        apart = {name for name in (*own, *prefer) if name in eligible}
        groups = []
        for name in apart:
            room, site = eligible[name]
            room = own.get(name, room)
            groups.append(Group(room, site, [name], capacity(room), name in prefer, name in own))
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
        return not self._homes or group.site.required in self._homes

    def _causes(self) -> dict[str, int]:
        causes = self._view.refusals.copy()
        rooms: Counter[Room] = Counter()
        for group in self._groups:
            if self._is_home(group):
                rooms[group.room] += len(group.names)
            else:
                causes[f"node(s) were outside the gang's {self._required}"] += len(group.names)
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
            details.append(f"{subject} {_of(-most, count)}")
        bare = (name for group in short if not group.room.deck for name in group.names)
        if broken := min((name for name in bare if nodes[name].problem), default=None):
            details.append(f"node {broken}: {nodes[broken].problem}")
        return details


def _of(held: int, count: int) -> str:
    return f"{held} of the {count} pods" if count > 1 else "no such pod"
