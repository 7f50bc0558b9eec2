"""examples/pytorch.yaml: ranks that must all meet, on real nodes."""

import re
from copy import deepcopy

import pytest
import yaml

from gangline_schemas import keys
from tests.containers.support import downloads
from tests.containers.support.cluster import GPUS_PER_NODE
from tests.containers.support.engine import DEVICE_PLUGIN
from tests.containers.support.workloads import delete_jobs, finish, job, nodes_of, pods_of
from tests.support.cluster import KubectlFailed
from tests.support.gangs import pod_phases, queue
from tests.support.scenario_manifests import GPU, manifest
from tests.support.waiting import eventually

pytestmark = [pytest.mark.containers, pytest.mark.timeout(900)]

JOB, *OTHERS = yaml.safe_load_all((downloads.ROOT / "examples/pytorch.yaml").read_text())
SLOW_S = 240  # PyTorch is slow to import on a busy machine.
LEARNT = "with weights [1.0, 2.0, 3.0]"


@pytest.fixture(scope="module")
def checkpoints(cluster, gangline):
    team = queue("team", cpu=8, memory="8Gi", gpus=2 * GPUS_PER_NODE, within="LowerPriority")
    gangline.kubectl.create([*OTHERS, *team, manifest("WorkloadPriorityClass", "p9", value=9)])
    return cluster.add_volume("checkpoints", "ReadWriteMany")


@pytest.fixture(autouse=True)
def _no_jobs_left(checkpoints, kubectl):
    yield
    delete_jobs(kubectl)


def training(name):
    """The example with a node to each rank, and with the machine's PyTorch for its image's."""
    body = deepcopy(JOB)
    body["metadata"]["name"] = name
    pod, prefix = body["spec"]["template"]["spec"], str(downloads.pytorch())
    pod["volumes"].append({"name": "pytorch", "hostPath": {"path": prefix}})
    [main] = pod["containers"]
    main["image"] = DEVICE_PLUGIN  # Any with a C library would do, and the nodes have this one.
    main["volumeMounts"].append({"name": "pytorch", "mountPath": prefix})
    main["env"].append({"name": "PATH", "value": f"{prefix}/bin:/usr/bin:/bin"})
    main["resources"]["limits"] = {GPU: GPUS_PER_NODE}
    return body


def set_steps(kubectl, steps):
    kubectl.run("patch", "configmap", "training", "-p", f'{{"data": {{"steps": "{steps}"}}}}')


def logs(kubectl, name):
    try:
        return kubectl.run("logs", f"--selector=job-name={name}", "--tail=-1")
    except KubectlFailed as error:
        raise AssertionError("a container has not started") from error


def test_two_jobs_that_deadlock_with_no_queue_both_finish_in_one(gangline, kubectl):
    set_steps(kubectl, 100)
    names = ("a", "b")
    # A busy cluster mixes two Jobs' pods by chance. Here each makes one before either makes two.
    for body in map(training, names):
        del body["metadata"]["labels"][keys.QUEUE]
        body["spec"]["parallelism"] = 1
        kubectl.create(body)
    eventually(lambda: all(any(nodes_of(kubectl, name)) for name in names))
    kubectl.run("patch", "job", *names, "-p", '{"spec": {"parallelism": 2}}')

    def deadlocked(name):
        assert pod_phases(kubectl, name) == ["Pending", "Running"]
        assert f"2 Insufficient {GPU}" in str([pod["status"] for pod in pods_of(kubectl, name)])
        return "waiting for the other ranks" in logs(kubectl, name)

    eventually(lambda: all(map(deadlocked, names)), SLOW_S)
    delete_jobs(kubectl)

    kubectl.create(list(map(training, names)))
    for name in names:
        assert gangline.wait_for("GangEnded", name, timeout=SLOW_S).fact.outcome == "Succeeded"
        assert nodes_of(kubectl, name) == ["node-1", "node-2"]
        assert logs(kubectl, name).count(f"finished at step 100 {LEARNT}") == 2
    assert not gangline.facts("GangStopped")


def test_a_preempted_job_saves_a_checkpoint_and_resumes_from_it(gangline, kubectl, checkpoints):
    set_steps(kubectl, 10**9)
    kubectl.create(training("long"))
    gangline.wait_for("GangReady", "long", timeout=SLOW_S)
    eventually(lambda: logs(kubectl, "long").count("starts at step 0") == 2)

    kubectl.create(job("urgent", "team", gpus=GPUS_PER_NODE, priority=9))
    gangline.wait_for("GangAdmitted", "urgent", timeout=SLOW_S)
    assert (checkpoints / "long.pt").exists()
    # A pod's quota returns when it ends, a moment before the kubelet deletes it.
    assert {pod["status"]["phase"] for pod in pods_of(kubectl, "long")} <= {"Succeeded", "Failed"}

    # With no step left to take, it can know the weights only from the checkpoint.
    set_steps(kubectl, 0)
    gangline.wait_for("GangReady", "urgent", timeout=SLOW_S)
    finish(kubectl, "urgent")
    assert gangline.wait_for("GangEnded", "long", timeout=SLOW_S).fact.outcome == "Succeeded"
    resumed = logs(kubectl, "long")
    first, second = re.findall(r"starts at step (\d+)", resumed)
    assert int(first) == int(second) > 0
    assert resumed.count(LEARNT) == 2
    assert not kubectl.get("job", "long")["status"].get("failed")
