"""Whether Gangline may do its work: as the chart's accounts, or else as the user who runs it."""

from gangline_install.doctor.cluster import CHART_LABELS
from gangline_install.doctor.findings import Failed, listed
from gangline_kube import resources as r
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Object, Resource
from gangline_kube.lookup import find
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_workloads.hold.declared import declared_in
from gangline_workloads.hold.manifests import GUARDS, POD_GUARD, trusted_users
from gangline_workloads.kinds import KINDS, declared_kind

_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", False)
_OWN_REVIEWS = Resource(
    _REVIEWS.api_version, f"Self{_REVIEWS.kind}", f"self{_REVIEWS.plural}", False
)
_WORKLOADS = tuple(dict.fromkeys(kind.resource for kind in KINDS.values()))
_WATCHED = (
    *(*_WORKLOADS, r.NODES, r.NAMESPACES, r.LIMIT_RANGES, r.RUNTIME_CLASSES, r.PRIORITY_CLASSES),
    *(r.WORKLOADS, r.LOCAL_QUEUES, r.CLUSTER_QUEUES, r.COHORTS, r.FLAVORS, r.TOPOLOGIES),
    *(r.DEVICE_CLASSES, r.CLAIM_TEMPLATES, r.RESOURCE_CLAIMS, r.RESOURCE_SLICES),
    *r.DEVICE_TAINT_RULES,
    *(r.WORKLOAD_PRIORITY_CLASSES, r.MACHINE_POOLS, r.BUDGETS, r.QUOTA_BOOSTS, r.EVENTS),
)
_WATCHED += (r.ADMISSION_CHECKS, r.PROVISIONING_CONFIGS, r.PROVISIONING_REQUESTS, r.POD_TEMPLATES)
_WITH_STATUS = (r.JOBS, r.WORKLOADS, r.LOCAL_QUEUES, r.CLUSTER_QUEUES, r.MACHINE_POOLS)
# A verb, a resource and its subresource.
_NEEDS = (
    *((verb, resource, "") for resource in _WATCHED for verb in ("list", "watch")),
    *((verb, resource, "") for resource in _WORKLOADS for verb in ("get", "patch")),
    *(("patch", resource, "status") for resource in _WITH_STATUS),
    ("create", r.WORKLOADS, ""),
    ("create", r.EVENTS, ""),
)


async def permissions(cluster: ApiCluster) -> str:
    pages = cluster.list(_ACCOUNTS, SYSTEM_NAMESPACE, labels=CHART_LABELS)
    accounts = [each["metadata"]["name"] async for page in pages for each in page.items]
    guard = await find(cluster, GUARDS, POD_GUARD)
    own = [declared_kind(each).resource for each in declared_in(guard or {})]
    needs = [(verb, each, "") for each in own for verb in ("list", "watch", "get", "patch")]
    served = {resource for resource in (*_WATCHED, *own) if await cluster.serves(resource)}
    lacking = [
        f"{verb} {resource.plural}{part and '/'}{part}"
        for verb, resource, part in (*_NEEDS, *needs)
        if resource in served and not await _allowed(cluster, accounts, verb, resource, part)
    ]
    if accounts and lacking:
        fix = "Apply the Helm chart again."
        raise Failed(f"No account of the chart may {listed(lacking)}.", fix)
    if accounts:
        return f"The chart's accounts have what they need: {listed(accounts)}."
    user = await cluster.who_am_i()
    if lacking:
        fix = "Run Gangline as a user who may, or install the Helm chart, which has its own roles."
        raise Failed(f"{user} may not {listed(lacking)}.", fix)
    if guard and user not in trusted_users(guard):
        fix = "Run `gangline install` as the user who runs Gangline."
        raise Failed(f"The hold does not let {user} start Jobs.", fix)
    return f"{user} may do all that `gangline run` does."


async def _allowed(
    cluster: ApiCluster, accounts: list[str], verb: str, resource: Resource, part: str
) -> bool:
    """Each service has only its own rights, so one account that may is enough."""
    group = resource.api_version.rpartition("/")[0]
    attributes = {"verb": verb, "group": group, "resource": resource.plural, "subresource": part}
    spec: Object = {"resourceAttributes": attributes}
    if not accounts:
        return bool((await cluster.create(_OWN_REVIEWS, {"spec": spec}))["status"]["allowed"])
    for account in accounts:
        user = f"system:serviceaccount:{SYSTEM_NAMESPACE}:{account}"
        if (await cluster.create(_REVIEWS, {"spec": spec | {"user": user}}))["status"]["allowed"]:
            return True
    return False
