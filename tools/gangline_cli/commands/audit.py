"""`gangline audit`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from gangline_cli.options import Where, grouped


class Lines(StrEnum):
    """The output formats of `gangline audit`."""

    JSON = "json"


@grouped
def audit(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    output: Annotated[
        Lines, typer.Option("--output", "-o", case_sensitive=False, help="JSON lines.")
    ] = Lines.JSON,
    *,
    where: Where,
) -> None:
    """Print every fact as a line of CloudEvents JSON, as on the audit topic."""
    import asyncio

    from gangline_api.client.audit import audit_events

    async def show() -> None:
        async for event in audit_events(where, follow):
            sys.stdout.buffer.write(event.encode() + b"\n")
            if follow:
                sys.stdout.buffer.flush()

    asyncio.run(show())
