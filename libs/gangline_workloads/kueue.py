"""Whether Kueue's controller runs in a cluster. Two admitters would each spend the same quota."""

from datetime import datetime

from gangline_kube.cluster import Cluster, Object, Resource
from gangline_kube.lookup import find_all
from gangline_kube.resources import LEASES
from gangline_runtime.clock import Clock

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
# Both a label and a finalizer on its pods.
MANAGED = "kueue.x-k8s.io/managed"
_LEASE = "c1f6bfd2.kueue.x-k8s.io"
_DEFAULT_LEASE_S = 15
# What its chart and manifests make has this label, but so do other operators' objects.
INSTALLED_SELECTOR = "control-plane=controller-manager"


async def kueue_is_live(cluster: Cluster, clock: Clock) -> str:
    """A sentence that says what runs and how to stop it, or "" if Kueue does not run.

    It lists Deployments and Leases in every namespace.
    """
    for deployment in await controllers(cluster):
        name, namespace = deployment["metadata"]["name"], deployment["metadata"]["namespace"]
        if deployment["spec"].get("replicas", 1):
            return (
                f"Kueue's controller is running. Stop it with "
                f"`kubectl scale deployment {name} -n {namespace} --replicas=0`."
            )
        if deployment.get("status", {}).get("replicas"):
            return f"Kueue's controller {namespace}/{name} is stopping. Wait until its pods end."
    for lease in await find_all(cluster, LEASES, fields=f"metadata.name={_LEASE}"):
        if is_held(lease.get("spec", {}), clock.now_ms()):
            return (
                f"Kueue's controller {lease['spec']['holderIdentity']} still holds its Lease in "
                f"{lease['metadata']['namespace']}. Stop it, and let the Lease expire."
            )
    return ""


async def controllers(cluster: Cluster) -> list[Object]:
    """Kueue's Deployment, as its chart or its release manifests make it, running or not."""
    candidates = await find_all(cluster, DEPLOYMENTS, labels=INSTALLED_SELECTOR)
    return [deployment for deployment in candidates if _is_kueue(deployment)]


def _is_kueue(deployment: Object) -> bool:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    images = (each["image"].rpartition("/")[2].partition("@")[0] for each in containers)
    return deployment["metadata"]["labels"].get("app.kubernetes.io/name") == "kueue" or any(
        image.partition(":")[0] == "kueue" for image in images
    )


def is_held(spec: Object, now_ms: int) -> bool:
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    age_s = now_ms / 1000 - datetime.fromisoformat(spec["renewTime"]).timestamp()
    return bool(age_s < spec.get("leaseDurationSeconds", _DEFAULT_LEASE_S))
