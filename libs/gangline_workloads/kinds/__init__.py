"""The kinds of workload that can be a gang. docs/workload-kinds.md says how to add one."""

from gangline_kube.cluster import Object
from gangline_workloads.kinds.job import Job
from gangline_workloads.kinds.jobset import JobSet
from gangline_workloads.kinds.kind import Kind, workload_name
from gangline_workloads.kinds.kubeflow import MPIJob, PyTorchJob
from gangline_workloads.kinds.plain_pods import Pod, PodGroup
from gangline_workloads.kinds.ray import RayCluster, RayJob

__all__ = ["KINDS", "Kind", "kind_of", "workload_name"]

_ALL: tuple[Kind, ...] = (
    Job(),
    JobSet(),
    RayJob(),
    RayCluster(),
    PyTorchJob(),
    MPIJob(),
    Pod(),
    PodGroup(),
)
KINDS: dict[str, Kind] = {kind.name: kind for kind in _ALL}


def kind_of(obj: Object) -> Kind | None:
    """The adapter for an object or an owner reference, in any version of its API group."""
    kind = KINDS.get(str(obj.get("kind")))
    if kind is None or kind.name != kind.resource.kind:  # A pod group is no object of its own.
        return None
    if _group(str(obj.get("apiVersion"))) != _group(kind.resource.api_version):
        return None
    return kind


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
