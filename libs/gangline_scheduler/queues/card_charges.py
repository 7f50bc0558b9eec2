"""Quota for what HAMi gives a pod unasked. That goes by a card's size, and so by the flavor."""

from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.requests import charged_requests
from gangline_scheduler.capacity.shares import COUNTS, share_of
from gangline_schemas.base import Amounts
from gangline_schemas.facts import Demand
from gangline_schemas.gangs import Constraints, PodShape
from gangline_schemas.policy import ClusterQueue, Flavor

# Only shows which charges follow a card's size.
_ANY_MIB = 100


def with_card_charges(
    demand: Demand, pod: PodShape, where: Constraints, queue: ClusterQueue, capacity: Capacity
) -> Demand:
    """On each flavor, the pod is charged for the largest card that it could get there."""
    if not share_of(demand.real):
        return demand
    policies, covered = capacity.policies, {r for group in queue.groups for r in group.resources}
    named = charged_requests(pod, policies.settings, covered)
    given = charged_requests(pod, policies.settings, covered, _ANY_MIB)
    implied = [name for name in given if given[name] != named.get(name, 0)]
    if not implied:
        return demand
    counts = [name for name in COUNTS if demand.real.get(name)]
    charged, by_flavor = dict(demand.charged), dict[str, Amounts]()
    for group in queue.groups:
        if not (resources := [name for name in implied if name in group.resources]):
            continue
        for entry in group.flavors:
            flavor = policies.get(Flavor, entry.flavor)
            labels = where.node_selector | (flavor.node_labels if flavor else {})
            if (card_mib := capacity.nodes.largest_card(labels, counts, where.cards)) is not None:
                there = charged_requests(pod, policies.settings, covered, card_mib)
                by_flavor[entry.flavor] = {name: there.get(name, 0) for name in resources}
        on_each = [by_flavor.get(entry.flavor, named) for entry in group.flavors]
        # With no card yet it holds none of these, and is charged once its pods have theirs.
        if any(name in each for each in on_each for name in group.resources):
            charged |= {name: min(each.get(name, 0) for each in on_each) for name in resources}
    above = {name: n for name, n in by_flavor.items() if not n.items() <= charged.items()}
    return demand.evolve(charged=charged, by_flavor=above)
