"""Ties a prebuilt Workload to the job that names it, if the job is what it describes.

Its spec is never written, since MultiKueue deletes a Workload whose spec differs from its own.
"""

from collections.abc import Mapping

from gangline_admission.views.conditions import Conditions
from gangline_kube.cluster import Cluster, Object
from gangline_kube.objects import UNREADABLE, annotations_of, dig, draft_of, true_conditions, write
from gangline_kube.resources import WORKLOADS
from gangline_ledger.checks import spec_digest
from gangline_ledger.gang import Gang
from gangline_schemas import keys
from gangline_workloads.kinds import kind_for
from gangline_workloads.pod_specs import shape_of
from gangline_workloads.workload_objects import OUT_OF_SYNC, gang_of, is_foreign, owner_of


def is_bound(workload: Object, gang: Gang) -> bool:
    compared = annotations_of(workload).get(keys.PREBUILT_FOR) == spec_digest(gang.request.spec)
    return compared and gang_of(workload) == gang.uid


def may_bind(workload: Object, gang: Gang) -> bool:
    if "Finished" in true_conditions(workload) or workload["metadata"].get("deletionTimestamp"):
        return False
    return gang_of(workload) == gang.uid or (is_foreign(workload) and not owner_of(workload))


def is_out_of_sync(workload: Object) -> bool:
    return bool(true_conditions(workload).get("Finished", {}).get("reason") == OUT_OF_SYNC)


async def bind(cluster: Cluster, workload: Object, gang: Gang, owner: Object, at_ms: int) -> Object:
    """`workload` is whole, with its templates. One that differs is finished, as Kueue does."""
    kind = kind_for(gang.ref, gang.request.spec)
    # One that runs already has a start in its templates, and is never stopped for this.
    problem = None if gang.grant else _difference(workload, gang, kind.templates(owner))
    draft = draft_of(workload)
    meta = draft["metadata"]
    meta["ownerReferences"], meta["labels"][keys.JOB_UID] = kind.owners(owner), gang.uid
    meta["annotations"][keys.PREBUILT_FOR] = "none" if problem else spec_digest(gang.request.spec)
    workload = await write(cluster, WORKLOADS, workload, draft)
    if problem is None:
        return workload
    status = workload.get("status") or {}
    conditions = Conditions(status, at_ms)
    message = f"Workload {meta['name']} and {gang.ref} differ in {problem}; create both again."
    conditions.put("Finished", True, OUT_OF_SYNC, message)
    ended = workload | {"status": status | {"conditions": conditions.listed()}}
    return await write(cluster, WORKLOADS, workload, ended, status=True)


def _difference(workload: Object, gang: Gang, templates: Mapping[str, Object]) -> str | None:
    """Pod sets may have other names, since those of a pod group are ours to choose."""
    spec = gang.request.spec
    if dig(workload, "spec", "queueName") != spec.queue:
        return "their queues"
    try:
        listed = dig(workload, "spec", "podSets") or ()
        theirs = [(each.get("count", 1), _programs(each["template"])) for each in listed]
        for pod_set in spec.pod_sets:
            if (ours := (pod_set.count, _programs(templates[pod_set.name]))) not in theirs:
                return f"the count, images, commands, env or resources of pod set {pod_set.name}"
            theirs.remove(ours)
    except UNREADABLE:
        return "their pod templates, which cannot both be read"
    return "their number of pod sets" if theirs else None


def _programs(template: Object) -> object:
    """What a pod runs and asks for, without whatever the API server fills in."""
    spec = template["spec"]
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    runs = [
        (
            [each.get(field) or None for field in ("image", "command", "args")],
            {entry["name"]: entry.get("value") or None for entry in each.get("env") or ()},
        )
        for each in containers
    ]
    return runs, [each.limits | each.requests for each in shape_of(spec).containers]
