"""A gang as a Workload's status, in Kueue's vocabulary. Pure.

The ledger forgets a stop at the next admission and a grant at its release, while a status goes
on showing them. So each status is made from the one before, and rendering twice changes nothing.
"""

from collections import Counter
from collections.abc import Sequence

from gangline_admission.views.check_entries import with_checks
from gangline_admission.views.conditions import Conditions
from gangline_admission.views.mirror import only
from gangline_kube.cluster import Object
from gangline_ledger import wording
from gangline_ledger.gang import LEAVING, Gang, Phase
from gangline_schemas.base import Amounts
from gangline_schemas.facts import Outcome
from gangline_schemas.gangs import Grant
from gangline_schemas.quantities import format_amount
from gangline_schemas.reasons import Cause, Deactivation, Reason, Stop, Wait
from gangline_workloads.workload_objects import DEACTIVATION_TARGET

_UNRESERVED = {
    Wait.QUEUE_MISSING: "Inadmissible",
    Wait.QUEUE_INACTIVE: "Inadmissible",
    Wait.OTHERS_NOT_READY: "Waiting",
    Wait.GATED: "AdmissionGated",
}
# Kueue's reason and underlying cause. Every other stop goes by its own name.
_EVICTIONS = {
    Stop.READY_TIMEOUT: ("PodsReadyTimeout", "WaitForStart"),
    Stop.UNSCHEDULED_TIMEOUT: ("PodsReadyTimeout", "WaitForStart"),
    Stop.RECOVERY_TIMEOUT: ("PodsReadyTimeout", "WaitForRecovery"),
    Stop.CHECK_TIMEOUT: ("AdmissionCheck", "Timeout"),
}
_RESUMED = {
    "PodsReadyTimeout": "BackoffFinished",
    "FailedToStart": "BackoffFinished",
    "AdmissionCheck": "BackoffFinished",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
}
_ENDINGS: dict[Outcome, tuple[str, str]] = {
    "Succeeded": ("Succeeded", "Job finished successfully"),
    "Failed": ("Failed", "Job failed"),
    "Unknown": ("Unknown", "A pod vanished unseen, so whether the group succeeded is unknown"),
    "Deleted": ("OwnerNotFound", "The workload's owner no longer exists"),
}
_DEACTIVATED = "Deactivated"


def status_of(gang: Gang, previous: Object, at_ms: int, certain: Sequence[str] = ()) -> Object:
    """`certain` are the admission checks that the gang will have on any flavor."""
    status = _without_checks(gang, previous, at_ms)
    if gang.ref.kind == "Workload":
        status = _shared_with_its_maker(status, previous, gang)
    return with_checks(status, previous, gang, certain, at_ms)


def _shared_with_its_maker(status: Object, previous: Object, gang: Gang) -> Object:
    """The maker of a Workload reports on its pods, and clears its quota once they have gone."""
    theirs = {"PodsReady"}
    status = {field: value for field, value in status.items() if field != "reclaimablePods"}
    before = Conditions(previous, 0)
    if gang.phase in LEAVING and not before.is_true("QuotaReserved"):
        theirs |= {"QuotaReserved", "Admitted"}
        status.pop("admission", None)
    elif gang.started_ms is None and gang.grant and not gang.awaits_checks:
        # Admitted before it is stamped, it would seem to have been started by another.
        theirs.add("Admitted")
    conditions = [each for each in status.get("conditions", ()) if each["type"] not in theirs]
    conditions += [each for each in previous.get("conditions") or () if each["type"] in theirs]
    shown = {"conditions": sorted(conditions, key=lambda each: each["type"])} if conditions else {}
    return status | shown | only(previous, "reclaimablePods")


