"""What a gang's pod sets ask of the topology, and whether that makes sense taken together."""

from collections.abc import Sequence

from gangline_schemas import keys
from gangline_schemas.gangs import Constraints, GangSpec, PodSet

HOSTNAME = "kubernetes.io/hostname"


def required_levels(constraints: Constraints) -> list[str]:
    """The levels that bind the pod set: its own, and then its slices'."""
    own = [constraints.required_topology] if constraints.required_topology else []
    return own + [layer.level for layer in constraints.slice_layers or ()]


def leaders_of(pod_sets: Sequence[PodSet]) -> dict[int, int]:
    """For each pod-set group, the index of its leader by that of its workers."""
    pairs = (sorted(pair, key=lambda i: pod_sets[i].count) for pair in _groups(pod_sets).values())
    return {pair[1]: pair[0] for pair in pairs if len(pair) == 2}


def topology_problem(spec: GangSpec) -> str | None:
    """What no flavor could mend. A lone pod has no slice or group to belong to."""
    if spec.templates is None and sum(pod_set.count for pod_set in spec.pod_sets) <= 1:
        return None
    problems = [_bad_slices(pod_set) for pod_set in spec.pod_sets]
    for name, members in _groups(spec.pod_sets).items():
        problems.append(_bad_group(name, [spec.pod_sets[index] for index in members]))
    return next(filter(None, problems), None)


def level_problem(constraints: Constraints, topology: str, levels: Sequence[str]) -> str | None:
    """Why a Topology with these levels cannot serve the pod set."""
    for level in filter(None, (*required_levels(constraints), constraints.preferred_topology)):
        if level not in levels:
            return f"Topology {topology} has no level {level}; ask for one of {', '.join(levels)}"
    layers = [layer.level for layer in constraints.slice_layers or ()]
    if layers != (ordered := sorted(layers, key=levels.index)):
        return (
            f"{keys.SLICE_LAYERS} must list the widest level of Topology {topology} first; "
            f"write {', '.join(ordered)}"
        )
    return None


def _groups(pod_sets: Sequence[PodSet]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for index, pod_set in enumerate(pod_sets):
        if name := pod_set.constraints.pod_set_group:
            groups.setdefault(name, []).append(index)
    return groups


def _bad_slices(pod_set: PodSet) -> str | None:
    layers = pod_set.constraints.slice_layers
    if not layers or pod_set.count % layers[0].size == 0:
        return None
    return (
        f"pod set {pod_set.name} asks for slices of {layers[0].size}, which does not divide its "
        f"{pod_set.count} pods; change the slice size or the number of pods"
    )


def _bad_group(name: str, members: Sequence[PodSet]) -> str | None:
    subject = f"{keys.POD_SET_GROUP} {name} is on {', '.join(each.name for each in members)}"
    if len(members) != 2:
        return f"{subject}; put it on exactly two pod sets, a leader and its workers"
    if min(each.count for each in members) > 1:
        return f"{subject}, which both have several pods; one must be a leader of one pod"
    asked = {(m.constraints.required_topology, m.constraints.preferred_topology) for m in members}
    if len(asked) > 1:
        return f"{subject}, which ask for different topologies; give both the same level"
    return None
