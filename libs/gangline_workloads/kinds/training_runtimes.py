"""The JobSet that Kubeflow Trainer makes from a TrainJob and its runtime, as far as quota cares."""

from typing import Any

import orjson

from gangline_kube.cluster import Object, Resource
from gangline_kube.objects import dig, labels_of
from gangline_schemas.kinds import TRAIN_JOB

CLUSTER_RUNTIMES = Resource(
    TRAIN_JOB.api_version, "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False
)
RUNTIMES = (
    CLUSTER_RUNTIMES,
    Resource(TRAIN_JOB.api_version, "TrainingRuntime", "trainingruntimes"),
)

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_SINGLE_STEPS = ("trainer", "dataset-initializer", "model-initializer")
# The name of the container that trains, and of an MPI runtime's workers.
_NODE = "node"
_MERGED_BY_NAME = ("containers", "initContainers", "volumes", "schedulingGates")
_UNREAD = ("env", "envFrom", "command", "args")

# A runtime's kind, namespace and name.
RuntimeKey = tuple[str, str, str]


def key_of(runtime: Object) -> RuntimeKey:
    kind, meta = runtime["kind"], runtime["metadata"]
    return kind, "" if kind == CLUSTER_RUNTIMES.kind else meta["namespace"], meta["name"]


def key_named_by(job: Object) -> RuntimeKey:
    ref = dig(job, "spec", "runtimeRef") or {}
    kind, meta = ref.get("kind") or CLUSTER_RUNTIMES.kind, job["metadata"]
    named = {"namespace": meta.get("namespace", ""), "name": str(ref.get("name", ""))}
    return key_of({"kind": str(kind), "metadata": named})


def outline(value: Any) -> Any:
    """A copy of a runtime's spec without its commands and environment, which may be secret."""
    if isinstance(value, dict):
        return {key: outline(each) for key, each in value.items() if key not in _UNREAD}
    return [outline(each) for each in value] if isinstance(value, list) else value


def render(job: Object, runtime: Object, patches: list[Object]) -> Object:
    """The spec of the JobSet. `runtime` is a runtime's spec, and is left as it is."""
    spec: Object = orjson.loads(orjson.dumps(runtime["template"]["spec"]))
    policy, trainer = runtime.get("mlPolicy"), job["spec"].get("trainer") or {}
    for each in spec["replicatedJobs"]:
        for patch in patches:
            for entry in (
                dig(patch, "trainingRuntimeSpec", "template", "spec", "replicatedJobs") or ()
            ):
                if entry["name"] == each["name"]:
                    _merge(each["template"], outline(entry.get("template") or {}))
        step, own = labels_of(each["template"]).get(_STEP), each["template"]["spec"]
        own["parallelism"] = own["completions"] = _pods(each, policy, trainer.get("numNodes"))
        if step in _SINGLE_STEPS:
            each["replicas"] = 1
        if step == "trainer" or (each["name"] == _NODE and _launcher_is_a_node(policy)):
            _resize(own["template"]["spec"], trainer)
    return spec


def _pods(job: Object, policy: Object | None, nodes: int | None) -> int:
    trains = labels_of(job["template"]).get(_STEP) == "trainer"
    is_mpi = policy is not None and "mpi" in policy
    if nodes is not None and (job["name"] == _NODE if is_mpi else trains):
        return max(nodes - 1, 1) if _launcher_is_a_node(policy) else nodes
    if trains and policy is not None:
        return int(policy.get("numNodes", 1))
    return int(job["template"]["spec"].get("parallelism", 1))


def _launcher_is_a_node(policy: Object | None) -> bool:
    return bool(dig(policy or {}, "mpi", "runLauncherAsNode"))


def _resize(pod: Object, trainer: Object) -> None:
    resources = trainer.get("resourcesPerNode") or {}
    for container in pod["containers"]:
        if container["name"] == _NODE:
            if "requests" in resources or "limits" in resources:
                container["resources"] = resources
            if "image" in trainer:
                container["image"] = trainer["image"]


def _merge(target: Object, patch: Object) -> None:
    """A strategic merge, of the fields that a TrainJob may patch."""
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _merge(target[key], value)
        elif key in _MERGED_BY_NAME and target.get(key):
            known = {entry["name"]: entry for entry in target[key]}
            for entry in value:
                _merge(known.setdefault(entry["name"], {}), entry)
            target[key] = list(known.values())
        elif value is not None:
            target[key] = value
