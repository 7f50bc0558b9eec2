"""What the API server fills in on a new object, and which changes it refuses."""

from gangline_kube.cluster import Object, Refused
from gangline_sim.objects import merged

_SCHEDULING = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


def with_defaults(item: Object) -> Object:
    """`item` is the server's own copy, so it may be changed."""
    metadata = item["metadata"]
    if item["kind"] != "Node" and ("spec" in item or "status" in item):
        item.pop("status", None)
    match item["kind"]:
        case "Namespace":
            label = {"kubernetes.io/metadata.name": metadata["name"]}
            item["metadata"] = merged(metadata, {"labels": label})
        case "Job":
            _default_job(item)
        case "Pod":
            _default_pod(item)
    return item


def job_spec_with_defaults(spec: Object) -> Object:
    """These come back when an update removes them."""
    retries = 2**31 - 1 if "backoffLimitPerIndex" in spec else 6
    defaults = {"backoffLimit": retries, "completionMode": "NonIndexed", "suspend": False}
    return defaults | ({} if "parallelism" in spec else {"parallelism": 1, "completions": 1}) | spec


def _default_job(job: Object) -> None:
    metadata = job["metadata"]
    spec = job["spec"] = job_spec_with_defaults(job["spec"])
    template = spec["template"].setdefault("metadata", {})
    labels = template.setdefault("labels", {})
    for prefix in ("batch.kubernetes.io/", ""):
        labels[prefix + "controller-uid"] = metadata["uid"]
        labels[prefix + "job-name"] = metadata["name"]
    spec["selector"] = {"matchLabels": {"batch.kubernetes.io/controller-uid": metadata["uid"]}}
    if not metadata.get("labels"):
        metadata["labels"] = dict(labels)
    job["status"] = {}


def _default_pod(pod: Object) -> None:
    spec = pod["spec"]
    spec.setdefault("terminationGracePeriodSeconds", 30)
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        resources = container.get("resources") or {}
        if resources.get("limits"):
            resources["requests"] = resources["limits"] | (resources.get("requests") or {})
    pod["status"] = {"phase": "Pending"}


def check_update(old: Object, new: Object) -> None:
    if old["kind"] == "Job":
        _check_job(old, new)
    elif old["kind"] == "Pod":
        _check_pod(old, new)


def _check_job(old: Object, new: Object) -> None:
    before, after = old["spec"], new["spec"]
    elastic = after["completionMode"] == "Indexed" and after["completions"] == after["parallelism"]
    if before.get("completions") != after.get("completions") and not elastic:
        raise _immutable(old, "spec.completions")
    if _meaning(before["template"]) == _meaning(after["template"]):
        return
    unstarted = before["suspend"] and "startTime" not in old["status"]
    if not unstarted or _fixed(before["template"]) != _fixed(after["template"]):
        raise _immutable(old, "spec.template")


def _check_pod(old: Object, new: Object) -> None:
    before, after = old["spec"], new["spec"]
    gates = before.get("schedulingGates") or []
    if any(gate not in gates for gate in after.get("schedulingGates") or ()):
        raise _immutable(old, "spec.schedulingGates")
    if any(kept not in (after.get("tolerations") or ()) for kept in before.get("tolerations", ())):
        raise _immutable(old, "spec.tolerations")
    moved = any(before.get(key) != after.get(key) for key in ("nodeSelector", "affinity"))
    if _fixed(old) != _fixed(new) or (moved and not gates):
        raise _immutable(old, "spec")


def _meaning(template: Object) -> list[Object]:
    """An empty list or map is the same as none."""
    return [{k: v for k, v in template.get(part, {}).items() if v} for part in ("metadata", "spec")]


def _fixed(pod: Object) -> Object:
    return {key: value for key, value in pod["spec"].items() if key not in _SCHEDULING}


def _immutable(item: Object, field: str) -> Refused:
    name = item["metadata"]["name"]
    return Refused(f'{item["kind"]} "{name}" is invalid: {field}: field is immutable')
