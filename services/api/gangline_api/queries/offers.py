"""What each node could really give one more pod, and the largest pod that fits on each flavor."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline_api import answers as a
from gangline_api.queries.state_at import StateAt
from gangline_scheduler import NodeReport
from gangline_schemas.base import Amounts
from gangline_schemas.matching import Taint, device_tolerations, untolerated
from gangline_schemas.policy import ClusterQueue, Flavor
from gangline_schemas.quantities import is_device

# Every pod needs some of each, whatever else it asks for.
_STAPLES = {"cpu": "no cpu left", "memory": "no memory left", "pods": "no room for more pods"}


class Offer(NamedTuple):
    """The most that one more pod could have on a node, or why it could have nothing."""

    node: str
    room: Amounts
    # Those whose pods may go there.
    flavors: frozenset[str] = frozenset()
    withheld: str | None = None


def offer_of(state_at: StateAt, report: NodeReport, flavors: Sequence[Flavor]) -> Offer:
    node = report.node
    taints = {
        flavor.name: _barring(report, flavor)
        for flavor in flavors
        if flavor.node_labels.items() <= node.labels.items()
    }
    admitted = frozenset(name for name, taint in taints.items() if taint is None)
    taint = None if admitted else next(iter(taints.values()), _barring(report, Flavor(name="")))
    held = any(state_at.reports.machine_held(holder, node.name) for holder in report.holders)
    causes = [
        "not ready" if not node.ready else None,
        "cordoned" if node.cordoned else None,
        f"tainted {taint.key}" if taint else None,
        "held whole" if held else None,
        *(words for name, words in _STAPLES.items() if report.free.get(name) == 0),
    ]
    if cause := next(filter(None, causes), None):
        return Offer(node.name, {}, withheld=cause)
    return Offer(node.name, report.for_one_pod(), admitted)


def _barring(report: NodeReport, flavor: Flavor) -> Taint | None:
    """A flavor takes only pods that tolerate the taints that it lists."""
    others = (taint for taint in report.node.taints if taint not in flavor.taints)
    return untolerated(others, flavor.tolerations + device_tolerations(report.node.allocatable))


def flavors_with_quota(state_at: StateAt, reports: Sequence[NodeReport], name: str) -> list[str]:
    """The flavors that some queue has this resource on, and that select one of these nodes."""
    groups = (group for queue in state_at.policies.all(ClusterQueue) for group in queue.groups)
    named = {entry.flavor for g in groups if name in g.resources for entry in g.flavors}
    nodes = [report.node for report in reports if report.node.allocatable.get(name)]
    return [
        flavor.name
        for flavor in state_at.policies.all(Flavor)
        if flavor.name in named
        and any(flavor.node_labels.items() <= n.labels.items() for n in nodes)
    ]


def largest(offers: Sequence[Offer], resource: str, flavors: Sequence[str]) -> Iterator[a.Room]:
    """One for each flavor that has room, or one for all the nodes if no flavor is named."""
    named: Sequence[str | None] = flavors
    for flavor in named or [None]:
        fitting = (o for o in offers if o.room.get(resource) and flavor in {None, *o.flavors})
        best = max(fitting, key=lambda o: (o.room[resource], o.room.get("cpu", 0)), default=None)
        if best:
            names = (
                *(n for n, count in best.room.items() if count and is_device(n)),
                "cpu",
                "memory",
            )
            free = {name: best.room[name] for name in names if name in best.room}
            yield a.Room(resource=resource, flavor=flavor, node=best.node, free=free)
