"""Gangline decides as Kueue did, at every step of every recorded story, or else for a reason."""

import pytest

from gangline_ledger.wording import describe
from gangline_log.replay import verify
from gangline_schemas.facts import GangFact
from gangline_sim import loop
from gangline_sim.world import World
from tests.support import stories

RESERVATION = "Gangline reserves what a preemption frees; in Kueue others can take or block it"
RETRY_DELAY = "Kueue offers freed quota to a StrictFIFO head at once, and to others a second later"
FLAVOR_SCAN = "Kueue resumes a crowded-out Job's search at the next flavor, and so leaves room idle"
FIRST_THAT_CAN = "In Kueue a queue loses a turn for each Job at its front that cannot start"
NEAR_TIE = "Kueue counts a new gang as held since its last sample, which tips a near tie"
SLOW_START = "Kueue had evicted the victim, and started the preemptor only in the next step"
# The first step at which Gangline differs, and why.
DIFFERENCES = {
    "decay-2": (3, SLOW_START),
    "penalty-3": (10, NEAR_TIE),
    "penalty-9": (12, NEAR_TIE),
    "f14": (10, RETRY_DELAY),
    "f16": (13, RESERVATION),
    "f44": (16, FIRST_THAT_CAN),
    "f45": (8, RETRY_DELAY),
    "f50": (8, RETRY_DELAY),
    "f73": (15, RESERVATION),
    "f75": (17, FLAVOR_SCAN),
    "f88": (12, RESERVATION),
}
MAX_FACTS_IN_A_STEP = 400


@pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story["name"])
def test_the_same_jobs_run_on_the_same_flavors(story):
    check(story, stories.CONFIGURATION)


@pytest.mark.parametrize("story", stories.FAIR_SHARING_STORIES, ids=lambda story: story["name"])
def test_the_same_jobs_run_under_fair_sharing(story):
    check(story, stories.FAIR_SHARING)


@pytest.mark.parametrize("story", stories.USAGE_STORIES, ids=lambda story: story["name"])
def test_the_same_jobs_run_under_admission_fair_sharing(story):
    check(story, stories.CONFIGURATION | {"admissionFairSharing": story["admissionFairSharing"]})


def check(story, configuration):
    differs_at, why = DIFFERENCES.get(story["name"], (None, None))
    outcomes = loop.run(play(story, configuration))
    for number, (step, (running, told)) in enumerate(zip(story["steps"], outcomes, strict=True)):
        if number == differs_at:
            assert running != step["running"], f"step {number} no longer differs: {why}"
            return
        if step["running"] is not None:
            assert running == step["running"], "\n".join([f"step {number}:", *told])


async def play(story, configuration):
    """What runs after each step and how that came about. Every step must come to rest."""
    async with World(job_controller=False, views=False) as world:

        def comes_to_rest(_):
            assert len(world.facts) < MAX_FACTS_IN_A_STEP, "gangs keep evicting each other"

        world.listeners.append(comes_to_rest)
        assumed = [configuration, *stories.FLAVORS, *stories.priority_classes(story)]
        await world.apply([*assumed, *story["objects"]])
        names, outcomes = [], []
        for step in story["steps"]:
            world.facts.clear()
            if "submit" in step:
                names.append(step["submit"])
                await world.apply([stories.job(story, step)])
            else:
                world.finish(step["finish"], story["name"])
            await world.advance(step.get("lastsMs", 3000))
            running = stories.running(world.job(name, story["name"]) for name in names)
            told = [f"{f.ref} {describe(f)}" for _, f in world.facts if isinstance(f, GangFact)]
            outcomes.append((running, told))
        await verify(world.log)
    return outcomes
