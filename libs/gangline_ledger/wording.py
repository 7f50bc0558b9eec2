"""Reasons and facts in words. Events, statuses, commands and the web page all use these."""

from typing import assert_never

from gangline_ledger.charges import flavors_of, usage_of
from gangline_ledger.gang import Gang
from gangline_ledger.policy_wording import (
    by_whom,
    describe_boost,
    describe_policy_change,
    describe_spending,
    describe_spent,
)
from gangline_ledger.policy_wording import timestamp as timestamp
from gangline_ledger.short_forms import alike, span
from gangline_schemas import facts as f
from gangline_schemas.checks import Answer
from gangline_schemas.durations import format_duration
from gangline_schemas.gangs import Slice
from gangline_schemas.quantities import format_amount
from gangline_schemas.reasons import Cause, Deactivation, Reason, Shortfall, Stop, Wait

_DEACTIVATIONS: dict[Deactivation, str] = {
    "User": "a user deactivated it",
    "RequeuingLimitExceeded": "it timed out more often than backoffLimitCount allows",
    "MaximumExecutionTimeExceeded": "it used up its maximum execution time",
    "StartingTimeout": "it did not start within its starting timeout, and has no retries left",
    "RequeueTimeout": "it did not restart within its requeue timeout, and has no retries left",
    "AdmissionCheck": "an admission check rejected it",
}
_STOPS = {
    Stop.READY_TIMEOUT: "its pods were not all ready within {timeout}",
    Stop.UNSCHEDULED_TIMEOUT: "its pods were not all scheduled within {timeout}",
    Stop.RECOVERY_TIMEOUT: "it lost a pod and did not recover within {timeout}",
    Stop.FAILED_TO_START: "its start was refused",
    Stop.PREEMPTED: "it was preempted",
    Stop.CLUSTER_QUEUE_STOPPED: "its ClusterQueue is draining",
    Stop.LOCAL_QUEUE_STOPPED: "its LocalQueue is draining",
    Stop.DEACTIVATED: "it was deactivated",
    Stop.SPEC_CHANGED: "its spec changed after it was admitted",
    Stop.SUSPENDED: "someone else suspended it",
    Stop.NOT_ADMITTED: "it was running without being admitted",
    Stop.NODE_DRAINING: "one of its nodes is being drained",
    Stop.REPLACED: "better capacity is free and reserved for it",
    Stop.ADMISSION_CHECK: "an admission check asked for a retry",
    Stop.CHECK_TIMEOUT: "it waited {timeout} for an admission check",
}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _roughly(duration_ms: int) -> str:
    return format_duration(round(duration_ms, -3) or duration_ms)


def describe_deactivation(why: Deactivation) -> str:
    return _DEACTIVATIONS[why]


def describe_answer(answer: Answer, lasted_ms: int | None = None) -> str:
    lasted = "" if lasted_ms is None else f" for {span(lasted_ms)}"
    said = f"{answer.check} is {answer.state}{lasted}"
    return f"{said} ({answer.message})" if answer.message else said


def describe_inactivity(gang: Gang) -> str:
    assert gang.inactive
    text = describe_deactivation(gang.inactive)
    rejections = [describe_answer(a) for a, _ in gang.checks if a.state == "Rejected"]
    return f"{text}: {', '.join(rejections)}" if rejections else text


def standing_reason(gang: Gang) -> Reason | None:
    """Why a gang is out of its queue, where its own state says that."""
    if gang.inactive:
        return Reason(type=Wait.INACTIVE, detail=f"inactive: {describe_inactivity(gang)}")
    if gang.requeue_at_ms is None:
        return None
    reason = Reason(type=Wait.BACKOFF, count=gang.failures, until_ms=gang.requeue_at_ms)
    cause = gang.cause
    if cause and cause.type is Stop.ADMISSION_CHECK:
        return reason.evolve(count=None, detail=describe_cause(cause))
    unchecked = cause and gang.checks and cause.type in (Stop.CHECK_TIMEOUT, Stop.FAILED_TO_START)
    return reason.evolve(detail=describe_cause(cause)) if cause and unchecked else reason


def checks_reason(gang: Gang, now_ms: int | None = None) -> Reason:
    """Why a Reserved gang has not started. With `now_ms`, it says for how long."""
    awaited = [
        describe_answer(answer, None if now_ms is None else now_ms - since_ms)
        for answer, since_ms in gang.checks
        if answer.state != "Ready"
    ]
    if awaited:
        detail = f"has quota, and waits for its admission checks: {', '.join(awaited)}"
        return Reason(type=Wait.ADMISSION_CHECK, detail=detail)
    reason = gang.reason or Reason(type=Wait.ADMISSION_CHECK)
    return reason.evolve(detail=reason.detail or "its admission checks are all Ready")


