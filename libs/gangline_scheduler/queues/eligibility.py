"""A spec read under the policy in force, and whether its gang may join a queue at all."""

from collections.abc import Mapping

from gangline_ledger.policies import Policies
from gangline_scheduler.capacity import requests
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.quota import CohortTrees
from gangline_scheduler.queues import refusals
from gangline_scheduler.queues.card_charges import with_card_charges
from gangline_scheduler.queues.claims import ClaimReader, with_claims
from gangline_scheduler.sizes import MAX_REQUEST_BYTES
from gangline_schemas import keys
from gangline_schemas import policy as p
from gangline_schemas.base import Amounts
from gangline_schemas.facts import Demand, Request
from gangline_schemas.gangs import GangSpec, PodSet, PodShape, Ref
from gangline_schemas.matching import selects
from gangline_schemas.reasons import Reason, Wait
from gangline_schemas.topology import topology_problem


def namespace_labels(namespace: str, policies: Policies) -> dict[str, str]:
    found = policies.get(p.Namespace, namespace)
    return {"kubernetes.io/metadata.name": namespace, **(found.labels if found else {})}


def is_managed(namespace: str, policies: Policies) -> bool:
    return selects(policies.settings.managed_namespaces, namespace_labels(namespace, policies))


def local_queue(namespace: str, spec: GangSpec, policies: Policies) -> p.LocalQueue | None:
    return policies.get(p.LocalQueue, f"{namespace}/{spec.queue}")


def priority_of(spec: GangSpec, policies: Policies) -> int | None:
    """None while the class that it names is missing."""
    base = _class_priority(spec, policies) if spec.priority is None else spec.priority
    return None if base is None else base + (spec.boost or 0)


def _class_priority(spec: GangSpec, policies: Policies) -> int | None:
    named: p.WorkloadPriorityClass | p.PriorityClass | None
    if spec.priority_class:
        named = policies.get(p.WorkloadPriorityClass, spec.priority_class)
    elif spec.pod_priority_class:
        named = policies.get(p.PriorityClass, spec.pod_priority_class)
    else:
        return min((c.value for c in policies.all(p.PriorityClass) if c.global_default), default=0)
    return named.value if named else None


def resolve(
    namespace: str, spec: GangSpec, needed: Mapping[str, int], capacity: Capacity
) -> Request:
    policies = capacity.policies
    local = local_queue(namespace, spec, policies)
    queue = policies.get(p.ClusterQueue, local.cluster_queue) if local else None
    covered = {name for group in queue.groups for name in group.resources} if queue else set()
    ranges = policies.limits(namespace)
    pods = [pod_of(pod_set, ranges, policies) for pod_set in spec.pod_sets]
    demands = [
        _demand(pod_set, pod, needed, covered, policies)
        for pod_set, pod in zip(spec.pod_sets, pods, strict=True)
    ]
    if queue:
        demands = [
            with_card_charges(demand, pod, pod_set.constraints, queue, capacity)
            for demand, pod, pod_set in zip(demands, pods, spec.pod_sets, strict=True)
        ]
    inventory = capacity.nodes.inventory
    claims = [ClaimReader(policies, inventory, covered if queue else None) for _ in pods]
    for index, (reader, pod, demand) in enumerate(zip(claims, pods, demands, strict=True)):
        if devices := reader.read(namespace, pod.claims or (), demand.real):
            charged = with_claims(demand.charged, devices)
            demands[index] = demand.evolve(devices=devices, charged=charged)
    priority = priority_of(spec, policies)
    problems = [
        _missing_class(spec) if priority is None else None,
        _shrink_to_minimum(demands, spec.options.min_resources or {}),
        refusals.certain(namespace, spec, pods, demands, policies),
        _unknown_flavor(spec, queue) if queue else None,
        topology_problem(spec),
    ]
    problem = next((Reason(type=Wait.INVALID, detail=text) for text in problems if text), None)
    problem = problem or next(filter(None, (reader.problem for reader in claims)), None)
    if spec.inadmissible:
        problem = Reason(type=Wait(spec.inadmissible.type), detail=spec.inadmissible.message)
    request = Request(
        spec=spec,
        cluster_queue=local.cluster_queue if local else None,
        project=namespace_labels(namespace, policies).get(keys.PROJECT, namespace),
        priority=priority or 0,
        demands=tuple(demands),
        problem=problem,
    )
    return _within_limit(request)


def _within_limit(request: Request) -> Request:
    """A LimitRange's defaults are added to each pod set, so a small spec can grow large."""
    if (size := len(request.encode())) <= MAX_REQUEST_BYTES:
        return request
    detail = (
        f"With its defaults, its requests take {size:,} bytes, and the limit is "
        f"{MAX_REQUEST_BYTES:,}; use fewer pod sets or resources."
    )
    spec = request.spec.evolve(pod_sets=(), templates=None)
    problem = Reason(type=Wait.INVALID, detail=detail)
    return request.evolve(spec=spec, demands=(), problem=problem)


