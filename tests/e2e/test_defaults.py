"""With the installed defaults, one team's broken work neither stops nor hurts another's."""

import json

import pytest

from gangline_ledger.deadlines import deadlines
from gangline_ledger.gang import Phase
from gangline_schemas import keys
from gangline_stack.nodes import node_manifest
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, pod_phases
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("defaults")) as gangline,
    ):
        gangline.install().start("run")
        gangline.kubectl.create(build.manifest("WorkloadPriorityClass", "p5", value=5))
        yield gangline
        gangline.verify()


def queue(name, flavor, quotas, **fields):
    return [
        build.cluster_queue(name, flavors={flavor: quotas}, **fields),
        build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def nodes(gangline, flavor, count, **spec):
    gangline.kubectl.create(
        [
            build.flavor(flavor, nodeLabels={"tier": flavor}, **spec),
            *(node_manifest(f"{flavor}-{n}", labels={"tier": flavor}) for n in range(count)),
        ]
    )


def urgent(manifest):
    manifest["metadata"]["labels"][keys.PRIORITY_CLASS] = "p5"
    return manifest


def deployment(name, queue, marks=None, **behaviour):
    template = job(name, queue, gpus=1, **behaviour)["spec"]["template"]
    template["metadata"]["labels"] = {"app": name}
    template["metadata"]["annotations"] |= marks or {}
    template["spec"]["restartPolicy"] = "Always"
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": {keys.QUEUE: queue}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def replicas(gangline, name):
    return [g for g in gangline.ledger().gangs.values() if g.ref.name.startswith(f"{name}-")]


def test_only_a_gang_that_could_be_half_placed_is_held_and_nobody_is_evicted_for_it(gangline):
    nodes(gangline, "shared", 3)
    create = gangline.kubectl.create
    create(queue("a", "shared", {"gpus": 100}))
    create(queue("b", "shared", {"gpus": 16}, within="LowerPriority"))
    create(job("hung", "a", 2, gpus=1, ready_after="never"))
    eventually(lambda: len(gangline.kubectl.list("pods", labels="job-name=hung")) == 2)
    create(job("low", "b", 2, gpus=1))
    gangline.wait_for("GangReady", "low")
    gangline.kubectl.run("delete", "job", "hung")

    create(job("half", "a", 4, gpus=8))
    eventually(lambda: set(pod_phases(gangline.kubectl, "half")) == {"Pending", "Running"})
    create(urgent(job("high", "b", 2, gpus=8)))
    assert gangline.wait_for("GangDeferred", "high").fact.reason.type == "OthersNotReady"
    high, half = gangline.json("why", "high")["gang"], gangline.gang("half")
    assert high["reason"]["type"] == "OthersNotReady"
    assert high["estimate"]["startMs"] == half.clock_ms + 300_000
    assert not gangline.facts("StopOrdered", "low")

    gangline.kubectl.run("delete", "job", "half")
    gangline.wait_for("GangReady", "high")


def test_a_broken_deployment_backs_off_until_it_is_mended_and_a_serving_pod_is_kept(gangline):
    nodes(gangline, "serving", 1)
    gangline.kubectl.create(queue("web", "serving", {"gpus": 8}))
    gangline.kubectl.apply(deployment("flaky", "web", unready_after="3s"))
    broken = deployment("broken", "web", {keys.READY_TIMEOUT: "2s"}, ready_after="never")
    gangline.kubectl.apply(broken)
    [waiting] = eventually(
        lambda: [g for g in replicas(gangline, "broken") if g.requeue_at_ms and not g.attempt]
    )
    assert (waiting.failures, waiting.reason.type) == (1, "Backoff")
    assert waiting.requeue_at_ms - waiting.waiting_since_ms > 50_000
    gangline.kubectl.apply(deployment("broken", "web"))
    eventually(lambda: [g.phase for g in replicas(gangline, "broken")] == [Phase.RUNNING], 45)

    [flaky] = eventually(
        lambda: [g for g in replicas(gangline, "flaky") if g.phase is Phase.RECOVERING]
    )
    assert deadlines(flaky, gangline.ledger().policies) == {}


def test_a_pool_leaves_the_queues_priorities_in_force(gangline):
    gangline.kubectl.create(build.pool("pool", 1, all=[1, ["workload-type", 10]]))
    gangline.kubectl.create(queue("pooled", "pool", {"gpus": 100}, within="LowerPriority"))
    gangline.kubectl.create(job("first", "pooled", gpus=8))
    gangline.wait_for("GangReady", "first")
    gangline.kubectl.create(urgent(job("second", "pooled", gpus=8)))
    gangline.wait_for("GangReady", "second")
    assert gangline.wait_for("GangStopped", "first").fact.cause.by.basis == "InClusterQueue"


def test_a_required_rack_is_in_one_block(gangline):
    def node(name, block):
        return node_manifest(name, labels={"tier": "racked", "block": block, "rack": "r1"})

    levels = [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]
    gangline.kubectl.create(build.manifest("Topology", "dc", spec={"levels": levels}))
    nodes(gangline, "racked", 0, topologyName="dc")
    gangline.kubectl.create([node("b1", "b1"), node("b2", "b2")])
    gangline.kubectl.create(queue("racks", "racked", {"gpus": 100}))
    manifest = job("ring", "racks", 2, gpus=8)
    manifest["spec"]["template"]["metadata"]["annotations"][keys.REQUIRED_TOPOLOGY] = "rack"
    gangline.kubectl.create(manifest)
    eventually(lambda: (g := gangline.gang("ring")) and g.reason and g.reason.type == "Nodes")
    gangline.kubectl.create(node("b2-more", "b2"))
    gangline.wait_for("GangReady", "ring")
    pods = gangline.kubectl.list("pods", labels="job-name=ring")
    assert {pod["spec"]["nodeName"] for pod in pods} == {"b2", "b2-more"}


def test_a_pod_that_is_resized_in_place_is_charged_its_new_size(gangline):
    nodes(gangline, "cpus", 1)
    gangline.kubectl.create([*queue("cpus", "cpus", {"cpu": 4}), job("grows", "cpus", cpu=1)])
    gangline.wait_for("GangReady", "grows")
    [pod] = gangline.kubectl.list("pods", labels="job-name=grows")
    resources = {"requests": {"cpu": "3"}, "limits": {"cpu": "3"}}
    patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": resources}]}})
    gangline.kubectl.run(
        "patch", "pod", pod["metadata"]["name"], "--subresource=resize", "-p", patch
    )
    [charge] = gangline.wait_for("GangReshaped", "grows").fact.billing.charges
    assert (charge.resource, charge.amount) == ("cpu", 2000)
