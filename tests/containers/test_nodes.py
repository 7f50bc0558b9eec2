"""Gangs in real trouble, on real nodes."""

import json
from functools import partial

import pytest

from gangline_schemas import keys
from gangline_sim.objects import merged
from gangline_stack.pod_behaviour import has_finished, next_step
from gangline_stack.pod_status import restarts_of
from gangline_stack.processes import Process
from tests.containers.support.cluster import GPUS_PER_NODE
from tests.containers.support.workloads import (
    UNTIL_TOLD,
    delete_jobs,
    finish,
    job,
    nodes_of,
    pods_of,
)
from tests.support.gangs import queue
from tests.support.scenario_manifests import flavor, manifest
from tests.support.waiting import eventually

pytestmark = [pytest.mark.containers, pytest.mark.timeout(600)]

CAPACITIES = ("elastic", "fixed")
SLOW_S = 180


@pytest.fixture(scope="module", autouse=True)
def _queues(gangline):
    """One for each kind of flavor, with the same name."""
    for name in CAPACITIES:
        _, *queues = queue(name, flavors={name: {"gpus": 2 * GPUS_PER_NODE, "memory": "4Gi"}})
        gangline.kubectl.create([flavor(name, fixed=name == "fixed"), *queues])
    backoff = {"backoffBaseSeconds": 600}
    gangline.configure(waitForPodsReady={"timeout": "5m", "requeuingStrategy": backoff})


@pytest.fixture(autouse=True)
def _no_jobs_left(kubectl):
    yield
    delete_jobs(kubectl)


def told(gangline, name):
    return [fact.type for _, fact in gangline.facts(name=name)]


def test_pinned_pods_get_gpus_of_their_own_and_finish_without_turning_unready(gangline, kubectl):
    kubectl.create(job("whole", "fixed", 4, f"echo $GPUS; {UNTIL_TOLD}", gpus=4))
    gangline.wait_for("GangReady", "whole", timeout=SLOW_S)
    given = [
        (pod["spec"]["nodeName"], gpu)
        for pod in pods_of(kubectl, "whole")
        for gpu in kubectl.run("logs", pod["metadata"]["name"]).strip().split(",")
    ]
    assert sorted(given) == [(f"node-{n}", f"gpu-{gpu}") for n in (1, 2) for gpu in range(8)]
    finish(kubectl, "whole")
    assert gangline.wait_for("GangEnded", "whole", timeout=SLOW_S).fact.outcome == "Succeeded"
    assert "GangUnready" not in told(gangline, "whole")


def test_each_kind_of_sick_pod_is_named_also_after_it_is_gone(gangline, kubectl):
    def sick(name, script=UNTIL_TOLD, restart="Never", **fields):
        body = job(name, "elastic", 2, script, gpus=1, **fields)
        body["spec"]["template"]["spec"]["restartPolicy"] = restart
        body["spec"]["backoffLimit"] = 0 if restart == "Never" else 1000
        return body

    probe = {"readinessProbe": {"exec": {"command": ["false"]}}}
    # Nothing listens there, on the node's own loopback.
    missing = {"image": "localhost:5000/missing:1"}
    # Ready at each restart, so only the time that it spends crashed can add up to its timeout.
    recovery = {keys.RECOVERY_TIMEOUT: "8s"}
    # /dev/shm is the pod's, and outlives its containers.
    crash = "trap exit TERM; until [ -e /dev/shm/crash ]; do sleep 0.2; done; sleep 3; exit 3"
    # containerd calls it an OOM kill only if it hears of that before the container's end.
    greed = "tail /dev/zero; sleep 5; exit 137"
    kubectl.create(
        [
            sick("no-image", container=missing),
            sick("no-answer", container=probe),
            sick("crashing", crash, "OnFailure", annotations=recovery),
            sick("greedy", greed, memory="32Mi"),
        ]
    )
    gangline.wait_for("GangReady", "crashing", timeout=SLOW_S)
    kubectl.run("exec", "job/crashing", "--", "touch", "/dev/shm/crash")
    # However slow the nodes are, the timeout falls only once the pods show their trouble.
    for name, sign in (("no-image", "ImagePull"), ("no-answer", "'running'")):
        eventually(partial(_both_pods_show, kubectl, name, sign), SLOW_S)
        kubectl.run("annotate", "job", name, f"{keys.READY_TIMEOUT}=5s")
    stopped = {
        "no-image": ("ReadyTimeout", ["2 of 2 pods: ImagePullBackOff"]),
        "no-answer": ("ReadyTimeout", ["2 of 2 pods: NotReady"]),
        "crashing": ("RecoveryTimeout", ["exit code 3"]),
    }
    for name, (cause, words) in stopped.items():
        assert gangline.wait_for("GangStopped", name, timeout=SLOW_S).fact.cause.type == cause
        gangline.wait_for("GangReleased", name, timeout=SLOW_S)
        # The kubelet reports a pod's end a moment before it deletes the pod.
        assert all(p["status"]["phase"] in ("Failed", "Succeeded") for p in pods_of(kubectl, name))
        eventually(lambda name=name: not pods_of(kubectl, name), SLOW_S)
        events = ("get", "events", f"--field-selector=involvedObject.name={name}")
        for each in words:
            assert each in gangline.cli("why", name).stdout
            assert each in gangline.cli("history", name).stdout
            eventually(lambda each=each, events=events: each in kubectl.run(*events))

    assert gangline.wait_for("GangEnded", "greedy", timeout=SLOW_S).fact.outcome == "Failed"
    assert "OOMKilled" in gangline.cli("history", "greedy").stdout