def _without_checks(gang: Gang, previous: Object, at_ms: int) -> Object:
    conditions = Conditions(previous, at_ms)
    if gang.outcome:
        if gang.grant and not conditions.is_true("QuotaReserved"):
            _reserved(conditions, gang, gang.grant)
            previous = previous | {"admission": _admission(gang.grant)}
        ended = previous | {"conditions": conditions.listed()}
        return finished(ended, gang.outcome, gang.finished_ms or at_ms)
    conditions.drop("Finished")
    if gang.grant:
        _reserved(conditions, gang, gang.grant)
    elif reason := waiting_reason(gang):
        _unreserved(conditions, _UNRESERVED.get(reason.type, "Pending"), reason)
    elif "QuotaReserved" in conditions:
        _unreserved(conditions, "Pending", Reason(type=Wait.PAUSED, detail="waits for its turn"))
    else:
        return previous  # It is about to be admitted or given a reason.
    _pods_ready(conditions, gang)
    if cause := _eviction(gang):
        _evicted(conditions, gang, cause)
    elif gang.grant:
        _readmitted(conditions)
    return {"conditions": conditions.listed()} | _fields(gang)


def finished(previous: Object, outcome: Outcome, at_ms: int) -> Object:
    conditions = Conditions(previous, at_ms)
    conditions.put("Finished", True, *_ENDINGS[outcome])
    return previous | {"conditions": conditions.listed()}


def without_deactivation_target(status: Object) -> Object:
    """For a Workload whose `spec.active` is false, as that condition asks."""
    listed = status.get("conditions") or ()
    kept = [each for each in listed if each["type"] != DEACTIVATION_TARGET]
    return status if len(kept) == len(listed) else status | {"conditions": kept}


def waiting_reason(gang: Gang) -> Reason | None:
    """The journalled reason, or one that the gang's own state gives."""
    return wording.standing_reason(gang) or gang.reason


def _reserved(conditions: Conditions, gang: Gang, grant: Grant) -> None:
    message = f"Quota reserved in ClusterQueue {grant.cluster_queue}"
    conditions.put("QuotaReserved", True, "QuotaReserved", message, gang.admitted_ms)
    if gang.awaits_checks:
        words = wording.describe_reason(wording.checks_reason(gang))
        conditions.put("Admitted", False, "UnsatisfiedChecks", words)
    else:
        conditions.put("Admitted", True, "Admitted", "The workload is admitted", gang.admitted_ms)


def _unreserved(conditions: Conditions, name: str, reason: Reason) -> None:
    conditions.put("QuotaReserved", False, name, wording.describe_reason(reason))
    if "Admitted" in conditions:
        conditions.put("Admitted", False, "NoReservation", "The workload has no reservation")


def _pods_ready(conditions: Conditions, gang: Gang) -> None:
    if gang.phase is Phase.RUNNING:
        again = conditions.reason("PodsReady") in ("WaitForRecovery", "Recovered")
        reason = "Recovered" if again else "Started"
        conditions.put("PodsReady", True, reason, "All pods reached readiness")
    elif gang.phase is not Phase.STOPPING or "PodsReady" not in conditions:
        reason = "WaitForRecovery" if gang.phase is Phase.RECOVERING else "WaitForStart"
        conditions.put("PodsReady", False, reason, "Not all pods are ready or succeeded")


def _eviction(gang: Gang) -> Cause | None:
    """The stop that took its last admission, until it has another."""
    if gang.cause is None or gang.cause.type is Stop.NOT_ADMITTED:
        return None
    lost = gang.phase in LEAVING if gang.grant else bool(gang.stops)
    return gang.cause if lost else None


def _evicted(conditions: Conditions, gang: Gang, cause: Cause) -> None:
    was_evicted = conditions.is_true("Evicted")
    reason, message = kueue_names(cause.type)[0], wording.describe_cause(cause)
    why = gang.inactive
    if why and (cause.type is Stop.DEACTIVATED or why == "RequeuingLimitExceeded"):
        conditions.put("Evicted", True, _deactivated(why), wording.describe_inactivity(gang))
    elif not (was_evicted and conditions.reason("Evicted").startswith(_DEACTIVATED)):
        conditions.put("Evicted", True, reason, message)
    if cause.by:
        conditions.put("Preempted", True, cause.by.basis, message)
    if why:
        conditions.put("Requeued", False, _deactivated(why), wording.describe_inactivity(gang))
    elif _is_kept_out(gang, cause):
        conditions.put("Requeued", False, reason, message)
    elif not was_evicted or "Requeued" not in conditions:
        _requeued(conditions, reason)
    elif not conditions.is_true("Requeued"):
        _requeued(conditions, conditions.reason("Requeued"))


