"""Turns Anyscale's pool files into our manifests, and its compute configs into annotations."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, Field

from gangline_schemas import keys
from gangline_schemas.api.base import OpenPart
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject, Problem, located, nearest, validate
from gangline_schemas.api.values import Count, DurationMs, Int32, Quantity
from gangline_schemas.documents import Document, FieldPath, InvalidDocument, format_path
from gangline_schemas.durations import format_duration

# On the nodes of a machine type. Their instance type would also match spot and on-demand nodes.
MACHINE_TYPE_LABEL = "gangline.io/machine-type"

_RESOURCES = {"cpu": "cpu", "gpu": "nvidia.com/gpu", "tpu": "google.com/tpu", "memory": "memory"}
_AUTOSCALER = "Machines are created by your autoscaler."
_NO_COUNTERPART = {
    "kind": "A pool's machines are the nodes of its flavors, whoever manages them.",
    "launch_templates": _AUTOSCALER,
    "recycle_policy": _AUTOSCALER,
    "cloud": "Set gangline.cloud in Gangline's configuration.",
    "head_node": "Describe it as one of the workload's pod sets.",
    "instance_type": "Choose nodes with the nodeLabels of the group's ResourceFlavor.",
    "market_type": "Choose nodes with the nodeLabels of the group's ResourceFlavor.",
    "max_nodes": "Set the Job's parallelism.",
}


def object_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:63].strip("-")


class _Section(OpenPart):
    model_config = ConfigDict(alias_generator=None)


class _Rule(_Section):
    selector: str = ""
    priority: Int32 | None = None
    quota: Count | None = None


class _Partition(_Section):
    name: str
    size: Any
    rules: list[_Rule] = Field(default_factory=list)


class _MachineType(_Section):
    machine_type: Annotated[str, AfterValidator(object_name)]
    partitions: list[_Partition] = Field(default_factory=list)


class _PoolFile(_Section):
    machine_types: list[_MachineType]


class _RankerConfig(_Section):
    # A nested list holds groups that rank equally.
    group_order: list[str | list[str]] = Field(default_factory=list)


class _Replacing(_Section):
    enable_replacement: bool = False
    replacement_threshold: DurationMs | None = None


class _Ranker(_Replacing):
    ranker_type: str = ""
    ranker_config: _RankerConfig = _RankerConfig()


class _Flags(_Replacing):
    min_resources: dict[str, Quantity] = Field(default_factory=dict)
    instance_ranking_strategy: list[_Ranker] = Field(default_factory=list)
    workload_starting_timeout: DurationMs | None = None
    # Anyscale's manual uses the first for a running workload, and the second for an evicted one.
    workload_recovering_timeout: DurationMs | None = None
    workload_recovery_timeout: DurationMs | None = None


class _Deployment(_Section):
    machine_pool: str | None = None


class _Group(_Section):
    name: str = ""
    min_nodes: Count = 0
    cloud_deployment: _Deployment = _Deployment()

    @property
    def flavor(self) -> str:
        """A pool's group names its machine type as its instance type."""
        instance_type = (self.model_extra or {}).get("instance_type")
        pooled = self.cloud_deployment.machine_pool and instance_type
        return object_name(str(pooled or self.name))


class _ComputeConfig(_Section):
    worker_nodes: list[_Group] = Field(default_factory=list)
    min_resources: dict[str, Quantity] = Field(default_factory=dict)
    flags: _Flags = _Flags()
    max_retries: Count | None = None


S = TypeVar("S", bound=_Section)


@dataclass
class Conversion:
    """What an Anyscale file becomes, and what in it has no counterpart."""

    manifests: list[dict[str, Any]] = field(default_factory=list)
    # For the Job that takes the place of an Anyscale workload.
    annotations: dict[str, str] = field(default_factory=dict)
    no_counterpart: list[str] = field(default_factory=list)
    # Those that the Job would use.
    flavors: list[str] = field(default_factory=list)

    @property
    def flavors_to_create(self) -> list[str]:
        made = {m["metadata"]["name"] for m in self.manifests if m["kind"] == "ResourceFlavor"}
        return [name for name in dict.fromkeys(self.flavors) if name and name not in made]


def convert(documents: Iterable[Document], pool_name: str = "imported") -> Conversion:
    result = Conversion()
    for document in documents:
        if "machine_types" in document.body:
            earlier = sum(each["kind"] == "MachinePool" for each in result.manifests)
            name = object_name(pool_name) or "imported"
            _convert_pool(document, f"{name}-{earlier + 1}" if earlier else name, result)
        elif document.body.keys() & {"head_node", *_ComputeConfig.model_fields}:
            _convert_compute_config(document, result)
        else:
            problem = (
                "not an Anyscale pool file or compute config; "
                "it needs machine_types, worker_nodes or flags"
            )
            raise InvalidDocument(document.source, document.line_of(), problem)
    return result


def _read(model: type[S], document: Document, result: Conversion) -> S:
    try:
        parsed = validate(model, document.body, "")
    except InvalidObject as error:
        raise located(document, error.problems) from None
    _list_leftovers(parsed, (), result)
    return parsed


