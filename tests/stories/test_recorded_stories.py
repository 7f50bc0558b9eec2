"""Gangline decides as Kueue did, at every step of every recorded story."""

import pytest

from gangline_admission.replay import verify
from gangline_ledger.wording import describe
from gangline_schemas.facts import GangFact
from gangline_sim import loop
from gangline_sim.world import World
from tests.support import stories


@pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story["name"])
def test_the_same_jobs_run_on_the_same_flavors(story):
    loop.run(play(story))


async def play(story):
    async with World(job_controller=False, views=False) as world:
        assumed = [stories.CONFIGURATION, *stories.FLAVORS, *stories.priority_classes(story)]
        await world.apply([*assumed, *story["objects"]])
        names = []
        for number, step in enumerate(story["steps"]):
            world.facts.clear()
            if "submit" in step:
                names.append(step["submit"])
                await world.apply([stories.job(story, step)])
            else:
                world.finish(step["finish"], story["name"])
            await world.advance(3000)
            running = stories.running(world.job(name, story["name"]) for name in names)
            told = (f"{f.ref} {describe(f)}" for _, f in world.facts if isinstance(f, GangFact))
            assert running == step["running"], "\n".join([f"step {number}:", *told])
        await verify(world.log)
