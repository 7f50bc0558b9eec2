"""Which level of the topology is short of room, and how near its best domain comes."""

from collections.abc import Iterator

from gangline_ledger.wording import counted
from gangline_scheduler.capacity.nodes.choosing import held_by
from gangline_scheduler.capacity.nodes.domains import Domain, Domains
from gangline_scheduler.capacity.nodes.levels import Levels


def roomiest(domains: Domains, depth: int) -> Domain | None:
    return min(domains.by_depth[depth], key=lambda d: (-d.most, d.site), default=None)


def shortages(domains: Domains, levels: Levels, count: int, *, anchored: bool) -> Iterator[str]:
    if (best := roomiest(domains, levels.required)) is None:
        return
    if levels.required:
        which = "the gang's" if anchored else "the largest"
        yield f"{which} {levels.name(best.site)}, holds {pods_of(best.most, count)}"
    if levels.layers and held_by(best.all_groups()) >= count:
        yield _short_layer(best, levels, count)
    for depth in range(levels.required - 1, 0, -1):
        wider = roomiest(domains, depth)
        if wider and wider.most >= count and not wider.unlabelled:
            yield f"one {levels.name(wider.site)}, would hold them all"
            return


def _short_layer(domain: Domain, levels: Levels, count: int) -> str:
    """The widest layer that the domain cannot meet, although it has room for the pods."""
    groups = list(domain.all_groups())
    for kept in range(1, len(levels.layers) + 1):
        inside = Domains(groups, levels._replace(layers=levels.layers[:kept]))
        if (most := inside.by_depth[0][0].most) < count:
            break
    depth, size = levels.layers[kept - 1]
    nearest = min(inside.by_depth[depth], key=lambda each: (-each.spare, each.site))
    text = (
        f"each slice of {counted(size, 'pod')} needs one {levels.labels[depth - 1]}, "
        f"and there is room for {most // size} of its {-(-count // size)} slices"
    )
    if not nearest.spare:
        return text
    held = counted(nearest.spare, "pod")
    return f"{text}; the nearest {levels.name(nearest.site)}, holds {held} of another"


def pods_of(held: int, count: int) -> str:
    return f"{held} of the {count} pods" if count > 1 else "no such pod"
