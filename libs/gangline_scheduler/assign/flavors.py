"""Which flavors suit a pod set, and in which order they are tried."""

from collections.abc import Iterable

from gangline_ledger.gang import Gang
from gangline_scheduler.queues.growth import admitted_slices
from gangline_schemas.gangs import Constraints
from gangline_schemas.matching import selects, untolerated
from gangline_schemas.policy import Flavor, ResourceGroup


def flavor_order(gang: Gang, group: ResourceGroup) -> tuple[list[str], bool]:
    """A group's flavors, and whether the gang spans them. Those that it timed out on go last."""
    names = [entry.flavor for entry in group.flavors]
    asked = [name for name in gang.request.spec.options.flavor_order or () if name in names]
    names = asked or names
    avoided = [name for name in gang.avoid if name in names]
    return [name for name in names if name not in avoided] + avoided, len(asked) > 1


def growth_order(gang: Gang, pod_set: str, group: ResourceGroup) -> tuple[list[str], bool]:
    """`flavor_order` for a running gang: the flavor that it has, or all those that it spans."""
    names, pieces = [entry.flavor for entry in group.flavors], admitted_slices(gang, pod_set)
    if any(piece.span in names for piece in pieces):
        return flavor_order(gang, group)[0], True
    return [name for name in names if any(name in p.flavors.values() for p in pieces)], False


def mismatch(flavor: Flavor, constraints: Constraints, beside: Iterable[Flavor] = ()) -> str | None:
    """Why a pod cannot use a flavor. Only the label keys that the flavor defines count."""
    if taint := untolerated(flavor.taints, constraints.tolerations + flavor.tolerations):
        return f"they do not tolerate its taint {taint.key}={taint.value}:{taint.effect}"
    labels = flavor.node_labels
    for selector in (constraints.node_selector, *(other.node_labels for other in beside)):
        for key, value in selector.items():
            if labels.get(key, value) != value:
                return f"they need {key}={value}, and it has {labels[key]}"
    if constraints.affinity and not any(
        selects((need for need in term.labels if need.key in labels), labels)
        for term in constraints.affinity
    ):
        return "its node labels do not satisfy their node affinity"
    return None
