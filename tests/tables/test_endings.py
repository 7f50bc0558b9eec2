"""A gang ends once, and is billed only for time that is known."""

import pytest

from gangline_ledger.wording import timestamp
from gangline_schemas import facts as f
from gangline_sim.world import World
from tests.support import billing as b
from tests.support.billing import HOUR
from tests.support.scenario_async import simulated


async def end_in_two_steps(world, first, last):
    """Eight GPUs for an hour, with each status that the real Job controller writes."""

    async def report(*conditions, **status):
        now = timestamp(world.clock.now_ms())
        status["conditions"] = [
            {"type": name, "status": "True", "lastTransitionTime": now} for name in conditions
        ]
        world.store.patch(world.job("train"), {"status": status}, status=True)
        await world.advance(0)

    await b.furnish(world)
    await world.apply([b.job("train", gpus=8)])
    await world.advance(0)
    await report(startTime=timestamp(world.clock.now_ms()), active=1, ready=1)
    await world.advance(HOUR)
    await report(first, active=0, ready=0, terminating=1)
    await report(first, terminating=0)
    await report(first, last)


def endings(world):
    return [fact.outcome for _, fact in world.facts if isinstance(fact, f.GangEnded)]


@pytest.mark.parametrize(
    ("first", "last", "outcome"),
    [("FailureTarget", "Failed", "Failed"), ("SuccessCriteriaMet", "Complete", "Succeeded")],
)
@simulated
async def test_a_job_that_ends_in_two_steps_ends_once(first, last, outcome):
    async with World(views=False, job_controller=False) as world:
        await end_in_two_steps(world, first, last)
        assert endings(world) == [outcome]
        [row] = (await b.usage_of(world.log, world.clock.now_ms())).rows
        assert row.hours == "8.000000"
