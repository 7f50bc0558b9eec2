"""What a workload or a pod is read as, and how a stop resumes. No API server is needed."""

import asyncio
import hashlib

import pytest

from gangline_kube.cluster import Refused, Unreachable
from gangline_kube.resources import JOBS, NAMESPACES
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import CardUse, Gone
from gangline_sim.cluster import MemoryCluster
from gangline_sim.store import Store
from gangline_workloads.kinds import KINDS, kind_of, workload_name
from gangline_workloads.pods import project_pod
from tests.support.kinds import CUSTOM_KINDS, ENDED, conditions, example, examples, grant_for

JOB = KINDS["Job"]


def seen(obj):
    return kind_of(obj).project(obj)


def job_with_pod(**fields):
    job = example("Job")
    job["spec"]["template"]["spec"] |= fields
    return job


def test_a_workload_has_the_name_that_kueue_would_give_it():
    digest = hashlib.sha1(b"Job\nbatch\ntrain\nu1").hexdigest()[:5]
    assert (
        workload_name(Ref(kind="Job", namespace="a", name="train"), "u1") == f"job-train-{digest}"
    )
    assert len(workload_name(Ref(kind="Job", namespace="a", name="x" * 253), "u1")) == 253


def test_another_projects_kind_of_the_same_name_is_not_ours():
    assert kind_of({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}) is None
    assert kind_of({"apiVersion": "v1", "kind": "PodGroup"}) is None


def test_options_come_from_labels_and_annotations():
    marks = {keys.READY_TIMEOUT: "90s", keys.MIN_RESOURCES: "cpu=2, memory=1Ki"}
    marks |= {keys.FLAVOR_ORDER: "a, b", keys.HOLD: "true", keys.RELEASE: "7"}
    labels = {keys.MAX_EXEC_SECONDS: "5", keys.WORKLOAD_TYPE: "workspace"}
    gang = seen(example("Job", annotations=marks, labels=labels, activeDeadlineSeconds=9))
    assert gang.spec.options.model_dump(exclude_defaults=True, by_alias=False) == {
        "workload_type": "workspace",
        "max_execution_ms": 5_000,
        "active_deadline_ms": 9_000,
        "ready_timeout_ms": 90_000,
        "min_resources": {"cpu": 2_000, "memory": 1_024},
        "flavor_order": ("a", "b"),
    }
    assert (gang.status.held, gang.status.release) == (True, "7")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (keys.READY_TIMEOUT, "5 minutes"),
        (keys.STARTING_TIMEOUT, "0s"),
        (keys.MAX_RETRIES, "-1"),
        (keys.MIN_RESOURCES, "cpu"),
        (keys.FLAVOR_ORDER, "a,,b"),
        (keys.WORKLOAD_TYPE, "batch"),
        (keys.MIN_PARALLELISM, "3"),
        (keys.COMPLETIONS_FOLLOW, "true"),
    ],
)
def test_a_bad_value_holds_the_job_with_its_key_and_leaves_its_pods_as_they_are(key, value):
    spec = seen(example("Job", annotations={key: value})).spec
    assert (
        spec.inadmissible.type == "Invalid" and f"{key} is {value!r}; " in spec.inadmissible.message
    )
    assert spec.pod_sets == seen(example("Job")).spec.pod_sets


@pytest.mark.parametrize(
    ("obj", "kind", "word"),
    [
        (example("Job", managedBy="kueue.x-k8s.io/multikueue"), "Unsupported", "multikueue"),
        (
            job_with_pod(resourceClaims=[{"resourceClaimName": "ours"}]),
            "Unsupported",
            "resourceClaims",
        ),
        (
            example("Job", labels={"kueue.x-k8s.io/prebuilt-workload-name": "No_Name"}),
            "Invalid",
            "prebuilt",
        ),
        (example("Job", annotations={keys.ADMISSION_GATED_BY: "a.io/b"}), "Gated", "a.io/b"),
        (example("Job", parallelism=10_001, completions=None), "Invalid", "10,001"),
        (job_with_pod(tolerations=[{"key": "k" * 60}] * 900), "Invalid", "bytes"),
        (example("RayJob", shutdownAfterJobFinishes=False), "Invalid", "shutdownAfter"),
        (example("RayJob", clusterSelector={"a": "b"}), "Unsupported", "clusterSelector"),
        (example("RayCluster", enableInTreeAutoscaling=True), "Invalid", "Autoscaling"),
    ],
)
def test_what_cannot_be_charged_waits_with_the_reason(obj, kind, word):
    inadmissible = seen(obj).spec.inadmissible
    assert inadmissible.type == kind and word in inadmissible.message


