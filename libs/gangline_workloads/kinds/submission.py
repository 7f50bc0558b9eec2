"""A GangSpec from a workload's labels, annotations and pod templates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gangline_kube.cluster import Object
from gangline_kube.objects import UNREADABLE, annotations_of, describe, labels_of
from gangline_schemas import keys
from gangline_schemas.api.fields import IGNORED_KEYS
from gangline_schemas.base import Amounts
from gangline_schemas.durations import MAX_MS, parse_duration_ms
from gangline_schemas.gangs import (
    MAX_PODS,
    MAX_SPEC_BYTES,
    GangSpec,
    InadmissibleReason,
    Options,
    PodSet,
)
from gangline_schemas.quantities import to_amounts
from gangline_workloads.pod_specs import constraints_of, shape_of, template_of

_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_MAX_SHOWN = 80
_MAX_USER = 256


class Part(NamedTuple):
    """A pod set as it lies in a workload. Editing `template` edits the workload."""

    name: str
    pods: int
    template: Object
    min_pods: int | None = None
    # Containers that the workload's controller adds to each pod.
    added_containers: tuple[Object, ...] = ()
    # Its pods are made only once others run, so nothing may wait for them to exist.
    late: bool = False


def invalid_value(key: str, value: str, fix: str) -> InadmissibleReason:
    return InadmissibleReason(type="Invalid", message=f"{key} is {value[:_MAX_SHOWN]!r}; {fix}.")


def whole_number(text: str, least: int = 0) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 11 and int(text) >= least):
        raise ValueError(text)
    return int(text)


def _workload_type(text: str) -> str:
    if text not in ("job", "service", "workspace"):
        raise ValueError(text)
    return text


def _duration_ms(text: str, least_ms: int = 1) -> int:
    if (duration_ms := parse_duration_ms(text)) < least_ms:
        raise ValueError(text)
    return duration_ms


def _resources(text: str) -> Amounts:
    pairs = [entry.split("=") for entry in text.split(",")]
    amounts = to_amounts({name.strip(): quantity.strip() for name, quantity in pairs})
    if "" in amounts or min(amounts.values()) <= 0:
        raise ValueError(text)
    return amounts


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if "" in names or len(set(names)) < len(names):
        raise ValueError(text)
    return names


_DURATION = "a duration above zero, such as 90s or 30m"
# Key to the field of Options, its parser, and what a good value looks like.
_OPTIONS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    keys.WORKLOAD_TYPE: ("workload_type", _workload_type, "job, service or workspace"),
    keys.MAX_EXEC_SECONDS: (
        "max_execution_ms",
        lambda text: whole_number(text, 1) * 1000,
        "a whole number of seconds above zero",
    ),
    keys.READY_TIMEOUT: ("ready_timeout_ms", _duration_ms, _DURATION),
    keys.RECOVERY_TIMEOUT: (
        "recovery_timeout_ms",
        lambda text: _duration_ms(text, 0),
        "a duration such as 3m, or 0s for none",
    ),
    keys.STARTING_TIMEOUT: ("starting_timeout_ms", _duration_ms, _DURATION),
    keys.REQUEUE_TIMEOUT: ("requeue_timeout_ms", _duration_ms, _DURATION),
    keys.MAX_RETRIES: ("max_retries", whole_number, "a whole number, such as 3"),
    keys.MIN_RESOURCES: ("min_resources", _resources, "amounts such as cpu=64,memory=256Gi"),
    keys.FLAVOR_ORDER: ("flavor_order", _names, "distinct flavors, such as reserved,spot"),
    keys.REPLACE_AFTER: ("replace_after_ms", _duration_ms, _DURATION),
}


def read_spec(
    obj: Object, parts: Sequence[Part], obstacle: InadmissibleReason | None = None, **implied: Any
) -> GangSpec:
    """`obstacle` is the kind's own, and `implied` are the Options that its fields imply."""
    marks = annotations_of(obj) | labels_of(obj)
    options, bad_option = _options(marks, implied)
    classes = (part.template["spec"].get("priorityClassName") for part in parts)
    everywhere = [marks, *(annotations_of(part.template) for part in parts)]
    templates = (template_of(part.template["spec"], late=part.late) for part in parts)
    spec = GangSpec(
        queue=labels_of(obj).get(keys.QUEUE, ""),
        user=annotations_of(obj).get(keys.USER, ""),
        priority_class=marks.get(keys.PRIORITY_CLASS) or None,
        pod_priority_class=next(filter(None, classes), None),
        pod_sets=tuple(map(_pod_set, parts)),
        templates=None if obj.get("kind") == "Pod" else tuple(templates),
        options=options,
        obstacle=obstacle
        or bad_option
        or bad_size([p.pods for p in parts])
        or _obstacle(marks, parts),
        ignored=tuple(key for key in IGNORED_KEYS if any(key in found for found in everywhere)),
    )
    return within_limit(spec)


