"""What a simulated pod does, as a pure function of its annotations and the time.

Durations count from the pod's start, and `terminate-after` from its deletion. Nothing else is
remembered, so an annotation that is edited on a live pod takes effect at the next look.
"""

from dataclasses import dataclass, fields
from math import inf

from gangline_kube.cluster import Object
from gangline_ledger.wording import timestamp
from gangline_schemas.durations import InvalidDuration, parse_duration_ms
from gangline_schemas.errors import GanglineError

PREFIX = "sim.gangline.io/"
EXIT_KILLED = 137


class BadAnnotation(GanglineError):
    """An annotation under our prefix has an unknown name or an unreadable value."""


@dataclass(frozen=True, slots=True)
class Behaviour:
    """One field an annotation. Never is infinity."""

    run_for_ms: float = inf
    ready_after_ms: float = 0
    fail_after_ms: float = inf
    unready_after_ms: float = inf
    terminate_after_ms: float = 0


_FIELDS = {
    PREFIX + field.name.removesuffix("_ms").replace("_", "-"): field.name
    for field in fields(Behaviour)
}


@dataclass(frozen=True, slots=True)
class Step:
    """What the kubelet does now, in field order."""

    status: Object | None = None  # A merge patch of the pod's status.
    remove: bool = False  # Delete with no grace period.
    wake_ms: float = inf  # When to look again, if the pod does not change before.


def behaviour_of(pod: Object) -> Behaviour:
    durations: dict[str, float] = {}
    for key, text in (pod["metadata"].get("annotations") or {}).items():
        if key in _FIELDS:
            durations[_FIELDS[key]] = _duration_ms(key, text)
        elif key.startswith(PREFIX):
            raise BadAnnotation(f"{key} is unknown. Use one of {', '.join(_FIELDS)}.")
    return Behaviour(**durations)


def _duration_ms(key: str, text: str) -> float:
    if text.strip().lower() == "never":
        return inf
    try:
        return parse_duration_ms(text)
    except InvalidDuration as error:
        raise BadAnnotation(f"{key} is {text!r}. Use a duration such as 90s, or never.") from error


def next_step(pod: Object, now_ms: int, started_ms: int, deleted_ms: int | None = None) -> Step:
    """For a bound pod. `deleted_ms` is when it began to terminate, if it has."""
    if has_finished(pod):
        return Step(remove=_awaits_removal(pod))
    try:
        behaviour = behaviour_of(pod)
    except BadAnnotation as error:
        if deleted_ms is None:
            complaint = {"reason": "BadAnnotation", "message": str(error)}
            return Step(status=_if_new(pod, complaint))
        behaviour = Behaviour()

    fails_ms = started_ms + behaviour.fail_after_ms
    succeeds_ms = started_ms + behaviour.run_for_ms
    killed_ms = inf if deleted_ms is None else deleted_ms + behaviour.terminate_after_ms
    ends_ms = min(fails_ms, succeeds_ms, killed_ms)
    if ends_ms <= now_ms:
        exit_code = {killed_ms: EXIT_KILLED, succeeds_ms: 0, fails_ms: 1}[ends_ms]
        status = finished_status(pod, started_ms, now_ms, exit_code=exit_code)
        return Step(status=status, remove=_awaits_removal(pod))

    ready_ms = started_ms + behaviour.ready_after_ms
    unready_ms = started_ms + behaviour.unready_after_ms
    status = running_status(pod, started_ms, now_ms, ready=ready_ms <= now_ms < unready_ms)
    wake_ms = min(due for due in (ready_ms, unready_ms, ends_ms) if due > now_ms)
    return Step(status=_if_new(pod, status), wake_ms=wake_ms)


def node_lost_step(pod: Object, now_ms: int, started_ms: int) -> Step:
    """For a pod whose node no longer exists."""
    if has_finished(pod):
        return Step(remove=True)
    status = finished_status(pod, started_ms, now_ms, exit_code=EXIT_KILLED)
    # What Kubernetes' pod collector adds, and a podFailurePolicy can match.
    disrupted = _condition(pod, "DisruptionTarget", True, now_ms) | {"reason": "DeletionByPodGC"}
    others = [c for c in status["conditions"] if c["type"] != "DisruptionTarget"]
    return Step(status=status | {"conditions": [*others, disrupted]}, remove=True)


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def running_status(pod: Object, started_ms: int, now_ms: int, *, ready: bool) -> Object:
    state = {"running": {"startedAt": timestamp(started_ms)}}
    return _status(pod, "Running", state, started_ms, now_ms, ready=ready)


def finished_status(pod: Object, started_ms: int, now_ms: int, *, exit_code: int) -> Object:
    """Succeeded for exit code 0, else Failed."""
    terminated = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": timestamp(started_ms),
        "finishedAt": timestamp(now_ms),
    }
    phase = "Failed" if exit_code else "Succeeded"
    return _status(pod, phase, {"terminated": terminated}, started_ms, now_ms, ready=False)


def _status(
    pod: Object, phase: str, state: Object, started_ms: int, now_ms: int, *, ready: bool
) -> Object:
    ours = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    conditions = {c["type"]: c for c in _conditions(pod)} | {
        kind: _condition(pod, kind, holds, now_ms) for kind, holds in ours.items()
    }
    containers = [
        {
            "name": container.get("name", ""),
            "image": container.get("image", ""),
            "imageID": "",
            "ready": ready,
            "started": phase == "Running",
            "restartCount": 0,
            # The API server resizes a pod in place only if its kubelet reports these.
            "resources": container.get("resources", {}),
            "state": state,
        }
        for container in pod["spec"].get("containers", [])
    ]
    status: Object = {
        "phase": phase,
        "startTime": timestamp(started_ms),
        "conditions": list(conditions.values()),
        "containerStatuses": containers,
    }
    if pod.get("status", {}).get("reason"):
        status |= {"reason": None, "message": None}
    return status


def _conditions(pod: Object) -> list[Object]:
    return pod.get("status", {}).get("conditions") or []


def _condition(pod: Object, kind: str, holds: bool, now_ms: int) -> Object:
    for condition in _conditions(pod):
        if (condition["type"], condition["status"]) == (kind, str(holds)):
            return condition
    return {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(now_ms)}


def _if_new(pod: Object, status: Object) -> Object | None:
    current = pod.get("status", {})
    # The API server pads container statuses, and they follow from the phase and conditions.
    compared = status.keys() - {"containerStatuses"}
    return status if any(current.get(key) != status[key] for key in compared) else None


def _awaits_removal(pod: Object) -> bool:
    # Once the grace period is zero, only finalizers keep the pod.
    metadata = pod["metadata"]
    return "deletionTimestamp" in metadata and metadata.get("deletionGracePeriodSeconds") != 0