def inadmissible_reason(
    ref: Ref, request: Request, policies: Policies, trees: CohortTrees
) -> Reason | None:
    """Why a gang stays out of its queue. Such a gang blocks nobody."""
    if request.problem:
        return request.problem
    namespace, name = ref.namespace, request.spec.queue
    local = local_queue(namespace, request.spec, policies)
    if local is None:
        detail = f"there is no LocalQueue {name} in namespace {namespace}" if name else "no queue"
        field = "spec.queueName" if ref.kind == "Workload" else f"the label {keys.QUEUE}"
        fix = f"create it, or set {field} to one that exists"
        return Reason(type=Wait.QUEUE_MISSING, detail=f"{detail}: {fix}")
    queue = trees.queues.get(local.cluster_queue)
    if queue is None:
        refused = policies.refused.get(("ClusterQueue", local.cluster_queue))
        state = f"was refused: {refused}" if refused else "does not exist"
        detail = f"LocalQueue {name} names ClusterQueue {local.cluster_queue}, which {state}"
        return Reason(type=Wait.QUEUE_MISSING, detail=detail)
    if local.stop_policy != "None":
        detail = f"LocalQueue {name} is stopped (stopPolicy: {local.stop_policy})"
        return Reason(type=Wait.QUEUE_INACTIVE, detail=detail)
    if queue.inactive:
        detail = f"ClusterQueue {queue.name} {queue.inactive[1]}"
        return Reason(type=Wait.QUEUE_INACTIVE, detail=detail)
    selector = queue.policy.namespaces
    if selector is None or not selects(selector, namespace_labels(namespace, policies)):
        hint = " (it is unset; write `namespaceSelector: {}` for all)" if selector is None else ""
        detail = f"ClusterQueue {queue.name}'s namespaceSelector does not match {namespace}{hint}"
        return Reason(type=Wait.NAMESPACE_MISMATCH, detail=detail)
    return None


def pod_of(pod_set: PodSet, ranges: list[p.Limits], policies: Policies) -> PodShape:
    """One of a pod set's pods, with its LimitRanges' defaults and its RuntimeClass's overhead."""
    shape = pod_set.shape
    if not shape.overhead and (runtime := policies.get(p.RuntimeClass, shape.runtime_class)):
        shape = shape.evolve(overhead=runtime.overhead)
    return requests.with_defaults(shape, ranges)


def _demand(
    pod_set: PodSet, pod: PodShape, needed: Mapping[str, int], covered: set[str], policies: Policies
) -> Demand:
    count = min(pod_set.count, needed.get(pod_set.name, pod_set.count))
    return Demand(
        count=count,
        min_count=None if pod_set.min_count is None else min(pod_set.min_count, count),
        real=requests.total_requests(pod),
        charged=requests.charged_requests(pod, policies.settings, covered),
    )


def _shrink_to_minimum(demands: list[Demand], minimum: Amounts) -> str | None:
    """Turn minimum resources into a minimum count of the largest pod set."""
    if not minimum or not demands:
        return None
    index = max(range(len(demands)), key=lambda n: demands[n].count)
    largest, pods = demands[index], 1
    for resource, amount in minimum.items():
        each = largest.real.get(resource, 0)
        rest = sum(d.count * d.real.get(resource, 0) for d in demands) - largest.count * each
        if amount > rest and not each:
            return f"{keys.MIN_RESOURCES} names {resource}, which its pods do not request"
        pods = max(pods, -((rest - amount) // (each or 1)))
    least = min(max(pods, largest.min_count or 0), largest.count)
    demands[index] = largest.evolve(min_count=least)
    return None


def _missing_class(spec: GangSpec) -> str:
    kind = "WorkloadPriorityClass" if spec.priority_class else "PriorityClass"
    name = spec.priority_class or spec.pod_priority_class
    return f"there is no {kind} {name}: create it, or name one that exists"


def _unknown_flavor(spec: GangSpec, queue: p.ClusterQueue) -> str | None:
    known = [entry.flavor for group in queue.groups for entry in group.flavors]
    for name in spec.options.flavor_order or ():
        if name not in known:
            return f"{keys.FLAVOR_ORDER} names {name}, but {queue.name} has only {', '.join(known)}"
    allowed = spec.options.allowed_flavors
    if allowed is not None and set(allowed).isdisjoint(known):
        return f"{keys.ALLOWED_FLAVORS} allows none of {queue.name}'s flavors: {', '.join(known)}"
    return None
