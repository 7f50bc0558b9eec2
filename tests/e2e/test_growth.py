"""Elastic gangs under the real hold, Job controller and scheduler."""

import json
from pathlib import Path

import pytest

from gangline_schemas import keys
from gangline_stack.nodes import default_nodes
from gangline_workloads.kinds import KINDS
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.kinds import examples, minimal_crd
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

EXAMPLE = Path(__file__).parents[2] / "examples/elastic.yaml"


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("growth")) as gangline,
    ):
        plane.add_nodes(default_nodes())
        gangline.kubectl.apply([minimal_crd(KINDS[k].resource) for k in ("RayJob", "RayCluster")])
        gangline.install().start("run")
        gangline.kubectl.apply(queue("team", gpus=10, within="LowerPriority"))
        gangline.kubectl.apply(queue("ray", gpus=5, cpu=8, memory="8Gi"))
        gangline.kubectl.create(build.manifest("WorkloadPriorityClass", "p5", value=5))
        yield gangline
        gangline.verify()


def patch(gangline, kind, name, body, *options):
    gangline.kubectl.run("patch", kind, name, "--type=merge", "-p", json.dumps(body), *options)


def expect_pods(gangline, running, gated):
    """Returns the running pods' uids by their index."""

    def settled():
        pods = gangline.kubectl.list("pods", labels="job-name=sweep")
        up = [pod["metadata"] for pod in pods if pod["status"]["phase"] == "Running"]
        waiting = sum("schedulingGates" in pod["spec"] for pod in pods)
        index = "batch.kubernetes.io/job-completion-index"
        whole = (len(up), waiting, len(pods)) == (running, gated, running + gated)
        return whole and {int(meta["labels"][index]): meta["uid"] for meta in up}

    with gangline.explaining():
        return eventually(settled)


def test_a_job_grows_shrinks_for_a_preemptor_and_grows_back_without_a_restart(gangline):
    gangline.kubectl.run("apply", "-f", str(EXAMPLE))
    first = expect_pods(gangline, 8, 0)

    patch(gangline, "job", "sweep", {"spec": {"parallelism": 12}})
    assert first.items() <= expect_pods(gangline, 10, 2).items()
    why = gangline.json("why", "sweep")["gang"]
    assert why["state"] == "Running"
    assert "waits for 2 more pods" in why["message"]

    urgent = job("urgent", "team", 1, gpus=6)
    urgent["metadata"]["labels"][keys.PRIORITY_CLASS] = "p5"
    gangline.kubectl.create(urgent)
    gangline.wait_for("GangReady", "urgent")
    assert expect_pods(gangline, 4, 8) == {index: first[index] for index in range(4)}

    gangline.kubectl.run("delete", "job", "urgent")
    regrown = expect_pods(gangline, 10, 2)
    patch(gangline, "job", "sweep", {"spec": {"parallelism": 3}})
    assert expect_pods(gangline, 3, 0).items() <= regrown.items()
    eventually(lambda: sum(piece.count for piece in gangline.gang("sweep").slices) == 3)
    [sweep] = gangline.kubectl.list("jobs")
    assert not sweep["status"].get("failed")
    assert gangline.gang("sweep").attempt == 1
    assert not gangline.facts("GangUnready", "sweep")


def test_a_ray_job_is_of_the_size_that_its_autoscaler_gives_its_cluster(gangline):
    [manifest] = examples("RayJob")
    manifest["metadata"] |= {"labels": {keys.QUEUE: "ray"}, "annotations": {keys.ELASTIC: "true"}}
    spec = manifest["spec"]["rayClusterSpec"]
    spec["enableInTreeAutoscaling"] = True
    spec["workerGroupSpecs"][0]["maxReplicas"] = 50
    gangline.kubectl.create(manifest)
    gangline.wait_for("GangStarted", "tune")

    # As KubeRay does.
    [started] = gangline.kubectl.list("rayjobs")
    owner = {key: started["metadata"][key] for key in ("name", "uid")}
    owner |= {"apiVersion": "ray.io/v1", "kind": "RayJob", "controller": True}
    metadata = {"name": "tune-1", "labels": {keys.QUEUE: "ray"}, "ownerReferences": [owner]}
    spec = started["spec"]["rayClusterSpec"]
    gangline.kubectl.create(
        {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}
    )
    running = {"status": {"jobDeploymentStatus": "Running"}}
    patch(gangline, "rayjob", "tune", running, "--subresource=status")

    def scale_and_expect(replicas, held):
        groups = [spec["workerGroupSpecs"][0] | {"replicas": replicas}]
        patch(gangline, "raycluster", "tune-1", {"spec": {"workerGroupSpecs": groups}})
        expected = {"head": 1, "workers": held, "submitter": 1}
        eventually(lambda: {p.pod_set: p.count for p in gangline.gang("tune").slices} == expected)

    scale_and_expect(20, held=5)
    scale_and_expect(3, held=3)
    assert gangline.gang("tune").attempt == 1
