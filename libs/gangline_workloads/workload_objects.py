"""Reads a Workload object: whose it is, and what others have written on it."""

from collections.abc import Iterator

from gangline_kube.cluster import Object
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    controller_of,
    describe,
    dig,
    labels_of,
    true_conditions,
)
from gangline_schemas import keys
from gangline_schemas.api.frameworks import SUPPORTED
from gangline_schemas.checks import MAX_MESSAGE, MAX_UPDATE_BYTES, Answer, PodSetUpdate

# The condition that says what the entries of `status.admissionChecks` are open for. It is a
# condition, because a client with Kueue's types drops any field of the status that they lack.
ASKED = "gangline.io/ChecksAsked"
_ASKED_WORDS = "Answers count for attempt "
# The reason of a prebuilt Workload's Finished condition, when its job is not as it describes.
OUT_OF_SYNC = "OutOfSync"
SLICE_REPLACED = "WorkloadSliceReplaced"
# The condition by which another controller asks for `spec.active` to be made false.
DEACTIVATION_TARGET = "DeactivationTarget"
_MAX_CHECKS = 64
# Gangline makes the Workloads of these kinds, or else Kueue left them behind.
_FRAMEWORKS = {*SUPPORTED, "/pod", "apps/deployment", "apps/statefulset"}


def owner_of(workload: Object) -> Object | None:
    return controller_of(workload) or next(
        iter(dig(workload, "metadata", "ownerReferences") or ()), None
    )


def is_foreign(workload: Object) -> bool:
    """Whether it is a gang itself: made by hand, by MultiKueue, or by another kind's controller."""
    if (owner := owner_of(workload)) is None:
        return keys.JOB_UID not in labels_of(workload)
    framework = f"{owner['apiVersion'].rpartition('/')[0]}/{owner['kind'].lower()}"
    ours = annotations_of(workload).keys() & {keys.POD_SETS, keys.PREBUILT_FOR}
    return framework not in _FRAMEWORKS and not ours


def gang_of(workload: Object) -> str:
    """The uid of the gang that it stands for, if any. A StatefulSet's shows one at a time."""
    shown = None if is_foreign(workload) else annotations_of(workload).get(keys.GANG)
    return shown or job_of(workload)


def job_of(workload: Object) -> str:
    if is_foreign(workload):
        return str(workload["metadata"].get("uid", ""))
    return labels_of(workload).get(keys.JOB_UID, "")


def question_of(status: Object) -> str | None:
    asked = true_conditions({"status": status}).get(ASKED)
    return asked.get("message", "").removeprefix(_ASKED_WORDS)[:64] if asked else None


def asking(question: str) -> str:
    """The message of the condition that asks it."""
    return _ASKED_WORDS + question


def answers_of(status: Object) -> Iterator[Answer]:
    entries = {entry["name"]: entry for entry in status.get("admissionChecks") or ()}
    return (_answer(entries[name]) for name in sorted(entries)[:_MAX_CHECKS])


def _answer(entry: Object) -> Answer:
    """An entry that cannot be read is Pending, with a message that says why."""
    state, wait_s = entry.get("state"), entry.get("requeueAfterSeconds")
    try:
        listed = entry.get("podSetUpdates") if state == "Ready" else None
        updates = tuple(map(PodSetUpdate.model_validate, listed or ()))
        if sum(len(update.encode()) for update in updates) > MAX_UPDATE_BYTES:
            raise ValueError(f"its podSetUpdates are over the limit of {MAX_UPDATE_BYTES:,} bytes")
        return Answer(
            check=entry["name"],
            state=entry["state"],
            message=entry.get("message", "")[:MAX_MESSAGE],
            requeue_after_ms=wait_s * 1000 if wait_s and state == "Retry" else None,
            updates=updates,
        )
    except UNREADABLE as error:
        return Answer(check=entry["name"], message=f"its answer cannot be used: {describe(error)}")


def entry_of(answer: Answer, changed_at: str, retries: int | None) -> Object:
    """An answer as an entry of `status.admissionChecks`."""
    entry: Object = {"name": answer.check, "state": answer.state, "message": answer.message}
    entry["lastTransitionTime"] = changed_at
    if retries:
        entry["retryCount"] = retries
    if answer.requeue_after_ms:
        entry["requeueAfterSeconds"] = answer.requeue_after_ms // 1000
    if answer.updates:
        updates = (each.model_dump(mode="json", exclude_defaults=True) for each in answer.updates)
        entry["podSetUpdates"] = list(updates)
    return entry


def priority_class_of(workload: Object) -> tuple[str, str]:
    """The kind and the name of its class, in either version's spelling."""
    spec = workload.get("spec") or {}
    if reference := spec.get("priorityClassRef"):
        return reference["kind"], reference["name"]
    if not spec.get("priorityClassName"):
        return "", ""
    of_pods = spec.get("priorityClassSource", "").startswith("scheduling.k8s.io")
    return "PriorityClass" if of_pods else "WorkloadPriorityClass", spec["priorityClassName"]


def speaks_for_its_gang(workload: Object) -> bool:
    """Of an elastic gang's Workloads, only the current one does."""
    replaced = dig(true_conditions(workload), "Finished", "reason") == SLICE_REPLACED
    return not (replaced or keys.PENDING_SLICE in annotations_of(workload))


def edited_priority(workload: Object) -> int | None:
    """Its `spec.priority`, if someone other than Gangline wrote that."""
    priority: int | None = dig(workload, "spec", "priority")
    annotations = annotations_of(workload)
    ours = annotations.get(keys.PRIORITY, str(priority))
    return priority if keys.PREBUILT_FOR in annotations or ours != str(priority) else None
