"""The `gangline` command. Its modules import what is heavy only when they run."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from gangline_cli.commands import (
    audit,
    check,
    demo,
    doctor,
    hold,
    install,
    log,
    look,
    pool,
    serve,
    simulate,
    stack,
    trends,
    ui,
    usage,
    what_if,
)
from gangline_ledger.short_forms import printable
from gangline_schemas.errors import GanglineError

app = typer.Typer(
    help="Gang admission for Kubernetes: a job starts whole or not at all.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add("Set up", install.install, install.uninstall, doctor.doctor)
_add(
    "Serve",
    serve.run,
    serve.watcher,
    serve.admission,
    serve.evictor,
    serve.tables,
    serve.visibility,
)
_add("Look", look.status, look.why, look.history, usage.usage, audit.audit, look.nodes)
_add("Look", trends.trends, look.replay, ui.ui)
_add("Act", hold.hold, hold.release)
_add("Try", check.check, simulate.simulate, what_if.what_if)
app.command(hidden=True)(look.queries)
app.command(hidden=True)(demo.demo)
app.add_typer(stack.app, name="stack", rich_help_panel="Set up")
app.add_typer(log.app, name="log", rich_help_panel="Set up")
app.add_typer(pool.app, name="pool", rich_help_panel="Look")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gangline {version('gangline')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version, and exit."
        ),
    ] = False,
) -> None:
    from gangline_runtime.logs import log_only_warnings

    log_only_warnings()


def main() -> None:
    # Nearly all garbage is freed by reference counts, and each collection delays a start or answer.
    gc.set_threshold(20_000)
    # Findings quote users' text, which the terminal's encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except GanglineError as error:
        typer.echo("\n".join(map(printable, f"error: {error}".split("\n"))), err=True)
        sys.exit(1)
