"""Kubeflow Trainer's TrainJob, whose pod templates are in a runtime that it names.

Its live object has that runtime's spec under `runtime`. Trainer leaves a running job as it is when
its runtime is edited or deleted, so a start keeps the runtime in an annotation, which counts until
the stop. The injection is an entry of `runtimePatches`.
"""

from contextlib import suppress

import orjson

from gangline_kube.cluster import Cluster, Conflict, Object
from gangline_kube.lookup import find
from gangline_kube.objects import annotations_of, dig, section, write
from gangline_schemas import keys
from gangline_schemas.gangs import Grant, Ref
from gangline_schemas.kinds import JOB_SET
from gangline_workloads.kinds import training_runtimes as runtimes
from gangline_workloads.kinds.injection import Added, Injection, Undo
from gangline_workloads.kinds.jobset import JobSet, clean_children
from gangline_workloads.kinds.paths import BadWorkload
from gangline_workloads.kinds.stamps import read_stamp
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Progress, Suspendable

_MANAGER = "gangline.io/admission"
_KUEUES_MANAGER = "kueue.x-k8s.io/manager"
_JOB_SETS = JobSet(JOB_SET)


class TrainJob(Suspendable):
    """The adapter of a TrainJob: one pod set for each replicated Job of its runtime."""

    controller = "trainer.kubeflow.org/trainjob-controller"
    endings = ("Complete", "Failed")

    async def read(self, cluster: Cluster, ref: Ref) -> Object | None:
        if (job := await super().read(cluster, ref)) is None:
            return None
        kind, namespace, name = runtimes.key_named_by(job)
        resource = next((each for each in runtimes.RUNTIMES if each.kind == kind and name), None)
        runtime = resource and await find(cluster, resource, name, namespace)
        return with_runtime(job, runtimes.outline(runtime["spec"]) if runtime else None)

    def parts(self, obj: Object) -> list[Part]:
        return _JOB_SETS.parts(_job_set(obj))

    def progress(self, live: Object) -> Progress:
        return _JOB_SETS.progress(_job_set(live))

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        jobs = []
        for part in self.parts(draft):
            patch, added = injection.as_patch(part.template, part.name)
            # Its Jobs keep what JobSet merges into them, so each must say what that was.
            patch["metadata"]["annotations"][keys.UNDO] = Undo(added={part.name: added}).text()
            if "tolerations" in patch["spec"]:  # Trainer replaces the list, and does not add to it.
                patch["spec"]["tolerations"][:0] = part.template["spec"].get("tolerations") or ()
            jobs.append({"name": part.name, "template": {"spec": {"template": patch}}})
        ours: Object = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
        # Trainer's webhook would add a time, and in doing so rewrite a quantity of 1 as "1", which
        # its CRD refuses as an edit of `spec.trainer`. Both writes of a start need the same one.
        ours["time"] = draft["metadata"].get("creationTimestamp")
        draft["spec"]["runtimePatches"] = [*_users_patches(draft), {"manager": _MANAGER} | ours]
        kept = orjson.dumps(draft["runtime"]).decode()
        section(draft, "metadata", "annotations")[keys.RUNTIME] = kept
        return {}

    def restored(self, live: Object, *, counts: bool = True) -> Object:
        draft = super().restored(live, counts=counts)
        draft["metadata"]["annotations"].pop(keys.RUNTIME, None)
        if patches := _users_patches(draft):
            draft["spec"]["runtimePatches"] = patches
        else:
            draft["spec"].pop("runtimePatches", None)
        return draft

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        if self.is_suspended(live):
            meta = live["metadata"]
            if keys.STAMP in annotations_of(live):
                child = Ref(kind=JOB_SET.kind, namespace=meta["namespace"], name=meta["name"])
                if job_set := await _JOB_SETS.read(cluster, child):
                    await clean_children(cluster, job_set["metadata"])
            # Trainer 2.2.0 takes new patches only in a write that leaves the job suspended.
            draft = self.restored(live)
            self.inject(draft, Injection.of(self._ref(live), meta["uid"], live, attempt, grant))
            live = await write(cluster, self.resource, live, draft) | {"runtime": live["runtime"]}
        await super().start(cluster, live, attempt, grant)

    async def rewind(self, cluster: Cluster, live: Object) -> Object:
        if any(job.get("active") for job in dig(live, "status", "jobsStatus") or ()):
            raise Conflict("Trainer takes no change of its patches while a Job is active")
        return await super().rewind(cluster, live)


def with_runtime(job: Object, runtime: Object | None) -> Object:
    """The live object of a TrainJob, given the outline of the runtime that it names now."""
    marks = annotations_of(job)
    if keys.RUNTIME in marks and keys.UNDO in marks and read_stamp(job):
        with suppress(ValueError):
            runtime = orjson.loads(marks[keys.RUNTIME])
    return job | {"runtime": runtime}


def _job_set(job: Object) -> Object:
    if not (runtime := job.get("runtime")):
        kind, namespace, name = runtimes.key_named_by(job)
        where = f" in namespace {namespace}" if namespace else ""
        raise BadWorkload(
            f"spec.runtimeRef names the {kind} {name!r}, and there is none{where}; "
            "create it, or submit the job with one that exists."
        )
    status = job.get("status") or {}
    return {
        "metadata": dig(runtime, "template", "metadata") or {},
        "spec": runtimes.render(job, runtime, _users_patches(job)),
        "status": status | {"replicatedJobsStatus": status.get("jobsStatus")},
    }


def _users_patches(job: Object) -> list[Object]:
    patches = job["spec"].get("runtimePatches") or ()
    return [each for each in patches if each.get("manager") not in (_MANAGER, _KUEUES_MANAGER)]
