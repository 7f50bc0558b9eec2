"""The topology domains that a pod set was given."""

from collections import Counter
from collections.abc import Sequence

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import Capacity, is_pinned
from gangline_scheduler.capacity.nodes.levels import Levels, Site, levels_of
from gangline_schemas.gangs import Slice
from gangline_schemas.topology import HOSTNAME


def assigned_domains(
    capacity: Capacity, gang: Gang, slices: Sequence[Slice]
) -> tuple[Sequence[str], dict[Site, int]]:
    """Nothing without a Topology. A host needs no path, and unpinned pods have only a selector."""
    names = {pod_set.name for pod_set in gang.request.spec.pod_sets}
    slices = [piece for piece in slices if piece.placement and piece.pod_set in names]
    if not slices or not (need := capacity.need_of(gang, slices[0])).levels:
        return (), {}
    labels = (HOSTNAME,) if need.levels[-1] == HOSTNAME else need.levels
    if not is_pinned(slices):
        labels = need.levels[: levels_of(need).required]
    pods = sum((Counter(p.placement.nodes) for p in slices if p.placement), Counter[str]())
    domains: Counter[Site] = Counter()
    for name in capacity.nodes.in_rank_order(need, pods) if labels else ():
        site = capacity.nodes.site(name, Levels(labels))
        if labels == (HOSTNAME,) and not (site and site[0]):
            site = (name,)
        if site:
            domains[site] += 1
    return labels, domains
