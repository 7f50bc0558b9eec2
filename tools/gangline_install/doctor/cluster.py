"""Checks that need only the API server."""

from gangline_api.answers import Status
from gangline_install import holding
from gangline_install.definitions import CRDS, is_kueues, stored_resource
from gangline_install.doctor.findings import Failed, Skipped, Warned, listed
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Unreachable
from gangline_kube.lookup import find
from gangline_kube.resources import CONFIG_MAPS, JOBS, LEASES
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.api.configuration import parse_configuration
from gangline_schemas.api.crds import crds
from gangline_schemas.api.frameworks import SUPPORTED, describe_unsupported
from gangline_schemas.errors import GanglineError
from gangline_schemas.kinds import JOB
from gangline_schemas.policy import Settings
from gangline_workloads.hold import HoldSettings
from gangline_workloads.hold.declared import mismatched
from gangline_workloads.hold.manifests import GUARDS, POD_GUARD
from gangline_workloads.kinds import declared_kind
from gangline_workloads.kueue import DEPLOYMENTS, is_held, kueue_is_live

CHART_LABELS = "app.kubernetes.io/name=gangline"
CONFIG_MAP_SOURCE = f"ConfigMap {keys.SYSTEM_NAMESPACE}/{keys.CONFIG_MAP}"
_INSTALL = "Run `gangline install`, or apply the Helm chart again."
_SYSTEM = f"-n {keys.SYSTEM_NAMESPACE}"
_LEADING = ("watcher", "admission")


async def definitions(cluster: ApiCluster) -> str:
    ours = {each["metadata"]["name"]: stored_resource(each) for each in crds()}
    if missing := [each.plural for each in ours.values() if not await cluster.serves(each)]:
        raise Failed(f"The API server does not serve {listed(missing)}.", _INSTALL)
    if kueues := [name for name in ours if is_kueues(await cluster.get(CRDS, "", name))]:
        raise Failed(f"These are still Kueue's own: {listed(kueues)}.", "Run `gangline install`.")
    return f"All {len(ours)} are served."


async def configuration(cluster: ApiCluster, from_file: Status | None) -> str:
    """`from_file` is the log's status, when that says that the watcher runs with --config."""
    for refusal in from_file.refused.items if from_file else ():
        if refusal.kind == "Configuration":
            raise Failed(refusal.problem, "Correct the file that --config names.")
    settings = await _settings(cluster, from_file)
    ignored = f" Not honoured: {listed(settings.ignored)}." if settings.ignored else ""
    return f"From {settings.source}.{ignored}"


async def _settings(cluster: ApiCluster, from_file: Status | None) -> Settings:
    if from_file and from_file.configuration:
        return from_file.configuration
    found = await find(cluster, CONFIG_MAPS, keys.CONFIG_MAP, keys.SYSTEM_NAMESPACE) or {}
    if (document := found.get("data", {}).get(keys.CONFIG_KEY)) is None:
        return Settings()
    try:
        return parse_configuration(document, CONFIG_MAP_SOURCE)
    except GanglineError as error:
        fix = f"Correct it with `kubectl edit configmap {keys.CONFIG_MAP} {_SYSTEM}`."
        raise Failed(str(error), fix) from None


async def kinds(cluster: ApiCluster, from_file: Status | None) -> str:
    try:
        settings = await _settings(cluster, from_file)
    except Failed:
        raise Skipped("It needs a valid configuration.") from None
    problems, fixes = [], []
    if not HoldSettings.of(settings, ()).holds(JOB):
        problems.append("integrations.frameworks leaves out batch/job, so Jobs are not queued.")
        fixes.append("Add batch/job to that list.")
    if unsupported := settings.unsupported_frameworks:
        problems.append(f"{describe_unsupported(unsupported)}.")
        fixes.append("Run such work as a supported kind, and take those names out of integrations.")
    own = [declared_kind(each) for each in settings.kinds or ()]
    for kind in own:
        if not await cluster.serves(kind.resource):
            resource = f"{kind.resource.plural} in {kind.resource.api_version}"
            problems.append(f"{kind.name} is declared, and the cluster serves no {resource}.")
            fixes.append("Install its CRD, or correct its apiVersion and plural in gangline.kinds.")
    guard = await find(cluster, GUARDS, POD_GUARD)
    if guard and (differing := mismatched(guard, settings.kinds or ())):
        fix = "Run `gangline install`, or upgrade the chart with them in config.gangline.kinds."
        raise Failed(f"The hold and gangline.kinds differ on {listed(differing)}.", fix)
    if problems:
        raise Warned(" ".join(problems), " ".join(fixes))
    names = (*(settings.frameworks or SUPPORTED), *(kind.framework for kind in own))
    return f"These are queued: {', '.join(names)}."


async def hold(cluster: ApiCluster, from_file: Status | None) -> str:
    try:
        settings = HoldSettings.of(await _settings(cluster, from_file), ())
    except Failed:
        settings = HoldSettings.of(Settings(), ())
    namespace = await holding.managed_namespace(cluster, settings)
    if not namespace or not settings.holds(JOB):
        raise Skipped("The configuration manages no Jobs here.")
    try:
        job = await cluster.create(JOBS, holding.probe_job(namespace), dry_run=True)
    except Unreachable as error:
        fix = "Start the watcher, which serves the webhook, where the API server can reach it."
        raise Failed(f"New Jobs with a queue are refused: {error}", fix) from None
    if not job["spec"].get("suspend"):
        raise Failed("A trial Job was not held, so new Jobs start without admission.", _INSTALL)
    if await find(cluster, GUARDS, POD_GUARD) is None:
        raise Failed("New Jobs are held, but nothing stops a user from starting one.", _INSTALL)
    return f"A trial Job in {namespace} came back suspended."


async def kueue(cluster: ApiCluster) -> str:
    if running := await kueue_is_live(cluster, SystemClock()):
        problem, _, fix = running.partition(". ")
        raise Failed(f"{problem}, so Gangline admits nothing.", fix)
    return "Its controller does not run."


async def deployments(cluster: ApiCluster) -> str:
    pages = cluster.list(DEPLOYMENTS, keys.SYSTEM_NAMESPACE, labels=CHART_LABELS)
    ready = {
        each["metadata"]["name"]: each.get("status", {}).get("readyReplicas", 0)
        async for page in pages
        for each in page.items
    }
    if not ready:
        raise Skipped("The Helm chart is not installed.")
    if down := [name for name, count in ready.items() if not count]:
        fix = f"See why with `kubectl describe pods {_SYSTEM}`, and in their logs."
        raise Failed(f"No pod is ready in {listed(down)}.", fix)
    return f"Each Deployment has a ready pod: {listed(list(ready))}."


async def leaders(cluster: ApiCluster) -> str:
    found = []
    for service in _LEADING:
        name = f"gangline-{service}"
        if (lease := await find(cluster, LEASES, name, keys.SYSTEM_NAMESPACE)) is None:
            continue
        if not is_held(spec := lease.get("spec", {}), SystemClock().now_ms()):
            raise Failed(
                f"Nobody holds the Lease {name}.",
                f"Start the {service} service (see `kubectl get pods {_SYSTEM}`). If you have"
                " moved to `gangline run`, delete that Lease.",
            )
        found.append(f"{service} is led by {spec['holderIdentity']}")
    if not found:
        raise Skipped("There are no Leases; `gangline run` takes none.")
    if len(found) < len(_LEADING):
        fix = f"Start both {' and '.join(_LEADING)}."
        raise Failed(f"Only one service has a Lease: {found[0]}.", fix)
    return f"{'; '.join(found)}."
