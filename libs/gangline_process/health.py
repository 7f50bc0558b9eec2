"""A process's one HTTP server: /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from gangline_runtime.addresses import LOOPBACK, Address
from gangline_schemas.errors import GanglineError

DEFAULT_PORT = 8080
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Health:
    """What the server shows. A service fills it in as it comes up."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        # By part of the process, what that part waits for.
        self.waits: dict[str, Callable[[], list[str]]] = {}
        # Brings up to date whatever takes I/O to know, before an answer.
        self.refresh: Callable[[], Awaitable[None]] | None = None

    async def live(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(self, _: web.Request) -> web.Response:
        if self.refresh:
            await self.refresh()
        waits = dict.fromkeys(each for part in self.waits.values() for each in part())
        text = "".join(f"waiting for {each}\n" for each in waits)
        return web.Response(text=text or "ok\n", status=503 if waits else 200)

    async def metrics(self, _: web.Request) -> web.Response:
        if self.refresh:
            await self.refresh()
        body = generate_latest(self.registry)
        return web.Response(body=body, headers={"Content-Type": _EXPOSITION})


@asynccontextmanager
async def serving_health(health: Health, address: Address | None) -> AsyncIterator[None]:
    """Without an address: the default port on loopback, or any other if that is taken."""
    app = web.Application()
    app.router.add_get("/healthz", health.live)
    app.router.add_get("/readyz", health.ready)
    app.router.add_get("/metrics", health.metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *(address or (LOOPBACK, DEFAULT_PORT))).start()
        except OSError as error:
            if address:
                cause = error.strerror
                raise GanglineError(
                    f"Cannot listen on {address}: {cause}. Give --listen another HOST:PORT."
                ) from None
            await web.TCPSite(runner, LOOPBACK, 0).start()
        bound = Address(*runner.addresses[0][:2])
        structlog.get_logger().info("serving health and metrics", url=f"http://{bound}")
        yield
    finally:
        await runner.cleanup()
