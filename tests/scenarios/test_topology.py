"""Topology for gangs that a transcript cannot submit, and what their Workloads show."""

from itertools import combinations
from random import Random

import pytest

from gangline_kube.resources import PODS, WORKLOADS
from gangline_schemas import facts, keys
from gangline_sim.world import World
from tests.faults.plan import pod_group
from tests.support import scenario_manifests as build
from tests.support.scenario import Story
from tests.support.scenario_async import simulated

HOST = "kubernetes.io/hostname"


async def submit_group(world, leader, workers, count):
    """A leader, whose index is 0, and its workers."""
    shared = {"pods": count + 1, "required": "rack", "marks": {keys.POD_SET_GROUP: "replica"}}
    pods = pod_group(build.job("g", "a", **shared, **workers))
    pods[0] = pod_group(build.job("g", "a", **shared, **leader))[0]
    for index, pod in enumerate(pods):
        labels = pod["metadata"]["labels"] | {keys.POD_INDEX: str(index)}
        await world.cluster.create(PODS, pod | {"metadata": pod["metadata"] | {"labels": labels}})
    await world.advance(1000)


def nodes_by_index(world):
    pods = [pod for pod in world.store.all(PODS) if keys.POD_INDEX in pod["metadata"]["labels"]]
    pods.sort(key=lambda pod: int(pod["metadata"]["labels"][keys.POD_INDEX]))
    return [pod["spec"].get("nodeName") for pod in pods]


def assignment(world):
    [workload] = world.store.all(WORKLOADS)
    return workload["status"]["admission"]["podSetAssignments"][0].get("topologyAssignment")


@simulated
async def test_a_leader_and_its_workers_take_a_rack_that_holds_them_both():
    async with World(views=False) as world:
        story = Story(world)
        await story.racks(b1={"a": 2, "b": 1, "c": 3})
        await story.queue("a", gpus=99)
        await submit_group(world, {"gpus": 1}, {"gpus": 8}, 2)
        assert nodes_by_index(world) == ["c3", "c1", "c2"]


@simulated
async def test_a_leader_that_asks_for_no_gpu_still_has_its_workers_flavor():
    async with World(views=False) as world:
        story = Story(world)
        await story.racks(b1={"a": 1, "b": 2})
        await story.queue("a", gpus=99)
        await submit_group(world, {}, {"gpus": 8}, 2)
        assert nodes_by_index(world) == ["b1", "b1", "b2"]


@simulated
async def test_a_group_passes_over_a_flavor_whose_quota_holds_only_its_workers():
    async with World(views=False) as world:
        story = Story(world)
        await story.racks(b1={"a": 3})
        await story.flavor("small", fixed=True)
        await story.queue("a", flavors={"small": {"gpus": 16}, "default": {"gpus": 17}})
        await submit_group(world, {"gpus": 1}, {"gpus": 8}, 2)
        [grant] = (fact.grant for _, fact in world.facts if isinstance(fact, facts.GangAdmitted))
        assert [piece.flavors[build.GPU] for piece in grant.slices] == ["default", "default"]


@simulated
async def test_a_workload_lists_its_hosts_and_follows_a_move_but_not_a_finish():
    async with World() as world:
        story = Story(world)
        await story.racks(b1={"gpu-": 4})
        await story.queue("a", gpus=99)
        await story.submit("a", pods=5, gpus=4, required="rack", indexed=True)

        def shows(*roots):
            values = [{"individual": {"prefix": "gpu-", "roots": list(roots)}}]
            return {"domainCount": 3, "valuesPerLevel": values}

        await world.advance(5000)
        first = shows("1", "2", "3") | {"podCounts": {"individual": [2, 2, 1]}}
        assert assignment(world) == {"levels": [HOST], "slices": [first]}
        await story.lose("gpu-3")
        await world.advance(60_000)
        moved = first | shows("1", "2", "4")
        assert assignment(world)["slices"] == [moved]
        await story.finish("a")
        await world.advance(5000)
        assert assignment(world)["slices"] == [moved]


@simulated
async def test_a_workload_lists_whole_paths_where_hosts_are_no_level():
    async with World() as world:
        story = Story(world)
        await story.racks(b1={"r1x": 2, "r2x": 2})
        levels = [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]
        await story.apply("Topology/dc", spec={"levels": levels})
        await story.queue("a", gpus=99)
        await story.submit("a", pods=4, gpus=8)
        await world.advance(5000)
        racks = {"individual": {"prefix": "r", "suffix": "x", "roots": ["1", "2"]}}
        piece = {"domainCount": 2, "valuesPerLevel": [{"universal": "b1"}, racks]}
        expected = {
            "levels": ["block", "rack"],
            "slices": [piece | {"podCounts": {"universal": 2}}],
        }
        assert assignment(world) == expected


def fewest_victims(racks, holders, wanted):
    def frees_a_rack(gone):
        busy = {node for name, nodes in holders.items() if name not in gone for node in nodes}
        return any(len(set(nodes) - busy) >= wanted for nodes in racks)

    sizes = range(len(holders) + 1)
    return next(n for n in sizes if any(map(frees_a_rack, combinations(holders, n))))


@pytest.mark.parametrize("seed", range(12))
@simulated
async def test_a_rack_is_freed_with_as_few_victims_as_a_search_finds(seed):
    rng = Random(seed)
    async with World(views=False) as world:
        story = Story(world)
        await story.racks(b1=dict.fromkeys("abc", 3))
        await story.queue("a", gpus=999, within="LowerPriority")
        for n in range(14):
            await story.submit(f"j{n}", pods=rng.choice([1, 1, 2]), gpus=rng.choice([2, 4, 8]))
            await world.advance(10)
        holders = {
            fact.ref.name: [node for piece in fact.grant.slices for node in piece.placement.nodes]
            for _, fact in world.facts
            if isinstance(fact, facts.GangAdmitted)
        }
        wanted = rng.randint(2, 3)
        await story.submit("urgent", pods=wanted, gpus=8, required="rack", priority=9)
        await world.advance(1000)
        stopped = [fact for _, fact in world.facts if isinstance(fact, facts.StopOrdered)]
        racks = [[f"{rack}{n}" for n in (1, 2, 3)] for rack in "abc"]
        assert len(stopped) == fewest_victims(racks, holders, wanted)
        await story.expect("urgent", admissions=1)
