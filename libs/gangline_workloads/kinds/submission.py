"""A GangSpec from a workload's labels, annotations and pod templates."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, describe, labels_of
from gangline_schemas import keys
from gangline_schemas.api.fields import IGNORED_KEYS
from gangline_schemas.durations import MAX_MS
from gangline_schemas.gangs import (
    MADE_IN_TURN,
    MAX_PODS,
    MAX_SPEC_BYTES,
    GangSpec,
    InadmissibleReason,
    PodSet,
)
from gangline_schemas.selectors import SUBDOMAIN
from gangline_workloads.kinds.paths import BadWorkload
from gangline_workloads.options import MAX_SHOWN, invalid_value, read_options
from gangline_workloads.pod_specs import constraints_of, shape_of, template_of
from gangline_workloads.topology import bad_topology

# A boost counts only on the Workload, which a submitter may not be allowed to edit.
_IGNORED = (*IGNORED_KEYS, keys.PRIORITY_BOOST)
_MAX_USER = 256
_MAX_NAME = 253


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
    # Its controller places its pods by a rule that we do not model.
    unmodelled: str | None = None


def read_spec(
    obj: Object,
    parts: Sequence[Part],
    inadmissible: InadmissibleReason | None = None,
    **implied: Any,
) -> GangSpec:
    """`inadmissible` is the kind's own, and `implied` are the Options that its fields imply."""
    marks = annotations_of(obj) | labels_of(obj)
    options, bad_option = read_options(marks, implied)
    classes = (part.template["spec"].get("priorityClassName") for part in parts)
    everywhere = [marks, *(annotations_of(part.template) for part in parts)]
    templates = (template_of(part.template["spec"], late=part.late) for part in parts)
    prebuilt = marks.get(keys.PREBUILT_WORKLOAD, "")
    spec = GangSpec(
        workload=prebuilt if _is_name(prebuilt) else None,
        queue=labels_of(obj).get(keys.QUEUE, ""),
        user=annotations_of(obj).get(keys.USER, ""),
        priority_class=marks.get(keys.PRIORITY_CLASS) or None,
        pod_priority_class=next(filter(None, classes), None),
        pod_sets=tuple(map(_pod_set, parts)),
        templates=None if obj.get("kind") == "Pod" else tuple(templates),
        options=options,
        inadmissible=inadmissible
        or bad_option
        or bad_topology(part.template for part in parts)
        or bad_size([p.pods for p in parts])
        or _inadmissible(marks, parts),
        ignored=tuple(key for key in _IGNORED if any(key in found for found in everywhere)),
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
    lead = "" if isinstance(error, BadWorkload) else "Its spec cannot be read: "
    return _unusable_spec(str(queue), str(user), lead + describe(error))


def _unusable_spec(queue: str, user: str, message: str) -> GangSpec:
    inadmissible = InadmissibleReason(type="Invalid", message=message)
    return GangSpec(queue=queue, user=user[:_MAX_USER], pod_sets=(), inadmissible=inadmissible)


def _pod_set(part: Part) -> PodSet:
    spec, constraints = part.template["spec"], constraints_of(part.template)
    if part.added_containers:
        spec = spec | {"containers": [*spec["containers"], *part.added_containers]}
    if unmodelled := MADE_IN_TURN if part.late else part.unmodelled:
        constraints = constraints.evolve(unmodelled=unmodelled)
    return PodSet(
        name=part.name,
        count=part.pods,
        min_count=part.min_pods,
        shape=shape_of(spec),
        constraints=constraints,
    )


def bad_size(counts: Sequence[int]) -> InadmissibleReason | None:
    if (pods := sum(counts)) > MAX_PODS:
        message = f"It runs {pods:,} pods at once, and the limit is {MAX_PODS:,}; split it up."
    elif not counts or min(counts) < 0:
        message = "It needs at least one pod template, and no negative count of pods."
    else:
        return None
    return InadmissibleReason(type="Invalid", message=message)


def _inadmissible(marks: dict[str, str], parts: Sequence[Part]) -> InadmissibleReason | None:
    if len({part.name for part in parts}) < len(parts):
        message = "Two pod sets have the same name; rename one."
        return InadmissibleReason(type="Invalid", message=message)
    if (name := marks.get(keys.PREBUILT_WORKLOAD)) and not _is_name(name):
        return invalid_value(keys.PREBUILT_WORKLOAD, name, "write the name of a Workload")
    for part in parts:
        claims = part.template["spec"].get("resourceClaims") or ()
        if not all(each.get("resourceClaimTemplateName") for each in claims):
            message = (
                f"Pod set {part.name} has resourceClaims that others may share, so they cannot be "
                "charged to it; give each a resourceClaimTemplateName."
            )
            return InadmissibleReason(type="Unsupported", message=message)
    if gates := marks.get(keys.ADMISSION_GATED_BY, "").strip():
        message = f"It is gated by {gates[:MAX_SHOWN]}, until {keys.ADMISSION_GATED_BY} is empty."
        return InadmissibleReason(type="Gated", message=message)
    return None


def _is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and re.fullmatch(SUBDOMAIN, text) is not None
