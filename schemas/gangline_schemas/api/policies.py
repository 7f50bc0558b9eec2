"""Turns an object of either API version into the one form that the scheduler reads."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import Any, TypeVar

from pydantic import BaseModel

from gangline_schemas import keys, policy
from gangline_schemas.api import (
    allowances,
    builtin,
    checks,
    devices,
    flavors,
    pools,
    queues,
    workloads,
)
from gangline_schemas.api.annotations import (
    FlavorAnnotations,
    LocalQueueAnnotations,
    QueueAnnotations,
)
from gangline_schemas.api.base import ApiObject, OpenPart
from gangline_schemas.api.fields import Support, fields_set
from gangline_schemas.api.validation import InvalidObject, Problem, validate
from gangline_schemas.documents import format_path
from gangline_schemas.matching import Requirement, Taint, Toleration
from gangline_schemas.policy import Policy
from gangline_schemas.quantities import Quantity, parse_quantity, to_amount, to_amounts
from gangline_schemas.selectors import parse_selector

A = TypeVar("A", bound=OpenPart)

DEFAULT_MAX_WAIT_MS = 86_400_000
# The resources whose limits a ResourceQuota can cap.
_COMPUTE = ("cpu", "memory", "ephemeral-storage")


def to_policy(obj: dict[str, Any]) -> Policy:
    """Raises InvalidObject. `obj` needs its `kind`, which the items of a listing may lack."""
    kind, metadata = str(obj.get("kind")), obj.get("metadata")
    subject = f"{kind} {metadata.get('name', '')}".strip() if isinstance(metadata, dict) else kind
    if kind not in _READERS:
        raise InvalidObject(subject, [Problem(("kind",), f"write one of {', '.join(_READERS)}")])
    model, read = _READERS[kind]
    parsed = validate(model, {**obj, "status": None}, subject)
    result = read(parsed)
    if isinstance(result, policy.AdmissionCheck):
        result = checks.with_activity(result, obj)
    ignored = [format_path(path) for path, _ in fields_set(kind, obj, Support.IGNORED)]
    update: dict[str, object] = {"ignored": (*ignored, *result.ignored)}
    for path, _ in fields_set(kind, obj, Support.BLOCKS):
        update["unsupported"] = format_path(path)
    return result.model_copy(update=update)


def _annotations(model: type[A], obj: ApiObject) -> tuple[A, tuple[str, ...]]:
    """Our annotations, and the paths of any others that use our prefix."""
    at = ("metadata", "annotations")
    try:
        parsed = validate(model, obj.metadata.annotations, "")
    except InvalidObject as error:
        problems = [Problem((*at, *path), message) for path, message in error.problems]
        raise InvalidObject(f"{obj.kind} {obj.metadata.name}", problems) from None
    others = sorted(key for key in parsed.model_extra or () if key.startswith("gangline.io/"))
    return parsed, tuple(format_path((*at, key)) for key in others)


def _quota(quota: queues.ResourceQuota) -> policy.Quota:
    def limit(quantity: Quantity | None) -> int | None:
        return None if quantity is None else to_amount(quota.name, quantity)

    return policy.Quota(
        nominal=to_amount(quota.name, quota.nominal_quota),
        borrowing_limit=limit(quota.borrowing_limit),
        lending_limit=limit(quota.lending_limit),
    )


def _groups(spec: queues.QuotaSpec[Any]) -> tuple[policy.ResourceGroup, ...]:
    return tuple(
        policy.ResourceGroup(
            resources=tuple(group.covered_resources),
            flavors=tuple(
                policy.FlavorQuotas(flavor=f.name, quotas={q.name: _quota(q) for q in f.resources})
                for f in group.flavors
            ),
        )
        for group in spec.resource_groups
    )


def _cluster_queue(queue: queues.ClusterQueue) -> Policy:
    spec = queue.spec
    fungibility, borrowing = spec.flavor_fungibility, spec.preemption.borrow_within_cohort
    ours, unknown = _annotations(QueueAnnotations, queue)
    shortest_first, scope = ours.shortest_first == "true", spec.admission_scope
    strategy: Any = "Backfill" if ours.backfill == "true" else spec.queueing_strategy
    within = spec.preemption.within_cluster_queue
    if shortest_first and within == "LowerOrNewerEqualPriority":
        within = "LowerPriority"  # Or each short gang would be evicted by the one that it passed.
    default_wait_ms = DEFAULT_MAX_WAIT_MS if shortest_first else None
    return policy.ClusterQueue(
        name=queue.key,
        ignored=unknown,
        cohort=spec.cohort_name or spec.cohort,
        groups=_groups(spec),
        weight=float(parse_quantity(spec.fair_sharing.weight)),
        namespaces=spec.namespace_selector.requirements() if spec.namespace_selector else None,
        strategy="ShortestFirst" if shortest_first else strategy,
        max_wait_ms=default_wait_ms if ours.max_wait_ms is None else ours.max_wait_ms,
        by_usage=bool(scope and scope.admission_mode == "UsageBasedAdmissionFairSharing"),
        stop_at_borrowing=fungibility.when_can_borrow != "TryNextFlavor",
        stop_at_preempting=fungibility.when_can_preempt != "TryNextFlavor",
        prefer_preempting=fungibility.preference == "PreemptionOverBorrowing",
        preempt_within=within,
        reclaim=spec.preemption.reclaim_within_cohort,
        preempt_to_borrow=borrowing.policy != "Never",
        preempt_to_borrow_up_to=borrowing.max_priority_threshold,
        stop_policy=spec.stop_policy,
        terminating=queue.metadata.deletion_timestamp is not None,
        default_time_limit_ms=ours.default_time_limit_ms or None,
        min_runtime_ms=ours.min_runtime_ms or None,
        checks=_check_rules(spec),
        **ours.model_dump(include={"max_bypass_ms"}, exclude_none=True),
    )


def _check_rules(spec: queues.ClusterQueueSpec) -> tuple[policy.CheckRule, ...]:
    by_flavor = spec.admission_checks_strategy or queues.ChecksStrategy()
    return (
        *(policy.CheckRule(name=name) for name in spec.admission_checks),
        *(
            policy.CheckRule(name=r.name, flavors=(*r.on_flavors,))
            for r in by_flavor.admission_checks
        ),
    )


def _admission_check(check: checks.AdmissionCheck) -> Policy:
    parameters = check.spec.parameters
    ours, unknown = _annotations(checks.CheckAnnotations, check)
    return policy.AdmissionCheck(
        name=check.key,
        ignored=unknown,
        controller=check.spec.controller_name,
        parameters_kind=f"{parameters.api_group}/{parameters.kind}" if parameters else None,
        parameters_name=parameters.name if parameters else None,
        timeout_ms=ours.timeout_ms or None,
    )


def _cohort(cohort: queues.Cohort) -> Policy:
    return policy.Cohort(
        name=cohort.key,
        cohort=cohort.spec.parent_name,
        groups=_groups(cohort.spec),
        weight=float(parse_quantity(cohort.spec.fair_sharing.weight)),
    )


def _local_queue(queue: queues.LocalQueue) -> Policy:
    spec = queue.spec
    ours, unknown = _annotations(LocalQueueAnnotations, queue)
    return policy.LocalQueue(
        name=queue.key,
        ignored=unknown,
        cluster_queue=spec.cluster_queue,
        stop_policy=spec.stop_policy,
        weight=float(parse_quantity(spec.fair_sharing.weight)) if spec.fair_sharing else 1,
        by_user=ours.by_user == "true",
    )


def _tolerations(tolerations: Iterable[BaseModel]) -> tuple[Toleration, ...]:
    return tuple(Toleration(**each.model_dump()) for each in tolerations)


def _flavor(flavor: flavors.ResourceFlavor) -> Policy:
    spec = flavor.spec
    ours, unknown = _annotations(FlavorAnnotations, flavor)
    return policy.Flavor(
        name=flavor.key,
        ignored=unknown,
        node_labels=spec.node_labels,
        taints=tuple(Taint(key=t.key, value=t.value, effect=t.effect) for t in spec.node_taints),
        tolerations=_tolerations(spec.tolerations),
        capacity="fixed" if spec.topology_name else ours.capacity,
        topology=spec.topology_name,
        hourly_prices=ours.hourly_prices,
        price_corrections=ours.price_corrections or None,
    )


def _topology(topology: flavors.Topology) -> Policy:
    levels = tuple(level.node_label for level in topology.spec.levels)
    return policy.Topology(name=topology.key, levels=levels)


def _workload_priority(priority: workloads.WorkloadPriorityClass) -> Policy:
    return policy.WorkloadPriorityClass(name=priority.key, value=priority.value)


def _partition(partition: pools.Partition) -> policy.Partition:
    return policy.Partition(
        name=partition.name,
        size=int(partition.size.removesuffix("%")),
        percent=partition.size.endswith("%"),
        rules=tuple(
            policy.Rule(selector=parse_selector(r.selector), priority=r.priority, quota=r.quota)
            for r in partition.rules
        ),
    )


def _pool(pool: pools.MachinePool) -> Policy:
    types = tuple(
        policy.MachineType(
            name=each.name, flavor=each.flavor, partitions=tuple(map(_partition, each.partitions))
        )
        for each in pool.spec.machine_types
    )
    return policy.Pool(name=pool.key, machine_types=types)


def _namespace(namespace: builtin.Namespace) -> Policy:
    metadata = namespace.metadata
    labels = {**metadata.labels, "kubernetes.io/metadata.name": metadata.name}
    if keys.PROJECT in metadata.annotations:
        labels.setdefault(keys.PROJECT, metadata.annotations[keys.PROJECT])
    return policy.Namespace(name=namespace.key, labels=labels)


def _limits(item: builtin.LimitItem) -> policy.Limits:
    # The API server fills in these defaults, which a manifest that it has not seen still lacks.
    container = item.type == "Container"
    default_limits = item.max | item.default if container else {}
    default_requests = item.min | default_limits | item.default_request if container else {}
    ratios = {r: ceil(parse_quantity(q) * 1000) for r, q in item.max_limit_request_ratio.items()}
    return policy.Limits(
        type="Container" if container else "Pod",
        default_limits=to_amounts(default_limits),
        default_requests=to_amounts(default_requests),
        minimum=to_amounts(item.min),
        maximum=to_amounts(item.max),
        max_ratios=ratios or None,
    )


def _limit_range(limit_range: builtin.LimitRange) -> Policy:
    items = [item for item in limit_range.spec.limits if item.type in ("Container", "Pod")]
    return policy.LimitRange(name=limit_range.key, limits=tuple(map(_limits, items)))


def _resource_quota(quota: builtin.ResourceQuota) -> Policy:
    spec = quota.spec
    caps: dict[str, dict[str, int]] = {"pods": {}, "requests": {}, "limits": {}}
    for name, quantity in spec.hard.items():
        side, _, resource = name.partition(".")
        if name in ("pods", "count/pods"):
            side = resource = "pods"
        elif name in _COMPUTE or name.startswith("hugepages-"):
            side, resource = "requests", name
        elif side != "requests" and not (side == "limits" and resource in _COMPUTE):
            continue
        amount = to_amount(resource, quantity)
        caps[side][resource] = min(amount, caps[side].get(resource, amount))
    selected = (
        Requirement(key=each.scope_name, operator=each.operator, values=tuple(each.values))
        for each in spec.scope_selector.match_expressions
    )
    return policy.ResourceQuota(
        name=quota.key,
        scopes=(*(Requirement(key=scope, operator="Exists") for scope in spec.scopes), *selected),
        pods=caps["pods"].get("pods"),
        requests=caps["requests"],
        limits=caps["limits"],
    )


def _runtime_class(runtime: builtin.RuntimeClass) -> Policy:
    return policy.RuntimeClass(
        name=runtime.key,
        overhead=to_amounts(runtime.overhead.pod_fixed),
        node_selector=runtime.scheduling.node_selector,
        tolerations=_tolerations(runtime.scheduling.tolerations),
    )


def _pod_priority(priority: builtin.PriorityClass) -> Policy:
    return policy.PriorityClass(
        name=priority.key, value=priority.value, global_default=priority.global_default
    )


_READERS: dict[str, tuple[type[ApiObject], Callable[[Any], Policy]]] = {
    "ClusterQueue": (queues.ClusterQueue, _cluster_queue),
    "Cohort": (queues.Cohort, _cohort),
    "LocalQueue": (queues.LocalQueue, _local_queue),
    "AdmissionCheck": (checks.AdmissionCheck, _admission_check),
    "ProvisioningRequestConfig": (checks.ProvisioningRequestConfig, checks.provisioning_policy),
    "ResourceFlavor": (flavors.ResourceFlavor, _flavor),
    "Topology": (flavors.Topology, _topology),
    "WorkloadPriorityClass": (workloads.WorkloadPriorityClass, _workload_priority),
    "MachinePool": (pools.MachinePool, _pool),
    "Budget": (allowances.Budget, allowances.read_budget),
    "QuotaBoost": (allowances.QuotaBoost, allowances.read_boost),
    "Namespace": (builtin.Namespace, _namespace),
    "LimitRange": (builtin.LimitRange, _limit_range),
    "ResourceQuota": (builtin.ResourceQuota, _resource_quota),
    "RuntimeClass": (builtin.RuntimeClass, _runtime_class),
    "DeviceClass": (devices.DeviceClass, devices.device_class),
    "ResourceClaimTemplate": (devices.ResourceClaimTemplate, devices.claim_template),
    "PriorityClass": (builtin.PriorityClass, _pod_priority),
}
# Kind to API group, for telling these from other projects' kinds of the same name.
POLICY_KINDS = {kind: model.group for kind, (model, _) in _READERS.items()}
