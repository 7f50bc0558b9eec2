"""The updates that are refused, as ValidatingAdmissionPolicies.

Both forms of the hold use these: the API is stable from Kubernetes 1.30, runs after every
mutation, and guards while Gangline is down.
"""

from gangline_kube.cluster import Object
from gangline_kube.hold import cel
from gangline_kube.hold.cel import NEW, OLD
from gangline_kube.hold.mutation import ATTEMPT_LABELS, GATES, PROTECTED, joining
from gangline_kube.hold.scopes import Scope
from gangline_schemas import keys


def workload_validations(scope: Scope) -> list[Object]:
    held = cel.is_held(OLD)
    unchanged = " && ".join(
        f"{cel.annotation(NEW, key)} == {cel.annotation(OLD, key)}" for key in PROTECTED
    )
    return [
        _rule(
            f"{cel.queue(OLD)} == '' || {cel.queue(NEW)} != ''",
            f"The label {keys.QUEUE} cannot be removed. Create the workload again without it.",
        ),
        *(
            _rule(
                f"{held} || {_same_label(key)}",
                f"The label {key} cannot be added or changed on a running workload. "
                "Run `gangline hold` on it first, or create it again.",
            )
            for key in (keys.QUEUE, keys.MAX_EXEC_SECONDS)
        ),
        _rule(
            f"!{held} || {cel.is_held(NEW)}",
            "Only Gangline starts a queued workload. Run `gangline why` to see what it waits for.",
        ),
        _rule(
            f"{joining(scope)} || ({unchanged})",
            f"Only Gangline changes the annotations {', '.join(PROTECTED)}.",
        ),
        _rule(
            f"!{cel.has_exempt_owner(NEW)}",
            "A queued workload cannot be given an owner that would take it out of its queue.",
        ),
    ]


def pod_validations() -> list[Object]:
    """For the pods of a started attempt, whoever owns them."""
    return [
        *(
            _rule(_same_label(key), f"Only Gangline changes the label {key} of a pod.")
            for key in ATTEMPT_LABELS
        ),
        *(
            _rule(
                f"!{cel.has_gate(OLD, gate)} || {cel.has_gate(NEW, gate)}",
                f"Only Gangline lifts the scheduling gate {gate}.",
            )
            for gate in GATES
        ),
    ]


def _same_label(key: str) -> str:
    return f"{cel.label(NEW, key)} == {cel.label(OLD, key)}"


def _rule(expression: str, message: str) -> Object:
    return {"expression": expression, "message": message, "reason": "Forbidden"}
