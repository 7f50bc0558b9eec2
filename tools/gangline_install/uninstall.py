"""`gangline uninstall`: the hold goes; queues, CRDs and the configuration stay."""

from gangline_install.changes import Changes
from gangline_install.definitions import KEEPER
from gangline_install.holding import hold_resources, outwait_hold
from gangline_install.roles import ROLE_KEEPER
from gangline_kube.cluster import Object
from gangline_kube.lookup import find, find_all
from gangline_kube.resources import CLUSTER_QUEUES, PODS
from gangline_schemas import keys
from gangline_workloads.hold import manifests
from gangline_workloads.hold.manifests import SECRETS
from gangline_workloads.hold.scopes import SCOPES

_NAMES = {
    KEEPER,
    ROLE_KEEPER,
    manifests.POD_GUARD,
    manifests.WARNINGS,
    manifests.WEBHOOK_CONFIGURATION,
    *map(manifests.hold_name, SCOPES),
    *map(manifests.guard_name, SCOPES),
    manifests.WORKLOAD_GUARD,
}
_RENAMED_VALUES = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}


async def uninstall(changes: Changes) -> None:
    cluster = changes.cluster
    for resource in await hold_resources(cluster):
        for live in await find_all(cluster, resource):
            if live["metadata"]["name"] in _NAMES:
                await changes.delete(resource, live)
    if changes.count and not changes.dry_run:
        await outwait_hold(cluster)
    if secret := await find(cluster, SECRETS, manifests.WEBHOOK_SECRET, keys.SYSTEM_NAMESPACE):
        await changes.delete(SECRETS, secret)
    for queue in await find_all(cluster, CLUSTER_QUEUES):
        respelt = in_v1beta2_spelling(queue.get("spec", {}))
        what = f"ClusterQueue {queue['metadata']['name']} in v1beta2's field names"
        if respelt and changes.announce("rewrite", what):
            await changes.patch(CLUSTER_QUEUES, queue, {"spec": respelt})
    await _release_pods(changes)
    if not changes.count:
        changes.say("Nothing to change.")
    changes.say("Queues, CRDs and the configuration are kept. Waiting Jobs stay suspended.")


def in_v1beta2_spelling(spec: Object) -> Object:
    """A merge patch. Kueue's CRD stores v1beta2, and would drop the older names."""
    patch: Object = {}
    if spec.get("cohort") and not spec.get("cohortName"):
        patch["cohortName"] = spec["cohort"]
    if spec.get("admissionChecks") and not spec.get("admissionChecksStrategy"):
        checks = [{"name": name} for name in spec["admissionChecks"]]
        patch |= {"admissionChecks": None, "admissionChecksStrategy": {"admissionChecks": checks}}
    for field, old in _RENAMED_VALUES.items():
        if spec.get("flavorFungibility", {}).get(field) == old:
            patch.setdefault("flavorFungibility", {})[field] = "MayStopSearch"
    return patch


async def _release_pods(changes: Changes) -> None:
    """An admitted pod need not wait for its place. One never admitted is left to its owner."""
    pending = await find_all(changes.cluster, PODS, fields="status.phase=Pending,spec.nodeName=")
    unplaced = [pod for pod in pending if keys.PLACEMENT_GATE in _gates(pod)]
    what = f"the gate {keys.PLACEMENT_GATE} from admitted pods ({len(unplaced)})"
    if unplaced and changes.announce("lift", what):
        for pod in unplaced:
            path = f"/spec/schedulingGates/{_gates(pod).index(keys.PLACEMENT_GATE)}"
            check = {"op": "test", "path": f"{path}/name", "value": keys.PLACEMENT_GATE}
            await changes.patch(PODS, pod, [check, {"op": "remove", "path": path}])
    if waiting := sum(keys.ADMISSION_GATE in _gates(pod) for pod in pending):
        changes.say(
            f"warning: pods that still wait behind the gate {keys.ADMISSION_GATE}: {waiting}. "
            "Nothing will lift it, so create them again."
        )


def _gates(pod: Object) -> list[str]:
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]
