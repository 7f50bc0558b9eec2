"""Kueue's roles for people. They outlive it, since whoever is bound to one would lose access."""

from gangline_install.changes import Changes
from gangline_install.keeping import HELM_POLICY, KEEP, refuse_deletion
from gangline_kube.cluster import Cluster, Object, Resource
from gangline_kube.lookup import find_all
from gangline_kube.objects import annotations_of, labels_of
from gangline_workloads.hold import cel
from gangline_workloads.kueue import INSTALLED_SELECTOR

CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", False)
ROLE_KEEPER = "gangline-keep-roles"
_AGGREGATION_PREFIX = "rbac.kueue.x-k8s.io/"


async def kueues_roles(cluster: Cluster) -> list[Object]:
    """Its batch user's and administrator's roles, and those that they are aggregated from."""
    installed = await find_all(cluster, CLUSTER_ROLES, labels=INSTALLED_SELECTOR)
    return list(filter(_is_for_people, installed))


def _is_for_people(role: Object) -> bool:
    selectors = role.get("aggregationRule", {}).get("clusterRoleSelectors", ())
    selected = (key for selector in selectors for key in selector.get("matchLabels", ()))
    return any(key.startswith(_AGGREGATION_PREFIX) for key in (*labels_of(role), *selected))


async def keep_roles(changes: Changes, roles: list[Object]) -> None:
    if not roles:
        return
    unmarked = [role for role in roles if not KEEP.items() <= annotations_of(role).items()]
    if unmarked and changes.announce("mark", f"Kueue's roles for people as kept ({len(unmarked)})"):
        for role in unmarked:
            await changes.patch(CLUSTER_ROLES, role, {"metadata": {"annotations": KEEP}})
    names = cel.literal(sorted(role["metadata"]["name"] for role in roles))
    await refuse_deletion(
        changes,
        ROLE_KEEPER,
        CLUSTER_ROLES,
        f"oldObject.metadata.name in {names} && "
        f"oldObject.metadata.?annotations['{HELM_POLICY}'].hasValue()",
        "Whoever is bound to this role would lose their access to Jobs and queues. "
        f"If you mean that, remove its annotation {HELM_POLICY} first.",
    )
