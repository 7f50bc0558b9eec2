"""Logs that the real services wrote on a simulated cluster."""

import asyncio

from gangline_ledger.wording import timestamp
from gangline_log.connect import open_log
from gangline_log.reading import read_range
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from gangline_sim.loop import START_MS, run
from gangline_sim.world import World
from tests.support.scenario_manifests import cluster_queue, flavor, job, manifest, node

MINUTE_MS = 60_000


def minute(number):
    return timestamp(ms(number))


def ms(minutes):
    return START_MS + int(minutes * MINUTE_MS)


def played(story):
    """What `await story(world)` returns."""

    async def play():
        async with World(views=False) as world:
            return await story(world)

    return run(play())


def recorded(story, path):
    """The URL of an embedded log that holds the story."""
    return recorded_at(story, f"sqlite:///{path}")


def recorded_at(story, url):
    async def log_of(world):
        await story(world)
        return world.log

    async def save(log):
        async with open_log(url, create=True) as file:
            for topic in Topic:
                async for batch in read_range(log, topic, *await log.bounds(topic)):
                    await file.append(topic, [record.value for record in batch])

    asyncio.run(save(played(log_of)))
    return url


def queue(name, **fields):
    return [
        cluster_queue(name, **fields),
        manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def limited(minutes):
    return {"labels": {keys.MAX_EXEC_SECONDS: str(minutes * 60)}}


async def submit(world, *manifests, then_minutes=1):
    await world.apply(manifests)
    await world.advance(then_minutes * MINUTE_MS)


async def busy_morning(world):
    """Speech borrows half of vision's GPUs, and at minute 10 vision takes them back."""
    shared = {"gpus": 16, "cohortName": "research", "reclaim": "Any"}
    product = {"nvidia.com/gpu.product": "NVIDIA-H100"}
    await world.apply([node(f"gpu-{n}", product, gpus=8) for n in range(1, 5)])
    await world.apply([node("no-plugin", product), flavor("default")])
    await world.apply([*queue("speech", **shared), *queue("vision", **shared)])
    await submit(world, job("asr", "speech", 2, gpus=8, **limited(60), **{"run-for": "50m"}))
    await submit(world, job("tts", "speech", gpus=8, **limited(90), **{"terminate-after": "20s"}))
    await submit(world, job("large", "speech", 3, gpus=8, **limited(30)))
    await submit(world, job("later", "speech", 3, gpus=8, **limited(30)))
    await submit(world, job("lost", "[red]typo", gpus=1), then_minutes=6)
    await submit(world, job("detect", "vision", 2, gpus=8, **{"run-for": "10m"}), then_minutes=12)
    stuck = job("stuck", "vision", gpus=1, node="nowhere")
    await submit(world, stuck, then_minutes=33)
