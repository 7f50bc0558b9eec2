"""Policy objects reach the ledger as facts, and a bad one leaves the last good one in force."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gangline_ledger.gang import Gang
from gangline_scheduler.allowances.references import reference_problem
from gangline_scheduler.capacity.pools import pool_problem
from gangline_scheduler.sizes import MAX_POLICY_BYTES
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas import facts as f
from gangline_schemas.documents import format_path
from gangline_schemas.policy import Boost, Budget, Pool

Key = tuple[str, str]

# The kinds from which the quota tables, pools and placement are built.
STRUCTURAL = frozenset(
    {"ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "MachinePool", "Configuration"}
    | {"AdmissionCheck", "ProvisioningRequestConfig"}
)
# The kinds that bear on the gangs of one namespace.
_NAMESPACED = ("Namespace", "LocalQueue", "LimitRange", "ResourceQuota")
_DEPENDANTS = {
    "ResourceFlavor": ("MachinePool",),
    "MachinePool": ("MachinePool",),
    "ClusterQueue": ("Budget", "QuotaBoost"),
}


def dependants(changed: Iterable[Key], known: Iterable[Key]) -> set[Key]:
    """The objects that are checked against those that have changed."""
    kinds = {dependant for kind, _ in changed for dependant in _DEPENDANTS.get(kind, ())}
    return {key for key in known if key[0] in kinds} if kinds else set()


def order(key: Key) -> tuple[bool, Key]:
    """Pools, budgets and boosts go last, after the objects that they name."""
    return key[0] in ("MachinePool", "Budget", "QuotaBoost"), key


def policy_facts(state: SchedulerState, key: Key) -> Iterator[f.Fact]:
    kind, name = key
    policies, seen = state.policies, state.cache.policies.get(key)
    old = policies.named(kind, name)
    new, problem = (seen.policy or old, seen.problem) if seen else (None, None)
    if new and (size := len(new.encode())) > MAX_POLICY_BYTES:
        excess = f"it takes {size:,} bytes, and the limit is {MAX_POLICY_BYTES:,}; split it up"
        new, problem = old, problem or excess
    if isinstance(new, Pool) and (conflict := pool_problem(new, policies)):
        new, problem = old, problem or conflict
    if isinstance(new, Budget | Boost) and (fault := reference_problem(new, policies)):
        new, problem = old, problem or f"{format_path(fault[0])}: {fault[1]}"
    if new != old or (key in policies.refused and not problem):
        by = seen.edit.manager if seen and seen.edit else None
        yield f.PolicyChanged(kind=kind, name=name, old=old, new=new, by=by)
    if problem and policies.refused.get(key) != problem:
        yield f.PolicyRefused(kind=kind, name=name, problem=problem)


def take_effect(state: SchedulerState, changed: Sequence[Key]) -> list[str]:
    """Bring the tables up to date, and return the workloads to read again."""
    kinds, toggled = {kind for kind, _ in changed}, set[str]()
    if kinds & STRUCTURAL or "Rival" in kinds:
        before = {name: queue.inactive for name, queue in state.capacity.trees.queues.items()}
        state.capacity.rebuild()
        state.pending.follow(state.capacity.trees)
        queues = state.capacity.trees.queues
        toggled = {name for name, queue in queues.items() if queue.inactive != before.get(name)}
    if "RuntimeClass" in kinds:
        state.pending.wake(state.pending.by_name)
    affected = _affected_by(changed, toggled)
    uids = [uid for uid, gang in state.ledger.gangs.items() if affected(gang)]
    if kinds & {"Namespace", "Configuration"}:
        uids += state.cache.gangs.keys() - state.ledger.gangs.keys()
    return uids


def _affected_by(changed: Iterable[Key], queues: set[str]) -> Callable[[Gang], bool]:
    """Which gangs to read again. `queues` are those whose being active has changed."""
    names: dict[str, set[str]] = {}
    for kind, name in changed:
        names.setdefault(kind, set()).add(name)
    if names.keys() & {"Configuration", "RuntimeClass", "PriorityClass", "DeviceClass", "Rival"}:
        return lambda gang: True
    queues = queues | names.get("ClusterQueue", set())
    classes = names.get("WorkloadPriorityClass", set())
    templates = names.get("ResourceClaimTemplate", set())
    namespaced = (names.get(kind, ()) for kind in _NAMESPACED)
    namespaces = {name.partition("/")[0] for some in namespaced for name in some}
    return lambda gang: (
        gang.ref.namespace in namespaces
        or gang.growth is not None
        or gang.cluster_queue in queues
        or gang.request.spec.priority_class in classes
        or bool(templates and templates & _templates_of(gang))
    )


def _templates_of(gang: Gang) -> set[str]:
    shapes = (pod_set.shape for pod_set in gang.request.spec.pod_sets)
    return {f"{gang.ref.namespace}/{name}" for shape in shapes for name in shape.claims or ()}
