import json
import re

from gangline_schemas import keys
from gangline_stack.nodes import node_manifest
from tests.commands.logs import job, minute, node, queue, recorded, submit
from tests.support.policy_objects import pool
from tests.support.scenario_manifests import GPU, flavor
from tests.support.scenario_manifests import pool as pool_with_nodes


def test_nodes_shows_who_holds_each_gpu_and_ends_with_the_largest_pod(busy):
    answer = busy.json("nodes", "--at", minute(5))
    rows = answer["nodes"]["items"]
    holders = sorted(h["name"] for row in rows for h in row["holders"]["items"])
    assert holders == ["default/asr", "default/asr", "default/tts"]
    assert (answer["free"][GPU], rows[0]["product"]) == (8, "NVIDIA-H100")
    assert [row["name"] for row in rows if "device plugin" in row.get("problem", "")] == [
        "no-plugin"
    ]
    assert "fits: 8 gpu, 96 cpu" in busy.text("nodes", "--at", minute(5)).splitlines()[-1]
    assert "none that asks for a GPU" in busy.text("nodes", "--at", minute(12)).splitlines()[-1]


def test_a_shared_card_counts_once_towards_the_largest_pod(cli, tmp_path):
    card = {"id": "GPU-a", "count": 10, "devmem": 24576, "devcore": 100, "health": True}
    register = {"hami.io/node-nvidia-register": json.dumps([card | {"type": "NVIDIA-A10"}])}

    async def story(world):
        await submit(world, node_manifest("shared", gpus=10, annotations=register))

    text = cli.text("nodes", "--log", recorded(story, tmp_path / "log.db"))
    assert "NVIDIA-A10" in text
    assert "0/24576" in text
    assert "fits: 1 gpu," in text


def test_the_largest_pod_gets_the_memory_and_cores_of_one_card(cli, tmp_path):
    card = {"count": 10, "devmem": 16384, "devcore": 100, "health": True, "type": "NVIDIA-A10"}
    register = {"hami.io/node-nvidia-register": json.dumps([card | {"id": n} for n in "ab"])}
    shared = node_manifest("shared", gpus=20, annotations=register)
    shared["status"]["allocatable"] |= {"nvidia.com/gpumem": "32768", "nvidia.com/gpucores": "200"}

    async def story(world):
        await submit(world, shared)

    room = cli.json("nodes", "--log", recorded(story, tmp_path / "log.db"))["largest"][0]["free"]
    assert [room[f"nvidia.com/{name}"] for name in ("gpu", "gpumem", "gpucores")] == [2, 16384, 100]


async def pool_story(world):
    rules = [{"selector": "workload-type=job", "priority": 50}]
    workspaces = [{"selector": "workload-type=workspace", "priority": 100}]
    partitions = (
        {"name": "prod", "size": 2, "rules": rules},
        {"name": "dev", "size": 1, "rules": workspaces},
    )
    await world.apply([node(f"m-{n}", {"pool": "yes"}, gpus=8) for n in (1, 2, 3)])
    await world.apply([flavor("gpu8", nodeLabels={"pool": "yes"}), pool(*partitions)])
    await world.apply(queue("q", flavors={"gpu8": {"gpus": 100}}))
    await submit(world, job("train", "q", 2, gpus=8), job("next", "q", gpus=8))
    labels = {keys.WORKLOAD_TYPE: "workspace"}
    await submit(
        world,
        job(
            "desk",
            "q",
            gpus=8,
            labels=labels,
            pod={"schedulingGates": [{"name": "example.com/never"}]},
        ),
        then_minutes=6,
    )


def test_pool_describe_lists_machines_requests_and_launch_failures(cli, tmp_path):
    args = "pool", "describe", "reserved", "--log", recorded(pool_story, tmp_path / "log.db")
    answer = cli.json(*args, "--at", minute(6.5))
    by_option = cli.json(*args[:2], "--name", *args[2:], "--at", minute(6.5))
    assert by_option["machines"] == answer["machines"]
    machines = [(m["state"], m.get("partition"), m.get("score")) for m in answer["machines"]]
    assert sorted(machines) == [("Allocated", "prod", 50)] * 2 + [("Idle", None, None)]
    scores = {request["gang"]["ref"]["name"]: request["scores"] for request in answer["requests"]}
    assert scores == {"next": {"prod": 50}, "desk": {"dev": 100}}
    assert [failure["gang"]["name"] for failure in answer["recent_launch_failures"]] == ["desk"]
    assert "needs 1 machine, 0 open to it" in cli.text(*args, "--at", minute(6.5))


def test_why_says_which_pods_are_bound_and_not_ready(cli, tmp_path):
    async def story(world):
        await world.apply([node("n", gpus=8), flavor("default"), *queue("q", gpus=8)])
        await submit(world, job("slow", "q", gpus=1, **{"ready-after": "never"}))

    args = "why", "slow", "--log", recorded(story, tmp_path / "log.db"), "--at", minute(1)
    [pod] = cli.json(*args)["pods"]["items"]
    assert (pod["state"], pod["ready"]) == ("Bound", False)
    assert pod["cause"].startswith("NotReady") and pod["cause"] in cli.text(*args)


def test_a_machine_with_another_queues_pod_is_occupied_and_names_it(cli, tmp_path):
    async def story(world):
        await world.apply(pool_with_nodes("own", 3, all=[3, ["", 1]]))
        await world.apply([*queue("q", flavors={"own": {"gpus": 24}})])
        await world.apply([node("plain"), flavor("default"), *queue("other", cpu=8)])
        await submit(world, job("train", "q", gpus=8, node="own-1"))
        places = {"beside": "own-1", "squat": "own-2", "fair": "plain"}
        await submit(world, *(job(name, "other", cpu=1, node=at) for name, at in places.items()))

    def summary(rows):
        return [(row["state"], [ref["name"] for ref in row["occupants"]]) for row in rows]

    log = "--log", recorded(story, tmp_path / "log.db")
    machines = summary(cli.json("pool", "describe", "own", *log)["machines"])
    assert machines == [("Allocated", ["beside"]), ("Occupied", ["squat"]), ("Idle", [])]
    nodes = summary(cli.json("nodes", *log)["nodes"]["items"])
    assert nodes == [("Ready", ["beside"]), ("Occupied", ["squat"]), ("Ready", []), ("Ready", [])]
    for command in (["pool", "describe", "own"], ["nodes"]):
        assert re.search(r"own-2 .*Occupied .*default/squat", cli.text(*command, *log))


def test_a_machine_that_is_promised_to_a_preemptor_is_not_occupied_by_it(cli, tmp_path):
    async def story(world):
        rules = ["workload-type=service", 9], ["", 1]
        await world.apply(pool_with_nodes("own", 2, all=[2, *rules]))
        await world.apply(queue("q", flavors={"own": {"gpus": 32}}))
        await submit(world, job("low", "q", gpus=8, **{"terminate-after": "10m"}))
        await submit(world, job("high", "q", 2, gpus=8, type="service"))

    answer = cli.json("pool", "describe", "own", "--log", recorded(story, tmp_path / "log.db"))
    assert answer["requests"][0]["gang"]["reason"]["type"] == "VictimsStopping"
    machines = sorted((row["state"], row["occupants"]) for row in answer["machines"])
    assert machines == [("Draining", []), ("Idle", [])]
