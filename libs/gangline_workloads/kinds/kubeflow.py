"""Kubeflow's PyTorchJob and MPIJob: one pod set for each replica type."""

from gangline_kube.cluster import Object
from gangline_kube.objects import dig, true_conditions
from gangline_schemas.gangs import GangSpec
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Progress, Suspendable


class _Replicated(Suspendable):
    endings = ("Succeeded", "Failed")
    replica_specs: str
    usual_workers = 1

    def parts(self, obj: Object) -> list[Part]:
        launcher_waits = obj["spec"].get("launcherCreationPolicy") == "WaitForWorkersReady"
        return [
            Part(
                role.lower(),
                int(replicas.get("replicas", self.usual_workers if role == "Worker" else 1)),
                replicas["template"],
                late=launcher_waits and role == "Launcher",
            )
            for role, replicas in sorted(obj["spec"][self.replica_specs].items())
        ]

    def progress(self, live: Object) -> Progress:
        conditions = true_conditions(live)
        reports = {k.lower(): v for k, v in (dig(live, "status", "replicaStatuses") or {}).items()}
        # The operator keeps its counts over a suspension, and then makes every pod again.
        done = {} if self.is_suspended(live) or "Suspended" in conditions else reports
        needed = {
            part.name: max(0, part.pods - (dig(done, part.name, "succeeded") or 0))
            for part in self.parts(live)
        }
        running = {role: dig(reports, role, "active") or 0 for role in needed}
        # `Running` alone is not enough: a PyTorchJob has it as soon as its master runs.
        whole = not reports or all(running[role] >= count for role, count in needed.items())
        return Progress(
            needed,
            ready="Running" in conditions and whole,
            active=sum(running.values()),
            halted="Suspended" in conditions,
        )

    def spec(self, live: Object) -> GangSpec:
        spec = super().spec(live)
        name = dig(live, *self.policy_path, "schedulingPolicy", "priorityClass")
        return spec.model_copy(update={"pod_priority_class": str(name)[:253]}) if name else spec


class PyTorchJob(_Replicated):
    """The adapter of the training operator's PyTorchJob."""

    controller = "kubeflow.org/training-operator"
    replica_specs = "pytorchReplicaSpecs"


class MPIJob(_Replicated):
    """The adapter of mpi-operator's MPIJob."""

    controller = "kubeflow.org/mpi-operator"
    replica_specs = "mpiReplicaSpecs"
    usual_workers = 0
