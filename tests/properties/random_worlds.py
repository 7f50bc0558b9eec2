"""Random policy and random users, played on the real services with a check after every step."""

from random import Random

from gangline_kube.resources import JOBS
from gangline_log.replay import verify
from gangline_sim.world import World
from tests.support import scenario_manifests as build

PRIORITIES = [build.manifest("WorkloadPriorityClass", f"p{n}", value=n) for n in range(1, 4)]


async def play(rng: Random, policy, new_job, checker, arrivals=16):
    """Returns the world once it is at rest, which it must reach without new input."""
    async with World(views=False) as world:
        await world.apply([*PRIORITIES, *policy])
        await world.advance(1000)
        world.listeners.append(checker.after_step)
        for number in range(arrivals):
            jobs = world.store.all(JOBS)
            if jobs and rng.random() < 0.2:
                await world.cluster.delete(JOBS, "default", rng.choice(jobs)["metadata"]["name"])
            await world.apply([new_job(f"j{number}")])
            await world.advance(rng.choice([0, 1000, 5000, 30_000]))
        await world.advance(900_000)
        facts = len(world.facts)
        await world.advance(900_000)
        assert len(world.facts) == facts, "it has not come to rest"
        checker.at_rest(world.admission.ledger)
        # A new leader looks at everything again, and must come to rest too.
        await world.restart("admission")
        await world.settle(120_000)
    await verify(world.log)
    return world


def slow_to_stop(rng):
    return {"terminate-after": rng.choice(["0s", "3s", "20s"])}
