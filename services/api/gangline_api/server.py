"""The queries over HTTP: GET /api/v1/ROUTE?PARAMETERS gives JSON, and an error {"error": TEXT}."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from ssl import SSLContext
from typing import Any

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError

from gangline_api.queries.catalog import ANSWERERS
from gangline_api.questions import API, LOOPBACK, BadQuestion, NotFound, Question, explain_invalid
from gangline_schemas.errors import GanglineError
from gangline_schemas.gangs import MAX_SPEC_BYTES

# A spec to forecast comes in the URL, where a byte may take three.
_MAX_URL_BYTES = 4 * MAX_SPEC_BYTES
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

Asker = Callable[[Question[Any]], Awaitable[Any]]


def routes(asker: Asker) -> list[web.RouteDef]:
    """Put them behind `guard`, as `application` does."""

    async def answer(kind: type[Question[Any]], request: web.Request) -> web.Response:
        try:
            question = kind.model_validate(dict(request.query))
            return web.json_response(body=(await asker(question)).encode(), headers=_HEADERS)
        except ValidationError as error:
            return _error(400, explain_invalid(error))
        except BadQuestion as error:
            return _error(404 if isinstance(error, NotFound) else 400, str(error))
        except GanglineError as error:
            return _error(503, str(error))

    async def unknown(_: web.Request) -> web.Response:
        known = ", ".join(kind.route for kind in ANSWERERS)
        return _error(404, f"there is no such query; {API}/ has {known}")

    served = [web.get(f"{API}/{kind.route}", partial(answer, kind)) for kind in ANSWERERS]
    return [*served, web.get(API + "/{rest:.*}", unknown)]


def guard(hosts: Collection[str] = ()) -> Middleware:
    """Another Host is a page elsewhere that has pointed its own name at this address."""
    allowed = LOOPBACK | {host.lower() for host in hosts}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        name, colon, port = request.host.lower().rpartition(":")
        host = name if colon and port.isdigit() else request.host.lower()
        if host.strip("[]") not in allowed:
            return _error(403, f"this server answers only as {', '.join(sorted(allowed))}")
        if request.method not in ("GET", "HEAD"):
            return _error(405, "this server only reads: use GET", Allow="GET, HEAD")
        return await handler(request)

    return check


def application(asker: Asker, hosts: Collection[str] = ()) -> web.Application:
    """`hosts` are the names that it answers as, besides loopback's."""
    app = web.Application(middlewares=[guard(hosts)])
    app.add_routes(routes(asker))
    return app


async def serve_app(
    app: web.Application,
    host: str,
    port: int,
    ready: Callable[[int], object] | None = None,
    tls: SSLContext | None = None,
) -> None:
    """Until it is cancelled. `ready` is given the port that it got."""
    # After each read of the log, a question waits this long for a forecast to yield the GIL.
    sys.setswitchinterval(0.0002)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_line_size=_MAX_URL_BYTES)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise GanglineError(
                f"cannot listen on {host}:{port} ({error.strerror}); choose another with --listen"
            ) from None
        structlog.get_logger().info("serving", host=host, port=runner.addresses[0][1])
        if ready:
            ready(runner.addresses[0][1])
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_HEADERS | headers)