def _both_pods_show(kubectl, name, sign):
    statuses = [pod["status"].get("containerStatuses") for pod in pods_of(kubectl, name)]
    return sum(sign in str(each) for each in statuses) == 2


@pytest.mark.parametrize("capacity", CAPACITIES)
def test_a_drained_gang_recovers_on_the_other_node(gangline, kubectl, capacity):
    name = f"drained-{capacity}"
    body = job(name, capacity, gpus=4)
    # The Job controller would otherwise wait, longer for each pod that has failed.
    ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    body["spec"]["podFailurePolicy"] = {"rules": [ignored]}
    kubectl.create(body)
    gangline.wait_for("GangReady", name, timeout=SLOW_S)
    drained = nodes_of(kubectl, name)[0]
    [other] = {"node-1", "node-2"} - {drained}
    try:
        kubectl.run("drain", drained, "--ignore-daemonsets")
        eventually(lambda: len(gangline.facts("GangReady", name)) == 2, SLOW_S)
        assert nodes_of(kubectl, name) == [other, other]
    finally:
        kubectl.run("uncordon", drained)
    assert "EvictionByEvictionAPI" in gangline.cli("history", name).stdout
    assert "GangStopped" not in told(gangline, name)


def test_a_gang_on_a_dead_kubelet_is_stopped_and_keeps_its_gpus_until_that_is_back(
    cluster, gangline, kubectl
):
    recovery = {keys.RECOVERY_TIMEOUT: "3s"}
    kubectl.create(job("stranded", "fixed", gpus=GPUS_PER_NODE, annotations=recovery))
    gangline.wait_for("GangReady", "stranded", timeout=SLOW_S)
    kubectl.create(job("next", "fixed", gpus=GPUS_PER_NODE))

    node = cluster.nodes["node-2"]
    node.kill_kubelet()
    try:
        cause = gangline.wait_for("GangStopped", "stranded", timeout=SLOW_S).fact.cause
        assert cause.type == "RecoveryTimeout"
        assert "NodeNotReady" in gangline.cli("why", "stranded").stdout
        # Its container there still runs, so its GPUs are nobody else's.
        eventually(lambda: nodes_of(kubectl, "stranded") == ["node-2"], SLOW_S)
        assert "GangAdmitted" not in told(gangline, "next")
    finally:
        node.start_kubelet()
    gangline.wait_for("GangReleased", "stranded", timeout=SLOW_S)
    gangline.wait_for("GangReady", "next", timeout=SLOW_S)
    assert nodes_of(kubectl, "next") == ["node-1", "node-2"]


# A script for the real kubelet, and the annotations that tell the same story to the simulated ones.
STORIES = {
    "succeeds": ("sleep 3", "Never", {"run-for": "3s"}),
    "fails": ("sleep 3; exit 1", "Never", {"fail-after": "3s"}),
    "crashes": ("sleep 3; exit 1", "OnFailure", {"fail-after": "3s"}),
}


def test_the_simulated_kubelets_know_every_state_that_a_real_one_reports(cluster, kubectl):
    watch = [cluster.kubectl, f"--kubeconfig={cluster.kubeconfig}", "get", "pods", "--watch"]
    with Process([*watch, "-ojsonpath={@}{'\\n'}"], cluster.folder / "logs/pods.json") as process:
        pods = {name: _story_pod(name, *story) for name, story in STORIES.items()}
        kubectl.create(list(pods.values()))

        def course(name):
            """Each status so far, once the pod has ended or has been restarted twice."""
            *lines, _ = process.log_file.read_text().split("\n")
            seen = [pod for pod in map(json.loads, lines) if pod["metadata"]["name"] == name]
            assert seen and (has_finished(seen[-1]) or restarts_of(seen[-1]) >= 2)
            return [pod["status"] for pod in seen if pod["status"]["phase"] != "Pending"]

        for name, pod in pods.items():
            real = set(map(_state, eventually(partial(course, name), SLOW_S)))
            assert real <= set(_simulated_states(pod)), name


def _story_pod(name, script, restart_policy, behaviour):
    template = job(name, None, script=script, **behaviour)["spec"]["template"]
    template["spec"] |= {"restartPolicy": restart_policy, "terminationGracePeriodSeconds": 1}
    return merged(manifest("Pod", name), template)


def _simulated_states(pod):
    now_ms = 0
    while now_ms < 10_000:
        step = next_step(pod, now_ms, started_ms=0)
        pod, now_ms = pod | {"status": step.status}, step.wake_ms
        yield _state(step.status)


def _state(status):
    [ready] = (each for each in status["conditions"] if each["type"] == "Ready")
    [main] = status["containerStatuses"]
    [(kind, state)] = main["state"].items()
    container = kind, state.get("reason"), state.get("exitCode"), main["ready"], main["started"]
    return status["phase"], ready["status"], ready.get("reason"), *container
