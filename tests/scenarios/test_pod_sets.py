"""Gangs of several pod sets, which a transcript cannot submit."""

from gangline_kube.resources import PODS
from gangline_schemas import facts
from gangline_sim.world import World
from tests.faults.plan import pod_group
from tests.support import scenario_manifests as build
from tests.support.scenario import Story
from tests.support.scenario_async import simulated


@simulated
async def test_a_master_leaves_its_workers_the_only_flavor_that_holds_them():
    async with World(views=False) as world:
        await Story(world).queue("a", flavors={"large": {"gpus": 8}, "small": {"gpus": 1}})
        pods = pod_group(build.job("g", "a", pods=3, gpus=4))
        pods[0] = pod_group(build.job("g", "a", pods=3, gpus=1))[0]
        for pod in pods:
            await world.cluster.create(PODS, pod)
        await world.advance(1000)
        [grant] = (fact.grant for _, fact in world.facts if isinstance(fact, facts.GangAdmitted))
        assert sorted((p.count, *p.flavors.values()) for p in grant.slices) == [
            (1, "small"),
            (2, "large"),
        ]
