"""The levels of the topology that matter to one pod set, and a node's place in them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gangline_scheduler.capacity.nodes.needs import Need
from gangline_schemas.topology import HOSTNAME

# A domain is its whole path of label values, since two blocks may each have a rack of one name.
# A label that the node lacks is "".
Site = tuple[str, ...]


class Levels(NamedTuple):
    """A depth counts labels from the widest, so the whole cluster is the one domain at depth 0."""

    labels: tuple[str, ...] = ()
    required: int = 0
    preferred: int = 0
    # The depth and the size of each layer of slices, widest first.
    layers: tuple[tuple[int, int], ...] = ()
    unconstrained: bool = False

    def site(self, labels: Mapping[str, str]) -> Site:
        return tuple(labels.get(label, "") for label in self.labels)

    def unit(self, depth: int) -> int:
        """The pods that go together into a domain at this depth: those of its widest slice."""
        return next((size for at, size in self.layers if at >= depth), 1)

    def name(self, site: Site) -> str:
        """A domain with its level, as in "rack, b1/r2"."""
        return f"{self.labels[len(site) - 1]}, {'/'.join(filter(None, site))}"


def levels_of(need: Need) -> Levels:
    """A flavor with no Topology has the levels that the pod set names, in that order."""
    wanted = need.constraints
    layers = wanted.slice_layers or ()
    asked = [wanted.required_topology, wanted.preferred_topology, *(x.level for x in layers)]
    if not (any(asked) or wanted.unconstrained_topology):
        return Levels()
    # Nodes in the same state are judged together, unless each is a domain that was asked for.
    known = (label for label in need.levels if label != HOSTNAME or label in asked)
    labels = tuple(dict.fromkeys((*known, *filter(None, asked))))

    def depth(label: str | None) -> int:
        return labels.index(label) + 1 if label else 0

    return Levels(
        labels,
        depth(wanted.required_topology),
        depth(wanted.preferred_topology),
        tuple(sorted((depth(layer.level), layer.size) for layer in layers)),
        bool(wanted.unconstrained_topology),
    )


def in_rank_order(
    pods: Mapping[str, int], sites: Mapping[str, Site], levels: Levels
) -> Sequence[str]:
    """A node for each rank. Domains stay together, and one that ends in a short slice is last."""
    totals: dict[Site, int] = {}
    for name, count in pods.items():
        for depth in range(1, len(sites[name]) + 1):
            totals[sites[name][:depth]] = totals.get(sites[name][:depth], 0) + count

    def place(name: str) -> tuple[list[tuple[bool, str]], str]:
        site = sites[name]
        short = (totals[site[:d]] % levels.unit(d) > 0 for d in range(1, len(site) + 1))
        return list(zip(short, site, strict=True)), name

    return [name for name in sorted(pods, key=place) for _ in range(pods[name])]
