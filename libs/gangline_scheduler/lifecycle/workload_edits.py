"""What a gang's Workload changes about it: its priority, its boost and the flavors it may take."""

from gangline_ledger.checks import spec_digest
from gangline_scheduler.state.cache import Cache
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, InadmissibleReason
from gangline_schemas.inputs import GangSeen, WorkloadSeen


def edited_spec(cache: Cache, seen: GangSeen) -> GangSpec:
    spec = seen.spec
    edits = next((w for w in cache.workloads_of(seen) if spec.workload in (None, w.name)), None)
    if spec.workload and not spec.inadmissible and (problem := _unbound(spec, edits)):
        return spec.evolve(inadmissible=problem)
    if edits is None:
        return spec
    if edits.problem and not spec.inadmissible:
        spec = spec.evolve(inadmissible=InadmissibleReason(type="Invalid", message=edits.problem))
    if edits.allowed_flavors is not None:
        own = spec.options.allowed_flavors or edits.allowed_flavors
        both = tuple(name for name in edits.allowed_flavors if name in own)
        spec = spec.evolve(options=spec.options.evolve(allowed_flavors=both))
    if edits.priority is not None:
        spec = spec.evolve(priority=edits.priority)
    return spec.evolve(boost=edits.boost) if edits.boost else spec


def _unbound(spec: GangSpec, edits: WorkloadSeen | None) -> InadmissibleReason | None:
    """A gang that names a prebuilt Workload waits until that has been compared with it."""
    if edits and (edits.problem or edits.prebuilt_for == spec_digest(spec)):
        return None
    message = (
        f"It waits for Workload {spec.workload}, which must be in its namespace, unfinished and "
        f"no other's; create that, or submit it without {keys.PREBUILT_WORKLOAD}."
    )
    return InadmissibleReason(type="Incomplete", message=message)
