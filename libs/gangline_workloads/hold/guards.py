"""The updates that are refused, as ValidatingAdmissionPolicies.

Both forms of the hold use these: the API is stable from Kubernetes 1.30, runs after every
mutation, and guards while Gangline is down.
"""

import json
import shlex

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.kinds import POD
from gangline_workloads.hold import cel, declared
from gangline_workloads.hold.cel import NEW, OLD
from gangline_workloads.hold.mutation import ATTEMPT_LABELS, GATES, PROTECTED, joining
from gangline_workloads.hold.scopes import Scope

_SAME_ANNOTATIONS = " && ".join(
    f"{cel.annotation(NEW, key)} == {cel.annotation(OLD, key)}" for key in PROTECTED
)
_ONLY_GANGLINE_ANNOTATES = f"Only Gangline changes the annotations {', '.join(PROTECTED)}."


def workload_validations(scope: Scope) -> list[Object]:
    held = cel.is_held(OLD)
    return [
        cel.validation(
            f"{cel.queue(OLD)} == '' || {cel.queue(NEW)} != ''",
            f"The label {keys.QUEUE} cannot be removed. Create the workload again without it.",
        ),
        # An unset shell variable would otherwise drop its priority, and expose it to preemption.
        cel.validation(
            f"{cel.label(NEW, keys.PRIORITY_CLASS)} != optional.of('') || "
            f"{cel.label(OLD, keys.PRIORITY_CLASS)}.orValue('') == ''",
            f"The label {keys.PRIORITY_CLASS} cannot be emptied. Name a class, or remove it.",
        ),
        *(_frozen_while_running(key) for key in (keys.QUEUE, keys.MAX_EXEC_SECONDS)),
        cel.validation(
            f"!{held} || {cel.is_held(NEW)}",
            "Only Gangline starts a queued workload. Run `gangline why` to see what it waits for.",
        ),
        cel.validation(f"{joining(scope)} || ({_SAME_ANNOTATIONS})", _ONLY_GANGLINE_ANNOTATES),
        cel.validation(
            f"!{cel.has_exempt_owner(NEW)}",
            "A queued workload cannot be given an owner that would take it out of its queue.",
        ),
    ]


def pod_validations() -> list[Object]:
    """For the pods of a started attempt, whoever owns them."""
    return [
        cel.validation(_SAME_ANNOTATIONS, _ONLY_GANGLINE_ANNOTATES),
        *(
            cel.validation(_same_label(key), f"Only Gangline changes the label {key} of a pod.")
            for key in ATTEMPT_LABELS
        ),
        *(
            cel.validation(
                f"!{cel.has_gate(OLD, gate)} || {cel.has_gate(NEW, gate)}",
                f"Only Gangline lifts the scheduling gate {gate}.",
            )
            for gate in GATES
        ),
    ]


def _frozen_while_running(key: str) -> Object:
    """The advice depends on the workload: `gangline hold` stops neither a pod nor a non-gang."""
    problem = f"The label {key} cannot be added or changed on a running workload. "
    name = "request.resource.resource + '/' + request.name + ' -n ' + request.namespace"
    patches = {path: cel.literal(_suspending(path)) for path in cel.SUSPEND_PATHS}
    patch = cel.by_kind(patches, declared.suspending_patch())
    suspend = (
        f"'Stop its pods first with `kubectl patch ' + {name} + ' --type=merge -p ' + {patch} + "
        "'`, or create it again.'"
    )
    hold = (
        f"'Run `gangline hold ' + {name} + '`, make the change once it has stopped, and run "
        "`gangline release`. Or create it again.'"
    )
    is_gang = f"{cel.queue(OLD)} != '' || {cel.has_own_stamp(OLD)}"
    advice = f"{cel.is_kind(POD)} ? 'Create the pod again.' : {is_gang} ? {hold} : {suspend}"
    rule = cel.validation(f"{cel.is_held(OLD)} || {_same_label(key)}", f"{problem}Create it again.")
    return rule | {"messageExpression": f"'{problem}' + ({advice})"}


def _suspending(path: tuple[str, ...]) -> str:
    """A merge patch, quoted for a shell."""
    patch: object = True
    for field in reversed(("spec", *path)):
        patch = {field: patch}
    return shlex.quote(json.dumps(patch, separators=(",", ":")))


def _same_label(key: str) -> str:
    return f"{cel.label(NEW, key)} == {cel.label(OLD, key)}"
