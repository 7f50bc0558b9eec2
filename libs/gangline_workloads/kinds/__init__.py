"""An adapter for each kind in `gangline_schemas.kinds`: it reads, starts and stops that kind.

The kinds that the registry declares as data share one adapter, and the others each have a class.
"""

from collections.abc import Iterable
from functools import lru_cache

from gangline_kube.cluster import Object
from gangline_schemas import kinds
from gangline_schemas.declarations import Declaration
from gangline_schemas.gangs import GangSpec, Ref
from gangline_workloads.kinds.appwrapper import AppWrapper
from gangline_workloads.kinds.declared import Configured, Declared
from gangline_workloads.kinds.foreign import ForeignWorkload
from gangline_workloads.kinds.job import Job
from gangline_workloads.kinds.jobset import JobSet
from gangline_workloads.kinds.kind import Kind, workload_name
from gangline_workloads.kinds.plain_pods import Pod, PodGroup
from gangline_workloads.kinds.ray import RayCluster, RayJob
from gangline_workloads.kinds.ray_service import RayService
from gangline_workloads.kinds.replica_kinds import Replicas
from gangline_workloads.kinds.spark import SparkApplication
from gangline_workloads.kinds.trainjob import TrainJob

__all__ = ["KINDS", "Kind", "declared_kind", "kind_for", "kind_of", "workload_name"]

_SUSPENDABLE = (
    Job(kinds.JOB),
    JobSet(kinds.JOB_SET),
    RayJob(kinds.RAY_JOB),
    RayCluster(kinds.RAY_CLUSTER),
    RayService(kinds.RAY_SERVICE),
    TrainJob(kinds.TRAIN_JOB),
    *(Declared(info) for info in kinds.REGISTRY if info.declaration),
    SparkApplication(kinds.SPARK),
)
_ADAPTERS: tuple[Kind, ...] = (
    *_SUSPENDABLE,
    AppWrapper(kinds.APP_WRAPPER, {kind.name: kind for kind in _SUSPENDABLE}),
    Pod(),
    PodGroup(),
    ForeignWorkload(),
    Replicas(kinds.STATEFUL_SET),
    Replicas(kinds.LEADER_WORKER_SET),
)
KINDS = {kind.name: kind for kind in _ADAPTERS}


@lru_cache(maxsize=256)
def declared_kind(declaration: Declaration) -> Kind:
    return Configured(kinds.KindInfo.of(declaration))


def kind_for(ref: Ref, spec: GangSpec) -> Kind:
    """The adapter of a gang."""
    return declared_kind(spec.declaration) if spec.declaration else KINDS[ref.kind]


def kind_of(obj: Object, declared: Iterable[Declaration] | None = None) -> Kind | None:
    """The adapter for an object or an owner reference, in any version of its API group."""
    own = {each.kind: declared_kind(each) for each in declared or ()}
    kind = (KINDS | own).get(str(obj.get("kind")))
    if kind is None or kind.name != kind.resource.kind:  # A gang of pods is no object itself.
        return None
    group = str(obj.get("apiVersion")).rpartition("/")[0]
    return kind if group == kind.resource.api_version.rpartition("/")[0] else None
