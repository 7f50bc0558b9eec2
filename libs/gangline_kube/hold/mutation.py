"""What the hold changes in a request: each step in Python for the webhook, then in CEL.

An object *joins* when it is created, or first gets a queue label. It is then held, its user is
recorded, and stamps that it came with are dropped; only the way to undo a copied injection stays.
Later, a held object stays held and our annotations keep their values. These are mended rather
than refused so that `kubectl apply` of the original manifest goes on working. A running
Job that is scaled up is suspended in the same write, so that its new pods are never made.
"""

from collections.abc import Iterable

from gangline_kube.cluster import Object
from gangline_kube.hold import cel
from gangline_kube.hold.cel import CREATING, NEW, OLD
from gangline_kube.hold.kinds import JOB, HeldKind
from gangline_kube.hold.scopes import DEFAULT_QUEUE, DEFAULTED, LABELLED, TEMPLATES, Scope
from gangline_kube.job_counts import completes_if_suspended, pods_at_once
from gangline_kube.objects import section
from gangline_schemas import keys

PROTECTED = (keys.STAMP, keys.GRANT, keys.UNDO, keys.USER)
ATTEMPT_LABELS = (keys.GANG, keys.ATTEMPT)
GATES = (keys.ADMISSION_GATE, keys.PLACEMENT_GATE)
_DROPPED_ON_JOINING = (keys.STAMP, keys.GRANT)
CARRIED = (keys.QUEUE, keys.PRIORITY_CLASS)
_ANNOTATIONS = ("metadata", "annotations")
_LABELS = ("metadata", "labels")
_TEMPLATE_LABELS = ("spec", "template", "metadata", "labels")


def mutate(scope: Scope, kind: HeldKind, new: Object, old: Object | None, user: str) -> None:
    """Change `new` in place, for a request that passed `conditions`."""
    labels = _read(new, _LABELS)
    if scope is TEMPLATES:
        section(new, *_TEMPLATE_LABELS).update({k: labels[k] for k in CARRIED if k in labels})
        return
    if scope is DEFAULTED:
        section(new, *_LABELS)[keys.QUEUE] = DEFAULT_QUEUE
    if old is None or (scope is LABELLED and not _read(old, _LABELS).get(keys.QUEUE)):
        wanted = dict.fromkeys(_DROPPED_ON_JOINING) | {keys.USER: user}
    else:
        wanted = {key: _read(old, _ANNOTATIONS).get(key) for key in PROTECTED}
    for key, value in wanted.items():
        if value is None:
            _read(new, _ANNOTATIONS).pop(key, None)
        else:
            section(new, *_ANNOTATIONS)[key] = value
    if kind.suspend_path:
        *parents, field = "spec", *kind.suspend_path
        if old is None or _read(old, parents).get(field) or (kind is JOB and _grows(old, new)):
            section(new, *parents)[field] = True
    elif old is None:
        _gate(new)


def _grows(old: Object, new: Object) -> bool:
    queued = _read(old, _LABELS).get(keys.QUEUE)
    larger = pods_at_once(new["spec"]) > pods_at_once(old["spec"])
    return bool(queued) and larger and not completes_if_suspended(old)


def _gate(pod: Object) -> None:
    spec = section(pod, "spec")
    theirs = [gate for gate in spec.get("schedulingGates") or () if gate["name"] not in GATES]
    spec["schedulingGates"] = [*theirs, {"name": keys.ADMISSION_GATE}]
    for key in ATTEMPT_LABELS:
        _read(pod, _LABELS).pop(key, None)


def _read(value: Object, path: Iterable[str]) -> Object:
    for field in path:
        value = value.get(field) or {}
    return value


def conditions(scope: Scope, users: Iterable[str]) -> dict[str, str]:
    """When there is something to change, so that a webhook's outage blocks no other request."""
    if scope is TEMPLATES:
        return {"template-lacks-a-label": " || ".join(map(_template_lacks, CARRIED))}
    altered = " || ".join(
        f"{cel.annotation(NEW, key)} != {cel.annotation(OLD, key)}" for key in PROTECTED
    )
    released = f"{cel.is_held(OLD)} && !{cel.is_held(NEW)} && request.kind.kind != 'Pod'"
    owned = f"{CREATING} ? {cel.has_exempt_owner(NEW)} : {cel.has_exempt_owner(OLD)}"
    return {
        "has-no-exempt-owner": f"!({owned})",
        "joins-or-needs-mending": f"{CREATING} || (!{cel.by_gangline(users)} && "
        f"({joining(scope)} || {altered} || ({released}) || {_growing()}))",
    }


