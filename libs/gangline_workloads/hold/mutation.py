"""What the hold changes in a request: each step in Python for the webhook, then in CEL.

An object *joins* when it is created, or first gets a queue label. It is then held, its user is
recorded, and stamps that it came with are dropped; only the way to undo a copied injection stays.
Later, a held object stays held and our annotations keep their values. These are mended rather
than refused so that `kubectl apply` of the original manifest goes on working. A running
Job that is scaled up is suspended in the same write, so that its new pods are never made. An
elastic one runs on, since its new pods are born gated.

`carrying`, `disruptions`, `reapplying` and `users` each have a further step.
"""

from collections.abc import Iterable

from gangline_kube.cluster import Object
from gangline_kube.objects import section
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, KindInfo
from gangline_workloads import elastic
from gangline_workloads.hold import carrying, cel, declared, disruptions, reapplying, scopes, users
from gangline_workloads.hold.cel import CREATING, NEW, OLD
from gangline_workloads.hold.patches import add, drop, ensure, joined, when
from gangline_workloads.hold.scopes import DEFAULT_QUEUE, DEFAULTED, LABELLED, TEMPLATES, Scope
from gangline_workloads.job_counts import completes_if_suspended, pods_at_once
from gangline_workloads.steering import SLOT_GATES

PROTECTED = (keys.STAMP, keys.GRANT, keys.UNDO, keys.USER)
ATTEMPT_LABELS = (keys.GANG, keys.ATTEMPT)
GATES = (keys.ADMISSION_GATE, keys.PLACEMENT_GATE)
_DROPPED_ON_JOINING = (keys.STAMP, keys.GRANT)
_ANNOTATIONS = ("metadata", "annotations")
_LABELS = ("metadata", "labels")


def mutate(
    scope: Scope, kind: KindInfo, new: Object, old: Object | None, user: str, manager: str = ""
) -> None:
    """Change `new` in place, for a request that passed `conditions`."""
    if scope is TEMPLATES:
        carrying.carry(kind, new, old, user)
    elif scope is scopes.USERS:
        users.record(kind, new, old, user)
    elif scope is scopes.UNLABELLED_USERS:
        users.record_unlabelled(kind, new, user)
    elif scope is scopes.DISRUPTED:
        disruptions.untrack(new)
    elif scope is not scopes.SUSPENDED_PODS or keys.SUSPENDING_PARENT in _read(new, _ANNOTATIONS):
        _hold(scope, kind, new, old, user, manager)


def _hold(
    scope: Scope, kind: KindInfo, new: Object, old: Object | None, user: str, manager: str
) -> None:
    if scope is DEFAULTED:
        section(new, *_LABELS)[keys.QUEUE] = DEFAULT_QUEUE
    if old is None or (scope is LABELLED and not _read(old, _LABELS).get(keys.QUEUE)):
        disruptions.tolerate(kind, new, old, joins=True)
        wanted = dict.fromkeys(_DROPPED_ON_JOINING) | {keys.USER: users.user_of(new, user)}
    else:
        disruptions.tolerate(kind, new, old, joins=False)
        reapplying.keep_running(kind, new, old, manager)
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
    gated = elastic.is_elastic(new) and elastic.are_gated([old["spec"]["template"]])
    return bool(queued) and larger and not (gated or completes_if_suspended(old))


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


