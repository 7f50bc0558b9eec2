"""A start may skip its read only when the watch has just shown the Job."""

from gangline_kube.recent import Recent
from gangline_kube.resources import JOBS
from gangline_sim import loop
from gangline_sim.world import World
from tests.support.scenario_manifests import job


def test_a_watched_job_is_given_once_and_then_read_from_the_server():
    async def story():
        world = World(job_controller=False)
        recent = Recent(world.cluster)
        changes = recent.watch(JOBS, world.store.version)
        await world.apply([job("train", "team")])
        await anext(changes)
        await world.cluster.patch(JOBS, "default", "train", {"spec": {"parallelism": 9}})
        return [(await recent.get(JOBS, "default", "train"))["spec"]["parallelism"] for _ in "ab"]

    assert loop.run(story()) == [1, 9]
