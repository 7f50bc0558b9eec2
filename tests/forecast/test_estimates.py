from random import Random

import pytest

from gangline_ledger.wording import timestamp
from gangline_scheduler import RunTimes, estimate_starts, estimate_submission
from gangline_schemas.gangs import Ref
from gangline_sim.loop import START_MS
from gangline_sim.world import World
from tests.forecast.stories import (
    MINUTE,
    SECOND,
    basics,
    job,
    queue,
    random_job,
    starts,
    state_of,
    submit,
)
from tests.support import scenario_manifests as build
from tests.support.scenario_async import simulated


async def estimates(world, run_times=None, **options):
    state = await state_of(world)
    found = estimate_starts(state.copy(), world.clock.now_ms(), run_times, **options)
    return {state.ledger.gangs[uid].ref.name: estimate for uid, estimate in found.items()}


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_with_exact_limits_and_no_later_arrivals_estimates_equal_actual_starts(seed):
    random = Random(seed)
    strategy = [{"backfill": True}, {"queueingStrategy": "StrictFIFO"}, {}][seed % 3]
    async with World(views=False) as world:
        await world.apply(basics(nodes=3 * (seed % 2)))
        await world.apply(queue(gpus=24, within="LowerPriority", **strategy))
        for n in range(14):
            await submit(world, random_job(random, f"j{n}", priority=random.randrange(2)))
            await world.advance(random.randrange(1, 20) * SECOND)
        asked_ms, found = world.elapsed_ms, await estimates(world)
        await world.advance(240 * MINUTE)
        actual = starts(world, asked_ms + 1)
        assert len(found) > 2
        assert {name: e.start_ms - START_MS for name, e in found.items()} == {
            name: actual[name] for name in found
        }
        assert {e.basis for e in found.values()} == {"limits"}


@simulated
async def test_a_gang_that_idle_nodes_cannot_hold_is_not_said_to_wait_for_other_gangs():
    async with World(views=False) as world:
        await submit(world, *basics(nodes=1), *queue(gpus=16), job("wide", 8, pods=2))
        assert (await estimates(world))["wide"].words.endswith("until something is changed")


@simulated
async def test_endless_gangs_are_in_the_way_only_of_one_that_would_fit_without_them():
    async with World(views=False) as world:
        await submit(world, *basics(nodes=2), *queue(gpus=99), job("endless", 1))
        await submit(world, job("wide", 8, pods=3), job("next", 8, pods=2))
        found = await estimates(world)
        assert found["wide"].words.startswith("it would not fit even if no other gang ran")
        assert found["next"].words.startswith("the gangs in its way have no time limit")


@simulated
async def test_without_limits_the_queues_past_run_times_are_the_basis_or_there_is_no_estimate():
    async with World(views=False) as world:
        run_times = RunTimes()
        world.listeners.append(run_times.fold)
        await submit(world, *basics(), *queue(), *(job(f"past{n}", 1, 600) for n in range(3)))
        await world.advance(20 * MINUTE)
        await submit(world, job("running", 8), job("next", 8), job("huge", 9))
        await world.advance(MINUTE)

        found = await estimates(world, run_times)
        assert found["next"][:2] == (START_MS + 30 * MINUTE, "history")
        assert found["huge"][:3] == (None, None, "it cannot start until something is changed")
        assert "no time limit" in (await estimates(world))["next"].words
        await world.advance(10 * MINUTE)
        assert (await estimates(world, run_times))["next"].start_ms is None


@simulated
async def test_a_forecast_that_is_cut_short_has_reached_the_nearest_gangs():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(), *(job(f"j{n}", 8, 60, 60) for n in range(9)))
        found = await estimates(world, max_steps=6)
        assert found["j1"].start_ms == START_MS + MINUTE
        assert found["j8"][:2] == (None, None)
        assert "further back than the forecast reaches: " in found["j8"].words
        assert f"2 starts, up to {timestamp(START_MS + 2 * MINUTE)}" in found["j8"].words


@simulated
async def test_a_manifest_is_told_its_position_its_start_and_whom_it_would_preempt():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(within="LowerPriority"))
        await submit(world, job("low", 8, 600, 600), job("waits", 8, 60, 60))
        state, ref = await state_of(world), Ref(kind="Job", namespace="default", name="new")
        spec = state.cache.gangs[world.job("waits")["metadata"]["uid"]].spec

        position, estimate = estimate_submission(state.copy(), START_MS, None, ref, spec)
        assert (position, estimate.start_ms, estimate.preempts) == (2, START_MS + 11 * MINUTE, ())

        urgent = spec.model_copy(update={"priority_class": "p1"})
        position, estimate = estimate_submission(state.copy(), START_MS, None, ref, urgent)
        assert (position, estimate.start_ms, estimate.basis) == (1, START_MS, "free")
        assert [victim.name for victim in estimate.preempts] == ["low"]


@simulated
async def test_an_estimate_counts_the_block():
    async with World(views=False) as world:
        await world.apply([*basics(), *queue(gpus=100), build.node("only", gpus=8)])
        readiness = {"blockAdmission": True, "timeout": "5m"}
        await world.apply([build.configuration(waitForPodsReady=readiness)])
        await submit(world, job("stuck", gpus=8, pods=2))
        await world.advance(MINUTE)
        await submit(world, job("next", gpus=4, pods=2))
        estimate = (await estimates(world))["next"]
        await world.advance(5 * MINUTE)
        assert estimate.start_ms - START_MS == starts(world)["next"] == 5 * MINUTE
        assert "once the gang that holds it up times out" in estimate.words


@pytest.mark.parametrize(
    ("runs_s", "wait_s", "range_s"),
    [
        ([600] * 10, 1800, (1800, 1800)),
        ([540, 600, 660], 1800, (1620, 1980)),
        ([1, 60, 9000], 600, (300, 4800)),
    ],
)
def test_the_range_of_a_wait_follows_the_spread_of_past_runs(runs_s, wait_s, range_s):
    past = RunTimes()
    for run_s in runs_s:
        past.add("q", run_s * 1000)
    assert past.range_of(wait_s * 1000, ["q"]) == tuple(each * 1000 for each in range_s)


@simulated
async def test_a_likely_range_never_begins_before_the_backoff_ends():
    past = RunTimes()
    for seconds in range(1, 41):
        past.add("q", seconds * SECOND)
    async with World(views=False) as world:
        timeouts = build.configuration(waitForPodsReady={"timeout": "10s"})
        await world.apply([*basics(nodes=1), *queue(gpus=8), timeouts])
        await submit(world, build.job("stuck", "q", 1, gpus=1, **{"ready-after": "1h"}))
        await submit(world, build.job("other", "q", 1, gpus=1, **{"run-for": "1h"}))
        await world.advance(15 * SECOND)
        gangs = (await state_of(world)).ledger.gangs.values()
        [until_ms] = [gang.requeue_at_ms for gang in gangs if gang.requeue_at_ms]
        found = (await estimates(world, past))["stuck"]
        assert (found.basis, found.earliest_ms) == ("history", until_ms)
