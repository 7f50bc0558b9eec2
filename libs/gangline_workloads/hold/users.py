"""Records who made a workload whose pods or Jobs a controller creates.

The name is kept in the workload's template, so Kubernetes copies it to each pod or Job, and the
hold believes it only when one of Kubernetes' controllers creates that. A new annotation would roll
running pods, so it is added only by a write that changes the template anyway.

Each step is stated in Python for the webhook, then in CEL.
"""

from dataclasses import replace

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, controller_of, dig, labels_of, section
from gangline_schemas import keys
from gangline_schemas.kinds import KindInfo
from gangline_workloads.hold import cel
from gangline_workloads.hold.cel import CREATING, NEW, OLD
from gangline_workloads.hold.kinds import CRON_JOB, JOB_TEMPLATE, MAKERS, templates_in
from gangline_workloads.hold.patches import Path, add, drop, ensure, joined, when

_CONTROLLERS = (
    "system:kube-controller-manager",
    *(
        f"system:serviceaccount:kube-system:{each.kind.lower()}-controller"
        for each in MAKERS
        if "." not in each.group
    ),
    # It copies a LeaderWorkerSet's templates into StatefulSets.
    "system:serviceaccount:lws-system:lws-controller-manager",
)
_MAKER_KINDS = tuple(each.kind for each in MAKERS)
_RESTARTED = "kubectl.kubernetes.io/restartedAt"
# Where a user is recorded with no queue label: a CronJob's Job is queued, and not its pods.
_UNLABELLED = tuple(
    replace(each, templates=(JOB_TEMPLATE,)) if each is CRON_JOB else each for each in MAKERS
)


def user_of(new: Object, requester: str) -> str:
    """The user of a workload that joins a queue."""
    made = requester in _CONTROLLERS and (controller_of(new) or {}).get("kind") in _MAKER_KINDS
    return annotations_of(new).get(keys.USER, requester) if made else requester


def record(kind: KindInfo, new: Object, old: Object | None, user: str) -> None:
    """Give each template that has a queue its user, and undo any other change of that name."""
    for path in templates_in(kind, new):
        template, before = dig(new, *path) or {}, dig(old or {}, *path) or {}
        queued, named = labels_of(template).get(keys.QUEUE), keys.USER in annotations_of(template)
        if keys.USER in annotations_of(before):
            _name(new, path, annotations_of(before)[keys.USER])
        elif (queued and _rolls(template, before)) or (named and old is None):
            _name(new, path, user)
        elif named:
            del template["metadata"]["annotations"][keys.USER]


def record_if_first(path: Path, new: Object, old: Object | None, user: str) -> None:
    """For a pod template that is being given a queue label."""
    before = dig(old or {}, *path) or {}
    if not labels_of(before).get(keys.QUEUE) and keys.USER not in annotations_of(before):
        _name(new, path, user)


def record_unlabelled(kind: KindInfo, new: Object, user: str) -> None:
    """For a new workload in a namespace where what it makes is queued without a label."""
    for path in templates_in(next(each for each in _UNLABELLED if each.kind == kind.kind), new):
        _name(new, path, user)


def _rolls(template: Object, before: Object) -> bool:
    return (
        not labels_of(before).get(keys.QUEUE)
        or template.get("spec") != before.get("spec")
        or annotations_of(template).get(_RESTARTED) != annotations_of(before).get(_RESTARTED)
    )


def _name(new: Object, path: Path, user: str) -> None:
    section(new, *path, "metadata", "annotations")[keys.USER] = user


_REQUESTER = "request.userInfo.username"
BY_CONTROLLER = f"({_REQUESTER} in {cel.literal(_CONTROLLERS)})"
USER_OF = (
    f"({BY_CONTROLLER} && {cel.is_controlled(NEW, f'owner.kind in {cel.literal(_MAKER_KINDS)}')} ? "
    f"{cel.annotation(NEW, keys.USER)}.orValue({_REQUESTER}) : {_REQUESTER})"
)


def needs_recording() -> str:
    """Whether `record` has something to change."""
    return cel.each_template(MAKERS, lambda path: f"{_wanted(path)} != {_user(NEW, path)}", "||")


def record_expression() -> str:
    def patch(path: Path) -> str:
        removal = drop((*path, "metadata", "annotations"), keys.USER)
        return when(
            f"{_wanted(path)}.hasValue()", _naming(path, f"{_wanted(path)}.value()"), removal
        )

    return cel.each_template(MAKERS, patch, "+")


def record_if_first_expression(path: Path) -> str:
    first = f"{_queue(OLD, path)} == '' && !{_user(OLD, path)}.hasValue()"
    # The caller has made sure of the template's metadata, and making it again would empty it.
    annotations = (*path, "metadata", "annotations")
    naming = (ensure(annotations), add((*annotations, keys.USER), _REQUESTER))
    return when(f"{CREATING} || ({first})", joined(naming))


def record_unlabelled_expression() -> str:
    return cel.each_template(_UNLABELLED, lambda path: _naming(path, _REQUESTER), "+")


def _wanted(path: Path) -> str:
    """The name that a template must have, as an optional."""
    queued, requester = f"{_queue(NEW, path)} != ''", f"optional.of(dyn({_REQUESTER}))"
    new_spec, old_spec = (f"{of}.?{'.?'.join(path)}.?spec" for of in (NEW, OLD))
    new_time, old_time = (cel.mark(of, path, "annotations", _RESTARTED) for of in (NEW, OLD))
    rolls = f"{_queue(OLD, path)} == '' || {new_spec} != {old_spec} || {new_time} != {old_time}"
    return (
        f"({CREATING} ? ({queued} || {_user(NEW, path)}.hasValue() ? {requester} : optional.none())"
        f" : {_user(OLD, path)}.or({queued} && ({rolls}) ? {requester} : optional.none()))"
    )


def _user(of: str, path: Path) -> str:
    return cel.mark(of, path, "annotations", keys.USER)


def _queue(of: str, path: Path) -> str:
    return f"{cel.mark(of, path, 'labels', keys.QUEUE)}.orValue('')"


def _naming(path: Path, user: str) -> str:
    metadata, annotations = (*path, "metadata"), (*path, "metadata", "annotations")
    made = map(ensure, (metadata, annotations))
    return joined((*made, add((*annotations, keys.USER), user)))
