"""The nodes as one set of constraints sees them, filtered once and grouped by equal state."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping

from gangline_scheduler.capacity.nodes.levels import Site, levels_of
from gangline_scheduler.capacity.nodes.needs import Need, Scope
from gangline_scheduler.capacity.nodes.room import Room
from gangline_schemas.gangs import MAX_PODS, Constraints
from gangline_schemas.inputs import NodeSeen
from gangline_schemas.matching import Taint, untolerated
from gangline_schemas.topology import required_levels

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def refusal(node: NodeSeen, constraints: Constraints) -> str | None:
    """Why the node would not take such a pod even if it were empty."""
    if constraints.node_name not in (None, node.name):
        return "node(s) didn't match the requested node name"
    if node.cordoned and untolerated([CORDON], constraints.tolerations):
        return "node(s) were unschedulable"
    if not node.ready:
        return "node(s) were not ready"
    if taint := untolerated(node.taints, constraints.tolerations):
        return f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
    options = constraints.affinity
    if not constraints.node_selector.items() <= node.labels.items() or (
        options is not None and not any(term.selects(node.name, node.labels) for term in options)
    ):
        return "node(s) didn't match Pod's node affinity/selector"
    for level in required_levels(constraints):
        if level not in node.labels:
            return f"node(s) didn't have the label {level}"
    return None


class View:
    """The nodes that one set of constraints allows, grouped by their room."""

    def __init__(self, need: Need, names: Iterable[str]) -> None:
        """Only the need's constraints and levels count."""
        self._need, self.levels = need, levels_of(need)
        self.stale = set(names)
        self.refusals: Counter[str] = Counter()
        # Each list of names is sorted. The dictionaries' own order means nothing.
        self.groups: dict[Room, dict[Site, list[str]]] = {}
        self.eligible: dict[str, tuple[Room, Site]] = {}
        self._refused: dict[str, str] = {}
        # Rises whenever a node joins or leaves a group.
        self.changes = 0

    def refresh(self, nodes: Mapping[str, NodeSeen], room_of: Callable[[NodeSeen], Room]) -> None:
        for name in self.stale:
            self._remove(name)
            if (node := nodes.get(name)) is None:
                continue
            if cause := refusal(node, self._need.constraints):
                self._refused[name] = cause
                self.refusals[cause] += 1
            else:
                self._add(node, room_of(node))
        self.stale.clear()

    def narrowed(self, scope: Scope) -> dict[str, int] | None:
        """The nodes that a scope leaves, with the most pods for each. None stands for all."""
        depth, eligible = len(scope.within), self.eligible
        if scope.only is None and not depth:
            return None
        only = dict.fromkeys(eligible, MAX_PODS) if scope.only is None else scope.only
        inside = (n for n in only if n in eligible and eligible[n][1][:depth] == scope.within)
        return {name: only[name] for name in inside}

    def required_domain(self, name: str) -> Hashable:
        return self.eligible[name][1][: self.levels.required]

    def _add(self, node: NodeSeen, room: Room) -> None:
        site = self.levels.site(node.labels)
        self.eligible[node.name] = room, site
        self.changes += 1
        insort(self.groups.setdefault(room, {}).setdefault(site, []), node.name)

    def _remove(self, name: str) -> None:
        if cause := self._refused.pop(name, None):
            self.refusals -= Counter([cause])
        elif entry := self.eligible.pop(name, None):
            room, site = entry
            self.changes += 1
            sites = self.groups[room]
            names = sites[site]
            del names[bisect_left(names, name)]
            if not names:
                del sites[site]
            if not sites:
                del self.groups[room]
