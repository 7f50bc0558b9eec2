"""Whole machines, borrowed hours, corrected prices, and the GPUs that no bill covers."""

import random
from fractions import Fraction

import pytest

from gangline_kube.resources import PODS
from gangline_ledger.fence import Fence
from gangline_ledger.ledger import Ledger
from gangline_ledger.tally import Tally
from gangline_ledger.usage.fold import fold
from gangline_log.journal import Cursor
from gangline_schemas import keys
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import scenario_manifests as make
from tests.support.billing import DAY, GPU, HOUR, MINUTE, furnish, job, priced, usage_of
from tests.support.scenario import Story


async def bill(world, **question):
    return await usage_of(world.log, world.clock.now_ms(), **question)


def of_gpus(usage, *fields):
    rows = (row for row in usage.rows if row.resource == GPU)
    return {"/".join(r.group.values()): tuple(float(getattr(r, f)) for f in fields) for r in rows}


def test_a_machine_is_billed_whole_until_its_last_pod_has_gone():
    async def play():
        async with World(views=False) as world:
            story = Story(world)
            await story.pool("pool", 3, everyone=(3, ["workload-type=job", 1]))
            await story.queue("q", flavors={"pool": {"gpus": 24}})
            await story.submit("one", gpus=1, **{"run-for": "1h"})
            await story.submit("pair", gpus=2, pods=2, **{"run-for": "2h"})
            await world.advance(HOUR)
            await story.pods("pair", count=1, **{"run-for": "0s"})
            await world.advance(2 * HOUR)
            totals, _ = world.admission.ledger.spending.totals(
                "ClusterQueue q", "Week", world.clock.now_ms()
            )
            return await bill(world, by="gang"), totals[GPU]

    usage, spent = run(play())
    hours = of_gpus(usage, "hours", "unrequested_hours")
    assert hours == {"default/one": (8, 7), "default/pair": (16, 10)}
    assert spent == (24, 0)


def test_borrowed_hours_are_the_newest_gangs_and_become_their_own():
    async def play():
        async with World(views=False) as world:
            story = Story(world)
            await story.node("n", gpus=16)
            await story.queue("a", gpus=4, cohortName="all")
            await story.queue("b", gpus=12, cohortName="all")
            await story.submit("a-old", gpus=3, **{"run-for": "2h"})
            await world.advance(HOUR)
            await story.submit("a-new", gpus=5, **{"run-for": "4h"})
            await world.advance(2 * HOUR)
            await story.queue("a", gpus=2)
            await world.advance(HOUR)
            await story.queue("a", gpus=8)
            await world.advance(2 * HOUR)
            return await bill(world, by="gang")

    hours = of_gpus(run(play()), "own_hours", "borrowed_hours")
    assert hours == {"default/a-old": (6, 0), "default/a-new": (12, 4 + 1 + 3)}


@pytest.mark.parametrize("seed", range(4))
def test_loans_and_budgets_add_up_to_the_bill_from_any_snapshot(seed):
    rng, borrowed = random.Random(seed), Fraction()

    async def play():
        nonlocal borrowed
        async with World(views=False) as world:
            story = Story(world)
            await story.node("n", gpus=64)
            await story.queue("a", gpus=(nominal := 4), cohortName="all", within="LowerPriority")
            await story.queue("b", gpus=6, cohortName="all")
            for n in range(40):
                if rng.random() < 0.2:
                    await story.queue("a", gpus=(nominal := rng.randrange(8)))
                if n < 25:
                    size = {"gpus": rng.randint(1, 3), "priority": rng.randrange(2)}
                    await story.submit(f"a{n}", **size, **{"run-for": f"{rng.randint(1, 4)}h"})
                await world.advance(0)
                gangs = world.admission.ledger.gangs.values()
                used = sum(piece.amounts[GPU] for gang in gangs for piece in gang.slices)
                borrowed += max(0, used - nominal)
                await world.advance(HOUR)
            await world.advance(DAY)
            steps = [step async for step in Cursor(world.log, Fence()).steps()]
            spent = world.admission.ledger.spending.totals(
                "project default", "Month", world.clock.now_ms()
            )[0]
            assert not world.admission.ledger.tally.holdings
            return await bill(world), spent[GPU].used, steps

    usage, spent, steps = run(play())
    assert of_gpus(usage, "hours", "borrowed_hours") == {"default": (spent, borrowed)}
    assert borrowed > 0
    whole, resumed, tally = Ledger(), Ledger(), Tally()
    for step in steps:
        if rng.random() < 0.2:
            resumed = Ledger.load(list(resumed.dump()))
            assert fold(Tally.load(resumed.dump()), step) == fold(tally, step)
        else:
            fold(tally, step)
        whole.fold(step)
        resumed.fold(step)
    assert list(resumed.dump()) == list(whole.dump())


def corrections(text):
    flavor = priced(f"{GPU}=2")
    flavor["metadata"]["annotations"][keys.PRICE_CORRECTIONS] = text
    return flavor


def test_a_price_is_corrected_for_a_period_and_months_are_grouped():
    async def play():
        async with World(views=False) as world:
            await furnish(world)
            await world.apply([priced(f"{GPU}=200")])
            await world.advance(30 * DAY)
            await world.apply([job("train", "48h", gpus=1)])
            await world.advance(3 * DAY)
            text = (
                f"2026-01-01..2026-02-01T06:00:00Z {GPU}=2\r\n2026-01-31T23:00..2026-02-01 {GPU}=0"
            )
            await world.apply([corrections(text)])
            await world.advance(MINUTE)
            return await bill(world, by="month")

    costs = of_gpus(run(play()), "hours", "cost")
    assert costs == {"2026-01": (24, 23 * 2), "2026-02": (24, 6 * 2 + 18 * 200)}


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("2026-03-01 cpu=1", "write such as 2026-03-01..2026-03-15"),
        ("2026-03-01..2026-02-30 cpu=1", "is not a time; write one such as"),
        ("2026-03-02..2026-03-01 cpu=1", "an end that is after the start"),
        ("2026-03-01..2026-03-02 cpu=$1", "is not a price"),
    ],
)
def test_a_bad_correction_is_refused_with_its_path(text, fix):
    with pytest.raises(InvalidObject, match=f"price-corrections.*{fix}"):
        to_policy(corrections(text))


def test_gpus_outside_any_queue_and_idle_are_shown():
    async def play():
        async with World(views=False) as world:
            await furnish(world)
            await world.apply([job("train", "2h", gpus=4)])
            pod = make.job("", "", gpus=3, **{"run-for": "1h"})["spec"]["template"]
            pod["metadata"] |= {"name": "notebook", "namespace": "default"}
            await world.cluster.create(PODS, pod)
            await world.advance(3 * HOUR)
            await world.apply([make.node("b", gpus=8)])
            await world.advance(HOUR)
            return await bill(world), await bill(world, since="2026-01-01T01:30:00Z")

    for usage, hours in zip(run(play()), [(40, 8, 3, 29), (28, 2, 0, 26)], strict=True):
        [g] = usage.gpus
        figures = g.installed_hours, g.queued_hours, g.outside_hours, g.idle_hours
        assert tuple(map(float, figures)) == hours
