"""The floor: a controller that decides nothing, and unsuspends each Job on sight."""

import asyncio

import uvloop

from gangline_kube.client import connect
from gangline_kube.cluster import Change
from gangline_kube.resources import JOBS
from gangline_kube.watching import Listed, follow

_START = {"spec": {"suspend": False}}


async def main() -> None:
    async with connect() as cluster, asyncio.TaskGroup() as patches:
        async for event in follow(cluster, JOBS):
            if isinstance(event, Listed):
                print("ready", flush=True)
            elif isinstance(event, Change) and event.type == "ADDED":
                meta = event.object["metadata"]
                patches.create_task(cluster.patch(JOBS, meta["namespace"], meta["name"], _START))


if __name__ == "__main__":
    uvloop.run(main())
