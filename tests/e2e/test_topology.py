"""Ranks, slices, failed nodes and preemption on a Topology, with the real scheduler."""

import pytest

from gangline_schemas import keys
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job
from tests.support.waiting import eventually

pytestmark = [pytest.mark.real, pytest.mark.soak]

INDEX = "batch.kubernetes.io/job-completion-index"


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("topology")) as gangline,
    ):
        gangline.install().start("run")
        gangline.kubectl.create(
            [
                *build.racks(b1={"a": 3, "b": 3}, b2={"c": 1}),
                build.cluster_queue("dc", gpus=999, within="LowerPriority"),
                build.manifest("LocalQueue", "dc", spec={"clusterQueue": "dc"}),
                build.manifest("WorkloadPriorityClass", "p9", value=9),
            ]
        )
        yield gangline
        gangline.verify()


def running(gangline, name):
    """Each running pod's node, by rank."""
    pods = gangline.kubectl.list("pods", labels=f"job-name={name}")
    pods = [pod for pod in pods if pod["status"]["phase"] == "Running"]
    pods.sort(key=lambda pod: int(pod["metadata"]["labels"][INDEX]))
    return [pod["spec"]["nodeName"] for pod in pods]


def hosts_on_workload(gangline, name):
    uid = gangline.gang(name).uid
    for workload in gangline.kubectl.list("workloads", labels=f"{keys.JOB_UID}={uid}"):
        for each in workload.get("status", {}).get("admission", {}).get("podSetAssignments", ()):
            return each["topologyAssignment"]["slices"][0]["valuesPerLevel"][0]["individual"]
    return None


def test_slices_keep_their_racks_through_two_failures_and_then_make_way(gangline):
    sliced = {"gpus": 8, "indexed": True, "slices": "rack", "size": 2}
    gangline.kubectl.create(job("train", "dc", 4, **sliced))
    gangline.wait_for("GangReady", "train")
    assert running(gangline, "train") == ["a1", "a2", "b1", "b2"]
    gangline.kubectl.create(job("more", "dc", 2, **sliced))
    eventually(lambda: "room for 0 of its 1" in gangline.cli("why", "more", check=False).stdout)
    gangline.kubectl.run("delete", "job", "more")

    gangline.kubectl.run("delete", "node", "a1", "b2")
    # The pod collector would wait a minute before it did this.
    for node in ("a1", "b2"):
        gangline.kubectl.run("delete", "pod", "--force", f"--field-selector=spec.nodeName={node}")
    eventually(lambda: running(gangline, "train") == ["a3", "a2", "b1", "b3"])
    eventually(lambda: hosts_on_workload(gangline, "train") == {"roots": ["a2", "a3", "b1", "b3"]})
    assert not gangline.facts("StopOrdered", "train")

    gangline.kubectl.create(job("small", "dc", gpus=8))
    gangline.wait_for("GangReady", "small")
    gangline.kubectl.create(job("urgent", "dc", 2, priority=9, **sliced))
    gangline.wait_for("GangReady", "urgent")
    assert running(gangline, "urgent") == ["a2", "a3"]
    assert not gangline.facts("StopOrdered", "small")


def test_replicas_that_are_made_one_by_one_take_their_nodes_by_ordinal(gangline):
    kubectl = gangline.kubectl
    kubectl.run("delete", "jobs", "--all")
    eventually(lambda: not gangline.ledger().gangs)
    kubectl.apply(build.racks(b3={"d": 4}))
    template = job("shards", "dc", gpus=8)["spec"]["template"]
    asked = {keys.REQUIRED_TOPOLOGY: "rack"}
    template["metadata"] = {"labels": {"app": "shards"}, "annotations": asked}
    template["spec"]["restartPolicy"] = "Always"
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "shards"}}, "template": template}
    metadata = {"name": "shards", "labels": {keys.QUEUE: "dc"}}
    kubectl.create(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}
    )
    gangline.wait_for("GangReady", "shards")
    pinned = [pin.node for _, fact in gangline.facts("PodsPinned", "shards") for pin in fact.pins]
    bound = [pod["spec"]["nodeName"] for pod in kubectl.list("pods", labels="app=shards")]
    assert pinned == bound == ["d1", "d2", "d3", "d4"]
