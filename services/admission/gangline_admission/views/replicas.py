"""The one Workload of a StatefulSet, or of a group of a LeaderWorkerSet. Pure.

It outlasts its gangs, and shows one of them at a time.
A stop deletes the pods, and those that replace them are a new gang. A rollout has two gangs.
"""

from gangline_admission.views.conditions import Conditions
from gangline_admission.views.mirror import only
from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas import keys
from gangline_schemas.kinds import LEADER_WORKER_SET, group_uid
from gangline_workloads.kinds.replicas import PARENTS
from gangline_workloads.workload_objects import ASKED, job_of, owner_of

_NO_PODS = "It has no pods"


def is_shared(gang: Gang) -> bool:
    return gang.job_uid != gang.uid and gang.request.spec.workload is None


def outlasts_its_gang(workload: Object) -> bool:
    owned = (owner_of(workload) or {}).get("kind") in PARENTS
    return owned and keys.GANG in annotations_of(workload)


def leader_set_of(workload: Object) -> str | None:
    """The name of the LeaderWorkerSet that owns it, if one does."""
    owner = owner_of(workload) or {}
    return owner["name"] if owner.get("kind") == LEADER_WORKER_SET.kind else None


def is_scaled_away(workload: Object, leader_set: Object) -> bool:
    """One that is inactive stays, since a group that a rollout surges by is beyond the replicas."""
    meta, count = leader_set["metadata"], leader_set["spec"].get("replicas", 1)
    groups = (group_uid(meta["namespace"], f"{meta['name']}-{n}") for n in range(count))
    return workload["spec"].get("active") is not False and job_of(workload) not in groups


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
