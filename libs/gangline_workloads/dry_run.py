"""Asks the API server, by a dry run, whether it would refuse a workload's pods.

The pod that is tried is not quite the one that will be made: its controller creates it under
another identity, and a start adds labels and a flavor's node selector. So a refusal counts only
if none of that can bear on it. Another project's webhook never counts, since its rules cannot
be read, and neither does a ResourceQuota that is only full for the moment.
"""

import re
from typing import NamedTuple

import orjson

from gangline_kube.client import ApiCluster
from gangline_kube.cluster import NotFound, Object, Refused
from gangline_kube.objects import annotations_of, labels_of
from gangline_kube.resources import JOBS, PODS
from gangline_workloads.hold.manifests import GUARD_BINDINGS, GUARDS

_MAX_CAUSE = 1_000
_MAX_NAME_PREFIX = 57
_FORBIDDEN = re.compile(r'pods "[^"]*" is forbidden: (.*)', re.DOTALL)
_BY_POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']+)' with binding '([^']+)' denied")
# The words of Kubernetes' own admission plugins, with the kind that each reads, and the fix.
_PLUGINS = (
    (r"violates PodSecurity ", "Namespace", "change the pods to meet that level"),
    (r"error looking up service account .* not found", "ServiceAccount", "create it"),
    (r"no PriorityClass with name ", "PriorityClass", "create it, or name one that exists"),
    (r"pod rejected: RuntimeClass .* not found", "RuntimeClass", "create it"),
    (r"pod rejected: .*Overhead|conflict: runtimeClass", "RuntimeClass", "leave that to the class"),
    (r"\[?\S+ \S+ (usage|limit to request ratio) per ", "LimitRange", "change the resources"),
    (r"failed quota: \S+ must specify ", "ResourceQuota", "set those resources"),
)
# What a sweep varies from one Job to the next, and no plugin reads.
_JOB_LABELS = ("job-name", "controller-uid")
_COMMAND_FIELDS = ("command", "args", "env")
# What differs between the pod that is tried and the pods that its answer stands for.
_DIFFERENCES = re.compile(
    r"userInfo|authorizer|dryRun|nodeSelector|tolerations|schedulingGates|hostname"
    r"|(kueue\.x-k8s|gangline|batch\.kubernetes)\.io|object\.\??metadata\.\??(name|generateName)\b"
    rf"|\b({'|'.join((*_JOB_LABELS, *_COMMAND_FIELDS))})\b"
)


class Refusal(NamedTuple):
    """Why pods are sure to be refused. `kind` is that of the object that refuses them."""

    kind: str
    message: str


def trial_pod(workload: Object, template: Object) -> Object:
    """A pod much as the workload's controller would make it from one of its templates."""
    meta = workload["metadata"]
    owner = {key: workload[key] for key in ("apiVersion", "kind")}
    metadata = {
        "generateName": f"{meta['name'][:_MAX_NAME_PREFIX].rstrip('.')}-",
        "namespace": meta["namespace"],
        "labels": labels_of(template),
        "annotations": annotations_of(template),
        "ownerReferences": [owner | {"name": meta["name"], "uid": meta["uid"], "controller": True}],
    }
    return {"metadata": metadata, "spec": template["spec"]}


def likeness(pod: Object) -> int:
    """A hash that is equal for trial pods of one kind that get the same answer."""
    meta, spec = pod["metadata"], dict(pod["spec"])
    labels = {k: v for k, v in meta["labels"].items() if k.rpartition("/")[2] not in _JOB_LABELS}
    for field in ("initContainers", "containers"):
        spec[field] = [
            {key: value for key, value in container.items() if key not in _COMMAND_FIELDS}
            for container in spec.get(field) or ()
        ]
    parts = meta["namespace"], labels, meta["annotations"], spec
    return hash(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS))


async def refusal_of(cluster: ApiCluster, pod: Object) -> Refusal | None:
    """None if a trial pod is accepted. Raises a ClusterError if the answer proves nothing."""
    try:
        await cluster.create(PODS, pod, dry_run=True)
    except Refused as error:
        if (forbidden := _FORBIDDEN.match(str(error))) is None:
            raise
        cause = forbidden[1]
        for words, kind, fix in _PLUGINS:
            if re.match(words, cause):
                return _refusal(kind, cause, fix)
        # Other kinds' operators add much more to a template than the Job controller does.
        of_job = pod["metadata"]["ownerReferences"][0]["kind"] == JOBS.kind
        if of_job and (by := _BY_POLICY.match(cause)) and await _is_sure(cluster, *by.groups()):
            return _refusal(GUARDS.kind, cause, "change the pods to meet that policy")
        raise
    return None


def _refusal(kind: str, cause: str, fix: str) -> Refusal:
    cause = " ".join(cause[:_MAX_CAUSE].split()).rstrip(".")
    return Refusal(kind, f"The API server would refuse its pods: {cause}; {fix}.")


async def _is_sure(cluster: ApiCluster, policy: str, binding: str) -> bool:
    """Whether a policy reads nothing in which the real pods could differ."""
    try:
        rules = (await cluster.get(GUARDS, "", policy))["spec"]
        bound = (await cluster.get(GUARD_BINDINGS, "", binding))["spec"]
    except (NotFound, Refused):
        return False
    lists = (rules.get(name) or () for name in ("matchConditions", "variables", "validations"))
    expressions = [entry["expression"] for entries in lists for entry in entries]
    matches = rules.get("matchConstraints") or {}, bound.get("matchResources") or {}
    selectors = [str(match.get("objectSelector")) for match in matches]
    return not any(map(_DIFFERENCES.search, (*expressions, *selectors)))