@pytest.mark.parametrize("kind", [*CUSTOM_KINDS, "Job", "Pod"])
@pytest.mark.parametrize("spec", [{}, {"replicatedJobs": 3, "headGroupSpec": [], "template": 1}])
def test_an_unreadable_workload_is_invalid(kind, spec):
    assert seen(example(kind) | {"spec": spec, "runtime": spec}).spec.inadmissible.type == "Invalid"


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "a"}}]}, "volume"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "spread"),
        ({"containers": [{"ports": [{"hostPort": 80}]}]}, "port"),
        ({"schedulingGates": [{"name": "example.com/gate"}]}, "example.com/gate"),
    ],
)
def test_constraints_that_we_do_not_model_are_named(fields, word):
    assert word in seen(job_with_pod(**fields)).spec.pod_sets[0].constraints.unmodelled


def test_an_index_that_failed_for_good_is_done_and_counts_as_ready():
    status = {"succeeded": 1, "failedIndexes": "1,3-4", "ready": 1, "active": 1}
    status = seen(example("Job", parallelism=5, completions=5, status=status)).status
    assert status.needed == {"main": 1} and status.ready


def test_a_job_that_suspending_would_complete_is_not_evictable():
    status = {"uncountedTerminatedPods": {"succeeded": ["p"]}}
    assert not seen(example("Job", completions=None, status=status)).status.evictable
    assert seen(example("Job", status=status)).status.evictable


def test_a_later_stage_of_a_jobset_is_not_late_until_the_earlier_one_completes():
    def staged(leader):
        jobset = example("JobSet", status={"replicatedJobsStatus": [{"name": "leader"} | leader]})
        jobset["spec"]["replicatedJobs"][1]["dependsOn"] = [
            {"name": "leader", "status": "Complete"}
        ]
        return seen(jobset)

    assert staged({"ready": 1}).status.ready
    assert not staged({"succeeded": 1}).status.ready
    assert staged({"succeeded": 1}).status.needed == {"leader": 0, "workers": 2}
    assert staged({}).spec.pod_sets[1].constraints.unmodelled


def test_a_ray_job_is_charged_for_its_submitter_wherever_that_runs():
    def containers(mode):
        pod_sets = seen(example("RayJob", submissionMode=mode)).spec.pod_sets
        return {each.name: len(each.shape.containers) for each in pod_sets}

    assert containers("K8sJobMode") == {"head": 1, "workers": 1, "submitter": 1}
    assert containers("SidecarMode") == {"head": 2, "workers": 1}
    assert containers("HTTPMode") == {"head": 1, "workers": 1}


def test_a_pod_of_no_gang_matters_once_it_is_bound_and_until_it_ends():
    assert project_pod(example("Pod")) is None
    cards = {"hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,4000,30:;;GPU-b,NVIDIA,10,0:;"}
    pod = example("Pod", nodeName="n1", annotations=cards)
    pod["spec"]["containers"] *= 3
    assert project_pod(pod).cards == (
        CardUse(card="GPU-a", memory_mib=4000, cores=30),
        CardUse(card="GPU-b", memory_mib=10, cores=0),
    )
    ended = {
        "phase": "Failed",
        "containerStatuses": [{"state": {"terminated": {"finishedAt": ENDED}}}],
    }
    gone = Gone(source="Pod", uid="u1", version=1, at_ms=1_767_225_600_000)
    assert project_pod(example("Pod", status=ended)) == gone


@pytest.mark.parametrize(
    ("wanted", "reason", "held"), [("1", "", 2), ("4", "Deferred", 4), ("4", "Infeasible", 2)]
)
def test_a_pod_that_is_being_resized_holds_what_the_scheduler_counts(wanted, reason, held):
    def main(cpu):
        return [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]

    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    status = {"containerStatuses": main("2"), "conditions": [pending] if reason else []}
    pod = example("Pod", nodeName="n1", containers=main(wanted), status=status)
    assert project_pod(pod).shape.containers[0].requests == {"cpu": held * 1000}


def test_a_pod_that_someone_else_started_belongs_to_its_job():
    member = project_pod(example("Pod", labels={"batch.kubernetes.io/controller-uid": "j"})).member
    assert (member.gang, member.attempt, member.pod_set) == ("j", None, "main")


def test_a_groups_pods_must_agree_and_one_that_is_not_retriable_can_end_it():
    def group(edit):
        pods = examples("PodGroup")
        for number, pod in enumerate(pods):
            pod["metadata"]["uid"] = str(number)
            edit(number, pod, pod["metadata"]["annotations"])
        return KINDS["PodGroup"].project({"metadata": {"name": "ring"}, "items": pods})

    size, retriable = "kueue.x-k8s.io/pod-group-total-count", "kueue.x-k8s.io/retriable-in-group"
    assert (
        "differ"
        in group(lambda n, _, marks: marks.update({size: str(n + 3)})).spec.inadmissible.message
    )
    assert size in group(lambda n, _, marks: marks.pop(size)).spec.inadmissible.message

    def fail(value):
        def edit(number, pod, marks):
            marks[retriable] = value
            pod["status"] = {"phase": "Failed" if number else "Succeeded"}

        return group(edit).status.outcome

    assert (fail("true"), fail("false")) == (None, "Failed")


