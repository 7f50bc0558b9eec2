"""The `gangline` command. Its modules import what is heavy only when they run."""

import io
import sys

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

_SET_UP, _SERVE, _LOOK, _TRY = "Set up", "Serve", "Look", "Try"

app.command(rich_help_panel=_SET_UP)(install.install)
app.command(rich_help_panel=_SET_UP)(install.uninstall)
app.command(rich_help_panel=_SET_UP)(doctor.doctor)
app.add_typer(stack.app, name="stack", rich_help_panel=_SET_UP)
app.add_typer(log.app, name="log", rich_help_panel=_SET_UP)

app.command(rich_help_panel=_SERVE)(serve.run)
app.command(rich_help_panel=_SERVE)(serve.watcher)
app.command(rich_help_panel=_SERVE)(serve.admission)
app.command(rich_help_panel=_SERVE)(serve.evictor)
app.command(rich_help_panel=_SERVE)(serve.tables)

app.command(rich_help_panel=_LOOK)(look.status)
app.command(rich_help_panel=_LOOK)(look.why)
app.command(rich_help_panel=_LOOK)(look.history)
app.command(rich_help_panel=_LOOK)(usage.usage)
app.command(rich_help_panel=_LOOK)(audit.audit)
app.command(rich_help_panel=_LOOK)(look.nodes)
app.add_typer(pool.app, name="pool", rich_help_panel=_LOOK)
app.command(rich_help_panel=_LOOK)(look.replay)
app.command(rich_help_panel=_LOOK)(ui.ui)
app.command(hidden=True)(look.queries)

app.command(rich_help_panel="Act")(hold.hold)
app.command(rich_help_panel="Act")(hold.release)

app.command(hidden=True)(demo.demo)
app.command(rich_help_panel=_TRY)(check.check)
app.command(rich_help_panel=_TRY)(simulate.simulate)
app.command(rich_help_panel=_TRY)(what_if.what_if)


@app.callback()
def _before_any_command() -> None:
    from gangline_runtime.logs import log_only_warnings

    log_only_warnings()


def main() -> None:
    # Findings quote users' text, which the terminal's encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except GanglineError as error:
        typer.echo("\n".join(map(printable, f"error: {error}".split("\n"))), err=True)
        sys.exit(1)