def conditions(scope: Scope, trusted: Iterable[str]) -> dict[str, str]:
    """When there is something to change, so that a webhook's outage blocks no other request."""
    by_others = {"not-by-gangline": f"{CREATING} || !{cel.by_gangline(trusted)}"}
    by_people = by_others | {"not-by-a-controller": f"!{users.BY_CONTROLLER}"}
    if scope is TEMPLATES:
        return by_others | {"template-lacks-a-label": carrying.is_needed()}
    if scope is scopes.USERS:
        return by_people | {"template-lacks-its-user": users.needs_recording()}
    if scope is scopes.UNLABELLED_USERS:
        return by_people
    if scope is scopes.DISRUPTED:
        return disruptions.POD_CONDITIONS
    born_owned = cel.has_exempt_owner(NEW, creating=True)
    if scope is scopes.SUSPENDED_PODS:
        marked = f"{cel.annotation(NEW, keys.SUSPENDING_PARENT)}.hasValue()"
        return {"suspended-by-its-parent": marked, "has-no-exempt-owner": f"!{born_owned}"}
    altered = " || ".join(
        f"{cel.annotation(NEW, key)} != {cel.annotation(OLD, key)}" for key in PROTECTED
    )
    released = f"{cel.is_held(OLD)} && !{cel.is_held(NEW)} && request.kind.kind != 'Pod'"
    mended = (altered, released, _growing(), reapplying.is_disturbed(), disruptions.is_undone())
    return by_others | {
        "has-no-exempt-owner": f"!({CREATING} ? {born_owned} : {cel.has_exempt_owner(OLD)})",
        "joins-or-needs-mending": " || ".join((joining(scope), *(f"({m})" for m in mended))),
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
    gated = (
        f"({cel.annotation(NEW, keys.ELASTIC)}.orValue('').lowerAscii() == 'true' && "
        "oldObject.spec.template.spec.?schedulingGates.orValue([])"
        f".exists(gate, gate.name in {cel.literal(SLOT_GATES)}))"
    )
    return (
        f"(request.kind.kind == '{JOB.kind}' && {cel.queue(OLD)} != '' && {new} > {old} && "
        f"!{gated} && (has(oldObject.spec.completions) || {succeeded} == 0))"
    )


def patch_expression(scope: Scope) -> str:
    """`mutate`, as a list of JSONPatch. ApplyConfiguration would refuse some valid Jobs."""
    if scope is TEMPLATES:
        return carrying.patch_expression()
    if scope is scopes.USERS:
        return users.record_expression()
    if scope is scopes.UNLABELLED_USERS:
        return users.record_unlabelled_expression()
    if scope is scopes.DISRUPTED:
        return disruptions.UNTRACK
    on_joining = [drop(_ANNOTATIONS, key) for key in _DROPPED_ON_JOINING]
    on_joining.append(add((*_ANNOTATIONS, keys.USER), users.USER_OF))
    if scope is scopes.SUSPENDED_PODS:
        return joined((*on_joining, _gated()))
    restored = " + ".join(map(_restore, PROTECTED))
    applies = f"!{joining(scope)} && {reapplying.applies()}"
    spec = (
        disruptions.patch_expression(joining(scope)),
        when(applies, reapplying.patch_expression()),
        cel.by_kind(
            {path: _suspend(path) if path else _gated() for path in cel.SUSPEND_PATHS},
            when(f"{CREATING} || {declared.is_suspended(OLD)}", declared.set_suspended("true")),
        ),
    )
    unchanged = f"{applies} && {reapplying.is_unchanged()}"
    steps = [
        ensure(_ANNOTATIONS),
        f"({joining(scope)} ? {' + '.join(on_joining)} : {restored})",
        when(unchanged, add(("spec",), "oldObject.spec"), joined(spec)),
    ]
    if scope is DEFAULTED:
        steps += [ensure(_LABELS), add((*_LABELS, keys.QUEUE), cel.literal(DEFAULT_QUEUE))]
    return " + ".join(steps)


def _restore(key: str) -> str:
    put_back = add((*_ANNOTATIONS, key), f"oldObject.metadata.annotations['{key}']")
    return f"({cel.annotation(OLD, key)}.hasValue() ? {put_back} : {drop(_ANNOTATIONS, key)})"


def _suspend(path: tuple[str, ...]) -> str:
    full = ("spec", *path)
    parents = (ensure(full[:depth]) for depth in range(1, len(full)))
    regains = f"{reapplying.applies()} && {reapplying.restores('parallelism')}"
    growing = [f"({_growing()} && !({regains}))"] if path == JOB.suspend_path else []
    condition = " || ".join((CREATING, cel.is_held(OLD), *growing))
    return when(condition, " + ".join((*parents, add(full, "true"))))


def _gated() -> str:
    gates = (
        "(object.spec.?schedulingGates.orValue([]).map(gate, gate.name)"
        f".filter(name, !(name in {cel.literal(GATES)})) + ['{keys.ADMISSION_GATE}'])"
        ".map(name, {'name': name})"
    )
    drops = (drop(_LABELS, key) for key in ATTEMPT_LABELS)
    return when(CREATING, " + ".join((add(("spec", "schedulingGates"), gates), *drops)))
