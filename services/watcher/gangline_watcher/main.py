"""The watcher with what goes around it: the checks before it writes, the hold and the webhook."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Cluster, ClusterError, NotFound, Refused, Unreachable
from gangline_kube.lease import lead
from gangline_kube.lookup import find
from gangline_kube.resources import CLUSTER_QUEUES
from gangline_log.journal import check_cluster
from gangline_log.log import Log, LogUnavailable
from gangline_process.process import Process, identity
from gangline_runtime.addresses import LOOPBACK, Address
from gangline_runtime.clock import SystemClock
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas.errors import GanglineError
from gangline_watcher.service import Watcher
from gangline_workloads.dry_run import refusal_of
from gangline_workloads.hold import HoldSettings, manifests, sync_hold
from gangline_workloads.hold.scopes import LABELLED
from gangline_workloads.hold.webhook import serve_webhook

logger = structlog.get_logger()

LEASE = "gangline-watcher"
# The hold may be installed again, or its rights granted, while we run.
_SYNC_AGAIN_S = 30.0
_SYNC_RETRY_S = 2.0


@dataclass(frozen=True)
class WatcherOptions:
    """The watcher's command-line options."""

    config_file: Path | None = None
    observe: bool = False
    webhook_listen: Address | None = None
    webhook_certificates: Path | None = None


class NotInstalled(GanglineError):
    """The cluster lacks Gangline's CRDs."""


async def serve_watcher(process: Process, options: WatcherOptions) -> None:
    """One replica: it serves the webhook always, and watches while it holds the Lease."""
    cluster = process.cluster

    async def replica() -> None:
        process.leader.labels("watcher").set(0)
        uid = await persist(lambda: reach(process, options), NotInstalled)
        async with process.opened_log() as log:
            await persist(lambda: check_cluster(log, uid), LogUnavailable)

            def work() -> Coroutine[None, None, None]:
                return watch(process, new_watcher(process, log, cluster, options), options)

            await lead(cluster, SystemClock(), LEASE, identity(), work)

    await run_together(replica(), *webhook(cluster, options))


async def reach(process: Process, options: WatcherOptions) -> str:
    """Wait for the API server, and return the uid that names its cluster."""
    uid = await process.cluster_uid()
    if not options.observe:
        process.waits("cluster", "`gangline install` to be run on this cluster")
        await persist(lambda: _check_installed(process.cluster), Unreachable)
        process.waits("cluster")
    return uid


def new_watcher(process: Process, log: Log, cluster: Cluster, options: WatcherOptions) -> Watcher:
    return Watcher(
        log,
        cluster,
        config_file=options.config_file,
        observe=options.observe,
        clock=process.clock,
        # A simulation has no Kueue and no restores, and polling would be most of a long run.
        polls=process.api is not None,
        dry_run=partial(refusal_of, process.api) if process.api else None,
        minor_version=process.api.minor_version if process.api else None,
    )


async def watch(process: Process, watcher: Watcher, options: WatcherOptions) -> None:
    process.health.waits["watcher"] = watcher.waiting_for
    process.leader.labels("watcher").set(1)
    try:
        if process.api and not options.observe:
            await run_together(watcher.run(), _keep_hold(process.api, watcher))
        else:
            await watcher.run()
    finally:
        process.waits("watcher")
        process.leader.labels("watcher").set(0)


def webhook(cluster: ApiCluster, options: WatcherOptions) -> list[Coroutine[None, None, None]]:
    if options.observe:
        return []
    host, port = options.webhook_listen or (LOOPBACK, None)
    folder = options.webhook_certificates
    return [serve_webhook(cluster, SystemClock(), host=host, port=port, certificate_folder=folder)]


async def _check_installed(cluster: ApiCluster) -> None:
    try:
        async for _ in cluster.list(CLUSTER_QUEUES, fields="metadata.name=gangline"):
            pass
    except NotFound:
        raise NotInstalled(
            f"Gangline is not installed in the cluster at {cluster}. Run `gangline install`."
        ) from None
    with suppress(Refused):
        if not await find(cluster, manifests.GUARD_BINDINGS, manifests.guard_name(LABELLED)):
            logger.warning("new Jobs are not held: run `gangline install`")


async def _keep_hold(cluster: ApiCluster, watcher: Watcher) -> None:
    wanted: list[HoldSettings] = []
    changed = asyncio.Event()

    async def follow() -> None:
        async for inputs in watcher.hold_inputs():
            wanted[:] = [HoldSettings.of(*inputs)]
            changed.set()

    async def sync() -> None:
        await changed.wait()
        while True:
            changed.clear()
            wait_s = _SYNC_AGAIN_S
            try:
                await sync_hold(cluster, wanted[0])
            except ClusterError as error:
                logger.warning("cannot match the hold to the configuration", error=str(error))
                wait_s = _SYNC_AGAIN_S if isinstance(error, Refused) else _SYNC_RETRY_S
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), wait_s)

    await run_together(follow(), sync())
