from random import Random

import pytest

from gangline_sim.loop import START_MS
from gangline_sim.what_if.history import read_history
from gangline_sim.what_if.play import play
from gangline_sim.world import World
from tests.forecast.stories import MINUTE, SECOND, basics, job, queue, submit
from tests.support import scenario_manifests as build
from tests.support.scenario_async import simulated

QUIRKS = [
    {},
    {},
    {"ready-after": "17s"},
    {"ready-after": "never", "run_s": None},
    {"unready-after": "41s"},
    {"terminate-after": "13s"},
    {"fail-after": "23s", "job": {"backoffLimit": 0}},
    {"completions": 3, "pods": 2, "gpus": 2},
    {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "100"}},
]


async def eventful_history(world, seed):
    """Preemptions, timeouts, deletions, a change of quota, and gangs left over at the end."""
    random = Random(seed)
    fields = {"within": "LowerPriority", "reclaim": "Any", "cohortName": "all"}
    await world.apply(basics(nodes=2 * (seed % 2)))
    await world.apply([*queue("a", backfill=seed % 3 == 0, **fields), *queue("b", **fields)])
    for n in range(24):
        await world.advance(random.randrange(1, 90 * SECOND))
        shape = {"gpus": random.choice([1, 2, 4, 8]), "run_s": random.randrange(30, 500)}
        whose = {"queue": random.choice("ab"), "priority": random.randrange(3)}
        await submit(world, job(f"j{n}", **whose, **shape | random.choice(QUIRKS)))
        if n == 12:
            await submit(world, *queue("b", gpus=12, **fields))
        if n % 7 == 6:
            await world.advance(random.randrange(1, 9 * SECOND))
            await world.cluster.delete(build.resource_named("Job"), "default", f"j{n - 2}")
    await world.advance(15 * MINUTE)


@pytest.mark.parametrize(
    "seed", [2, 13, 45, *(pytest.param(n, marks=pytest.mark.soak) for n in range(70, 90))]
)
@simulated
async def test_with_no_change_a_simulated_history_is_reproduced_exactly(seed):
    async with World(views=False) as world:
        await eventful_history(world, seed)
        for since_ms in (None, START_MS + 7 * MINUTE, START_MS + 16 * MINUTE):
            history = await read_history(world.log, since_ms)
            actual, again = history.actual, play(history, {})
            assert again.gangs == actual.gangs
            assert {key: level.area for key, level in again.used.items()} == {
                key: level.area for key, level in actual.used.items()
            }
            assert since_ms or any(fate.stops for fate in actual.gangs.values())
