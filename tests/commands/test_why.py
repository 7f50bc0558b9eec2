"""What `why` says of a gang whose pods or nodes have gone, or whose policy is missing or bad."""

from gangline_kube.resources import BUDGETS, NODES
from tests.commands.logs import job, manifest, minute, node, queue, recorded, submit
from tests.support.devices import claiming, request, template
from tests.support.scenario_manifests import flavor


def test_a_gang_that_has_shrunk_has_a_deadline_only_while_its_pods_terminate(cli, tmp_path):
    async def story(world):
        await world.apply([flavor("default"), node("n", gpus=8)])
        await world.apply([manifest("WorkloadPriorityClass", "p1", value=1)])
        await world.apply(queue("q", gpus=4, within="LowerPriority"))
        slow = {"terminate-after": "20s"}
        await submit(world, job("sweep", "q", 4, gpus=1, elastic=True, least=2, **slow))
        await submit(world, job("urgent", "q", priority=1, gpus=2), then_minutes=5)

    log = "--log", recorded(story, tmp_path / "log.db")
    assert "count as stuck" in cli.text("why", "sweep", "--at", minute(1.2), *log)
    after = cli.text("why", "sweep", "--at", minute(1.5), *log)
    assert "holds 2 pods" in after
    assert "count as stuck" not in after


def test_a_lost_node_is_named_with_the_level_where_its_pods_need_room(cli, tmp_path):
    async def story(world):
        racks = {"a1": "a", "a2": "a", "b1": "b"}
        await world.apply([node(name, {"rack": rack}, gpus=8) for name, rack in racks.items()])
        await world.apply([flavor("default", fixed=True), *queue("q", gpus=99)])
        marks = {"kueue.x-k8s.io/podset-required-topology": "rack"}
        await submit(world, job("train", "q", 2, gpus=8, marks=marks))
        await world.cluster.delete(NODES, "", "a1")
        await submit(world, then_minutes=1.5)
        await submit(world, node("a3", {"rack": "a"}, gpus=8))

    log = "--log", recorded(story, tmp_path / "log.db")
    waiting = cli.json("why", "train", "--at", minute(2.4), *log)["gang"]["message"]
    assert waiting.endswith(
        "it has lost 1 node (a1), and the new pods stay gated until a node in its rack has room"
    )
    assert cli.json("why", "train", "--at", minute(3), *log)["gang"]["state"] == "Running"
    assert "1 of 2 pods: NodeDeleted (a1" in cli.text("history", "train", *log)


def test_a_workload_of_its_own_is_told_the_field_that_names_its_queue(cli, tmp_path):
    async def story(world):
        lost = job("lost", "typo", gpus=1)
        pod_set = {"name": "main", "count": 1, "template": lost["spec"]["template"]}
        spec = {"queueName": "typo", "podSets": [pod_set]}
        await submit(world, lost, manifest("Workload", "own", spec=spec))

    log = "--log", recorded(story, tmp_path / "log.db")
    assert "set spec.queueName" in cli.json("why", "workload/own", *log)["gang"]["message"]
    assert "set the label" in cli.json("why", "lost", *log)["gang"]["message"]


def test_a_refusal_names_its_object_once(cli, tmp_path):
    async def story(world):
        await world.apply([flavor("default"), *queue("q", gpus=8)])
        spec = {"project": "vision", "period": "Month", "cost": "-3"}
        await world.cluster.create(BUDGETS, manifest("Budget", "thrift", spec=spec))
        vast = template("vast", *[request(where="true" + " " * 10_000)] * 32)
        await submit(world, vast, claiming(job("train", "q"), "vast"))

    log = "--log", recorded(story, tmp_path / "log.db")
    assert "! Budget thrift was refused: spec.cost: " in cli.text("status", *log)
    message = cli.json("why", "train", *log)["gang"]["message"]
    assert message.startswith("ResourceClaimTemplate vast was refused: it takes")
