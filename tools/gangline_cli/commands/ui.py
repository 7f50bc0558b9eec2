"""`gangline ui`."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import Listen, LogUrl, Server, Where
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_api.page.site import Site
    from gangline_runtime.addresses import Address

PORT = 8472


def ui(
    scenario: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Simulate this, and show it. Repeat for more files."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Play the scenario exactly this long.")
    ] = None,
    log: LogUrl = None,
    server: Server = None,
    listen: Listen = None,
) -> None:
    """Serve a read-only web page of the queues, the GPUs and any past moment."""
    import asyncio

    from gangline_cli.commands.simulate import play_scenario
    from gangline_runtime.addresses import parse_address
    from gangline_sim.site import simulated

    # GANGLINE_LOG is a default, which the other two override.
    named_log = log if log != os.environ.get("GANGLINE_LOG") else None
    if sum(map(bool, (scenario, server, named_log))) > 1:
        raise GanglineError("Give only one of --log, --server and --scenario.")
    if until and not scenario:
        raise GanglineError("--until goes with --scenario.")
    address = parse_address(listen or f":{PORT}", "--listen")
    if scenario:
        site = simulated(play_scenario(scenario, until), scenario[0].name)
    else:
        site = _live(log, server)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(site, address))


@asynccontextmanager
async def _live(log: str | None, server: str | None) -> AsyncIterator["Site"]:
    from gangline_api.client.remote import from_server
    from gangline_api.client.sourcing import log_url
    from gangline_api.page.site import Site
    from gangline_api.queries.following import FollowedLog
    from gangline_api.questions import AskProgress

    if server:
        # A mistyped URL is better told here than in the browser.
        await from_server(server, AskProgress())
        yield Site(partial(from_server, server))
    elif url := await log_url(Where(log)):
        async with FollowedLog(url) as followed:
            yield Site(followed.ask)
    else:
        raise GanglineError(
            "There is no log on this machine. Name one with --log, a query server with --server,"
            " or a simulation with --scenario."
        )


async def _serve(opening: AbstractAsyncContextManager["Site"], address: "Address") -> None:
    import asyncio

    from gangline_api.page.site import application
    from gangline_api.questions import LOOPBACK
    from gangline_api.server import serve_app

    def announce(port: int) -> None:
        typer.echo(f"The page is at http://{address._replace(port=port)}/ (Ctrl-C stops it).")
        if address.host not in LOOPBACK:
            typer.echo("It has no login: whoever reaches this address can read it.", err=True)

    # As a container's first process it would ignore SIGTERM, and hold up its pod's replacement.
    serving = asyncio.current_task()
    assert serving
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    async with opening as site:
        await serve_app(application(site, [address.host]), *address, announce)
