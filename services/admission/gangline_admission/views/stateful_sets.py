"""A StatefulSet's one Workload, which outlasts its gangs and shows one of them at a time. Pure.

A stop deletes the pods, and those that replace them are a new gang. A rollout has two gangs.
"""

from gangline_admission.views.conditions import Conditions
from gangline_admission.views.mirror import only
from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas import keys
from gangline_schemas.kinds import STATEFUL_SET
from gangline_workloads.workload_objects import ASKED, owner_of

_NO_PODS = "Its StatefulSet has no pods"


def is_shared(gang: Gang) -> bool:
    return gang.job_uid != gang.uid and gang.request.spec.workload is None


def outlasts_its_gang(workload: Object) -> bool:
    owned = (owner_of(workload) or {}).get("kind") == STATEFUL_SET.kind
    return owned and keys.GANG in annotations_of(workload)


def takes_over(gang: Gang, shown: Gang | None) -> bool:
    """`shown` is the gang that the Workload shows, unless that is forgotten."""
    return _claim(gang) > (_claim(shown) if shown else 0)


def _claim(gang: Gang) -> int:
    """A gang that awaits checks comes first, since only the Workload can answer them."""
    if gang.outcome:
        return 0
    if gang.phase in LIVE:
        return 4 if gang.awaits_checks else 3
    reason = gang.request.spec.inadmissible
    return 1 if reason and reason.type == "Incomplete" and not gang.grant else 2


def hand_over(draft: Object, gang: Gang) -> None:
    """A deactivation of ours was the last gang's alone. A user's stands."""
    marks = draft["metadata"]["annotations"]
    if marks.get(keys.GANG, gang.uid) != gang.uid and marks.pop(keys.DEACTIVATION, None):
        draft["spec"]["active"] = True
    marks[keys.GANG] = gang.uid


def without_checks(status: Object) -> Object:
    """The next gang may ask the same question, and these answers are not for it."""
    if "conditions" not in status:
        return status
    rest = {field: value for field, value in status.items() if field != "admissionChecks"}
    return rest | {"conditions": [each for each in status["conditions"] if each["type"] != ASKED]}


def on_hold(status: Object, at_ms: int) -> Object:
    """The status between gangs, as Kueue shows a StatefulSet that is scaled to zero."""
    conditions = Conditions(without_checks(status), at_ms)
    conditions.put("QuotaReserved", False, "OnHold", _NO_PODS)
    for name, reason in (("Admitted", "NoReservation"), ("PodsReady", "WaitForStart")):
        if name in conditions:
            conditions.put(name, False, reason, _NO_PODS)
    return only(status, "schedulingStats") | {"conditions": conditions.listed()}
