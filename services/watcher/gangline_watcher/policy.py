"""Queues, flavors, pools and the other objects that say what is allowed."""

from collections.abc import Callable

from gangline_kube import resources
from gangline_kube.cluster import Object
from gangline_kube.managed_fields import latest_write
from gangline_kube.objects import annotations_of, controller_of, version_of
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject
from gangline_schemas.errors import GanglineError
from gangline_schemas.inputs import Edit, PolicySeen
from gangline_schemas.policy import Policy, Revision
from gangline_watcher.feed import Feed, OneToOne
from gangline_workloads.hold.scopes import DEFAULT_QUEUE

RESOURCES = (
    resources.NAMESPACES,
    resources.LIMIT_RANGES,
    resources.RESOURCE_QUOTAS,
    resources.RUNTIME_CLASSES,
    resources.PRIORITY_CLASSES,
    resources.DEVICE_CLASSES,
    resources.CLAIM_TEMPLATES,
    resources.WORKLOAD_PRIORITY_CLASSES,
    resources.TOPOLOGIES,
    resources.FLAVORS,
    resources.PROVISIONING_CONFIGS,
    resources.ADMISSION_CHECKS,
    resources.COHORTS,
    resources.CLUSTER_QUEUES,
    resources.LOCAL_QUEUES,
    resources.MACHINE_POOLS,
    resources.BUDGETS,
    resources.QUOTA_BOOSTS,
    resources.REPLICA_SETS,
)
_MAX_PROBLEM = 2_000


def policy_relay(feed: Feed) -> OneToOne:
    def seen(obj: Object, problem: str | None = None) -> PolicySeen:
        policy = None
        try:
            policy = None if problem else _read(obj | {"kind": feed.source})
        except InvalidObject as error:
            problem = error.detail[:_MAX_PROBLEM]
        except GanglineError as error:
            problem = str(error)[:_MAX_PROBLEM]
        return PolicySeen(
            source=feed.source,
            uid=_full_name(obj),
            version=version_of(obj),
            policy=policy,
            problem=problem,
            edit=None if feed.source == resources.REPLICA_SETS.kind else edit_of(obj),
        )

    return OneToOne(feed, seen, key=_full_name, set_aside=seen)


def edit_of(obj: Object) -> Edit | None:
    write = latest_write(obj)
    return Edit(manager=write[0], time=write[1]) if write else None


def _read(obj: Object) -> Policy:
    if obj["kind"] != resources.REPLICA_SETS.kind:
        return to_policy(obj)
    owner = controller_of(obj) or obj["metadata"]
    number = int(annotations_of(obj).get("deployment.kubernetes.io/revision", 0))
    return Revision(name=_full_name(obj), family=owner["uid"], number=number)


def _full_name(obj: Object) -> str:
    namespace, name = obj["metadata"].get("namespace"), obj["metadata"]["name"]
    return f"{namespace}/{name}" if namespace else str(name)


class DefaultQueues:
    """A relay of LocalQueues that tells which namespaces have one named `default`."""

    def __init__(self, tell: Callable[[frozenset[str]], None]) -> None:
        self._tell = tell
        self._namespaces: set[str] = set()

    def begin_listing(self) -> None:
        self._namespaces = set()

    async def listed(self, obj: Object, version: int) -> None:
        if obj["metadata"]["name"] == DEFAULT_QUEUE:
            self._namespaces.add(obj["metadata"]["namespace"])

    async def end_listing(self, version: int | None) -> None:
        self._tell(frozenset(self._namespaces))

    async def changed(self, obj: Object, deleted: bool) -> None:
        if obj["metadata"]["name"] == DEFAULT_QUEUE:
            edit = self._namespaces.discard if deleted else self._namespaces.add
            edit(obj["metadata"]["namespace"])
            self._tell(frozenset(self._namespaces))
