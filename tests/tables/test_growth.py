"""An elastic gang's pods are billed for the time that each was granted."""

from gangline_kube.resources import JOBS
from gangline_log.history import usage_rows
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support.billing import GPU, MINUTE, furnish, job, stir_pods


async def scaled(sizes):
    """The GPU spans after a minute at each size, and how many grants the tally remembers."""
    async with World(views=False) as world:
        await furnish(world)
        await world.apply([job("a", gpus=1, pods=sizes[0], elastic=True)])
        for size in sizes:
            await world.cluster.patch(JOBS, "default", "a", {"spec": {"parallelism": size}})
            await world.advance(MINUTE)
            await stir_pods(world)
        rows = [row async for row in usage_rows(world.log, world.clock.now_ms())]
        [holding] = world.admission.ledger.tally.holdings.values()
    spans = [span for row in rows for span in row.spans if span.resource == GPU]
    return spans, len(holding.grown) + len(holding.regained)


def test_each_pod_is_billed_from_its_own_grant_and_old_growth_is_forgotten():
    sizes = [2, 5, 7, 4, 1, *[6, 1] * 5, 3]
    spans, remembered = run(scaled(sizes))
    began_ms = min(span.from_ms for span in spans)
    for minute, size in enumerate(sizes):
        at_ms = began_ms + minute * MINUTE + MINUTE // 2
        assert sum(span.amount for span in spans if span.from_ms < at_ms < span.to_ms) == size
    assert min(span.amount for span in spans) > 0
    assert remembered == 1
