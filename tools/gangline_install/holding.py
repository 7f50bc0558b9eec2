"""Choosing the form of the hold, installing it, and seeing that it is in force."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from gangline_install.changes import Changes
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import ClusterError, NotFound, Object, Refused, Resource, Unreachable
from gangline_kube.lookup import find, find_all
from gangline_kube.objects import labels_of
from gangline_kube.resources import JOBS, NAMESPACES
from gangline_schemas import keys
from gangline_schemas.errors import GanglineError
from gangline_schemas.kinds import JOB
from gangline_schemas.matching import selects
from gangline_workloads.hold import HoldSettings, manifests
from gangline_workloads.hold.manifests import GUARD_BINDINGS, GUARDS, MUTATING_WEBHOOKS
from gangline_workloads.hold.scopes import NOT_SYSTEM, SCOPES

# The API server reloads its policies once a second.
_RELOAD_S = 1.2
_LINGER_S = 5
_PROBE_S = 60


async def served_policy_version(cluster: ApiCluster) -> str:
    for version in manifests.POLICY_VERSIONS:
        if await cluster.serves(manifests.policies(version)):
            return version
    return ""


async def hold_resources(cluster: ApiCluster) -> list[Resource]:
    """In the order of removal: what refuses goes before what mends."""
    version = await served_policy_version(cluster)
    mutating = [manifests.policy_bindings(version), manifests.policies(version)] if version else []
    return [GUARD_BINDINGS, GUARDS, *mutating, MUTATING_WEBHOOKS]


def is_charts(live: Object | None) -> bool:
    return bool(live and labels_of(live).get("app.kubernetes.io/name") == "gangline")


async def choose_hold(
    cluster: ApiCluster, webhook_url: str, *, for_chart: bool = False
) -> list[Object]:
    """The manifests for this cluster. Users trusted by an earlier install stay trusted.

    There are none where the chart's hold is installed: its next upgrade would conflict with ours.
    """
    if webhook_url and for_chart:
        raise GanglineError("Leave out --webhook-url: the chart's webhook is its own Service.")
    if not await cluster.serves(GUARDS):
        raise GanglineError(
            f"{cluster.server} serves no ValidatingAdmissionPolicy. Kubernetes 1.30 or newer does."
        )
    guard = await find(cluster, GUARDS, manifests.POD_GUARD)
    if is_charts(guard):
        return []
    trusted = {await cluster.who_am_i(), *(manifests.trusted_users(guard) if guard else ())}
    users = [] if for_chart else sorted(trusted)
    guards = manifests.guard_manifests(users)
    if webhook_url:
        return guards + manifests.webhook_manifests(users, url=_checked(webhook_url))
    if version := await served_policy_version(cluster):
        return guards + manifests.policy_manifests(version, users)
    if for_chart:
        return guards + manifests.webhook_manifests()
    if installed := await find(cluster, MUTATING_WEBHOOKS, manifests.WEBHOOK_CONFIGURATION):
        client = installed["webhooks"][0]["clientConfig"]
        url, service = client.get("url", ""), client.get("service", {}).get("name", "")
        return guards + manifests.webhook_manifests(users, url=url, service=service)
    raise GanglineError(
        f"{cluster.server} serves no MutatingAdmissionPolicy, so new Jobs need a webhook to hold "
        "them.\nPass --for-chart if the Helm chart is to serve it, or pass --webhook-url with the "
        "address at which the API server reaches `gangline run` (for kind on Docker Desktop, "
        "https://host.docker.internal:9443)."
    )


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        bare = not (parts.path.strip("/") or parts.query or parts.fragment or parts.username)
        if parts.scheme == "https" and parts.hostname and parts.port != 0 and bare:
            return f"https://{parts.netloc}"
    raise GanglineError(f"--webhook-url {url!r} must have the form https://HOST:PORT.")


async def install_hold(changes: Changes, hold: list[Object]) -> None:
    resources = {resource.kind: resource for resource in await hold_resources(changes.cluster)}
    before = changes.count
    for body in hold:
        await changes.apply(resources[body["kind"]], body)
    if changes.count > before and not changes.dry_run:
        await asyncio.sleep(_RELOAD_S)
    other_form = resources.keys() - {body["kind"] for body in hold}
    for kind in sorted(other_form, reverse=True):
        for name in (manifests.WEBHOOK_CONFIGURATION, *map(manifests.hold_name, SCOPES)):
            if live := await find(changes.cluster, resources[kind], name):
                await changes.delete(resources[kind], live)


async def probe(cluster: ApiCluster, settings: HoldSettings) -> str:
    """Create a Job in a dry run until it comes back held; then say how things stand."""
    namespace = await managed_namespace(cluster, settings)
    if not namespace or not settings.holds(JOB):
        return "The hold is installed but untried: the configuration manages no Jobs here."
    deadline = asyncio.get_running_loop().time() + _PROBE_S
    problem = "it came back unsuspended"
    while asyncio.get_running_loop().time() < deadline:
        try:
            job = await cluster.create(JOBS, probe_job(namespace), dry_run=True)
            if job["spec"].get("suspend"):
                return "New Jobs with a queue are held until Gangline admits them."
        except (Refused, NotFound) as error:
            return f"The hold is installed but untried, since a trial Job was refused: {error}"
        except Unreachable as error:
            if ".hold.gangline.io" in str(error):
                return (
                    "New Jobs with a queue are refused until Gangline runs and serves the webhook."
                )
            problem = str(error)
        await asyncio.sleep(0.2)
    raise ClusterError(f"A trial Job was still not held after {_PROBE_S} s: {problem}")


async def outwait_hold(cluster: ApiCluster) -> None:
    """The API server applies a deleted policy a moment longer, and nothing would undo that."""
    # Something else, such as Kueue, may hold or refuse the trial Job for good.
    with suppress(TimeoutError, ClusterError):
        async with asyncio.timeout(_LINGER_S):
            job = probe_job("default")
            while (await cluster.create(JOBS, job, dry_run=True))["spec"].get("suspend"):
                await asyncio.sleep(0.2)


async def managed_namespace(cluster: ApiCluster, settings: HoldSettings) -> str:
    names = [
        str(each["metadata"]["name"])
        for each in await find_all(cluster, NAMESPACES, fields="status.phase=Active")
        if selects((*NOT_SYSTEM, *settings.selector), each["metadata"].get("labels", {}))
    ]
    return "default" if "default" in names else min(names, default="")


def probe_job(namespace: str) -> Object:
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
    names = {"generateName": "gangline-probe-", "namespace": namespace}
    metadata = {**names, "labels": {keys.QUEUE: "probe"}}
    return {"metadata": metadata, "spec": {"template": {"spec": pod}}}