def joining(scope: Scope) -> str:
    return f"({CREATING} || {cel.queue(OLD)} == '')" if scope is LABELLED else f"({CREATING})"


def _growing() -> str:
    """`_grows`, for an update."""
    old, new = (
        f"[{of}.spec.parallelism, {of}.spec.?completions.orValue({of}.spec.parallelism)].min()"
        for of in (OLD, NEW)
    )
    succeeded = (
        "oldObject.?status.?succeeded.orValue(0) + "
        "oldObject.?status.?uncountedTerminatedPods.?succeeded.orValue([]).size()"
    )
    return (
        f"(request.kind.kind == '{JOB.kind}' && {cel.queue(OLD)} != '' && {new} > {old} && "
        f"(has(oldObject.spec.completions) || {succeeded} == 0))"
    )


def patch_expression(scope: Scope) -> str:
    """`mutate`, as a list of JSONPatch. ApplyConfiguration would refuse some valid Jobs."""
    if scope is TEMPLATES:
        copies = (
            _when(
                _template_lacks(k), _add((*_TEMPLATE_LABELS, k), f"object.metadata.labels['{k}']")
            )
            for k in CARRIED
        )
        return " + ".join((_ensure(_TEMPLATE_LABELS), *copies))
    on_joining = [_drop(_ANNOTATIONS, key) for key in _DROPPED_ON_JOINING]
    on_joining.append(_add((*_ANNOTATIONS, keys.USER), "request.userInfo.username"))
    restored = " + ".join(map(_restore, PROTECTED))
    steps = [
        _ensure(_ANNOTATIONS),
        f"({joining(scope)} ? {' + '.join(on_joining)} : {restored})",
        cel.by_kind({path: _suspend(path) if path else _gated() for path in cel.SUSPEND_PATHS}),
    ]
    if scope is DEFAULTED:
        steps += [_ensure(_LABELS), _add((*_LABELS, keys.QUEUE), cel.literal(DEFAULT_QUEUE))]
    return " + ".join(steps)


def _template_lacks(key: str) -> str:
    own = cel.label(NEW, key)
    return f"({own}.hasValue() && {own} != object.spec.template.?metadata.?labels[?'{key}'])"


def _restore(key: str) -> str:
    put_back = _add((*_ANNOTATIONS, key), f"oldObject.metadata.annotations['{key}']")
    return f"({cel.annotation(OLD, key)}.hasValue() ? {put_back} : {_drop(_ANNOTATIONS, key)})"


def _suspend(path: tuple[str, ...]) -> str:
    full = ("spec", *path)
    parents = (_ensure(full[:depth]) for depth in range(1, len(full)))
    growing = [_growing()] if path == JOB.suspend_path else []
    condition = " || ".join((CREATING, cel.is_held(OLD), *growing))
    return _when(condition, " + ".join((*parents, _add(full, "true"))))


def _gated() -> str:
    gates = (
        "(object.spec.?schedulingGates.orValue([]).map(gate, gate.name)"
        f".filter(name, !(name in {cel.literal(GATES)})) + ['{keys.ADMISSION_GATE}'])"
        ".map(name, {'name': name})"
    )
    drops = (_drop(_LABELS, key) for key in ATTEMPT_LABELS)
    return _when(CREATING, " + ".join((_add(("spec", "schedulingGates"), gates), *drops)))


def _when(condition: str, patches: str) -> str:
    return f"({condition} ? {patches} : [])"


def _ensure(path: tuple[str, ...]) -> str:
    return _when(f"!object.?{'.?'.join(path)}.hasValue()", _add(path, "{}"))


def _add(path: tuple[str, ...], value: str) -> str:
    return f"[JSONPatch{{op: 'add', path: '{_pointer(path)}', value: {value}}}]"


def _drop(path: tuple[str, ...], key: str) -> str:
    removal = f"[JSONPatch{{op: 'remove', path: '{_pointer((*path, key))}'}}]"
    return _when(f"object.?{'.?'.join(path)}[?'{key}'].hasValue()", removal)


def _pointer(path: tuple[str, ...]) -> str:
    return "".join("/" + field.replace("/", "~1") for field in path)