def _is_kept_out(gang: Gang, cause: Cause) -> bool:
    if cause.type in (Stop.CLUSTER_QUEUE_STOPPED, Stop.LOCAL_QUEUE_STOPPED):
        return gang.reason is None or gang.reason.type is Wait.QUEUE_INACTIVE
    will_back_off = gang.phase is Phase.STOPPING and cause.backoff_ms is not None
    return will_back_off or gang.requeue_at_ms is not None


def _readmitted(conditions: Conditions) -> None:
    for name in ("Evicted", "Preempted"):
        if conditions.is_true(name):
            conditions.put(name, False, "QuotaReserved", f"Previously: {conditions.reason(name)}")
    if "Requeued" in conditions and not conditions.is_true("Requeued"):
        _requeued(conditions, conditions.reason("Requeued"))


def _requeued(conditions: Conditions, after: str) -> None:
    reason = "Reactivated" if after.startswith(_DEACTIVATED) else _RESUMED.get(after, after)
    conditions.put("Requeued", True, reason, "The workload is back in its queue")


def _deactivated(why: Deactivation) -> str:
    return _DEACTIVATED if why == "User" else f"{_DEACTIVATED}DueTo{why}"


def kueue_names(stop: Stop) -> tuple[str, str]:
    return _EVICTIONS.get(stop, (stop.value, ""))


def _fields(gang: Gang) -> Object:
    fields: Object = {}
    if gang.grant:
        fields["admission"] = _admission(gang.grant)
    elif requests := _requests(gang):
        fields["resourceRequests"] = requests
    if gang.failures:
        fields["requeueState"] = {"count": gang.failures}
    if gang.requeue_at_ms is not None and (gang.failures or gang.checks):
        fields.setdefault("requeueState", {})["requeueAt"] = wording.timestamp(gang.requeue_at_ms)
    if reclaimable := _reclaimable(gang):
        fields["reclaimablePods"] = reclaimable
    if gang.stops:
        fields["schedulingStats"] = {"evictions": _evictions(gang)}
    if gang.stops and gang.request.spec.options.max_execution_ms:
        # The misspelling is v1beta1's own.
        for name in ("Execution", "Exexcution"):
            fields[f"accumulatedPast{name}TimeSeconds"] = gang.ran_ms // 1000
    return fields


def _admission(grant: Grant) -> Object:
    assignments = []
    for name in dict.fromkeys(piece.pod_set for piece in grant.slices):
        slices = [piece for piece in grant.slices if piece.pod_set == name]
        usage: Counter[str] = Counter()
        for piece in slices:
            usage.update({r: piece.count * piece.amounts.get(r, 0) for r in piece.flavors})
        # There is room for one flavor a resource, so a spanning gang shows its first.
        flavors = {r: f for piece in reversed(slices) for r, f in piece.flavors.items()}
        count = sum(piece.count for piece in slices)
        assignments.append(
            {"name": name, "flavors": flavors, "resourceUsage": _quantities(usage), "count": count}
        )
    return {"clusterQueue": grant.cluster_queue, "podSetAssignments": assignments}


def _requests(gang: Gang) -> list[Object]:
    return [
        {"name": pod_set.name, "resources": _quantities(demand.charged, demand.count)}
        for pod_set, demand in zip(gang.request.spec.pod_sets, gang.request.demands, strict=False)
    ]


def _reclaimable(gang: Gang) -> list[Object]:
    done: Counter[str] = Counter()
    for pod_set, demand in zip(gang.request.spec.pod_sets, gang.request.demands, strict=False):
        done[pod_set.name] = pod_set.count - demand.count
    for slices, sign in ((gang.grant.slices if gang.grant else (), 1), (gang.slices, -1)):
        for piece in slices:
            done[piece.pod_set] += sign * piece.count
    return [{"name": name, "count": count} for name, count in done.items() if count > 0]


def _evictions(gang: Gang) -> list[Object]:
    counts: Counter[tuple[str, str]] = Counter()
    for stop, count in gang.stops:
        counts[kueue_names(stop)] += count
    return [
        {"reason": reason, "underlyingCause": underlying, "count": count}
        for (reason, underlying), count in counts.items()
    ]


def _quantities(amounts: Amounts, times: int = 1) -> dict[str, str]:
    return {name: format_amount(name, amount * times) for name, amount in amounts.items()}
