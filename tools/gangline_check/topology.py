"""Slices, groups and levels that a gang's pod sets cannot have."""

from collections.abc import Iterator

from gangline_check.context import CheckContext
from gangline_check.findings import Finding, error
from gangline_check.shapes import mappings_in
from gangline_check.workloads import submitted
from gangline_schemas import keys
from gangline_schemas.documents import Document, FieldPath
from gangline_schemas.gangs import GangSpec, Ref
from gangline_schemas.policy import ClusterQueue, Flavor, LocalQueue, Topology
from gangline_schemas.topology import level_problem, topology_problem

_SIZE_KEYS = [keys.SLICE_SIZE, keys.SLICE_LAYERS]
_LEVEL_KEYS = (
    keys.REQUIRED_TOPOLOGY,
    keys.PREFERRED_TOPOLOGY,
    keys.SLICE_TOPOLOGY,
    keys.SLICE_LAYERS,
)


def check_topology(
    document: Document, ref: Ref, spec: GangSpec, around: CheckContext
) -> Iterator[Finding]:
    if problem := topology_problem(spec):
        named = [keys.POD_SET_GROUP] if keys.POD_SET_GROUP in problem else _SIZE_KEYS
        yield error(document, _path(document, *named), problem)
    if not (topologies := _topologies(ref, spec, around)):
        return
    for pod_set in spec.pod_sets:
        problems = [level_problem(pod_set.constraints, t.name, t.levels) for t in topologies]
        if all(problems) and problems[0]:
            yield error(document, _path(document, *_LEVEL_KEYS), problems[0])


def _topologies(ref: Ref, spec: GangSpec, around: CheckContext) -> list[Topology]:
    """Those of its queue's flavors, if every flavor is known to have one."""
    policies = {(each.kind, each.name): each for each in around.policies}
    local = policies.get(("LocalQueue", f"{ref.namespace}/{spec.queue}"))
    if not isinstance(local, LocalQueue):
        return []
    if not isinstance(queue := policies.get(("ClusterQueue", local.cluster_queue)), ClusterQueue):
        return []
    found = []
    for entry in (entry for group in queue.groups for entry in group.flavors):
        flavor = policies.get(("ResourceFlavor", entry.flavor))
        name = flavor.topology if isinstance(flavor, Flavor) else None
        if not isinstance(topology := policies.get(("Topology", name or "")), Topology):
            return []
        found.append(topology)
    return found


def _path(document: Document, *names: str) -> FieldPath:
    found = ((*path, n) for path, marks in mappings_in(document.body) for n in names if n in marks)
    return next(found, (*submitted(document)[0], "spec"))
