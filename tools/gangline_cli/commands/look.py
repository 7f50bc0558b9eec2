"""The commands that read: `status`, `why`, `history`, `nodes`, `replay`, and their server."""

from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import (
    At,
    Format,
    GangName,
    Limit,
    Listen,
    LogUrl,
    Output,
    Scope,
    Where,
    grouped,
)

if TYPE_CHECKING:
    from gangline_api.answers import Replayed


@grouped
def status(
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this ClusterQueue.")
    ] = None,
    *,
    scope: Scope,
    limit: Limit = 50,
    output: Output = Format.TEXT,
    where: Where,
) -> None:
    """Show each queue's use, who waits and why, and who runs."""
    from gangline_api.questions import AskStatus
    from gangline_cli.asking import asked
    from gangline_cli.showing.screen import show
    from gangline_cli.showing.status import draw_status

    namespace = None if scope.all_namespaces else scope.namespace
    asks = {"queue": queue, "namespace": namespace, "at": scope.at, "limit": limit}
    show(asked(where, AskStatus, everywhere=scope.all_namespaces, **asks), output, draw_status)


@grouped
def why(
    job: GangName, *, scope: Scope, limit: Limit = 10, output: Output = Format.TEXT, where: Where
) -> None:
    """Explain one gang: why it waits, who is in its way, and what happens next."""
    from gangline_api.questions import AskWhy
    from gangline_cli.asking import asked_about
    from gangline_cli.showing.gang import draw_why
    from gangline_cli.showing.screen import show

    show(asked_about(job, scope, where, AskWhy, limit=limit), output, draw_why)


@grouped
def history(
    job: GangName, *, scope: Scope, limit: Limit = 200, output: Output = Format.TEXT, where: Where
) -> None:
    """List all that has happened to one gang, even a deleted one, or to clusterqueue/NAME."""
    from gangline_api.questions import AskHistory
    from gangline_cli.asking import asked_about
    from gangline_cli.showing.gang import draw_history
    from gangline_cli.showing.screen import show

    show(asked_about(job, scope, where, AskHistory, limit=limit), output, draw_history)


@grouped
def nodes(*, at: At = None, limit: Limit = 200, output: Output = Format.TEXT, where: Where) -> None:
    """Show each node's GPUs, who holds them, and the largest pod that still fits."""
    from gangline_api.questions import AskNodes
    from gangline_cli.asking import asked
    from gangline_cli.showing.nodes import draw_nodes
    from gangline_cli.showing.screen import show

    show(asked(where, AskNodes, at=at, limit=limit), output, draw_nodes)


def replay(
    verify: Annotated[
        bool, typer.Option("--verify", help="Decide every step again, and exit 1 if one differs.")
    ] = False,
    at: At = None,
    limit: Limit = 50,
    output: Output = Format.TEXT,
    log: LogUrl = None,
) -> None:
    """Rebuild the state from the log alone, with no cluster."""
    import asyncio

    from gangline_api.queries.source import Source
    from gangline_api.queries.status import replayed
    from gangline_api.questions import AskStatus
    from gangline_cli.showing.screen import show
    from gangline_cli.showing.status import draw_replay
    from gangline_log.connect import default_log_url, open_log

    async def read() -> "Replayed":
        url, ask = log or default_log_url(), AskStatus(at=at or None, limit=limit)
        async with open_log(url) as opened, Source(opened) as source, source.turn():
            return await replayed(source, ask, decide_again=verify)

    show(asyncio.run(read()), output, draw_replay)


def queries(log: LogUrl = None, listen: Listen = None) -> None:
    """Serve the reading commands' answers as JSON."""
    import asyncio

    from gangline_api.main import serve
    from gangline_api.questions import PORT
    from gangline_log.connect import default_log_url
    from gangline_runtime.addresses import parse_address
    from gangline_runtime.logs import configure_logging

    configure_logging("queries")
    asyncio.run(serve(log or default_log_url(), *parse_address(listen or f":{PORT}", "--listen")))
