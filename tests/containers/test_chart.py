"""The chart, installed by Helm, with its pods running the image that deploy/Dockerfile builds."""

import json
import os
from urllib.request import urlopen

import pytest
import yaml

from gangline_cli.demo import SCENARIO
from gangline_schemas import keys
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_stack.nodes import one_card_node
from gangline_stack.pod_behaviour import has_finished
from gangline_stack.processes import Process, free_port
from tests.containers.support.engine import BUSYBOX, GANGLINE, KAFKA
from tests.containers.support.host import sh
from tests.containers.support.workloads import delete_jobs, job, pods_of
from tests.support import gangline
from tests.support.chart import CHART, helm, of_kind
from tests.support.gangs import pod_phases
from tests.support.waiting import eventually

pytestmark = [pytest.mark.containers, pytest.mark.timeout(900)]

SYSTEM = f"--namespace={SYSTEM_NAMESPACE}"
DEMO = [each for each in yaml.safe_load_all(SCENARIO.read_text()) if each["kind"] != "Node"]
QUEUES = [each for each in DEMO if each["kind"] not in ("Job", "Configuration")]
CONFIG = {"waitForPodsReady": {"timeout": "10m", "requeuingStrategy": {"backoffBaseSeconds": 1}}}
TIMED_OUT = "1 of 3 had a node; 2 of 3 pods: Unschedulable"


class Release:
    """Helm's, and the `gangline` command of someone who has only kubectl's context."""

    def __init__(self, cluster, kubectl):
        self._cluster, self.kubectl = cluster, kubectl

    def install(self, **values):
        self._helm("install", "gangline", CHART, "--timeout=6m", values={"config": CONFIG} | values)
        self.kubectl.apply(QUEUES)

    def uninstall(self):
        delete_jobs(self.kubectl)
        self._helm("uninstall", "gangline")

    def cli(self, *args):
        path = f"{self._cluster.kubectl.parent}:{os.environ['PATH']}"
        env = os.environ | {"KUBECONFIG": str(self._cluster.kubeconfig), "PATH": path}
        return sh(gangline.GANGLINE, *args, env=env)

    def pods(self):
        return self.kubectl.list("pods", SYSTEM_NAMESPACE)

    def _helm(self, *args, values=None):
        helm(*args, "--wait", f"--kubeconfig={self._cluster.kubeconfig}", values=values)


@pytest.fixture
def release(cluster, kubectl):
    cluster.load(GANGLINE)
    release = Release(cluster, kubectl)
    yield release
    release.uninstall()


def test_one_pod_plays_the_demo_and_comes_back_to_its_volume(cluster, kubectl, release):
    volume = cluster.add_volume("log", "ReadWriteOnce")
    release.install(hold={"form": "webhook"}, ui={"enabled": True})
    _play_demo(release)
    assert "shared-card" in _page(cluster, "/api/v1/status?estimates=false")
    assert TIMED_OUT in _page(cluster, "/api/v1/history?gang=one-card")
    assert "<html" in _page(cluster, "/")
    release.cli("doctor")

    [pod] = release.pods()
    _delete_under_load(release, pod["metadata"]["name"], "gangline")
    assert (volume / "log.db").exists()
    assert "succeeded" in release.cli("history", "first")


def test_on_kafka_a_standby_takes_over_from_the_leaders_deleted_pod(cluster, kubectl, release):
    cluster.load(KAFKA)
    kubectl.create(_broker())
    one = {"replicas": 1}
    services = {"watcher": one, "evictor": one, "tables": one}
    release.install(kafka={"brokers": ["kafka.kube-system:9092"]}, services=services)

    def leader():
        names = [pod["metadata"]["name"] for pod in release.pods()]
        leases = kubectl.list("leases", SYSTEM_NAMESPACE)
        holders = " ".join(lease["spec"].get("holderIdentity", "") for lease in leases)
        return next((name for name in names if "admission" in name and name in holders), None)

    first = eventually(leader)
    _delete_under_load(release, first, "gangline-admission")
    assert leader() not in (None, first)