def implied_deadline(policy: Object) -> dict[str, Any]:
    """Kubernetes takes any 64-bit number of seconds, which is past the end of the calendar."""
    deadline_s = policy.get("activeDeadlineSeconds")
    return {"active_deadline_ms": min(deadline_s * 1000, MAX_MS)} if deadline_s else {}


def within_limit(spec: GangSpec) -> GangSpec:
    if (size := len(spec.encode())) <= MAX_SPEC_BYTES:
        return spec
    message = (
        f"Its requests and constraints take {size:,} bytes, and the limit is "
        f"{MAX_SPEC_BYTES:,}; use fewer containers, tolerations or affinity terms."
    )
    return _unusable_spec(spec.queue, spec.user, message)


def unreadable_spec(obj: Object, error: Exception) -> GangSpec:
    queue, user = labels_of(obj).get(keys.QUEUE, ""), annotations_of(obj).get(keys.USER, "")
    return _unusable_spec(str(queue), str(user), f"Its spec cannot be read: {describe(error)}")


def _unusable_spec(queue: str, user: str, message: str) -> GangSpec:
    obstacle = InadmissibleReason(type="Invalid", message=message)
    return GangSpec(queue=queue, user=user[:_MAX_USER], pod_sets=(), obstacle=obstacle)


def _pod_set(part: Part) -> PodSet:
    spec, constraints = part.template["spec"], constraints_of(part.template)
    if part.added_containers:
        spec = spec | {"containers": [*spec["containers"], *part.added_containers]}
    if part.late:
        constraints = constraints.model_copy(update={"unmodelled": "pods that start after others"})
    return PodSet(
        name=part.name,
        count=part.pods,
        min_count=part.min_pods,
        shape=shape_of(spec),
        constraints=constraints,
    )


def _options(
    marks: dict[str, str], values: dict[str, Any]
) -> tuple[Options, InadmissibleReason | None]:
    obstacle = None
    for key, (field, parse, wanted) in _OPTIONS.items():
        if key in marks:
            try:
                values[field] = parse(marks[key].strip())
            except UNREADABLE:
                obstacle = obstacle or invalid_value(key, marks[key], f"write {wanted}")
    return Options(**values), obstacle


def bad_size(counts: Sequence[int]) -> InadmissibleReason | None:
    if (pods := sum(counts)) > MAX_PODS:
        message = f"It runs {pods:,} pods at once, and the limit is {MAX_PODS:,}; split it up."
    elif not counts or min(counts) < 0:
        message = "It needs at least one pod template, and no negative count of pods."
    else:
        return None
    return InadmissibleReason(type="Invalid", message=message)


def _obstacle(marks: dict[str, str], parts: Sequence[Part]) -> InadmissibleReason | None:
    if len({part.name for part in parts}) < len(parts):
        return InadmissibleReason(
            type="Invalid", message="Two pod sets have the same name; rename one."
        )
    if _PREBUILT in marks:
        message = f"Gangline does not adopt prebuilt Workloads; remove {_PREBUILT}."
        return InadmissibleReason(type="Unsupported", message=message)
    for part in parts:
        if part.template["spec"].get("resourceClaims"):
            message = (
                f"Pod set {part.name} has resourceClaims, which Gangline cannot charge; "
                "ask for devices under resources.limits."
            )
            return InadmissibleReason(type="Unsupported", message=message)
    if gates := marks.get(keys.ADMISSION_GATED_BY, "").strip():
        message = f"It is gated by {gates[:_MAX_SHOWN]}, until {keys.ADMISSION_GATED_BY} is empty."
        return InadmissibleReason(type="Gated", message=message)
    return None
