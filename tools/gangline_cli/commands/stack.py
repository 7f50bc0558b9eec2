"""`gangline stack`: a local cluster with no Docker."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

app = typer.Typer(help="Run a local Kubernetes with simulated GPU nodes.", no_args_is_help=True)

_CONTAINERS = "Inside a container"
_Folder = Annotated[
    Path | None,
    Option(
        "--dir",
        metavar="FOLDER",
        help="Where the stack keeps its data.",
        show_default="your state folder",
    ),
]


@app.command()
def up(
    kafka: Annotated[
        bool | None, Option("--kafka", help="Also start Kafka, and use it as the log.")
    ] = None,
    folder: _Folder = None,
    foreground: Annotated[
        bool, Option("--foreground", help="Stay attached, and stop on Ctrl-C.")
    ] = False,
    nodes: Annotated[
        int | None,
        Option(min=0, max=1000, show_default="4", help="GPU nodes, beside the one-card node."),
    ] = None,
    gpus: Annotated[
        int | None, Option(min=0, max=1024, show_default="8", help="GPUs on each of those nodes.")
    ] = None,
    api_port: Annotated[
        int | None,
        Option(min=1, max=65535, help="A fixed port for the API.", rich_help_panel=_CONTAINERS),
    ] = None,
    bind_address: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Where the API listens.",
            show_default="127.0.0.1",
            rich_help_panel=_CONTAINERS,
        ),
    ] = None,
    external_name: Annotated[
        str | None,
        Option(
            metavar="HOST",
            help="Another host name for the API's certificate.",
            rich_help_panel=_CONTAINERS,
        ),
    ] = None,
    external_kubeconfig: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Where to write a kubeconfig for that name.",
            show_default="FOLDER/external.kubeconfig",
            dir_okay=False,
            resolve_path=True,
            rich_help_panel=_CONTAINERS,
        ),
    ] = None,
) -> None:
    """Start the stack, and print its settings: eval "$(gangline stack up)"."""
    from gangline_stack import lifecycle
    from gangline_stack.state import Record, StackFolder, StackOptions

    given = {
        "kafka": kafka,
        "nodes": nodes,
        "gpus": gpus,
        "api_port": api_port,
        "bind_address": bind_address,
        "external_name": external_name,
        "external_kubeconfig": external_kubeconfig,
    }
    options = StackOptions.model_validate({k: v for k, v in given.items() if v is not None})
    stack = StackFolder(folder)

    def announce(record: Record) -> None:
        typer.echo("The stack is up. `gangline stack down` removes it.", err=True)
        typer.echo(lifecycle.exports(stack, record))

    typer.echo(f"Bringing up the stack in {stack.path}", err=True)
    if foreground:
        lifecycle.up_in_foreground(stack, options, announce)
    else:
        announce(lifecycle.up(stack, options))


@app.command()
def down(folder: _Folder = None) -> None:
    """Stop the stack, and delete its cluster and its log."""
    from gangline_stack import lifecycle
    from gangline_stack.state import StackFolder

    stack = StackFolder(folder)
    stopped = lifecycle.down(stack)
    typer.echo("The stack is down." if stopped else f"No stack runs from {stack.path}.", err=True)
