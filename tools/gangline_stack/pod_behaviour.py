"""What a simulated pod does, as a pure function of its annotations and the time.

Durations count from the pod's start, and `terminate-after` from its deletion. Nothing else is
remembered, so an annotation that is edited on a live pod takes effect at the next look.
"""

from dataclasses import dataclass, fields
from math import inf

from gangline_kube.cluster import Object
from gangline_schemas.durations import InvalidDuration, parse_duration_ms
from gangline_schemas.errors import GanglineError
from gangline_stack.pod_status import (
    condition,
    exited_status,
    finished_status,
    if_new,
    pod_status,
    running,
    running_status,
    terminated,
)

PREFIX = "sim.gangline.io/"
EXIT_KILLED = 137
# A real kubelet reports that the containers have exited about this long before the pod's end.
_EXIT_LAG_MS = 1000
_FIRST_BACKOFF_MS = 10_000
_LAST_BACKOFF_MS = 300_000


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
            return Step(status=if_new(pod, complaint))
        behaviour = Behaviour()

    fails_ms = started_ms + behaviour.fail_after_ms
    succeeds_ms = started_ms + behaviour.run_for_ms
    killed_ms = inf if deleted_ms is None else deleted_ms + behaviour.terminate_after_ms
    if fails_ms <= succeeds_ms and fails_ms < inf and _restarts_in_place(pod):
        if deleted_ms is None:
            return _crash_loop_step(pod, behaviour, now_ms, started_ms)
        fails_ms = succeeds_ms = inf
    ends_ms = min(fails_ms, succeeds_ms, killed_ms)
    exit_code = {killed_ms: EXIT_KILLED, succeeds_ms: 0, fails_ms: 1}[ends_ms]
    if ends_ms <= now_ms:
        status = finished_status(pod, started_ms, now_ms, exit_code=exit_code)
        return Step(status=status, remove=_awaits_removal(pod))

    # A run of under two seconds is left whole, so that its pod is still seen to be ready.
    lags = ends_ms < killed_ms and ends_ms - started_ms >= 2 * _EXIT_LAG_MS
    exits_ms = ends_ms - _EXIT_LAG_MS if lags else ends_ms
    if exits_ms <= now_ms:
        status = exited_status(pod, started_ms, now_ms, exit_code=exit_code)
        return Step(status=if_new(pod, status), wake_ms=ends_ms)

    ready, wake_ms = _readiness(behaviour, now_ms, started_ms, exits_ms)
    status = running_status(pod, started_ms, now_ms, ready=ready)
    return Step(status=if_new(pod, status), wake_ms=wake_ms)


def node_lost_step(pod: Object, now_ms: int, started_ms: int) -> Step:
    """For a pod whose node no longer exists."""
    if has_finished(pod):
        return Step(remove=True)
    status = finished_status(pod, started_ms, now_ms, exit_code=EXIT_KILLED)
    # What Kubernetes' pod collector adds, and a podFailurePolicy can match.
    disrupted = condition(pod, "DisruptionTarget", True, now_ms, "DeletionByPodGC")
    others = [c for c in status["conditions"] if c["type"] != "DisruptionTarget"]
    return Step(status=status | {"conditions": [*others, disrupted]}, remove=True)


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _crash_loop_step(pod: Object, behaviour: Behaviour, now_ms: int, started_ms: int) -> Step:
    """For a pod whose containers fail, and are then restarted in place."""
    run_ms, restarts, backoff_ms = started_ms, 0, _EXIT_LAG_MS
    while True:
        crashed_ms = run_ms + int(behaviour.fail_after_ms)
        next_run_ms = crashed_ms + backoff_ms
        if now_ms < next_run_ms:
            break
        run_ms, restarts = next_run_ms, restarts + 1
        backoff_ms = min(max(2 * backoff_ms, _FIRST_BACKOFF_MS), _LAST_BACKOFF_MS)

    crash = terminated(run_ms, crashed_ms, 1)
    if now_ms < crashed_ms:
        ready, wake_ms = _readiness(behaviour, now_ms, run_ms, crashed_ms)
        state = running(run_ms)
    else:
        ready, wake_ms = False, next_run_ms
        state = {"waiting": {"reason": "CrashLoopBackOff"}} if restarts else crash
    status = pod_status(pod, state, started_ms, now_ms, ready=ready)
    for container in status["containerStatuses"] if restarts else ():
        container |= {"restartCount": restarts, "lastState": crash}
    return Step(status=if_new(pod, status), wake_ms=wake_ms)


def _readiness(
    behaviour: Behaviour, now_ms: int, run_ms: int, exits_ms: float
) -> tuple[bool, float]:
    """Whether a container that has run since `run_ms` is ready, and when that next changes."""
    ready_ms = run_ms + behaviour.ready_after_ms
    unready_ms = run_ms + behaviour.unready_after_ms
    wake_ms = min(due for due in (ready_ms, unready_ms, exits_ms) if due > now_ms)
    return ready_ms <= now_ms < unready_ms, wake_ms


def _restarts_in_place(pod: Object) -> bool:
    return pod["spec"].get("restartPolicy") in ("Always", "OnFailure")


def _awaits_removal(pod: Object) -> bool:
    # Once the grace period is zero, only finalizers keep the pod.
    metadata = pod["metadata"]
    return "deletionTimestamp" in metadata and metadata.get("deletionGracePeriodSeconds") != 0
