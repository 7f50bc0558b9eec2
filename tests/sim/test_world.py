import pytest

from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import scenario_manifests as build
from tests.support.scenario_async import simulated


@simulated
async def test_a_job_is_held_only_if_it_has_a_queue_or_its_namespace_has_a_default_one():
    async with World() as world:
        stray = build.job("stray", "", labels={"kueue.x-k8s.io/queue-name": None})
        await world.apply([build.job("queued", "q"), stray])
        await world.apply([build.manifest("LocalQueue", "default", spec={"clusterQueue": "q"})])
        await world.apply([stray | {"metadata": {"name": "defaulted"}}])
        names = ("queued", "stray", "defaulted")
        assert [world.job(name)["spec"]["suspend"] for name in names] == [True, False, True]


def test_a_crash_in_a_service_fails_the_run():
    class Broken(World):
        def handles(self, service, replica):
            handles = super().handles(service, replica)
            return handles._replace(log=None) if service == "evictor" else handles

    async def main():
        async with Broken() as world:
            await world.advance(60_000)

    with pytest.raises((AttributeError, ExceptionGroup)):
        run(main())
