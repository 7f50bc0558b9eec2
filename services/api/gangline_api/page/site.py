"""Serves the page's files beside the query routes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from gangline_api.server import Asker, guard, routes

VIEWS = ("overview", "timeline", "gang", "nodes", "trends")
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


@dataclass(frozen=True)
class Site:
    """What the page shows."""

    asker: Asker
    # The scenario's name, unless the log is a real one.
    simulation: str | None = None
    # Where `/` leads. Every URL is relative, so that a proxy can serve the page under a path.
    home: str = "overview"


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
