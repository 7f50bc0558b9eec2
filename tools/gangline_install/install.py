"""`gangline install`. Every check comes before the first write, and every step can be repeated."""

from gangline_install import definitions, helm, holding, leftovers, roles, stateful_sets
from gangline_install.changes import Changes, describe
from gangline_install.definitions import CRDS, KUEUE_GROUP
from gangline_kube.cluster import Object
from gangline_kube.lookup import find, find_all
from gangline_kube.objects import annotations_of
from gangline_kube.resources import CONFIG_MAPS, LOCAL_QUEUES, NAMESPACES
from gangline_runtime.clock import Clock
from gangline_schemas.api.configuration import DEFAULT_DOCUMENT, parse_configuration
from gangline_schemas.api.crds import crds
from gangline_schemas.api.frameworks import describe_unsupported
from gangline_schemas.errors import GanglineError
from gangline_schemas.keys import CONFIG_KEY, CONFIG_MAP, SYSTEM_NAMESPACE
from gangline_schemas.policy import Settings
from gangline_workloads.hold import HoldSettings, declared, manifests, sync_hold
from gangline_workloads.hold.scopes import DEFAULT_QUEUE
from gangline_workloads.kueue import kueue_is_live

_COPIED_FROM = "gangline.io/copied-from"


async def install(
    changes: Changes, clock: Clock, webhook_url: str = "", *, for_chart: bool = False
) -> None:
    cluster = changes.cluster
    if running := await kueue_is_live(cluster, clock):
        if not changes.dry_run:
            raise GanglineError(
                f"{running}\nRunning Jobs go on. Then run `gangline install` again."
            )
        changes.say(f"warning: install would refuse for now. {running}")
    hold = await holding.choose_hold(cluster, webhook_url, for_chart=for_chart)
    config_map, is_new = await _configuration(changes)
    settings = _settings(changes, config_map)

    if not await find(cluster, NAMESPACES, SYSTEM_NAMESPACE):
        await changes.apply(NAMESPACES, manifests.manifest(NAMESPACES, SYSTEM_NAMESPACE))
    if is_new:
        await changes.apply(CONFIG_MAPS, config_map)
    existing = [d for d in await find_all(cluster, CRDS) if d["spec"]["group"] == KUEUE_GROUP]
    ours = crds(await cluster.minor_version())
    await _keep_from_removal(changes, existing, ours)
    await _install_definitions(changes, existing, ours, under_chart=not hold)
    # Kueue's dead webhooks refuse new Jobs until ours holds them, so none starts unadmitted.
    if hold:
        await holding.install_hold(changes, declared.extended(hold, settings.kinds or ()))
    else:
        changes.say("The hold is the Helm chart's, so it is left as it is.")
    wanted = HoldSettings.of(settings, ())
    if not changes.dry_run:
        queues = await find_all(cluster, LOCAL_QUEUES, fields=f"metadata.name={DEFAULT_QUEUE}")
        wanted = HoldSettings.of(settings, (queue["metadata"]["namespace"] for queue in queues))
        await sync_hold(cluster, wanted)
    await leftovers.remove_hooks(changes)
    # The probe also outwaits the removed webhooks, which would refuse the next step's writes.
    outcome = "" if changes.dry_run else await holding.probe(cluster, wanted)
    await leftovers.remove_finalizers(changes, existing)
    await leftovers.warn_of_gated_pods(changes)
    await stateful_sets.label_templates(changes, wanted)
    if not changes.count:
        changes.say("Nothing to change.")
    if outcome:
        changes.say(outcome)


async def _configuration(changes: Changes) -> tuple[Object, bool]:
    """The ConfigMap to be in force, and whether it must be written. An edited one is kept."""
    ours = await find(changes.cluster, CONFIG_MAPS, CONFIG_MAP, SYSTEM_NAMESPACE)
    if ours and (_document(ours) != DEFAULT_DOCUMENT or _COPIED_FROM in annotations_of(ours)):
        return ours, False
    theirs = await leftovers.kueue_configuration(changes.cluster)
    body = manifests.manifest(CONFIG_MAPS, CONFIG_MAP)
    body["metadata"]["namespace"] = SYSTEM_NAMESPACE
    body["data"] = {CONFIG_KEY: _document(theirs) if theirs else DEFAULT_DOCUMENT}
    if theirs:
        body["metadata"]["annotations"] = {_COPIED_FROM: describe(theirs)}
        changes.say(f"The configuration is Kueue's, from {describe(theirs)}.")
    return body, bool(theirs or not ours)


def _document(config_map: Object) -> str:
    return str(config_map.get("data", {}).get(CONFIG_KEY, DEFAULT_DOCUMENT))


def _settings(changes: Changes, config_map: Object) -> Settings:
    source = annotations_of(config_map).get(_COPIED_FROM)
    where = source if source and "uid" not in config_map["metadata"] else describe(config_map)
    settings = parse_configuration(_document(config_map), where)
    if settings.ignored:
        changes.say(f"warning: these settings are not honoured: {', '.join(settings.ignored)}")
    if settings.unsupported_frameworks:
        changes.say(f"warning: {describe_unsupported(settings.unsupported_frameworks)}")
    return settings


async def _keep_from_removal(changes: Changes, existing: list[Object], ours: list[Object]) -> None:
    """Before the takeover, after which nothing shows that the CRDs were Kueue's."""
    kueues = list(filter(definitions.is_kueues, existing))
    their_roles = await roles.kueues_roles(changes.cluster)
    await helm.mark_as_kept(changes, kueues, their_roles)
    await roles.keep_roles(changes, their_roles)
    if kueues:
        await definitions.keep_definitions(changes, [each["metadata"]["name"] for each in ours])


async def _install_definitions(
    changes: Changes, existing: list[Object], ours: list[Object], *, under_chart: bool
) -> None:
    names = [definition["metadata"]["name"] for definition in ours]
    for definition in ours:
        live = await changes.live(CRDS, definition) if under_chart else None
        if not (live and holding.is_charts(live) and not definitions.is_kueues(live)):
            await definitions.install_definition(changes, definition)
    for definition in existing:
        if definition["metadata"]["name"] not in names:
            await leftovers.remove_conversion(changes, definition)
    if not changes.dry_run:
        await definitions.wait_until_served(changes, ours)
