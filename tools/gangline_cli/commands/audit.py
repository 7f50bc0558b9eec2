"""`gangline audit`."""

import sys
from collections.abc import AsyncIterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import Context, Kubeconfig, LogUrl, Server

if TYPE_CHECKING:
    from gangline_cli.queries.sourcing import Where
    from gangline_schemas.audit import AuditEvent

_POLL_S = 1.0


class Lines(StrEnum):
    JSON = "json"


def audit(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    output: Annotated[
        Lines, typer.Option("--output", "-o", case_sensitive=False, help="JSON lines.")
    ] = Lines.JSON,
    log: LogUrl = None,
    server: Server = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print every fact as a line of CloudEvents JSON, as on the audit topic."""
    import asyncio

    from gangline_cli.queries.sourcing import Where

    async def show() -> None:
        async for event in _events(Where(log, server, kubeconfig, context), follow):
            sys.stdout.buffer.write(event.encode() + b"\n")
            if follow:
                sys.stdout.buffer.flush()

    asyncio.run(show())


async def _events(where: "Where", follow: bool) -> AsyncIterator["AuditEvent"]:
    from contextlib import AsyncExitStack

    from gangline_cli.queries.sourcing import log_url

    async with AsyncExitStack() as exits:
        if where.server:
            events = _from_server(where.server, follow)
        elif url := await log_url(where):
            from gangline_admission.tables.history import audit_trail
            from gangline_log.connect import open_log

            events = audit_trail(await exits.enter_async_context(open_log(url)), follow=follow)
        else:
            events = _from_cluster(where, follow)
        async for event in events:
            yield event


async def _from_cluster(where: "Where", follow: bool) -> AsyncIterator["AuditEvent"]:
    from gangline_cli.queries.remote import NoServer, forwarded
    from gangline_kube.client import NoCluster, connect

    try:
        async with (
            connect(where.kubeconfig, where.context) as cluster,
            forwarded(cluster, where) as server,
        ):
            async for event in _from_server(server, follow):
                yield event
    except (NoCluster, NoServer) as error:
        raise NoServer(f"{error}\nName a log with --log, or a server with --server.") from None


async def _from_server(server: str, follow: bool) -> AsyncIterator["AuditEvent"]:
    import asyncio

    from gangline_cli.queries.accounts import AskAudit
    from gangline_cli.queries.remote import from_server

    question = AskAudit()
    while True:
        page = await from_server(server, question)
        for event in page.events:
            yield event
        if not page.more:
            if not follow:
                return
            await asyncio.sleep(_POLL_S)
        question = AskAudit(after_step=page.step, after_ms=page.step_ms)
