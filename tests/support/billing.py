"""Simulated histories for the tests of audit, usage and backups, and ways to move their logs."""

import asyncio
import json
from copy import deepcopy
from functools import cache

from typer.testing import CliRunner

from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskUsage
from gangline_cli.main import app
from gangline_kube.resources import PODS
from gangline_log import history
from gangline_log.connect import open_log
from gangline_log.reading import read_range
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import scenario_manifests as make

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
GPU = make.GPU


def priced(prices):
    annotations = {keys.HOURLY_PRICE: prices}
    return make.manifest("ResourceFlavor", "default", metadata={"annotations": annotations})


def job(name, run_for=None, **fields):
    return make.job(name, "main", **fields, **({"run-for": run_for} if run_for else {}))


async def furnish(world, gpus=8, **ours):
    await world.apply(
        [
            make.configuration(gangline=ours),
            make.manifest("Namespace", "default", metadata={"labels": {"team": "vision"}}),
            priced(f"{GPU}=2.10,cpu=0.04"),
            make.node("a", gpus=gpus, cpu=64),
            make.cluster_queue("main", gpus=gpus, cpu=64, within="LowerPriority"),
            make.manifest("LocalQueue", "main", spec={"clusterQueue": "main"}),
            make.manifest("WorkloadPriorityClass", "p9", value=9),
        ]
    )
    await world.advance(0)


async def stir_pods(world):
    """Give the watch of pods an event, as a real API server's bookmarks do each minute."""
    for pod in world.store.all(PODS):
        world.store.patch(pod, {"metadata": {"annotations": {"stirred": str(world.elapsed_ms)}}})
    await world.advance(0)


async def worked_example():
    """The example of docs/usage.md. Time begins at 2026-01-01T00:00:00Z."""
    async with World(views=False) as world:
        await furnish(world)
        await world.advance(23 * HOUR)
        await world.apply([job("low", "2h", pods=2, gpus=4, cpu="500m")])
        await world.advance(30 * MINUTE)
        await world.apply([priced(f"{GPU}=3.00,cpu=0.04")])
        await world.advance(HOUR + 9_000)
        await world.apply([job("urgent", "20m", gpus=8, priority=9)])
        await world.advance(5 * HOUR)
        return world.log


async def busy_days(world, days):
    """Each day has a job that outlasts it and a short one, and the price changes."""
    for _ in range(days):
        day = world.elapsed_ms // DAY
        await world.apply([job(f"long-{day}", "40h", gpus=2), job(f"short-{day}", "1h", gpus=1)])
        await world.advance(13 * HOUR)
        await world.apply([priced(f"{GPU}={day}.25")])
        await world.advance(12 * HOUR)


@cache
def _long_history(kept):
    return run(_play_long_history(kept))


def long_history(kept):
    """A log of seven busy days that keeps this much history, and the time at its end."""
    log, now_ms = _long_history(kept)
    return deepcopy(log), now_ms


async def _play_long_history(kept):
    async with World(views=False) as world:
        await furnish(world, history=kept)
        await busy_days(world, 7)
        return world.log, world.clock.now_ms()


class StoppedClock:
    def __init__(self, now_ms):
        self.now_ms = lambda: now_ms


async def usage_of(log, now_ms, **question):
    async with Source(log, StoppedClock(now_ms)) as source:
        return await ask(source, AskUsage(**question))


async def trail(log):
    return [json.loads(event.encode()) async for event in history.audit_trail(log)]


async def values(log, topic):
    batches = read_range(log, topic, *await log.bounds(topic))
    return [record.value async for batch in batches for record in batch]


def saved_as_sqlite(log, path):
    """The URL of a copy of a log that was never trimmed."""

    async def copy():
        async with open_log(url, create=True) as target:
            for topic in Topic:
                await target.append(topic, await values(log, topic))

    url = f"sqlite:///{path}"
    asyncio.run(copy())
    return url


def gangline(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
