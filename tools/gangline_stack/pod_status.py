"""A pod's status, in the words of a real kubelet."""

from gangline_kube.cluster import Object
from gangline_ledger.wording import timestamp


def running(started_ms: int) -> Object:
    return {"running": {"startedAt": timestamp(started_ms)}}


def terminated(started_ms: int, finished_ms: int, exit_code: int) -> Object:
    times = {"startedAt": timestamp(started_ms), "finishedAt": timestamp(finished_ms)}
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def running_status(pod: Object, started_ms: int, now_ms: int, *, ready: bool) -> Object:
    return pod_status(pod, running(started_ms), started_ms, now_ms, ready=ready)


def exited_status(pod: Object, started_ms: int, now_ms: int, *, exit_code: int) -> Object:
    """The containers have exited for good, and the pod's phase has yet to follow."""
    state = terminated(started_ms, now_ms, exit_code)
    reason = "PodFailed" if exit_code else "PodCompleted"
    return pod_status(pod, state, started_ms, now_ms, ready=False, reason=reason)


def finished_status(pod: Object, started_ms: int, now_ms: int, *, exit_code: int) -> Object:
    """Succeeded for exit code 0, else Failed."""
    phase = "Failed" if exit_code else "Succeeded"
    return exited_status(pod, started_ms, now_ms, exit_code=exit_code) | {"phase": phase}


def pod_status(
    pod: Object, state: Object, started_ms: int, now_ms: int, *, ready: bool, reason: str = ""
) -> Object:
    """A merge patch that puts every container of a running pod in `state`."""
    why = None if ready else reason or "ContainersNotReady"
    ours = [
        condition(pod, "Initialized", True, now_ms),
        condition(pod, "ContainersReady", ready, now_ms, why),
        condition(pod, "Ready", ready, now_ms, why),
    ]
    conditions = {each["type"]: each for each in (*_conditions(pod), *ours)}
    containers = [
        {
            "name": container.get("name", ""),
            "image": container.get("image", ""),
            "imageID": "",
            "ready": ready,
            "started": "running" in state,
            "restartCount": 0,
            # The API server resizes a pod in place only if its kubelet reports these.
            "resources": container.get("resources", {}),
            "state": state,
        }
        for container in pod["spec"].get("containers", [])
    ]
    status: Object = {
        "phase": "Running",
        "startTime": timestamp(started_ms),
        "conditions": list(conditions.values()),
        "containerStatuses": containers,
    }
    if pod.get("status", {}).get("reason"):
        status |= {"reason": None, "message": None}
    return status


def condition(
    pod: Object, kind: str, holds: bool, now_ms: int, reason: str | None = None
) -> Object:
    """It keeps its time for as long as it keeps its status."""
    head, why = {"type": kind, "status": str(holds)}, {"reason": reason} if reason else {}
    for each in _conditions(pod):
        if head.items() <= each.items():
            return each | why
    return head | why | {"lastTransitionTime": timestamp(now_ms)}


def restarts_of(pod: Object) -> int:
    containers = pod.get("status", {}).get("containerStatuses") or ()
    return sum(each.get("restartCount", 0) for each in containers)


def if_new(pod: Object, status: Object) -> Object | None:
    current = pod.get("status", {})
    # The API server pads container statuses, so only their course is compared.
    compared = status.keys() - {"containerStatuses"}
    changed = any(current.get(key) != status[key] for key in compared)
    moved = "containerStatuses" in status and _course(current) != _course(status)
    return status if changed or moved else None


def _course(status: Object) -> list[object]:
    containers = status.get("containerStatuses") or ()
    return [(list(each.get("state", ())), each.get("restartCount")) for each in containers]


def _conditions(pod: Object) -> list[Object]:
    return pod.get("status", {}).get("conditions") or []
