"""What a stopped Kueue leaves behind that would block the cluster, and its configuration."""

from gangline_install.changes import Changes, describe
from gangline_install.definitions import CRDS, KUEUE_GROUP, has_conversion_hook, stored_resource
from gangline_kube.cluster import Cluster, Object, Resource, Unreachable
from gangline_kube.lookup import find, find_all
from gangline_kube.resources import CONFIG_MAPS, PODS
from gangline_schemas.keys import CONFIG_KEY, QUEUE, SYSTEM_NAMESPACE
from gangline_workloads import kueue
from gangline_workloads.hold.manifests import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from gangline_workloads.steering import KUEUE_ADMISSION_GATE, has_gate

API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", False)


async def kueue_configuration(cluster: Cluster) -> Object | None:
    """The ConfigMap that its controller mounts, else the one with the usual name."""
    mounted = [
        await find(cluster, CONFIG_MAPS, volume["configMap"]["name"], each["metadata"]["namespace"])
        for each in await kueue.controllers(cluster)
        for volume in each["spec"]["template"]["spec"].get("volumes", ())
        if "configMap" in volume
    ]
    usual = await find_all(cluster, CONFIG_MAPS, fields="metadata.name=kueue-manager-config")
    return next((m for m in mounted + usual if m and CONFIG_KEY in m.get("data", {})), None)


async def remove_hooks(changes: Changes) -> None:
    """Dead webhooks refuse every new Job and pod; a dead APIService stalls namespace deletion."""
    for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
        for configuration in await find_all(changes.cluster, resource):
            if _is_kueues(configuration):
                await changes.delete(resource, configuration)
    for service in await find_all(changes.cluster, API_SERVICES):
        ours = (service["spec"].get("service") or {}).get("namespace") == SYSTEM_NAMESPACE
        if service["spec"].get("group") == f"visibility.{KUEUE_GROUP}" and not ours:
            await changes.delete(API_SERVICES, service)


def _is_kueues(configuration: Object) -> bool:
    """Told by its hooks' names, which a renamed release keeps and another product lacks."""
    # They begin with "m" or "v", for mutating or validating.
    names = {hook["name"][1:] for hook in configuration.get("webhooks", ())}
    return {"clusterqueue.kb.io", "resourceflavor.kb.io", "job.kb.io"} <= names


async def remove_conversion(changes: Changes, definition: Object) -> None:
    """For a kind of Kueue's that we have no CRD for, whose failing lists would stall others."""
    what = f"the conversion webhook of {describe(definition)}"
    if has_conversion_hook(definition) and changes.announce("remove", what):
        patch = [{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}]
        await changes.patch(CRDS, definition, patch)


async def remove_finalizers(changes: Changes, definitions: list[Object]) -> None:
    selections = [(stored_resource(each), "") for each in definitions]
    for resource, labels in (*selections, (PODS, f"{kueue.MANAGED}=true")):
        try:
            everything = await find_all(changes.cluster, resource, labels=labels)
        except Unreachable:
            if not changes.dry_run:
                raise
            # The dead conversion webhook is still in the way.
            changes.announce("remove", f"Kueue's finalizers from any {resource.plural}")
            continue
        pinned = [item for item in everything if _finalizers(item)]
        what = f"Kueue's finalizers from {resource.plural} ({len(pinned)})"
        if pinned and changes.announce("remove", what):
            for item in pinned:
                await changes.patch(resource, item, _without_finalizers(item))


async def warn_of_gated_pods(changes: Changes) -> None:
    """Gangline lifts Kueue's gate when it admits a pod, which one without a queue never is."""
    pods = await find_all(changes.cluster, PODS, labels=f"{kueue.MANAGED}=true,!{QUEUE}")
    if gated := sum(has_gate(pod["spec"], KUEUE_ADMISSION_GATE) for pod in pods):
        changes.say(
            f"warning: pods that have no queue and wait behind the gate {KUEUE_ADMISSION_GATE}: "
            f"{gated}. Create them again with the label {QUEUE}."
        )


def _finalizers(item: Object) -> list[tuple[int, str]]:
    names = enumerate(item["metadata"].get("finalizers", ()))
    return [(index, name) for index, name in names if name.startswith(f"{KUEUE_GROUP}/")]


def _without_finalizers(item: Object) -> list[Object]:
    patch = []
    for index, name in reversed(_finalizers(item)):
        path = f"/metadata/finalizers/{index}"
        patch += [{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]
    return patch
