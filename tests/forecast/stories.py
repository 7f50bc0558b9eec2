"""Small simulated clusters, written out or drawn from a seed."""

import asyncio

from gangline_log.connect import open_log
from gangline_log.reading import read_range
from gangline_schemas import facts as f
from gangline_schemas.topics import INPUTS, Topic
from gangline_sim.objects import merged
from tests.support import scenario_manifests as build
from tests.support.replay import state_at

SECOND = 1000
MINUTE = 60 * SECOND


def queue(name="q", gpus=8, annotations=None, **fields):
    cluster_queue = build.cluster_queue(name, gpus=gpus, **fields)
    return [
        merged(cluster_queue, {"metadata": {"annotations": annotations or {}}}),
        build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def basics(nodes=0):
    """With nodes, of 8 GPUs each, the flavor is fixed."""
    return [
        build.flavor("default", fixed=bool(nodes)),
        *(build.manifest("WorkloadPriorityClass", f"p{n}", value=n) for n in (1, 2)),
        *(build.node(f"n{n}", gpus=8) for n in range(nodes)),
    ]


def job(name, gpus, run_s=None, limit_s=None, queue="q", **fields):
    fields = {"terminate-after": "0s"} | fields
    if run_s:
        fields["run-for"] = f"{run_s}s"
    if limit_s:
        fields["job"] = {"activeDeadlineSeconds": limit_s}
    return build.job(name, queue, gpus=gpus, **fields)


def random_job(random, name, *, overstated=1, **fields):
    run_s = random.randrange(20, 900)
    pods, gpus = random.choice([(1, 1), (1, 1), (1, 2), (1, 4), (3, 2), (1, 8), (2, 8)])
    return job(name, gpus, run_s, run_s * overstated, pods=pods, **fields)


async def submit(world, *manifests):
    for manifest in manifests:
        await world.apply([manifest])
        await world.advance(0)


def saved(log, folder):
    """The URL of a file that holds a simulation's log."""
    url = f"sqlite:///{folder / 'log.db'}"

    async def copy():
        async with open_log(url, create=True) as file:
            for topic in (*INPUTS, Topic.JOURNAL):
                async for batch in read_range(log, topic, *await log.bounds(topic)):
                    await file.append(topic, [record.value for record in batch])

    asyncio.run(copy())
    return url


async def state_of(world):
    return (await state_at(world.log))[0]


def starts(world, since_ms=0):
    """Each gang's first admission, in milliseconds since the simulation began."""
    admitted = (x for x in world.facts if isinstance(x.fact, f.GangAdmitted))
    return {x.fact.ref.name: x.at_ms for x in reversed([*admitted]) if x.at_ms >= since_ms}
