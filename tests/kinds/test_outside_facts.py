"""What other systems do, as far as it changes how a workload or a pod is read."""

import pytest

from gangline_kube.cluster import Conflict, Refused
from gangline_schemas.gangs import Placement
from gangline_schemas.matching import Taint, Toleration
from gangline_workloads.kinds import KINDS
from gangline_workloads.pod_health import health_of
from gangline_workloads.pods import project_pod
from tests.support.kinds import conditions, example, grant_for


def seen(obj):
    return KINDS[obj["kind"]].project(obj)


def test_a_job_set_with_exclusive_placement_is_not_pinned():
    key = "alpha.jobset.sigs.k8s.io/exclusive-topology"
    pod_sets = seen(example("JobSet", annotations={key: "rack"})).spec.pod_sets
    assert {each.constraints.unmodelled for each in pod_sets} == {"exclusive placement"}


def test_a_suspended_pytorch_job_needs_the_pods_that_had_succeeded():
    status = conditions("Suspended") | {"replicaStatuses": {"Worker": {"succeeded": 2}}}
    job = example("PyTorchJob", status=status, runPolicy={"suspend": True})
    assert seen(job).status.needed == {"master": 1, "worker": 2}


def test_an_mpi_job_has_no_workers_unless_it_says_so():
    job = example("MPIJob")
    for role in job["spec"]["mpiReplicaSpecs"].values():
        del role["replicas"]
    assert [each.count for each in seen(job).spec.pod_sets] == [1, 0]


@pytest.mark.parametrize(("status", "error"), [({}, Conflict), (conditions("Suspended"), Refused)])
async def test_a_template_that_is_locked_until_the_job_is_suspended_is_tried_again(status, error):
    class Locked:
        async def patch(self, *_, **__):
            raise Refused("spec.template: Invalid value: {}: field is immutable")

    job = example("Job", suspend=True, status=status)
    with pytest.raises(error):
        await KINDS["Job"].start(Locked(), job, 1, grant_for(seen(job)))


@pytest.mark.parametrize(
    ("operator", "taint", "tolerated"),
    [("Gt", "950", True), ("Gt", "900", False), ("Lt", "10", True), ("Lt", "high", False)],
)
def test_a_toleration_may_compare_numbers(operator, taint, tolerated):
    toleration = Toleration(key="sla", operator=operator, value="900")
    assert toleration.tolerates(Taint(key="sla", value=taint, effect="NoSchedule")) == tolerated


def test_only_a_placed_pod_is_given_a_toleration_for_its_devices():
    [piece] = grant_for(seen(example("Job")), tolerations=()).slices
    piece = piece.evolve(amounts={"cpu": 1, "nvidia.com/gpu": 1})
    assert piece.pod_tolerations == ()
    [added] = piece.evolve(placement=Placement(nodes={"n": 1})).pod_tolerations
    assert (added.key, added.effect) == ("nvidia.com/gpu", "NoSchedule")


def test_a_pod_in_a_scheduling_group_is_not_pinned():
    job = example("Job")
    job["spec"]["template"]["spec"]["schedulingGroup"] = {"podGroupName": "ring"}
    assert seen(job).spec.pod_sets[0].constraints.unmodelled == "a scheduling group"


def test_a_pod_holds_its_old_size_until_a_resize_of_the_whole_pod_is_done():
    spec = {"nodeName": "n", "containers": [{"name": "a"}], "resources": {"requests": {"cpu": "1"}}}
    pod = example("Pod", status={"resources": {"requests": {"cpu": "4"}}}) | {"spec": spec}
    assert project_pod(pod).shape.pod_level.requests == {"cpu": 4000}


def container(last=None, restarts=0, **state):
    entry = {"state": state, "lastState": {"terminated": last}, "restartCount": restarts}
    return {"containerStatuses": [entry]}


NO_ROOM = "0/2 nodes are available: 2 Insufficient cpu"
UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


@pytest.mark.parametrize(
    ("status", "health"),
    [
        (container(waiting={"reason": "ContainerCreating"}), {}),
        (container(terminated={"exitCode": 0}), {"ready": True}),
        (
            container(waiting={"reason": "ErrImagePull", "message": "x" * 500}),
            {"reason": "ImagePullBackOff", "message": "x" * 157 + "..."},
        ),
        (
            container(waiting={"reason": "RunContainerError", "message": "exec: --token=secret"}),
            {"reason": "RunContainerError"},
        ),
        (
            container(terminated={"exitCode": 2, "reason": "Error", "message": "KEY=secret"}),
            {"reason": "Error", "exit_code": 2},
        ),
        (
            container(
                {"exitCode": 137, "reason": "OOMKilled"}, 3, waiting={"reason": "CrashLoopBackOff"}
            ),
            {"reason": "CrashLoopBackOff", "message": "OOMKilled", "exit_code": 137, "restarts": 3},
        ),
        (
            {"conditions": [UNSCHEDULED | {"message": f"{NO_ROOM}. preemption: no victims."}]},
            {"reason": "Unschedulable", "message": NO_ROOM},
        ),
        (
            {"conditions": [UNSCHEDULED | {"message": f"{NO_ROOM}. no claims, preemption: none."}]},
            {"reason": "Unschedulable", "message": f"{NO_ROOM}. no claims"},
        ),
        (
            {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: full"},
            {"reason": "OutOfcpu", "message": "Pod was rejected: full", "rejected": True},
        ),
    ],
)
def test_a_pods_health_has_its_cause_and_none_of_its_own_text(status, health):
    found = health_of(example("Pod", status=status, restartPolicy="Never"))
    assert found.model_dump(exclude_defaults=True, by_alias=False) == health
