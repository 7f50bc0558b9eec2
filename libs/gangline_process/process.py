"""What every service process has: an event loop, log lines, health, and its connections."""

import asyncio
import os
import secrets
import signal
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import structlog
import uvloop
from prometheus_client import Gauge

from gangline_kube.cluster import Unreachable
from gangline_kube.resources import NAMESPACES
from gangline_log.connect import open_log
from gangline_log.log import Log, LogUnavailable
from gangline_process.health import Health, serving_health
from gangline_runtime.addresses import Address
from gangline_runtime.clock import Clock, SystemClock
from gangline_runtime.collector import shorten_pauses
from gangline_runtime.logs import configure_logging
from gangline_runtime.retrying import persist
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic

if TYPE_CHECKING:
    from gangline_kube.client import ApiCluster

logger = structlog.get_logger()

# Everything is safe under kill -9, so a goodbye to an absent server is not worth a long wait.
_SHUTDOWN_S = 5.0
_LOOK_S = 0.8  # Within a kubelet's default probe timeout.


class Process:
    """One process's health, clock and connections, which its services share."""

    def __init__(self, log_url: str, clock: Clock | None = None) -> None:
        self.log_url, self.clock = log_url, clock or SystemClock()
        self.health = Health()
        registry = self.health.registry
        # The label is not `service`, which the Prometheus Operator sets on every target.
        self.leader = Gauge(
            "gangline_leader", "1 on the replica that leads.", ["role"], registry=registry
        )
        self._reachable = Gauge(
            "gangline_log_reachable", "1 while the log answers.", registry=registry
        )
        self._lag = Gauge(
            "gangline_log_lag_records",
            "Records in the log that the service has not read yet.",
            ["role", "topic"],
            registry=registry,
        )
        # By service, the next offset that it will read from each topic.
        self.positions: dict[str, Callable[[], dict[Topic, int]]] = {}
        # The simulator has none, and hands each service a cluster in memory.
        self.api: ApiCluster | None = None
        self._looking: asyncio.Future[tuple[None, None]] | None = None

    def waits(self, part: str, *things: str) -> None:
        self.health.waits[part] = lambda: list(things)

    @asynccontextmanager
    async def connected(self, kubeconfig: str | None, context: str | None) -> AsyncIterator[None]:
        from gangline_kube.client import connect

        async with connect(kubeconfig, context) as self.api:
            yield

    @property
    def cluster(self) -> "ApiCluster":
        assert self.api, "This service has no cluster."
        return self.api

    async def cluster_uid(self) -> str:
        """It waits for the API server."""
        self.waits("cluster", f"the API server at {self.cluster}")
        system = await persist(lambda: self.cluster.get(NAMESPACES, "", "kube-system"), Unreachable)
        self.waits("cluster")
        return str(system["metadata"]["uid"])

    @asynccontextmanager
    async def opened_log(self) -> AsyncIterator[Log]:
        self.waits("log", f"the log at {self.log_url}")
        async with AsyncExitStack() as exits:
            log = await persist(
                lambda: exits.enter_async_context(open_log(self.log_url, create=True)),
                LogUnavailable,
            )
            logger.info("opened the log", log=self.log_url)
            self._note_log(reachable=True)
            self.health.refresh = lambda: self._refresh(log)
            try:
                yield log
            finally:
                self.health.refresh = None
                if self._looking:
                    self._looking.cancel()
                    await asyncio.gather(self._looking, return_exceptions=True)

    async def _refresh(self, log: Log) -> None:
        """A slow look goes on in the background, and a later answer uses what it found."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.gather(self._look_at(log), self._look_at_cluster())
        await asyncio.wait([self._looking], timeout=_LOOK_S)

    async def _look_at(self, log: Log) -> None:
        wanted = {topic for positions in self.positions.values() for topic in positions()}
        try:
            ends = {topic: (await log.bounds(topic)).end for topic in wanted or [Topic.JOURNAL]}
        except GanglineError:
            self._note_log(reachable=False)
            return
        self._note_log(reachable=True)
        self._lag.clear()
        for service, positions in self.positions.items():
            for topic, offset in positions().items():
                self._lag.labels(service, topic).set(max(0, ends.get(topic, 0) - offset))

    async def _look_at_cluster(self) -> None:
        try:
            if self.api:
                await self.cluster.get(NAMESPACES, "", "kube-system")
            self.waits("api")
        except GanglineError:
            self.waits("api", f"the API server at {self.cluster}")

    def _note_log(self, *, reachable: bool) -> None:
        self._reachable.set(reachable)
        self.waits("log", *([] if reachable else [f"the log at {self.log_url}"]))


def identity() -> str:
    """A leader's name. It tells people the machine, and is never the same twice."""
    return f"{socket.gethostname()}_{secrets.token_hex(8)}"


def run_process(
    service: str, log_url: str, listen: Address | None, main: Callable[[Process], Awaitable[None]]
) -> None:
    """Until SIGTERM or Ctrl-C, which are a clean end."""
    configure_logging(service)
    shorten_pauses()

    async def serve() -> None:
        process = Process(log_url)
        process.waits("log", f"the log at {log_url}")
        async with serving_health(process.health, listen):
            await main(process)

    async def until_signalled() -> None:
        task = asyncio.create_task(serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, _stop, task)
        with suppress(asyncio.CancelledError):
            await task
        logger.info("stopped")

    uvloop.run(until_signalled())


def _stop(task: asyncio.Task[None]) -> None:
    if not task.cancelling():
        task.cancel()
        last_resort = threading.Timer(_SHUTDOWN_S, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()
