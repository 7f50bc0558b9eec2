"""Serves the page's files beside the query routes."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from gangline_cli.queries.catalog import ask
from gangline_cli.queries.server import Asker, guard, routes
from gangline_cli.queries.source import Source
from gangline_ledger.wording import timestamp
from gangline_schemas.facts import GangQueued

if TYPE_CHECKING:
    from gangline_sim.player import Played

VIEWS = ("overview", "timeline", "gang", "nodes")
_STATIC = Path(__file__).parent / "static"
# Named here, since some systems' tables call a script plain text and browsers then refuse it.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_SETTLING_MS = 60_000


@dataclass(frozen=True)
class Site:
    """What the page shows."""

    asker: Asker
    # The scenario's name, unless the log is a real one.
    simulation: str | None = None
    # Where `/` leads. Every URL is relative, so that a proxy can serve the page under a path.
    home: str = "overview"


@dataclass(frozen=True)
class StoppedClock:
    at_ms: int

    def now_ms(self) -> int:
        return self.at_ms


@asynccontextmanager
async def simulated(played: "Played", name: str) -> AsyncIterator[Site]:
    """It opens just after the last arrival, since by the end there is often nothing to see."""
    from gangline_sim.loop import START_MS

    arrivals = (at_ms for at_ms, fact in played.facts if isinstance(fact, GangQueued))
    opening_ms = max(arrivals, default=played.ended_ms) + _SETTLING_MS
    at = f"?at={timestamp(START_MS + opening_ms)}" if opening_ms < played.ended_ms else ""
    async with Source(played.log, StoppedClock(START_MS + played.ended_ms)) as source:
        yield Site(partial(ask, source), name, f"overview{at}")


def application(site: Site, hosts: Collection[str] = ()) -> web.Application:
    """`hosts` are the names that it answers as, besides loopback's."""

    async def home(_: web.Request) -> web.Response:
        return web.Response(status=302, headers=_HEADERS | {"Location": site.home})

    async def about(_: web.Request) -> web.Response:
        return web.json_response({"simulation": site.simulation}, headers=_HEADERS)

    app = web.Application(middlewares=[guard(hosts)])
    app.add_routes([web.get("/", home), web.get("/about.json", about), *routes(site.asker)])
    app.add_routes(_file(f"/{view}", _STATIC / "index.html") for view in VIEWS)
    app.add_routes(
        _file(f"/static/{path.name}", path) for path in _STATIC.iterdir() if path.suffix in _TYPES
    )
    return app


def _file(route: str, path: Path) -> web.RouteDef:
    body, kind = path.read_bytes(), _TYPES[path.suffix]

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)

    return web.get(route, send)