def describe_shortfall(short: Shortfall) -> str:
    resource = short.resource or ""
    needed, available = alike(resource, short.needed, short.available)
    match short.cause:
        case "Uncovered":
            text = f"needs {needed} {resource}, for which the queue has no quota"
        case "Limit":
            text = f"needs {needed} {resource}, and the queue can never have more than {available}"
        case "Quota":
            text = f"needs {needed} {resource}, {available} available"
        case "Mismatch":
            text = "does not suit its pods"
        case "Pool":
            text = f"needs {counted(short.needed, 'machine')}, {short.available} open to it"
        case "Nodes":
            causes = ", ".join(f"{n} {cause}" for cause, n in sorted((short.nodes or {}).items()))
            text = f"the nodes hold {short.available} of its {counted(short.needed, 'pod')}"
            text += f" ({causes})" if causes else ""
        case "TimedOut":
            text = "an earlier attempt timed out there"
    where = [f"flavor {short.flavor}"] if short.flavor else []
    where += [f"pod set {short.pod_set}"] if short.pod_set != "main" else []
    return ": ".join(filter(None, [", ".join(where), text, short.detail]))


def describe_reason(reason: Reason) -> str:
    more = (reason.count or 0) - len(reason.gangs)
    others = ", ".join(map(str, reason.gangs)) + (f" and {more} more" if more > 0 else "")
    until = timestamp(reason.until_ms) if reason.until_ms else None
    match reason.type:
        case Wait.BEHIND_HEAD:
            lead = f"waits behind {others}"
        case Wait.WOULD_DELAY_HEAD:
            why = f"whose start is reserved for {until}" if until else "for which the queue drains"
            lead = f"would delay {others}, {why}"
        case Wait.OTHERS_NOT_READY:
            lead = (
                "has quota, but blockAdmission holds it: it does not fit on the nodes beside"
                f" {others}, whose pods do not all have nodes yet"
            )
        case Wait.BUDGET if others:
            lead = f"would delay {others}"
        case Wait.VICTIMS_STOPPING:
            lead = f"has capacity reserved, and waits for {others or 'other gangs'} to stop"
        case Wait.BACKOFF if reason.detail and not reason.count:
            lead = f"backs off until {until}"
        case Wait.BACKOFF if not reason.count:
            lead = f"backs off until {until}, since its pods were stuck after a preemption"
        case Wait.BACKOFF:
            lead = f"backs off until {until} after {counted(reason.count or 0, 'failed attempt')}"
        case _:
            lead = ""
    parts = [lead, *map(describe_shortfall, reason.shortfalls), reason.detail]
    if reason.type is Wait.INACTIVE:
        parts.append("undo that with `gangline release`, or its Workload's spec.active")
    return "; ".join(filter(None, parts))


def describe_cause(cause: Cause) -> str:
    text = _STOPS[cause.type].format(timeout=format_duration(cause.timeout_ms or 0))
    if by := cause.by:
        text += f" by {by.ref} ({by.basis}): cloud {by.cloud}, project {by.project}"
        text += f", user {by.user or 'unknown'}"
    return _detailed(text, cause.detail)


def _detailed(text: str, detail: str | None) -> str:
    return f"{text}: {detail}" if detail else text


def describe_slices(slices: tuple[Slice, ...]) -> str:
    by_flavor: dict[str, list[str]] = {flavor: [] for flavor in flavors_of(slices)}
    for (flavor, resource), amount in sorted(usage_of(slices).items()):
        if amount and resource != "pods":
            by_flavor[flavor].append(f"{format_amount(resource, amount)} {resource}")
    text = counted(sum(piece.count for piece in slices), "pod")
    amounts = "; ".join(f"{', '.join(each)} on {name}" for name, each in by_flavor.items() if each)
    return f"{text}, {amounts}" if amounts else text


def _cut_short(billing: f.Billing) -> str:
    if billing.unknown_until_ms is None:
        return ""
    return f"; its bill is cut short at {timestamp(billing.at_ms)}, as pods went unseen after that"


