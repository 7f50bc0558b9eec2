"""Why the API server would refuse a gang's pods, under LimitRanges and ResourceQuotas.

A pod that has too much is refused whatever else happens to it. A pod that has too little may be
completed by a mutating webhook, with a sidecar or a limit, so the scheduler holds no gang for that.
The watcher's dry run finds those, and `check` foretells them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from gangline_ledger.policies import Policies
from gangline_scheduler.capacity.requests import total_limits, total_requests, with_defaults
from gangline_schemas.base import Amounts
from gangline_schemas.facts import Demand
from gangline_schemas.gangs import Container, GangSpec, PodShape, Template
from gangline_schemas.matching import selects
from gangline_schemas.policy import Limits, PriorityClass, ResourceQuota
from gangline_schemas.quantities import format_amount

_COMPUTE = ("cpu", "memory")
_FIX = "change its resources or the LimitRange"


def certain(
    namespace: str, spec: GangSpec, pods: list[PodShape], demands: list[Demand], policies: Policies
) -> str | None:
    """The first sure cause. `pods` has one pod of each pod set, with its defaults."""
    if spec.templates is None:
        return None
    ranges = policies.limits(namespace)
    for pod_set, pod in zip(spec.pod_sets, pods, strict=False):
        if pod_set.count and (excess := next(_excesses(pod, ranges), None)):
            # Where LimitRanges disagree on a default, the API server takes any one of them.
            others = (with_defaults(pod_set.shape, [rule, *ranges]) for rule in ranges[1:])
            if all(any(_excesses(other, ranges)) for other in others):
                return excess
    for quota in policies.in_namespace(ResourceQuota, namespace):
        counted = [
            (pod, demand.count if demand.min_count is None else demand.min_count)
            for template, pod, demand in zip(spec.templates, pods, demands, strict=False)
            if not template.late and _counts(quota, template, pod, policies)
        ]
        if excess := next(_above_hard(quota, counted), None):
            return excess
    return None


def likely(namespace: str, spec: GangSpec, policies: Policies) -> Iterator[str]:
    """What its pods lack, unless a webhook adds it."""
    ranges = policies.limits(namespace)
    for pod_set, template in zip(spec.pod_sets, spec.templates or (), strict=False):
        if not pod_set.count:
            continue
        pod = with_defaults(pod_set.shape, ranges)
        for rule, subject, each in _governed(pod, ranges):
            yield from _lacks(rule, subject, each)
            if rule.type == "Pod":
                yield from chain(_below(rule, subject, each), _ratios(rule, subject, each))
        for quota in policies.in_namespace(ResourceQuota, namespace):
            if not pod.pod_level and _counts(quota, template, pod, policies):
                yield from _unspecified(quota, pod)


def _governed(pod: PodShape, ranges: Sequence[Limits]) -> Iterator[tuple[Limits, str, Container]]:
    """Each rule with each thing that it bounds: a container, or the pod's totals."""
    for rule in ranges:
        if rule.type == "Container":
            yield from ((rule, "a container", each) for each in pod.containers)
        else:
            requests = total_requests(pod.evolve(overhead=None))
            yield rule, "a pod", Container(requests=requests, limits=total_limits(pod))


def _excesses(pod: PodShape, ranges: Sequence[Limits]) -> Iterator[str]:
    for each in pod.containers:
        if "pods" in each.requests:
            yield "a container requests `pods`, which only a queue may count; remove it"
        for resource, limit in each.limits.items():
            if (request := each.requests[resource]) > limit:
                yield (
                    f"a container's request for {_words(resource, request)} is above its own "
                    f"limit of {format_amount(resource, limit)}; lower it, or set a higher limit"
                )
    for rule, subject, each in _governed(pod, ranges):
        for side, resource, amount in _amounts(each):
            if amount > (most := rule.maximum.get(resource, amount)):
                yield (
                    f"{subject}'s {side} of {_words(resource, amount)} is above the "
                    f"{format_amount(resource, most)} that a LimitRange allows; {_FIX}"
                )
        if rule.type == "Container":
            yield from chain(_below(rule, subject, each), _ratios(rule, subject, each))


