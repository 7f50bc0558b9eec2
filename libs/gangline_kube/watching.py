"""One endless stream of a resource: list, watch, resume, and list again when that fails."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import structlog

from gangline_kube.cluster import Change, Cluster, ClusterError, Expired, NotFound, Page, Resource
from gangline_runtime.retrying import wait_s

log = structlog.get_logger()

ABSENT_RECHECK_S = 5.0
_HEALTHY_WATCH_S = 1.0


@dataclass(frozen=True, slots=True)
class Listed:
    """Ends a listing: the pages of this version held everything that existed at it."""

    version: int


@dataclass(frozen=True, slots=True)
class Absent:
    """The resource is not served, so none of its objects exist. A listing may follow later."""


async def follow(
    cluster: Cluster, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = ""
) -> AsyncIterator[Page | Listed | Absent | Change]:
    """Never ends and never raises a ClusterError. Bookmarks are passed on.

    A listing that fails midway starts again without a `Listed`, so a reader that collects pages
    starts afresh when their version changes. `Absent` is yielded once for each absence.
    """
    loop = asyncio.get_running_loop()
    version: int | None = None
    absent = False
    failures = 0
    while True:
        began = loop.time()
        try:
            if version is None:
                async for page in cluster.list(resource, namespace, labels=labels, fields=fields):
                    absent = False
                    yield page
                version = page.version
                yield Listed(version)
            changes = cluster.watch(resource, version, namespace, labels=labels, fields=fields)
            async for change in changes:
                version = int(change.object["metadata"]["resourceVersion"])
                failures = 0
                yield change
            if loop.time() - began >= _HEALTHY_WATCH_S:
                failures = 0
                continue
        except Expired:
            version = None
        except NotFound:
            version = None
            if not absent:
                absent = True
                yield Absent()
            await asyncio.sleep(ABSENT_RECHECK_S)
            continue
        except ClusterError as error:
            where = {"resource": resource.plural, "server": getattr(cluster, "server", "")}
            log.warning("cannot watch, retrying", **where, error=str(error))
        failures += 1
        await asyncio.sleep(wait_s(failures))
