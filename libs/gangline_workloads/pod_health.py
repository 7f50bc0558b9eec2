"""A pod's readiness and the cause of its trouble, from its status.

A container's own messages can quote its command, environment or output, so only those about images
and missing configuration are kept.
"""

from gangline_kube.cluster import Object
from gangline_kube.objects import dig, true_conditions
from gangline_schemas.inputs import PodHealth

_MAX_MESSAGE = 160
_STARTING = ("ContainerCreating", "PodInitializing")
# The kubelet alternates between the two while it retries.
_SAME = {"ErrImagePull": "ImagePullBackOff"}
# The pod collector gives this reason only to a pod whose node no longer exists.
_NODE_DELETED = "DeletionByPodGC"
_WITH_MESSAGE = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)


def health_of(pod: Object) -> PodHealth:
    status = pod.get("status") or {}
    main = status.get("containerStatuses") or []
    containers = [*(status.get("initContainerStatuses") or ()), *main]
    restarts = sum(each.get("restartCount", 0) for each in containers) or None
    ready = "Ready" in true_conditions(pod) or _is_exiting(pod, main)
    leaving, phase = "deletionTimestamp" in pod["metadata"], status.get("phase")
    # A drained pod stays ready until it exits, but its controller has stopped counting it.
    disruption = dig(true_conditions(pod), "DisruptionTarget", "reason")
    if phase == "Succeeded" or (ready and phase != "Failed" and not (leaving and disruption)):
        return PodHealth(ready=True, restarts=restarts)
    found = _of_pod(status) or next(filter(None, map(_of_container, containers)), None)
    if disruption == _NODE_DELETED:
        node, exit_code = pod["spec"].get("nodeName"), found.exit_code if found else None
        return PodHealth(
            reason="NodeDeleted", message=_short(node), exit_code=None if leaving else exit_code
        )
    if leaving:
        # Its containers are being killed, which is no fault of theirs.
        return PodHealth(reason=disruption)
    if found is None and main and all(dig(each, "state", "running") for each in main):
        found = PodHealth(reason="NotReady", message="its readiness probe or gate has not passed")
    return (found or PodHealth()).evolve(restarts=restarts)


def _is_exiting(pod: Object, containers: list[Object]) -> bool:
    """Some containers have exited well for good, and the others are ready."""
    done = [dig(each, "state", "terminated", "exitCode") == 0 for each in containers]
    rest = (each.get("ready") for each, exited in zip(containers, done, strict=True) if not exited)
    return pod["spec"].get("restartPolicy") != "Always" and any(done) and all(rest)


def _of_pod(status: Object) -> PodHealth | None:
    if reason := status.get("reason"):
        message = str(status.get("message", ""))
        rejected = message.startswith("Pod was rejected") or None
        return PodHealth(reason=_short(reason), message=_short(message), rejected=rejected)
    for each in status.get("conditions") or ():
        if each["type"] == "PodScheduled" and each.get("reason") == "Unschedulable":
            verdict = str(each.get("message", "")).partition(" preemption:")[0].rstrip(".,")
            return PodHealth(reason="Unschedulable", message=_short(verdict))
    return None


def _of_container(container: Object) -> PodHealth | None:
    waiting, ended = (dig(container, "state", state) or {} for state in ("waiting", "terminated"))
    if ended.get("exitCode"):
        return PodHealth(reason=_short(ended.get("reason", "Error")), exit_code=ended["exitCode"])
    reason = waiting.get("reason")
    if not reason or reason in _STARTING:
        return None
    reason, last = _SAME.get(reason, reason), dig(container, "lastState", "terminated") or {}
    said = waiting.get("message") if reason in _WITH_MESSAGE else last.get("reason")
    message = None if said == "Error" else _short(said)
    return PodHealth(reason=_short(reason), message=message, exit_code=last.get("exitCode") or None)


def _short(text: object) -> str | None:
    line = " ".join(str(text or "").split())
    return f"{line[: _MAX_MESSAGE - 3]}..." if len(line) > _MAX_MESSAGE else line or None