def _below(rule: Limits, subject: str, each: Container) -> Iterator[str]:
    for side, resource, amount in _amounts(each):
        if amount < (least := rule.minimum.get(resource, 0)):
            yield (
                f"{subject}'s {side} of {_words(resource, amount)} is below the "
                f"{format_amount(resource, least)} that a LimitRange requires; {_FIX}"
            )


def _ratios(rule: Limits, subject: str, each: Container) -> Iterator[str]:
    for resource, most in (rule.max_ratios or {}).items():
        request, limit = each.requests.get(resource), each.limits.get(resource)
        if request and limit and limit * 1000 > request * most:
            yield (
                f"{subject}'s limit of {_words(resource, limit)} is over {most / 1000:g} times its "
                f"request of {format_amount(resource, request)}, which a LimitRange forbids; {_FIX}"
            )


def _lacks(rule: Limits, subject: str, each: Container) -> Iterator[str]:
    sides = ("request", each.requests, rule.minimum), ("limit", each.limits, rule.maximum)
    for side, amounts, bounds in sides:
        absent = [resource for resource in bounds if resource not in amounts]
        absent += [resource for resource in rule.max_ratios or () if not amounts.get(resource)]
        for resource in absent:
            yield f"{subject} has no {resource} {side}, which a LimitRange requires; set one"


def _counts(quota: ResourceQuota, template: Template, pod: PodShape, policies: Policies) -> bool:
    """Whether a pod is in all of a quota's scopes."""
    if not quota.scopes:
        return True
    parts = (*pod.containers, *filter(None, [pod.pod_level]))
    asks = any(n for each in parts for _, resource, n in _amounts(each) if resource in _COMPUTE)
    scopes = {
        "Terminating" if template.terminating else "NotTerminating": "",
        "NotBestEffort" if asks else "BestEffort": "",
    }
    if template.cross_namespace_affinity:
        scopes["CrossNamespacePodAffinity"] = ""
    defaults = sorted((c.value, c.name) for c in policies.all(PriorityClass) if c.global_default)
    if priority_class := template.priority_class or next((name for _, name in defaults), None):
        scopes["PriorityClass"] = priority_class
    return selects(quota.scopes, scopes)


def _above_hard(quota: ResourceQuota, counted: Sequence[tuple[PodShape, int]]) -> Iterator[str]:
    name = quota.name.partition("/")[2]
    fix = f"that ResourceQuota {name} allows; ask for less, or raise that quota"
    if quota.pods is not None and (pods := sum(count for _, count in counted)) > quota.pods:
        yield f"its count of pods, {pods}, is above the {quota.pods} {fix}"
    sides = ("requests", quota.requests, total_requests), ("limits", quota.limits, total_limits)
    for side, hard, total_of in sides:
        totals = Counter[str]()
        for pod, count in counted if hard else ():
            totals.update({resource: n * count for resource, n in total_of(pod).items()})
        for resource, most in hard.items():
            if totals[resource] > most:
                yield (
                    f"its pods' {side} come to {_words(resource, totals[resource])}, above the "
                    f"{format_amount(resource, most)} {fix}"
                )


def _unspecified(quota: ResourceQuota, pod: PodShape) -> Iterator[str]:
    name = quota.name.partition("/")[2]
    for each in pod.containers:
        sides = ("request", quota.requests, each.requests), ("limit", quota.limits, each.limits)
        for side, hard, amounts in sides:
            for resource in _COMPUTE:
                if resource in hard and resource not in amounts:
                    lack = f"a container has no {resource} {side}"
                    yield f"{lack}, which ResourceQuota {name} requires; set one"


def _amounts(each: Container) -> Iterator[tuple[str, str, int]]:
    sides: dict[str, Amounts] = {"limit": each.limits, "request": each.requests}
    return ((side, *entry) for side, amounts in sides.items() for entry in amounts.items())


def _words(resource: str, amount: int) -> str:
    return f"{format_amount(resource, amount)} {resource}"
