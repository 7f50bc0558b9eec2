"""What a pod set's topology asks of its flavors."""

from collections.abc import Sequence

from gangline_scheduler.capacity.capacity import Capacity
from gangline_schemas.gangs import Constraints
from gangline_schemas.topology import level_problem, required_levels


def can_span(constraints: Constraints) -> bool:
    """Whether its pods can be gated, and need not share a domain."""
    return not (constraints.node_name or constraints.pod_set_group or required_levels(constraints))


def topology_mismatch(
    capacity: Capacity, constraints: Constraints, flavor: str, others: Sequence[str]
) -> str | None:
    """`others` are the flavors that the pod set has, or may get, in its other resource groups."""
    if topology := capacity.topology_of([flavor]):
        return level_problem(constraints, topology.name, topology.levels)
    if (levels := required_levels(constraints)) and not capacity.fixed_flavor([flavor, *others]):
        return f"they require one {levels[0]}, and it is elastic; give it a topologyName"
    return None
