"""Kueue's controller, if it runs here too. Two admitters would each spend the same quota."""

import asyncio

import structlog

from gangline_kube.cluster import Cluster, ClusterError, Refused
from gangline_runtime.clock import Clock
from gangline_schemas.inputs import PolicySeen
from gangline_schemas.policy import OtherController
from gangline_watcher.feed import Feed
from gangline_workloads.kueue import kueue_is_live

logger = structlog.get_logger()

SOURCE = "Rival"
# A Lease expires without any event, so there is nothing to watch.
POLL_S = 5.0
_NAME = "kueue"


async def poll(feed: Feed, cluster: Cluster, clock: Clock, session: int) -> None:
    """Each change is a listing of its own, one version after the last."""
    version, last = session, None
    while True:
        evidence = await _evidence(cluster, clock, quiet=last is not None)
        if evidence is not None and bool(evidence) != last:
            last = bool(evidence)
            feed.begin_listing()
            if evidence:
                logger.warning("admission is paused", cause=evidence)
                kueue = OtherController(name=_NAME)
                await feed.send(PolicySeen(source=SOURCE, uid=_NAME, version=version, policy=kueue))
            await feed.end_listing(version)
            version += 1
        await asyncio.sleep(POLL_S)


async def _evidence(cluster: Cluster, clock: Clock, *, quiet: bool) -> str | None:
    """Empty when Kueue does not run, and None when there is no telling just now."""
    try:
        return await kueue_is_live(cluster, clock)
    except Refused as error:
        if not quiet:
            logger.warning("not allowed to look for Kueue, assuming none", error=str(error))
        return None if quiet else ""
    except ClusterError:
        return None
