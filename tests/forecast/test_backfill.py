from collections import Counter
from random import Random

import pytest

from gangline_schemas import keys
from gangline_sim.loop import START_MS
from gangline_sim.world import World
from tests.forecast.stories import MINUTE, SECOND, basics, job, queue, random_job, starts, submit
from tests.support.scenario_async import simulated

GPU = "nvidia.com/gpu"
QUOTA, NODES = 24, 3


def reserved_start_ms(head, running, now_ms, fixed):
    """Worked out apart from the scheduler: the first limit to run out after which the head fits."""

    def end_ms(gang):
        return gang.admitted_ms + gang.request.spec.options.active_deadline_ms

    [demand] = head.request.demands
    for at_ms in sorted({now_ms, *(max(now_ms, end_ms(gang)) for gang in running)}):
        pieces = [piece for gang in running if end_ms(gang) > at_ms for piece in gang.slices]
        if fixed:
            used = Counter()
            for piece in pieces:
                used.update({n: k * piece.amounts[GPU] for n, k in piece.placement.nodes.items()})
            room = sum((8 - used[f"n{n}"]) // demand.real[GPU] for n in range(NODES))
        else:
            room = (QUOTA - sum(p.count * p.amounts[GPU] for p in pieces)) // demand.real[GPU]
        if room >= demand.count:
            return at_ms - START_MS
    raise AssertionError("Every gang of this test fits an idle cluster.")


async def late_heads_and_overtakers(seed, *, fixed, backfill):
    random, promised = Random(seed), {}
    async with World(views=False) as world:

        def promise(step):
            gangs = world.admission.ledger.gangs.values()
            if head := min((g for g in gangs if g.queued), key=lambda g: g.queue_key, default=None):
                running = [gang for gang in gangs if gang.grant]
                at_ms = reserved_start_ms(head, running, step.time_ms, fixed)
                promised[head.ref.name] = min(at_ms, promised.get(head.ref.name, at_ms))

        await world.apply(basics(nodes=NODES * fixed))
        await world.apply(queue(gpus=100 if fixed else QUOTA, backfill=backfill))
        world.listeners.append(promise)
        for n in range(30):
            await submit(world, random_job(random, f"j{n}", overstated=random.choice([1, 1, 3])))
            await world.advance(random.randrange(1, 90) * SECOND)
        await world.advance(600 * MINUTE)
        actual = starts(world)
    in_order = [actual[f"j{n}"] for n in range(30)]
    late = [name for name, at_ms in promised.items() if actual[name] > at_ms]
    return late, in_order != sorted(in_order)


@pytest.mark.parametrize("fixed", [False, True], ids=["quota", "nodes"])
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 20))]
)
@simulated
async def test_backfill_lets_gangs_pass_and_never_delays_a_reserved_start(seed, fixed):
    assert await late_heads_and_overtakers(seed, fixed=fixed, backfill=True) == ([], True)


@pytest.mark.parametrize("fixed", [False, True], ids=["quota", "nodes"])
@simulated
async def test_plain_bypass_does_delay_those_starts(fixed):
    late, _ = await late_heads_and_overtakers(0, fixed=fixed, backfill=False)
    assert late


@pytest.mark.parametrize("nodes", [0, 1])
@simulated
async def test_with_no_limits_a_stream_of_small_gangs_passes_only_for_the_bypass_time(nodes):
    async with World(views=False) as world:
        await world.apply(basics(nodes))
        await world.apply(queue(backfill=True, annotations={keys.MAX_BYPASS: "5m"}))
        await submit(world, job("first", 1, 150), job("large", 8, 60))
        for n in range(1, 12):
            await world.advance(70 * SECOND)
            await submit(world, job(f"s{n}", 1, 150))
        began = starts(world)
        assert began["s4"] == 280 * SECOND
        assert began["large"] == (280 + 150) * SECOND
        assert began["s5"] == began["large"] + MINUTE


@simulated
async def test_min_runtime_shields_a_gang_from_preemption_for_that_long_and_no_longer():
    async with World(views=False) as world:
        await world.apply(basics())
        await world.apply(queue(within="LowerPriority", annotations={keys.MIN_RUNTIME: "10m"}))
        await submit(world, job("low", 8))
        await world.advance(MINUTE)
        await submit(world, job("high", 8, priority=1))
        await world.advance(30 * MINUTE)
        assert starts(world) == {"low": 0, "high": 10 * MINUTE}
