"""What the containers of any kind of object ask for."""

from collections.abc import Iterator
from fractions import Fraction

from gangline_check import resource_names as names
from gangline_check.context import CheckContext
from gangline_check.findings import Finding, error
from gangline_check.shapes import containers_of, group_of, mapping_at, mappings_in, pod_specs
from gangline_kube.cluster import Object
from gangline_schemas.api.validation import nearest
from gangline_schemas.documents import Document, FieldPath
from gangline_schemas.quantities import InvalidQuantity, is_device, parse_quantity

SIDES = ("limits", "requests")
_MOVE = "move it under a container's resources.limits"
_LABEL_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels")


def check_resources(document: Document, around: CheckContext) -> Iterator[Finding]:
    pods = pod_specs(document.body)
    containers = dict(each for path, pod in pods for each in containers_of(pod, path))
    for path, container in containers.items():
        yield from _check_container(document, path, container, around)
    # Another project's kind may take resource names anywhere outside its pods.
    builtin = group_of(document.body) in ("", "apps", "batch")
    for root, scope in [((), document.body)] if builtin and pods else pods:
        for path, mapping in mappings_in(scope, root):
            if not (path[:-2] in containers and path[-2] == "resources" and path[-1] in SIDES):
                yield from _misplaced(document, path, mapping, containers)


def _misplaced(
    document: Document, path: FieldPath, mapping: Object, containers: dict[FieldPath, Object]
) -> Iterator[Finding]:
    if path[-1:] == ("podFixed",) or "overhead" in path or "status" in path:
        return
    in_container = path in containers or (path[:-1] in containers and path[-1] in SIDES)
    in_resources = path[:-1] in containers and path[-1] == "resources"
    for key, value in mapping.items():
        if path and path[-1] in _LABEL_MAPS and isinstance(value, str):
            continue
        device = "/" in key and (names.is_known(key) or names.meant_by(key))
        if device or ((in_container or in_resources) and key in names.STANDARD):
            yield error(document, (*path, key), f"{key} is not a request here; {_MOVE}")
        elif in_resources and key not in (*SIDES, "claims"):
            meant = nearest(key, SIDES)
            fix = f"did you mean {meant}?" if meant else _MOVE
            yield error(document, (*path, key), f"unknown field, which asks for nothing; {fix}")


def _check_container(
    document: Document, path: FieldPath, container: Object, around: CheckContext
) -> Iterator[Finding]:
    values: dict[str, dict[str, Fraction]] = {side: {} for side in SIDES}
    misnamed: set[str] = set()
    for side in SIDES:
        listed = mapping_at(container, "resources").get(side)
        if not isinstance(listed, dict | None):
            text = "expected a map of resources to amounts; write one a line, as `cpu: 2`"
            yield error(document, (*path, "resources", side), text)
        for name, quantity in mapping_at(container, "resources", side).items():
            at = (*path, "resources", side, name)
            if name not in misnamed and (problem := name_problem(name, around)):
                misnamed.add(name)
                yield error(document, at, problem)
            try:
                values[side][name] = value = parse_quantity(quantity)
            except InvalidQuantity as invalid:
                yield error(document, at, str(invalid))
                continue
            if problem := _amount_problem(name, value):
                yield error(document, at, problem)
    limits = mapping_at(container, "resources", "limits")
    # Until a name is mended, its request and its limit cannot be paired.
    unpaired = misnamed | {names.meant_by(name, around.real_resources) for name in misnamed}
    for name, request in values["requests"].items():
        if name in unpaired:
            continue
        at, limit = (*path, "resources", "requests", name), values["limits"].get(name)
        if is_device(name) and name not in limits:
            yield error(document, at, f"{name} is in requests alone; put it in limits")
        elif is_device(name) and limit not in (None, request):
            text = f"the request must equal the limit, {limits[name]}; remove the request"
            yield error(document, at, text)
        elif limit is not None and request > limit:
            text = f"the request is above the limit, {limits[name]}; lower it or raise the limit"
            yield error(document, at, text)


def name_problem(name: str, around: CheckContext) -> str | None:
    if meant := names.meant_by(name, around.real_resources):
        return f"{name} is not a known resource; did you mean {meant}?"
    if name in names.QUOTA_ONLY:
        fix = "remove it" if name == "pods" else f"ask for {name.replace('total-', '')} per card"
        return f"{name} exists only as quota; {fix}"
    if "/" not in name and not names.is_known(name):
        return f"{name} is not a container's resource; write its full name, such as nvidia.com/gpu"
    return None


def _amount_problem(name: str, value: Fraction) -> str | None:
    if value < 0:
        return "the amount is negative; write 0 or more"
    if is_device(name) and value.denominator != 1:
        return (
            f"{name} cannot be fractional; ask for a whole number, "
            "and share a card through MIG, time-slicing or HAMi"
        )
    return None
