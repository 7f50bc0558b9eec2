"""`gangline log export` and `import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import LogUrl

if TYPE_CHECKING:
    from gangline_log.backup import Contents

app = typer.Typer(help="Back the log up, restore it, or move it.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.", show_default=False)]


@app.command()
def export(file: File, log: LogUrl = None) -> None:
    """Write a consistent backup. The services may be running."""
    import asyncio

    from gangline_log import backup
    from gangline_log.connect import default_log_url, open_log
    from gangline_log.urls import parse_log_url
    from gangline_schemas.errors import GanglineError

    url = log or default_log_url()
    place = parse_log_url(url)
    if isinstance(place, Path) and place.resolve() == file.resolve():
        raise GanglineError(f"{file} is the log itself. Name another file for the backup.")
    if file.exists() and not file.is_file():
        raise GanglineError(f"{file} is not a regular file. Name one, such as gangline.backup.")

    async def write() -> "Contents":
        async with open_log(url) as opened:
            return await backup.export(opened, file)

    typer.echo(f"Exported {_summary(asyncio.run(write()))}.")


@app.command("import")
def import_(file: File, log: LogUrl = None) -> None:
    """Restore a backup onto an empty log, on SQLite or on Kafka."""
    import asyncio
    from uuid import uuid4

    from gangline_log import backup
    from gangline_log.connect import default_log_url, open_log
    from gangline_runtime.clock import SystemClock

    async def restore() -> "Contents":
        async with open_log(log or default_log_url(), create=True) as opened:
            now_ms = SystemClock().now_ms()
            return await backup.restore(opened, file, name=uuid4().hex, now_ms=now_ms)

    backup.check(file)
    typer.echo(f"Imported {_summary(asyncio.run(restore()))}.")
    typer.echo("Start the services on this log. They list the cluster again before deciding.")


def _summary(contents: "Contents") -> str:
    from gangline_ledger.wording import counted, timestamp

    fence = contents.fence
    last = f"step {fence.number} of {timestamp(fence.time_ms)}"
    return f"{counted(contents.records, 'record')}, up to {last}"