class Interrupted(MemoryCluster):
    writes_left = 1_000

    async def patch(self, *arguments, **options):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Unreachable("cut off")
        return await super().patch(*arguments, **options)


class Running:
    """A Job in a cluster with no controller, so its status changes only when a test says so."""

    def __init__(self):
        self.cluster = Interrupted(Store(SystemClock()))
        self.cluster.store.create(NAMESPACES, {"metadata": {"name": "default"}})

    @property
    def live(self):
        return self.cluster.store.get(JOBS, "default", "train")

    async def patch(self, patch, status=False):
        await self.cluster.patch(JOBS, "default", "train", patch, status=status)

    async def start(self, reduced=None, **spec):
        [job] = examples("Job")
        job["metadata"]["annotations"] = {keys.MIN_PARALLELISM: "1"}
        await self.cluster.create(JOBS, job | {"spec": job["spec"] | {"suspend": True} | spec})
        self.submitted = self.live
        await JOB.start(self.cluster, self.live, 1, grant_for(JOB.project(self.live), reduced))
        return self


@pytest.mark.parametrize("writes", [0, 1, 2])
async def test_a_stop_resumes_from_any_point_and_never_trusts_an_old_status(writes):
    job = await Running().start()
    await job.patch({"status": {"startTime": ENDED} | conditions("Suspended")}, status=True)
    job.cluster.writes_left = writes
    with pytest.raises(Unreachable):
        await JOB.stop(job.cluster, job.live, 1)
    assert not JOB.project(job.live).status.settled
    assert JOB.project(job.live).spec == JOB.project(job.submitted).spec
    job.cluster.writes_left = 1_000
    await JOB.stop(job.cluster, job.live, 1)
    assert job.live["spec"] == job.submitted["spec"]
    assert not JOB.project(job.live).status.settled
    await job.patch({"status": conditions("Suspended")}, status=True)
    assert JOB.project(job.live).status.settled


async def test_a_stop_waits_where_a_template_is_locked_while_pods_are_active():
    job = await Running().start({"main": 1})
    await job.patch({"status": {"startTime": ENDED, "active": 1}}, status=True)
    patch, refused = job.cluster.patch, asyncio.Event()

    async def strict(resource, namespace, name, change, *, status=False):
        if "template" in change.get("spec", {}) and job.live["status"]["active"]:
            refused.set()
            raise Refused("spec.template: field is immutable")
        return await patch(resource, namespace, name, change, status=status)

    job.cluster.patch = strict
    stop = asyncio.create_task(JOB.stop(job.cluster, job.live, 1))
    await refused.wait()
    await job.patch({"status": {"active": 0} | conditions("Suspended")}, status=True)
    await stop
    assert JOB.project(job.live).status.settled and job.live["spec"] == job.submitted["spec"]


async def test_a_job_that_never_had_a_status_settles_on_its_stamp():
    job = await Running().start()
    await JOB.stop(job.cluster, job.live, 1)
    assert JOB.project(job.live).status.settled


async def test_a_job_that_ends_while_it_is_stopped_is_given_back_a_start_time():
    job = await Running().start()
    await JOB.stop(job.cluster, job.live, 1)
    await job.patch({"status": conditions("SuccessCriteriaMet")}, status=True)
    await JOB.stop(job.cluster, job.live, 1)
    assert job.live["status"]["startTime"]


@pytest.mark.parametrize("parallelism", [3, 8])
async def test_a_users_change_of_parallelism_shows_under_partial_admission(parallelism):
    job = await Running().start({"main": 4}, parallelism=8, completions=8)
    await job.patch({"spec": {"parallelism": parallelism}})
    changed = JOB.project(job.live)
    assert changed.spec.pod_sets[0].count == changed.status.needed["main"] == parallelism
    await JOB.stop(job.cluster, job.live, 1)
    assert job.live["spec"]["parallelism"] == parallelism


async def test_a_job_that_kueue_started_is_read_and_stopped():
    job, [manifest] = Running(), examples("Job")
    template = manifest["spec"]["template"]
    template["metadata"] = {"labels": {keys.POD_SET: "main", keys.LOCAL_QUEUE: "team"}}
    template["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/topology"}]
    await job.cluster.create(JOBS, manifest)
    running = JOB.project(job.live)
    assert not running.status.suspended and running.status.stamp is None
    assert running.spec == seen(example("Job")).spec
    await JOB.stop(job.cluster, job.live, 0)
    assert JOB.project(job.live).status.settled
    assert "schedulingGates" not in job.live["spec"]["template"]["spec"]
