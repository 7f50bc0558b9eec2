"""The cluster's nodes, with caches that only ever save time."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TypeVar

from gangline_scheduler.capacity.devices.asks import names_read
from gangline_scheduler.capacity.devices.inventory import Inventory
from gangline_scheduler.capacity.nodes.attached import share_out
from gangline_scheduler.capacity.nodes.claimed import ClassReport, could_use_attached
from gangline_scheduler.capacity.nodes.coarse import CoarseView, is_only_compute, view_amounts
from gangline_scheduler.capacity.nodes.levels import Levels, Site, in_rank_order, levels_of
from gangline_scheduler.capacity.nodes.needs import (
    ANYWHERE,
    CardReport,
    Misfit,
    Need,
    NodeReport,
    Role,
    Scope,
    Slots,
)
from gangline_scheduler.capacity.nodes.occupancy import Occupancy, Use, pending_on, total
from gangline_scheduler.capacity.nodes.room import Gauge, Room
from gangline_scheduler.capacity.nodes.survey import Survey
from gangline_scheduler.capacity.nodes.views import View, refusal
from gangline_scheduler.pieces import Costs
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import MAX_PODS, CardFilter
from gangline_schemas.inputs import NodeSeen, PodSeen
from gangline_schemas.policy import DeviceClass, Packing

V = TypeVar("V", bound=View)

_MAX_VIEWS = 128
_FEW_ROOMS = 200
_WARM_VIEWS = 16


class Nodes:
    """The four methods that set or drop a node or a pod say whether room may have grown."""

    def __init__(self) -> None:
        self._nodes: dict[str, NodeSeen] = {}
        self.inventory = Inventory(self._devices_changed, self._reset, self._claims_changed)
        self._occupancy = occupancy = Occupancy(
            self.inventory, self._touch, self._reset, self._suppose
        )
        self.set_pod, self.drop_pod = occupancy.set_pod, occupancy.drop_pod
        self.set_plan, self.hide, self.show = occupancy.set_plan, occupancy.hide, occupancy.show
        self.freed_by, self.pods_on = occupancy.freed_by, occupancy.pods_on
        self._rooms: dict[str, Room] = {}
        # By node, and then by who is hidden on it: its room with nobody, and with the latest.
        self._supposed: dict[str, dict[tuple[str, ...], Room]] = {}
        # By encoded constraints, least recently used first.
        self._views: dict[bytes, View] = {}
        self._empty_views: dict[bytes, View] = {}
        self._counts: dict[frozenset[tuple[str, str]], int] = {}
        self._card_sizes: dict[Hashable, int | None] = {}
        # A search for victims asks the same of the same rooms several times in a row.
        self._latest: tuple[object, Survey] | None = None
        # Counted work: how many groups of nodes placements have had to judge.
        self.work = 0

    def set_node(self, node: NodeSeen) -> bool:
        old = self._nodes.get(node.name)
        self._nodes[node.name] = node
        if old is not None and old.evolve(version=node.version) == node:
            return False
        self._node_changed(node.name)
        return True

    def drop_node(self, name: str) -> bool:
        if self._nodes.pop(name, None) is None:
            return False
        self._node_changed(name)
        # Its pods no longer tie their gangs to its topology domain.
        return self._occupancy.has_pods(name)

    def place(
        self,
        gang: str,
        need: Need,
        count: int,
        packing: Packing,
        prefer: Iterable[str] = (),
        scope: Scope = ANYWHERE,
        *,
        words: bool = True,
    ) -> dict[str, int] | Misfit:
        """Nodes for all the pods, on top of every plan, the gang's own too. Holds nothing.

        Only a misfit's `words` take a look at the nodes that are full.
        """
        if count <= 0:
            return {}
        prefer, anywhere = set(prefer), scope.only is None and not scope.within
        coarse = self._coarse_view(need)
        best = self._shortlisted(coarse, gang, need, count, packing, prefer) if anywhere else None
        survey = self._survey(coarse, gang, need, prefer, best or scope)
        if chosen := survey.choose(count, packing):
            return chosen
        if not words:
            return Misfit(survey.fitting(), {}, None)
        view = self._view(self._views, need)
        return self._survey(view, gang, need, prefer, scope).misfit(count, self._nodes)

    def _shortlisted(
        self,
        view: CoarseView,
        gang: str,
        need: Need,
        count: int,
        packing: Packing,
        prefer: set[str],
    ) -> Scope | None:
        """Only for pods that go by packing alone. They fit here exactly if they fit at all."""
        if need.exclusive or levels_of(need).labels or self._shares_devices(need):
            return None
        if (found := self._fresh(view).shortlist(need, count, packing)) is None:
            return None
        names, seen = found
        self.work += 2 * seen + 10 * len(names)
        own = self._occupancy.nodes_of(gang)
        return Scope(only=dict.fromkeys((*names, *prefer, *own), MAX_PODS))

    def survey(
        self, gang: str, need: Need, prefer: Iterable[str] = (), scope: Scope = ANYWHERE
    ) -> Survey:
        """Of the nodes that are not too full, which is enough for anything but a misfit."""
        return self._survey(self._coarse_view(need), gang, need, prefer, scope)

    def warm(self, packing: Packing) -> Costs:
        """Works out the rooms that are out of date, if they are many."""
        if len(self._nodes) - len(self._supposed) > _FEW_ROOMS:
            for node in list(self._nodes.values()):
                self._occupancy.settle()
                cost = 1 if node.name in self._rooms else 150
                self._room(node)
                yield cost
            yield from self._warm_views(packing)

    def _warm_views(self, packing: Packing) -> Costs:
        """Those who wait are likely to ask for what those who run do."""
        keys: set[bytes] = set()
        for need in self._occupancy.planned_needs():
            if len(keys) < _WARM_VIEWS and (key := self.coarse_key(need)) not in keys:
                keys.add(key)
                self._fresh(self._coarse_view(need))
                yield 8 * len(self._nodes)
                self._fresh(self._coarse_view(need)).shortlist(need, 1, packing)
                yield 8 * len(self._nodes)
            yield 20

    def at_most(self, need: Need) -> int:
        """A bound on how many such pods fit, which costs only what has changed."""
        return self._fresh(self._coarse_view(need)).pods

    def has_room_on(self, need: Need, count: int) -> bool:
        """Whether so many nodes could each take such a pod. It looks no further than it must."""
        view, gauge = self._fresh(self._coarse_view(need)), Gauge(need)
        if len(view.eligible) < count:
            return False
        self.work += 2 * count
        roomy = (sites for room, sites in view.groups.items() if gauge.capacity(room))
        sizes = (len(names) for sites in roomy for names in sites.values())
        return any(found >= count for found in accumulate(sizes))

    def free(self, name: str) -> Amounts:
        """Of each resource that a node lists. It is negative where the node is overcommitted."""
        self._occupancy.settle()
        if name not in self._nodes:
            return {"pods": 0}
        room = self._room(self._nodes[name])
        return {each: n - room.requested.get(each, 0) for each, n in room.allocatable.items()}

    def room(self, name: str) -> Room | None:
        self._occupancy.settle()
        return self._room(self._nodes[name]) if name in self._nodes else None

    def allows(self, name: str, need: Need) -> bool:
        """Whether a node's labels, taints and state let such a pod on it."""
        return not refusal(self._nodes[name], need.constraints)

    def coarse_key(self, need: Need) -> bytes:
        """Equal for needs that `at_most` cannot tell apart."""
        claims = need.devices.key if need.devices else b""
        return _view_key(need) + repr(view_amounts(need)).encode() + claims

    def held_only_compute(self, pod: PodSeen) -> bool:
        """Whether a pod's going leaves its node with no more room for devices than it had."""
        node = self._nodes.get(pod.node or "")
        self._occupancy.settle()
        return node is not None and is_only_compute(pod, self._room(node))

    def _survey(
        self, view: View, gang: str, need: Need, prefer: Iterable[str], scope: Scope
    ) -> Survey:
        only = self._fresh(view).narrowed(scope)
        groups = sum(map(len, view.groups.values())) if view.levels.labels else len(view.groups)
        self.work += 40 + 6 * (groups if only is None else len(only))
        own = {
            name: self._occupancy.room(self._nodes[name], gang)
            for name in self._occupancy.nodes_of(gang)
            if name in view.eligible and (only is None or name in only)
        }
        preferred = set(prefer)
        if self._shares_devices(need):
            names = view.eligible if only is None else only
            turns = sorted(names, key=lambda name: (name not in preferred, name))
            rooms = ((name, own.get(name) or view.eligible[name][0]) for name in turns)
            own = share_out(self._occupancy, self._nodes, need, rooms, view.required_domain, only)
            self.work += 20 * len(own)
        anchors = self._anchors(gang, need, view.levels, scope.near)
        asked = view, view.changes, need, own, preferred, anchors, only
        if self._latest is None or self._latest[0] != asked:
            self._latest = asked, Survey(view, need, own, preferred, anchors, only)
        return self._latest[1]

    def accepts(self, gang: str, need: Need, nodes: Mapping[str, int]) -> bool:
        """Whether exactly these pods fit, on top of every plan, the gang's own too."""
        self._occupancy.learn(need)
        self._occupancy.settle()
        gauge, levels, domains = Gauge(need), levels_of(need), set()
        for name, pods in nodes.items():
            if pods <= 0:
                continue
            node = self._nodes.get(name)
            if node is None or refusal(node, need.constraints):
                return False
            if gauge.capacity(self._occupancy.room(node, gang)) < pods:
                return False
            domains.add(levels.site(node.labels)[: levels.required])
        if self._shares_devices(need) and not self._has_attached_devices(gang, need, nodes):
            return False
        if not levels.required:
            return True
        sites = self._anchors(gang, need, levels)
        homes = {site[: levels.required] for site in sites if site[levels.required - 1]}
        return len(domains) <= 1 and (not homes or domains <= homes)

    @contextmanager
    def supposing(self, gang: str, need: Need, pods: Mapping[str, int]) -> Iterator[None]:
        """Holds these slots for the gang while more of its pods are placed. It does not nest."""
        self.set_plan(key := f"{gang}:supposed", [Slots(Role(""), need, pods)])
        try:
            yield
        finally:
            self.set_plan(key, ())

    def overlap(self, first: Need, second: Need) -> bool:
        """Whether some node could take a pod of each, if it were empty.

        Where one has no such node yet, an autoscaler gives equal selectors the same new ones.
        """
        ours, theirs = self._hosts(first), self._hosts(second)
        if ours and theirs:
            return not ours.isdisjoint(theirs)
        return first.constraints.node_selector == second.constraints.node_selector

    def has_host(self, need: Need) -> bool:
        """Whether some node could take such a pod, if it were empty."""
        return bool(self._hosts(need))

    def overcommitted(self, name: str, need: Need) -> str | None:
        """A resource of this need that the node has less of than is requested and planned."""
        self._occupancy.settle()
        room = self._room(self._nodes[name])
        asked = (r for r, n in need.real.items() if n and r in room.allocatable)
        asked = (r for r in asked if room.allocatable[r] or not need.devices)
        return next((r for r in asked if room.requested.get(r, 0) > room.allocatable[r]), None)

    def required_labels(self, name: str, need: Need) -> dict[str, str]:
        """The labels that select the node's domain at the need's required level, if it has one."""
        levels, labels = levels_of(need), self._nodes[name].labels
        return {key: labels[key] for key in levels.labels[: levels.required] if key in labels}

    def site(self, name: str, levels: Levels) -> Site | None:
        return levels.site(self._nodes[name].labels) if name in self._nodes else None

    def in_rank_order(self, need: Need, pods: Mapping[str, int]) -> Sequence[str]:
        """A node for each rank, by the flavor's Topology even if the pods ask nothing of it."""
        levels = levels_of(need)
        levels = levels._replace(labels=levels.labels or need.levels)
        sites = {name: self.site(name, levels) or () for name in pods}
        return in_rank_order(pods, sites, levels)

    def count(self, labels: Mapping[str, str]) -> int:
        key = frozenset(labels.items())
        if key not in self._counts:
            self._counts[key] = sum(
                labels.items() <= n.labels.items() for n in self._nodes.values()
            )
        return self._counts[key]

    def has_cards(self) -> bool:
        return self.largest_card({}, (), None) is not None

    def largest_card(
        self, labels: Mapping[str, str], counts: Collection[str], only: CardFilter | None
    ) -> int | None:
        """Its memory in MiB, on the nodes that have these labels and count their cards so."""
        key = frozenset(labels.items()), frozenset(counts), only
        if key not in self._card_sizes:
            sizes = (
                card.memory_mib
                for node in self._nodes.values()
                if node.cards and labels.items() <= node.labels.items()
                if all(name in node.allocatable for name in counts)
                for card in node.cards
                if only is None or only.allows(card.product, card.id)
            )
            self._card_sizes[key] = max(sizes, default=None)
        return self._card_sizes[key]

    def report(self, classes: Sequence[DeviceClass] = ()) -> list[NodeReport]:
        self.inventory.learn(names_read(text for each in classes for text in each.selectors))
        self._occupancy.settle()
        reports = (self._report(self._nodes[name]) for name in sorted(self._nodes))
        return [self._with_devices(each, classes) if self.inventory else each for each in reports]

    def report_attached(self, classes: Sequence[DeviceClass]) -> list[tuple[str, ClassReport]]:
        self.inventory.learn(names_read(text for each in classes for text in each.selectors))
        return [*self._occupancy.claimed.report_attached(classes)]

    def _with_devices(self, report: NodeReport, classes: Sequence[DeviceClass]) -> NodeReport:
        node = report.node
        pending = [*pending_on(node, [*self._occupancy.uses(node.name)])]
        for found in self._occupancy.claimed.report(node, pending, classes):
            name = found.resource
            node = node.evolve(allocatable=node.allocatable | {name: found.size})
            report.requested[name], report.free[name] = found.requested, found.free
            for holder, count in found.holders.items():
                report.holders.setdefault(holder, {})[name] = count
        return report._replace(node=node)

    def _report(self, node: NodeSeen) -> NodeReport:
        room = self._room(node)
        uses: dict[str, list[Use]] = {}
        for use in self._occupancy.uses(node.name):
            uses.setdefault(use.holder, []).append(use)
        return NodeReport(
            node,
            requested=dict(sorted(room.requested.items())),
            free={
                name: max(0, size - room.requested.get(name, 0))
                for name, size in sorted(node.allocatable.items())
            },
            holders={holder: dict(sorted(total(uses[holder]).items())) for holder in sorted(uses)},
            cards=tuple(
                CardReport(card, state.used_slots, state.used_mib, state.used_cores)
                for card, state in zip(node.cards or (), room.deck or (), strict=True)
            ),
        )

    def _shares_devices(self, need: Need) -> bool:
        return need.devices is not None and could_use_attached(self.inventory, need.devices)

    def _has_attached_devices(self, gang: str, need: Need, nodes: Mapping[str, int]) -> bool:
        names = sorted(name for name, pods in nodes.items() if pods > 0)
        rooms = ((name, self._occupancy.room(self._nodes[name], gang)) for name in names)
        shared = share_out(self._occupancy, self._nodes, need, rooms, wanted=nodes)
        return all(Gauge(need).capacity(room) >= nodes[name] for name, room in shared.items())

    def _hosts(self, need: Need) -> set[str]:
        view, gauge = self._view(self._empty_views, need), Gauge(need)
        view.refresh(self._nodes, self._occupancy.empty_room)
        fitting = (sites for room, sites in view.groups.items() if gauge.capacity(room))
        return {name for sites in fitting for names in sites.values() for name in names}

    def _anchors(
        self, gang: str, need: Need, levels: Levels, near: Iterable[str] = ()
    ) -> set[Site]:
        if not levels.labels:
            return set()
        names = (*self._occupancy.anchors(gang, need), *near)
        return {site for name in names if (site := self.site(name, levels))}

    def _room(self, node: NodeSeen) -> Room:
        """A search for victims hides and shows the same gangs many times."""
        if (room := self._rooms.get(node.name)) is None:
            known, hidden = self._supposed.get(node.name), self._occupancy.hidden_on(node.name)
            if known is None or (room := known.get(hidden)) is None:
                room = self._occupancy.room(node)
                self._supposed[node.name] = {hidden: room}
                if known and () in known:
                    self._supposed[node.name][()] = known[()]
            self._rooms[node.name] = room
        return room

    def _fresh(self, view: V) -> V:
        self._occupancy.settle()
        view.refresh(self._nodes, self._room)
        return view

    def _coarse_view(self, need: Need) -> CoarseView:
        view = self._view(self._views, need, CoarseView)
        assert isinstance(view, CoarseView)
        return view

    def _view(self, views: dict[bytes, View], need: Need, kind: type[View] = View) -> View:
        self._occupancy.learn(need)
        key = _view_key(need) if kind is View else self.coarse_key(need)
        views[key] = views.pop(key) if key in views else kind(need, self._nodes)
        if len(views) > _MAX_VIEWS:
            del views[next(iter(views))]
        return views[key]

    def _touch(self, name: str) -> None:
        self._supposed.pop(name, None)
        self._suppose(name)

    def _suppose(self, name: str) -> None:
        self._rooms.pop(name, None)
        for view in self._views.values():
            view.stale.add(name)

    def _reset(self) -> None:
        for cache in (self._rooms, self._supposed, self._views, self._empty_views):
            cache.clear()

    def _claims_changed(self, pod: str) -> None:
        if node := self._occupancy.node_of(pod):
            self._touch(node)

    def _node_changed(self, name: str) -> None:
        self._card_sizes.clear()
        self._counts.clear()
        self._devices_changed(name)

    def _devices_changed(self, name: str) -> None:
        self._touch(name)
        for view in self._empty_views.values():
            view.stale.add(name)


def _view_key(need: Need) -> bytes:
    return need.constraints.encode() + " ".join(need.levels).encode()