def describe(fact: f.Fact) -> str:  # noqa: C901 - one arm a fact
    match fact:
        case f.GangQueued() | f.GangChanged():
            verb = "queued" if isinstance(fact, f.GangQueued) else f"changed{by_whom(fact.by)}; now"
            pods = counted(sum(pod_set.count for pod_set in fact.request.spec.pod_sets), "pod")
            return f"{verb} in {fact.request.spec.queue}: {pods}, priority {fact.request.priority}"
        case f.GangDeferred():
            return f"waiting ({fact.reason.type}): {describe_reason(fact.reason)}"
        case f.CapacityReserved():
            return f"reserved {describe_slices(fact.grant.slices)}"
        case f.ReservationDropped():
            return "its reservation no longer holds"
        case f.GangAdmitted():
            skipped = "".join(f"; skipped {describe_shortfall(s)}" for s in fact.skipped)
            grant = fact.grant
            given = f"by {grant.cluster_queue}: {describe_slices(grant.slices)}{skipped}"
            if fact.checks:
                return f"given quota {given}; waits for the checks {', '.join(fact.checks)}"
            return f"admitted {given}"
        case f.ChecksChanged():
            return f"its admission checks are now {', '.join(fact.checks) or 'none'}"
        case f.CheckAnswered():
            return f"admission check {describe_answer(fact.answer)}"
        case f.ChecksPassed():
            return "admitted, as its admission checks have all passed"
        case f.WorkloadTakenOver():
            return f"takes the place of its prebuilt Workload, {fact.workload}"
        case f.GangAdopted():
            return f"found running, and charged {describe_slices(fact.grant.slices)}"
        case f.GangStarted():
            return f"started attempt {fact.attempt}"
        case f.PodsPinned() if not any(pin.node for pin in fact.pins):
            return f"cleared {counted(len(fact.pins), 'pod')} to start"
        case f.PodsPinned():
            return f"placed {counted(len(fact.pins), 'pod')}"
        case f.GatesLifted():
            return "its pods were released to the scheduler"
        case f.GangScheduled():
            return "all its pods have nodes"
        case f.GangReady():
            return "all its pods are ready"
        case f.GangUnready():
            return _detailed("not all its pods are ready any more", fact.detail)
        case f.TimeoutExtended():
            return f"its nodes are on their way, so it gets {_roughly(fact.by_ms)} more"
        case f.CleanupOrdered():
            return f"deleting {counted(fact.count, 'pod')} that ran on after it finished"
        case f.GrowthRequested():
            more = sum(demand.count for demand in fact.growth.demands)
            return f"asks for {counted(more, 'more pod')}"
        case f.GrowthWithdrawn():
            return "no longer asks for more pods"
        case f.ShrinkOrdered():
            kept = sum(piece.count for piece in fact.slices if not piece.leaving)
            return f"shrinking to {counted(kept, 'pod')}: {describe_cause(fact.cause)}"
        case f.GangReshaped() if fact.added:
            more = sum(piece.count for piece in fact.added)
            return f"grew by {counted(more, 'pod')}, and now holds {describe_slices(fact.slices)}"
        case f.GangReshaped():
            return f"now holds {describe_slices(fact.slices)}{_cut_short(fact.billing)}"
        case f.StopProposed():
            return f"timed out: {describe_cause(fact.cause)}"
        case f.StopWithdrawn():
            return "its stop was withdrawn"
        case f.StopOrdered():
            return f"stopping: {describe_cause(fact.cause)}"
        case f.GangStopped():
            wait_ms = fact.cause.backoff_ms
            backoff = f"; backs off for {_roughly(wait_ms)}" if wait_ms else ""
            return f"stopped: {describe_cause(fact.cause)}{backoff}"
        case f.PodsTerminating():
            return ("" if fact.all_of_them else "some of ") + "its pods are terminating"
        case f.PodsStuck():
            return f"{counted(fact.count, 'pod')} stuck terminating: {', '.join(fact.pods)}"
        case f.GangReleased():
            return f"its pods are gone, and its quota is returned{_cut_short(fact.billing)}"
        case f.GangRequeued(after="Backoff"):
            return "back in the queue after its backoff"
        case f.GangRequeued():
            return f"sent to the back of the queue ({fact.after})"
        case f.GangDeactivated():
            return f"deactivated: {describe_deactivation(fact.why)}{by_whom(fact.by)}"
        case f.GangReactivated():
            return f"reactivated{by_whom(fact.by)}"
        case f.GangEnded(outcome="Stray"):
            return "outlives its gang, and is charged until it is gone"
        case f.GangEnded(outcome="HandedOver"):
            return "handed over to the job that names it"
        case f.GangEnded(outcome="Unknown"):
            return "ended; a pod vanished unseen, so whether it succeeded is unknown"
        case f.GangEnded():
            return _detailed(fact.outcome.lower(), fact.detail)
        case f.PolicyChanged():
            return describe_policy_change(fact)
        case f.BudgetSpent():
            used = describe_spending(fact.budget, fact.hours, fact.cost)
            return f"{describe_spent(fact)}; {used}"
        case f.BudgetOpened():
            return f"Budget {fact.name} holds no gang back any more"
        case f.BoostChanged():
            return describe_boost(fact)
        case f.GpusCounted():
            counts = (
                f"{fact.installed.get(name, 0)} {name}, with"
                f" {fact.outside.get(name, 0)} held outside any queue"
                for name in fact.installed | fact.outside
            )
            return f"the nodes have {'; '.join(counts) or 'no GPUs'}"
        case f.PolicyRefused():
            return f"{fact.kind} {fact.name} refused: {fact.problem}"
        case f.RecordsSetAside():
            records = counted(fact.count, "record")
            return f"{records} of {fact.topic} set aside, from {fact.offset}: {fact.problem}"
        case _:
            assert_never(fact)