def _list_leftovers(value: object, path: FieldPath, result: Conversion) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _list_leftovers(item, (*path, index), result)
    elif isinstance(value, _Section):
        known = type(value).model_fields
        for key in value.model_extra or ():
            meant = nearest(key, known, 0.85)
            note = _NO_COUNTERPART.get(key) or (f"Did you mean {meant}?" if meant else "Left out.")
            result.no_counterpart.append(f"{format_path((*path, key))}: {note}")
        for name in known:
            _list_leftovers(getattr(value, name), (*path, name), result)


def _partition(partition: _Partition) -> dict[str, Any]:
    known = set(_Rule.model_fields)
    rules = [rule.model_dump(include=known, exclude_none=True) for rule in partition.rules]
    return {"name": partition.name, "size": partition.size, "rules": rules}


def _convert_pool(document: Document, name: str, result: Conversion) -> None:
    types = [
        {
            "name": each.machine_type,
            "flavor": each.machine_type,
            "partitions": [_partition(partition) for partition in each.partitions],
        }
        for each in _read(_PoolFile, document, result).machine_types
    ]
    pool = {
        "apiVersion": "gangline.io/v1alpha1",
        "kind": "MachinePool",
        "metadata": {"name": name},
        "spec": {"machineTypes": types},
    }
    try:
        to_policy(pool)
    except InvalidObject as error:
        problems = [Problem(("machine_types", *path[2:]), text) for path, text in error.problems]
        raise located(document, problems) from None
    result.manifests += [
        {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "ResourceFlavor",
            "metadata": {"name": each["name"]},
            "spec": {"nodeLabels": {MACHINE_TYPE_LABEL: each["name"]}},
        }
        for each in types
    ]
    result.manifests.append(pool)


def _convert_compute_config(document: Document, result: Conversion) -> None:
    config = _read(_ComputeConfig, document, result)
    flags = config.flags
    rankers = flags.instance_ranking_strategy
    replacing = [each for each in (flags, *rankers) if each.enable_replacement]
    replace_after_ms = replacing[0].replacement_threshold if replacing else None
    if replacing and not replace_after_ms:
        note = f"enable_replacement: With no threshold, choose one and set {keys.REPLACE_AFTER}."
        result.no_counterpart.append(note)
    durations_ms = {
        keys.REPLACE_AFTER: replace_after_ms,
        keys.STARTING_TIMEOUT: flags.workload_starting_timeout,
        keys.RECOVERY_TIMEOUT: flags.workload_recovering_timeout,
        keys.REQUEUE_TIMEOUT: flags.workload_recovery_timeout,
    }
    order = _flavor_order(config, result)
    result.flavors += [*order, *_pooled_flavors(config, result)]
    values = {
        keys.MIN_RESOURCES: _min_resources(config, result),
        keys.MIN_PARALLELISM: _min_parallelism(config),
        keys.FLAVOR_ORDER: ",".join(order),
        **{key: format_duration(ms) for key, ms in durations_ms.items() if ms},
        keys.MAX_RETRIES: config.max_retries,
    }
    result.annotations |= {key: str(value) for key, value in values.items() if value}


def _min_parallelism(config: _ComputeConfig) -> int:
    """Zero when every group has a fixed size, since a gang is whole by default."""
    groups = config.worker_nodes
    fixed = all((each.model_extra or {}).get("max_nodes") == each.min_nodes for each in groups)
    return 0 if fixed else sum(each.min_nodes for each in groups)


def _min_resources(config: _ComputeConfig, result: Conversion) -> str:
    amounts = []
    for name, amount in (config.min_resources | config.flags.min_resources).items():
        if name.lower() not in _RESOURCES:
            result.no_counterpart.append(f"min_resources.{name}: It is no Kubernetes resource.")
        elif amount:
            amounts.append(f"{_RESOURCES[name.lower()]}={amount}")
    return ",".join(amounts)


def _pooled_flavors(config: _ComputeConfig, result: Conversion) -> list[str]:
    flavors = []
    for index, group in enumerate(config.worker_nodes):
        if pool := group.cloud_deployment.machine_pool:
            path = format_path(("worker_nodes", index, "cloud_deployment", "machine_pool"))
            flavor = f"the flavor {group.flavor}" if group.flavor else "a flavor"
            note = f"A Job names no pool. Its ClusterQueue must list {flavor} of pool {pool}."
            result.no_counterpart.append(f"{path}: {note}")
            flavors.append(group.flavor)
    return flavors


def _flavor_order(config: _ComputeConfig, result: Conversion) -> list[str]:
    flavors = {group.name: group.flavor for group in config.worker_nodes}
    order: list[str] = []
    for ranker in config.flags.instance_ranking_strategy:
        if ranker.ranker_type != "custom_group_order":
            note = f"ranker_type {ranker.ranker_type}: Flavors are tried in the order given."
            result.no_counterpart.append(note)
        for rank in ranker.ranker_config.group_order:
            order += [rank] if isinstance(rank, str) else rank
    return list(dict.fromkeys(flavors.get(name) or object_name(name) for name in order))
