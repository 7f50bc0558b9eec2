"""Narrow or widen the installed hold to match the configuration and the `default` queues.

Only bindings and the webhook configuration are written, all by name, so the caller needs no
right to change what a policy does. Selectors are used rather than a ConfigMap of parameters
because they serve both forms, and deleting such a ConfigMap would turn the hold off.
"""

from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Object, Resource
from gangline_kube.lookup import find
from gangline_schemas.kinds import JOB_SET
from gangline_workloads.hold import cel, declared, manifests, scopes
from gangline_workloads.hold.manifests import GUARD_BINDINGS, MUTATING_WEBHOOKS
from gangline_workloads.hold.scopes import SCOPES, HoldSettings, Scope, label_selector, rules

_KIND_IS_ON = "kind-is-on"


async def sync_hold(cluster: ApiCluster, settings: HoldSettings) -> None:
    """Safe to repeat, and writes only what differs. It does nothing where no hold is installed."""
    await _sync_bindings(cluster, GUARD_BINDINGS, scopes.GUARDED_SCOPES, settings)
    for version in manifests.POLICY_VERSIONS:
        if await _sync_bindings(cluster, manifests.policy_bindings(version), SCOPES, settings):
            break
    if configuration := await find(cluster, MUTATING_WEBHOOKS, manifests.WEBHOOK_CONFIGURATION):
        webhooks = _narrowed_webhooks(configuration, settings)
        if webhooks != configuration["webhooks"]:
            await write_webhooks(cluster, configuration, webhooks)


async def write_webhooks(cluster: ApiCluster, read: Object, webhooks: list[Object]) -> None:
    metadata = {"resourceVersion": read["metadata"]["resourceVersion"]}
    patch = {"metadata": metadata, "webhooks": webhooks}
    await cluster.patch(MUTATING_WEBHOOKS, "", manifests.WEBHOOK_CONFIGURATION, patch)


async def _sync_bindings(
    cluster: ApiCluster, resource: Resource, bound: tuple[Scope, ...], settings: HoldSettings
) -> bool:
    name = manifests.guard_name if resource == GUARD_BINDINGS else manifests.hold_name
    anchor = await find(cluster, resource, name(scopes.LABELLED))
    if anchor is None:
        return False
    # Scopes come on before others go off, so that no workload slips between two of them.
    for scope in sorted(bound, key=lambda scope: scope.namespaces(settings) is None):
        match = _match_resources(scope, settings)
        if live := await find(cluster, resource, name(scope)):
            if live["spec"].get("matchResources") != match:
                patch = [{"op": "add", "path": "/spec/matchResources", "value": match}]
                await cluster.patch(resource, "", name(scope), patch)
        elif scope.namespaces(settings) is not None:
            binding = manifests.binding(resource, name(scope))
            binding["spec"]["matchResources"] = match
            # Collected with the binding that was installed, whichever tool removes that.
            owner = {key: anchor["metadata"][key] for key in ("name", "uid")}
            binding["metadata"]["ownerReferences"] = [owner | resource.type_meta]
            # Unlike a plain create, RBAC can limit an apply to one name.
            await cluster.apply(resource, binding)
    return True


def _match_resources(scope: Scope, settings: HoldSettings) -> Object:
    match = {
        "matchPolicy": "Equivalent",
        "namespaceSelector": label_selector(scope.namespaces(settings)),
        "objectSelector": {},
    }
    off = [kind for kind in scope.kinds if not settings.holds(kind)]
    return match | ({"excludeResourceRules": rules(off, ("*",))} if off else {})


def _narrowed_webhooks(configuration: Object, settings: HoldSettings) -> list[Object]:
    live = {hook["name"]: hook for hook in configuration["webhooks"]}
    target = configuration["webhooks"][0]["clientConfig"]
    users, own = manifests.trusted_users(configuration), declared.declared_in(configuration)
    webhooks = []
    for scope in sorted(SCOPES, key=lambda scope: not scope.standard):
        namespaces = scope.namespaces(settings)
        if not scope.standard and namespaces is None:
            continue
        hook = declared.extended(manifests.webhook(scope, target, users), own)
        if scope.standard:
            hook = live.get(hook["name"], hook)
        also = own if JOB_SET in scope.kinds else ()
        on = cel.literal(
            [*(kind.kind for kind in scope.kinds_on(settings)), *(d.kind for d in also)]
        )
        conditions = [c for c in hook["matchConditions"] if c["name"] != _KIND_IS_ON]
        conditions += manifests.named({_KIND_IS_ON: f"request.kind.kind in {on}"})
        webhooks.append(
            hook | {"matchConditions": conditions, "namespaceSelector": label_selector(namespaces)}
        )
    return webhooks
