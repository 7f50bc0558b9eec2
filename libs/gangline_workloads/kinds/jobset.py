"""JobSet: one pod set for each replicated Job."""

from gangline_kube.cluster import Cluster, Object
from gangline_kube.objects import (
    annotations_of,
    controller_of,
    dig,
    draft_of,
    section,
    true_conditions,
    write,
)
from gangline_kube.resources import JOBS
from gangline_schemas import keys
from gangline_schemas.gangs import Grant
from gangline_schemas.kinds import JOB
from gangline_workloads.job_counts import pods_at_once
from gangline_workloads.kinds.injection import Added, Injection, Undo, read_undo, remove_injection
from gangline_workloads.kinds.job import Job, orphan_stuck_pods
from gangline_workloads.kinds.submission import Part
from gangline_workloads.kinds.suspendable import Progress, Suspendable

_PARENT = "jobset.sigs.k8s.io/jobset-name"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class JobSet(Suspendable):
    """The adapter of a JobSet."""

    controller = "jobset.sigs.k8s.io/jobset-controller"
    endings = ("Completed", "Failed")

    def parts(self, obj: Object) -> list[Part]:
        in_order = dig(obj, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
        return [
            Part(
                job["name"],
                _replicas(job) * _pods_each(job),
                job["template"]["spec"]["template"],
                late=bool(job.get("dependsOn")) or (in_order and index > 0),
                unmodelled="exclusive placement" if _is_exclusive(obj, job) else None,
            )
            for index, job in enumerate(obj["spec"]["replicatedJobs"])
        ]

    def progress(self, live: Object) -> Progress:
        reports = {r["name"]: r for r in dig(live, "status", "replicatedJobsStatus") or ()}
        needed: dict[str, int] = {}
        not_due: set[str] = set()
        ready, active = bool(reports), 0
        for job in live["spec"]["replicatedJobs"]:
            report = reports.get(job["name"], {})
            left = max(0, _replicas(job) - report.get("succeeded", 0))
            needed[job["name"]] = left * _pods_each(job)
            active += report.get("active", 0) * _pods_each(job)
            # A stage that waits for an earlier one to complete is not late in coming up.
            if any(
                on["name"] in not_due or (on["status"] == "Complete" and needed.get(on["name"]))
                for on in job.get("dependsOn") or ()
            ):
                not_due.add(job["name"])
            elif report.get("ready", 0) < left:
                ready = False
        return Progress(needed, ready, active, halted="Suspended" in true_conditions(live))

    def inject(self, draft: Object, injection: Injection) -> dict[str, Added]:
        added = super().inject(draft, injection)
        for part in self.parts(draft):
            undo = Undo(added={part.name: added[part.name]})
            section(part.template, "metadata", "annotations")[keys.UNDO] = undo.text()
        return added

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        if self.is_suspended(live) and keys.STAMP in annotations_of(live):
            await clean_children(cluster, live["metadata"])
        await super().start(cluster, live, attempt, grant)


async def clean_children(cluster: Cluster, parent: Object) -> None:
    """JobSet merges its templates into the Jobs that it resumes, and never takes anything out.

    So they would keep the last attempt's flavor and gate. Their templates say what was added.
    """
    jobs = Job(JOB)
    async for page in cluster.list(JOBS, parent["namespace"], labels=f"{_PARENT}={parent['name']}"):
        for child in page.items:
            added = read_undo(child["spec"]["template"]).added
            is_ours = (controller_of(child) or {}).get("uid") == parent["uid"]
            if is_ours and added and jobs.is_suspended(child) and not jobs.ending(child)[0]:
                unlocked = await jobs.unlock(cluster, child)
                draft = draft_of(unlocked)
                remove_injection(draft["spec"]["template"], next(iter(added.values())))
                await orphan_stuck_pods(cluster, await write(cluster, JOBS, unlocked, draft))


def _is_exclusive(jobset: Object, job: Object) -> bool:
    """JobSet then makes a Job's other pods only once its first has a node."""
    return any(_EXCLUSIVE in annotations_of(each) for each in (jobset, job["template"]))


def _replicas(job: Object) -> int:
    return int(job.get("replicas", 1))


def _pods_each(job: Object) -> int:
    return pods_at_once(job["template"]["spec"])
