"""The CEL phrases that the policies and the webhook's conditions share."""

import json
from collections.abc import Callable, Iterable

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.kinds import POD, REGISTRY, KindInfo
from gangline_workloads.hold import declared, kinds
from gangline_workloads.steering import ADMISSION_GATES

NEW, OLD = "object", "oldObject"
CREATING = "request.operation == 'CREATE'"
MANAGER = "request.options.?fieldManager.orValue('')"
_SERVICE_ACCOUNTS = f"system:serviceaccount:{keys.SYSTEM_NAMESPACE}:"


def literal(value: str | Iterable[str]) -> str:
    return json.dumps(value if isinstance(value, str) else list(value), ensure_ascii=False)


def validation(expression: str, message: str) -> Object:
    """It refuses a request of which the expression is false."""
    return {"expression": expression, "message": message, "reason": "Forbidden"}


def by_gangline(users: Iterable[str]) -> str:
    """`users` run Gangline as themselves, so the field manager tells it from their kubectl."""
    name = "request.userInfo.username"
    as_user = f"{name} in {literal(sorted(users))} && {MANAGER} == '{keys.FIELD_MANAGER}'"
    return f"({name}.startsWith('{_SERVICE_ACCOUNTS}') || ({as_user}))"


def is_kind(*among: KindInfo) -> str:
    return f"(request.kind.kind in {literal(each.kind for each in among)})"


def mark(of: str, template: tuple[str, ...], field: str, key: str) -> str:
    """One of the `labels` or `annotations` of the template at a path, as an optional."""
    return f"{of}.?{'.?'.join((*template, 'metadata', field))}[?'{key}']"


def label(of: str, key: str) -> str:
    return f"{of}.metadata.?labels[?'{key}']"


def annotation(of: str, key: str) -> str:
    return f"{of}.metadata.?annotations[?'{key}']"


def queue(of: str) -> str:
    return f"{label(of, keys.QUEUE)}.orValue('')"


def has_gate(of: str, gate: str) -> str:
    return f"{of}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{gate}')"


def has_own_stamp(of: str) -> str:
    return f"{annotation(of, keys.STAMP)}.orValue('').startsWith({of}.metadata.uid + '/')"


def is_controlled(of: str, test: str) -> str:
    """Whether it has a controller, called `owner`, that passes a test."""
    owners = f"{of}.metadata.?ownerReferences.orValue([])"
    return f"{owners}.exists(owner, owner.?controller.orValue(false) && {test})"


def has_exempt_owner(of: str, *, creating: bool = False) -> str:
    """`kinds.has_exempt_owner`."""
    if creating:
        signs = " && ".join(f"!{label(of, key)}.hasValue()" for key in kinds.STARTED_LABELS)
    else:
        stamped = has_own_stamp(of)
        gated = (has_gate(of, gate) for gate in ADMISSION_GATES)
        signs = " || ".join((*gated, stamped, f"{label(of, kinds.QUEUED_BY_KUEUE)}.hasValue()"))
    alone = f"{is_kind(POD)} && {queue(of)} != '' && ({signs})"
    name = "owner.apiVersion.split('/')[0] + '/' + owner.kind"
    marked = " || ".join(f"{label(of, key)}.hasValue()" for key in kinds.HELD_POD_LABELS)
    remote = f"{label(of, keys.GANG)}.hasValue() && ({marked})"
    known = f"{name} in {literal(kinds.HELD_OWNERS)} || {name} in {declared.KINDS}"
    held = f"({known} || ({remote})) && !({alone})"
    return is_controlled(of, f"({name} in {literal(kinds.NODE_OWNERS)} || ({held}))")


def by_kind(for_path: dict[tuple[str, ...], str], for_declared: str) -> str:
    """Choose among expressions by the suspend path of the request's kind."""
    last = for_declared
    for path, expression in reversed(for_path.items()):
        names = literal(held.kind for held in REGISTRY if held.suspend_path == path)
        last = f"request.kind.kind in {names} ? {expression} : {last}"
    return f"({last})"


SUSPEND_PATHS = tuple(dict.fromkeys(held.suspend_path for held in REGISTRY))


def is_held(of: str) -> str:
    flags = {path: f"{of}.?spec.?{'.?'.join(path)}.orValue(false)" for path in SUSPEND_PATHS}
    flags[POD.suspend_path] = has_gate(of, keys.ADMISSION_GATE)
    return by_kind(flags, declared.is_suspended(of))


def each_template(
    among: Iterable[KindInfo], expression: Callable[[tuple[str, ...]], str], operator: str
) -> str:
    """An expression for each template that the request's object has, joined by `||` or `+`."""
    nothing = "false" if operator == "||" else "[]"
    by_paths: dict[tuple[tuple[str, ...], ...], list[KindInfo]] = {}
    for kind in among:
        by_paths.setdefault(kind.templates, []).append(kind)
    chosen = nothing
    for paths, alike in by_paths.items():
        each = (
            f"(object.?{'.?'.join(p)}.hasValue() ? ({expression(p)}) : {nothing})" for p in paths
        )
        chosen = f"{is_kind(*alike)} ? {f' {operator} '.join(each)} : {chosen}"
    return f"({chosen})"
