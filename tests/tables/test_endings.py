"""A gang ends once, and is billed only for time that is known."""

import pytest

from gangline_kube.resources import JOBS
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


async def bill_after_outage(world, services, meanwhile):
    """A Job on eight GPUs is watched for an hour, and then not for ten."""
    await b.furnish(world)
    await world.apply([b.job("train", "2h", gpus=8)])
    await world.advance(HOUR)
    await b.stir_pods(world)
    for service in services:
        await world.kill(service)
    await meanwhile()
    await world.advance(11 * HOUR - world.elapsed_ms)
    for service in services:
        world.start(service)
    await world.advance(HOUR)
    [row] = (await b.usage_of(world.log, world.clock.now_ms())).rows
    return float(row.hours), float(row.unknown_hours), endings(world)


@pytest.mark.parametrize(
    ("down", "after_ms", "expected"),
    [
        (("watcher", "admission"), 2 * HOUR, (8, 80, ["Deleted"])),
        (("watcher",), 2 * HOUR, (8, 80, ["Deleted"])),
        (("admission",), 2 * HOUR, (16, 0, ["Succeeded"])),
        (("admission",), HOUR // 2, (12, 0, ["Deleted"])),
    ],
)
@simulated
async def test_a_job_deleted_in_an_outage_is_billed_as_far_as_it_was_seen(down, after_ms, expected):
    async with World(views=False) as world:

        async def delete():
            await world.advance(after_ms)
            await world.cluster.delete(JOBS, "default", "train")

        assert await bill_after_outage(world, down, delete) == expected


@simulated
async def test_a_job_that_starts_and_finishes_before_either_is_seen_is_billed():
    async with World(views=False) as world:
        await b.furnish(world)
        await world.kill("admission")
        await world.apply([b.job("train", "1h", gpus=8)])
        await world.advance(0)
        await world.kill("watcher")
        world.start("admission")
        await world.advance(5 * HOUR)
        assert [gang.state for gang in world.admission.ledger.gangs.values()] == ["Admitted"]
        world.start("watcher")
        await world.advance(HOUR)
        [row] = (await b.usage_of(world.log, world.clock.now_ms())).rows
        assert (row.hours, row.unknown_hours) == ("8.000000", "0.000000")