def _play_demo(release):
    kubectl = release.kubectl
    card = {k: v for k, v in one_card_node()["status"]["capacity"].items() if "nvidia" in k}
    patch = json.dumps({"status": {"capacity": card}})
    kubectl.run("patch", "node", "node-1", "--subresource=status", "-p", patch)
    jobs = of_kind([each for each in DEMO if "spec" in each], "Job")
    for name, body in jobs.items():
        [main] = body["spec"]["template"]["spec"]["containers"]
        script = "trap exit TERM; sleep 600 & wait" if name == "one-card" else "sleep 3"
        main |= {"image": BUSYBOX, "command": ["sh", "-c", script]}
    jobs["one-card"]["metadata"]["annotations"][keys.READY_TIMEOUT] = "8s"

    kubectl.create([jobs["first"], jobs["second"]])
    kubectl.run("wait", "--for=condition=Complete", "job/first", "job/second", "--timeout=3m")
    assert "Quota" in release.cli("history", "second")
    kubectl.create(jobs["one-card"])
    eventually(lambda: TIMED_OUT in kubectl.run("events", "--for=job/one-card"), 180)
    assert TIMED_OUT in release.cli("history", "one-card")
    kubectl.run("delete", "job", "one-card")


def _page(cluster, path):
    port = free_port()
    forward = ["port-forward", SYSTEM, "deployment/gangline", f"{port}:8472"]
    command = [cluster.kubectl, f"--kubeconfig={cluster.kubeconfig}", *forward]
    with Process(command, cluster.folder / f"logs/port-forward-{port}.log") as process:
        process.wait_until(lambda: "Forwarding from" in process.log_file.read_text())
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
            return response.read().decode()


def _delete_under_load(release, pod, deployment):
    """One gang runs throughout, and the others take turns with the quota that it leaves."""
    kubectl = release.kubectl
    kubectl.create(job("steady", "training", gpus=2))
    eventually(lambda: pod_phases(kubectl, "steady") == ["Running"] * 2, 180)
    steady = [each["metadata"]["uid"] for each in pods_of(kubectl, "steady")]
    load = [job(f"load-{n}", "training", script="true", gpus=2) for n in range(9)]
    kubectl.create(load)
    eventually(lambda: pods_of(kubectl, "load-0"))
    assert _delete(kubectl, pod) == {0}

    names = [f"job/{each['metadata']['name']}" for each in load]
    kubectl.run("wait", "--for=condition=Complete", *names, "--timeout=5m")
    assert [each["metadata"]["uid"] for each in pods_of(kubectl, "steady")] == steady
    kubectl.run("rollout", "status", "deployment", deployment, SYSTEM, "--timeout=3m")
    kubectl.run("exec", f"deployment/{deployment}", SYSTEM, "--", "gangline", "replay", "--verify")
    containers = [each for pod in release.pods() for each in pod["status"]["containerStatuses"]]
    assert {each["restartCount"] for each in containers} == {0}


def _delete(kubectl, pod):
    """Return its containers' exit codes, which a finalizer keeps in sight."""
    patch = ("patch", "pod", pod, SYSTEM, "--type=merge", "-p")
    kubectl.run(*patch, json.dumps({"metadata": {"finalizers": ["example.com/test"]}}))
    kubectl.run("delete", "pod", pod, SYSTEM, "--wait=false")
    ended = eventually(
        lambda: has_finished(now := kubectl.get("pod", pod, SYSTEM_NAMESPACE)) and now, 120
    )
    kubectl.run(*patch, json.dumps({"metadata": {"finalizers": None}}))
    return {
        each["state"]["terminated"]["exitCode"] for each in ended["status"]["containerStatuses"]
    }


def _broker():
    settings = {
        "NODE_ID": "1",
        "PROCESS_ROLES": "broker,controller",
        "CONTROLLER_QUORUM_VOTERS": "1@127.0.0.1:9093",
        "CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "LISTENERS": "PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093",
        "ADVERTISED_LISTENERS": "PLAINTEXT://kafka.kube-system:9092",
        "OFFSETS_TOPIC_NUM_PARTITIONS": "1",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    }
    env = [{"name": f"KAFKA_{name}", "value": value} for name, value in settings.items()]
    labels = {"app": "kafka"}
    metadata = {"name": "kafka", "namespace": "kube-system", "labels": labels}
    container = {"name": "kafka", "image": KAFKA, "env": env}
    specs = {
        "Pod": {"containers": [container], "enableServiceLinks": False},
        "Service": {"selector": labels, "ports": [{"port": 9092}]},
    }
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, spec in specs.items()
    ]
