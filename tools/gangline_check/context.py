"""What a document is checked against: the other documents, laid over the cluster's objects."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from gangline_check.shapes import group_of, mapping_at
from gangline_kube import resources
from gangline_kube.cluster import Cluster, NotFound, Object, Refused, Resource
from gangline_kube.lookup import find
from gangline_ledger.policies import Policies
from gangline_schemas import keys
from gangline_schemas.api.configuration import parse_configuration, to_settings
from gangline_schemas.api.policies import POLICY_KINDS, to_policy
from gangline_schemas.api.validation import InvalidObject
from gangline_schemas.declarations import Declaration
from gangline_schemas.documents import Document
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import DeviceClass, Policy, Settings
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX
from gangline_workloads.dry_run import Refusal
from gangline_workloads.kinds.training_runtimes import RUNTIMES

CONFIG_GROUP = "config.kueue.x-k8s.io"

_NAMESPACED = (
    "LocalQueue",
    "LimitRange",
    "ResourceQuota",
    "TrainingRuntime",
    "ResourceClaimTemplate",
)
_LISTED = (
    resources.NODES,
    resources.LOCAL_QUEUES,
    resources.CLUSTER_QUEUES,
    resources.COHORTS,
    resources.FLAVORS,
    resources.TOPOLOGIES,
    resources.ADMISSION_CHECKS,
    resources.PROVISIONING_CONFIGS,
    resources.MACHINE_POOLS,
    resources.BUDGETS,
    resources.QUOTA_BOOSTS,
    resources.WORKLOAD_PRIORITY_CLASSES,
    resources.RUNTIME_CLASSES,
    resources.NAMESPACES,
    resources.LIMIT_RANGES,
    resources.RESOURCE_QUOTAS,
    resources.PRIORITY_CLASSES,
    *RUNTIMES,
    resources.DEVICE_CLASSES,
    resources.CLAIM_TEMPLATES,
    resources.RESOURCE_SLICES,
)


@dataclass
class ClusterObjects:
    """What could be read from the cluster."""

    # Where a manifest that names no namespace would go.
    namespace: str = "default"
    # A kind that we may not list is left out, and one that is not installed is empty.
    by_kind: dict[str, list[Object]] = field(default_factory=dict)
    forbidden: list[str] = field(default_factory=list)
    settings: Settings | None = None
    kubernetes_minor: int | None = None
    # A trial pod's likeness to its answer: a sure refusal, the words of another, or None.
    trials: dict[int, Refusal | str | None] = field(default_factory=dict)


async def read_cluster(cluster: Cluster, namespace: str) -> ClusterObjects:
    found = ClusterObjects(namespace)

    async def read(resource: Resource) -> None:
        try:
            pages = [page async for page in cluster.list(resource)]
        except NotFound:
            pages = []
        except Refused:
            found.forbidden.append(resource.plural)
            return
        found.by_kind[resource.kind] = [item for page in pages for item in page.items]

    # The first request fails alone when the cluster cannot be reached.
    await read(_LISTED[0])
    await asyncio.gather(*map(read, _LISTED[1:]))
    try:
        stored = await find(cluster, resources.CONFIG_MAPS, keys.CONFIG_MAP, keys.SYSTEM_NAMESPACE)
    except Refused:
        found.forbidden.append("the configuration")
    else:
        if text := configuration_text(stored or {}):
            with suppress(GanglineError):
                found.settings = parse_configuration(text)
    return found


def is_policy(obj: Object) -> bool:
    return POLICY_KINDS.get(str(obj.get("kind"))) == group_of(obj)


def configuration_text(obj: Object) -> str | None:
    text = mapping_at(obj, "data").get(keys.CONFIG_KEY)
    ours = obj.get("kind") == "ConfigMap" and isinstance(text, str) and CONFIG_GROUP in text
    return text if ours else None


class CheckContext:
    """The objects that would exist once the checked files were applied."""

    def __init__(self, documents: Sequence[Document], cluster: ClusterObjects | None) -> None:
        self.documents = documents
        self.cluster = cluster

    def namespace_of(self, obj: Object) -> str:
        default = self.cluster.namespace if self.cluster else "default"
        return str(mapping_at(obj, "metadata").get("namespace") or default)

    def knows_all(self, kind: str) -> bool:
        """Whether an object of this kind that is not among `objects` does not exist."""
        return self.cluster is not None and kind in self.cluster.by_kind

    def objects(self, kind: str) -> dict[str, Object]:
        """By name, which for a namespaced kind is "namespace/name"."""
        return self._objects.get(kind, {})

    @cached_property
    def _objects(self) -> dict[str, dict[str, Object]]:
        live = self.cluster.by_kind.values() if self.cluster else ()
        bodies = (document.body for document in self.documents)
        runtimes = [each.kind for each in RUNTIMES]
        written = (body for body in bodies if is_policy(body) or body.get("kind") in runtimes)
        found: dict[str, dict[str, Object]] = {}
        for obj in (*(each for listing in live for each in listing), *written):
            name = str(mapping_at(obj, "metadata").get("name"))
            if obj["kind"] in _NAMESPACED:
                name = f"{self.namespace_of(obj)}/{name}"
            found.setdefault(obj["kind"], {})[name] = obj
        return found

    @cached_property
    def policies(self) -> list[Policy]:
        """Those that are valid."""
        valid: list[Policy] = []
        for kind in POLICY_KINDS:
            for name, obj in self.objects(kind).items():
                with suppress(InvalidObject):
                    valid.append(to_policy(obj).model_copy(update={"name": name}))
        return valid

    @cached_property
    def in_force(self) -> Policies:
        """The same, by kind and name."""
        found = Policies()
        for policy in self.policies:
            found.put(policy.kind, policy.name, policy)
        return found

    @cached_property
    def settings(self) -> Settings | None:
        """The last valid configuration among the documents."""
        for document in reversed(self.documents):
            with suppress(GanglineError):
                if group_of(document.body) == CONFIG_GROUP:
                    return to_settings(document)
                if text := configuration_text(document.body):
                    return parse_configuration(text)
        return None

    @property
    def settings_in_force(self) -> Settings | None:
        """Once the documents are applied. None if neither they nor the cluster tell."""
        return self.settings or (self.cluster.settings if self.cluster else None)

    @property
    def declared(self) -> tuple[Declaration, ...]:
        return (self.settings_in_force or Settings()).kinds or ()

    @cached_property
    def advertised(self) -> frozenset[str]:
        """The resources that some node has, or that a DeviceClass stands for."""
        nodes = self.objects("Node").values()
        listed = (mapping_at(node, "status", "allocatable") for node in nodes)
        names = {name for each in listed for name, amount in each.items() if amount != "0"}
        for each in self.policies:
            if isinstance(each, DeviceClass):
                names.update(
                    filter(None, (each.extended_resource, DEVICE_CLASS_PREFIX + each.name))
                )
        return frozenset(names)

    @cached_property
    def real_resources(self) -> frozenset[str]:
        """Names that are no misspelling, however like one they look."""
        transformations = self.settings.transformations if self.settings else ()
        mappings = getattr(self.settings_in_force, "device_class_mappings", None) or ()
        outputs = (each.outputs for each in transformations)
        return self.advertised.union(
            *outputs, self.objects("DeviceClass"), (m.name for m in mappings)
        )
