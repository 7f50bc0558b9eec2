"""The tree of topology domains: how many pods each holds, and how pods are shared among them.

Slices make room come in units. A domain holds `whole` pods in whole slices of every layer at or
below it, and `most` if the last slice may be short, as it is once some pods have finished. Only
one child can take the short slice, so a parent's `most` is its children's `whole` and the best of
what they have over. Both numbers are exact, so nothing is searched: n pods fit if `most` >= n.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from gangline_scheduler.capacity.nodes.choosing import Group
from gangline_scheduler.capacity.nodes.levels import Levels, Site


@dataclass(slots=True)
class Domain:
    """A block, a rack or the whole cluster. Only the narrowest have groups of nodes."""

    site: Site
    groups: list[Group] = field(default_factory=list)
    children: list["Domain"] = field(default_factory=list)
    whole: int = 0
    most: int = 0
    # What it holds on the nodes that the caller would rather have.
    preferred: int = 0

    @property
    def spare(self) -> int:
        return self.most - self.whole

    @property
    def unlabelled(self) -> bool:
        return bool(self.site) and not self.site[-1]

    def all_groups(self) -> Iterator[Group]:
        yield from self.groups
        for child in self.children:
            yield from child.all_groups()


class Domains:
    """The domains that these groups of nodes are in. `anchors` are where the gang already is."""

    def __init__(
        self, groups: Iterable[Group], levels: Levels, anchors: Collection[Site] = ()
    ) -> None:
        self._levels = levels
        self._near = {site[:depth] for site in anchors for depth in range(len(site) + 1)}
        tier: dict[Site, Domain] = {}
        for group in groups:
            if (leaf := tier.get(group.site)) is None:
                leaf = tier[group.site] = Domain(group.site)
            leaf.groups.append(group)
            leaf.whole += (held := group.capacity * len(group.names))
            leaf.preferred += held * group.preferred
        self.by_depth: list[list[Domain]] = []
        for depth in range(len(levels.labels), -1, -1):
            self.by_depth.insert(0, list(tier.values()))
            tier = _parents(tier.values(), levels.unit(depth))

    def candidates(self, count: int) -> Iterator[Domain]:
        """Those that hold all the pods, best first: level by level, out to the required one."""
        levels = self._levels
        # Pods that join others go as near to them as they can.
        start = len(levels.labels) if self._near else max(levels.preferred, levels.required)
        for depth in range(start, levels.required - 1, -1):
            fitting = (
                domain
                for domain in self.by_depth[depth]
                if domain.most >= count
                and (depth == levels.required or not domain.unlabelled)
                and (not self._near or domain.site in self._near)
            )
            yield from sorted(fitting, key=lambda domain: self._tightness(domain, count))

    def share(self, domain: Domain, count: int) -> Iterator[tuple[list[Group], int]]:
        """So many pods for each of the narrowest domains inside one that holds them all."""
        if not domain.children:
            yield domain.groups, count
            return
        for child, pods in self._split(domain.children, count):
            if pods:
                yield from self.share(child, pods)

    def _split(self, children: list[Domain], count: int) -> Iterator[tuple[Domain, int]]:
        """The roomiest first and the tightest for the rest, or else the least free first."""
        if (over := count - sum(child.whole for child in children)) > 0:
            able = (child for child in children if child.spare >= over)
            last = min(able, key=lambda child: (child.spare, child.site))
            yield from ((child, child.whole + over * (child is last)) for child in children)
            return
        sign = 1 if self._levels.unconstrained else -1
        ordered = sorted(children, key=lambda c: (c.unlabelled, sign * c.most, c.site))
        for index, child in enumerate(ordered):
            if child.most >= count:
                fitting = (other for other in ordered[index:] if other.most >= count)
                yield min(fitting, key=lambda other: self._tightness(other, count)), count
                return
            yield child, child.whole
            count -= child.whole

    def _tightness(self, domain: Domain, count: int) -> tuple[bool, int, bool, int, Site]:
        far = domain.site not in self._near
        return domain.unlabelled, -min(count, domain.preferred), far, domain.most, domain.site


def _parents(domains: Iterable[Domain], unit: int) -> dict[Site, Domain]:
    """Rounds each domain to whole slices and adds it to its parent.

    Until then, a domain's `whole` is its children's sum, and its `most` the best of their spare.
    """
    parents: dict[Site, Domain] = {}
    for domain in domains:
        domain.most += domain.whole
        domain.whole -= domain.whole % unit
        if (parent := parents.get(site := domain.site[:-1])) is None:
            parent = parents[site] = Domain(site)
        parent.children.append(domain)
        parent.whole += domain.whole
        parent.most = max(parent.most, domain.most - domain.whole)
        parent.preferred += domain.preferred
    return parents
