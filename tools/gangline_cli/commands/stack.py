"""`gangline stack`: a local cluster with no Docker."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

app = typer.Typer(help="Run a local Kubernetes with simulated GPU nodes.", no_args_is_help=True)

_container_option = partial(Option, rich_help_panel="Inside a container")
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
    invocation: typer.Context,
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
    dra: Annotated[
        bool | None, Option("--dra", help="Publish those GPUs in ResourceSlices, for claims.")
    ] = None,
    api_port: Annotated[
        int | None, _container_option(min=1, max=65535, help="A fixed port for the API.")
    ] = None,
    bind_address: Annotated[
        str | None,
        _container_option(
            metavar="ADDRESS", help="Where the API listens.", show_default="127.0.0.1"
        ),
    ] = None,
    external_name: Annotated[
        str | None,
        _container_option(metavar="HOST", help="Another host name for the API's certificate."),
    ] = None,
    external_kubeconfig: Annotated[
        Path | None,
        _container_option(
            metavar="FILE",
            help="Where to write a kubeconfig for that name.",
            show_default="FOLDER/external.kubeconfig",
            dir_okay=False,
            resolve_path=True,
        ),
    ] = None,
) -> None:
    """Start the stack, and print its settings: eval "$(gangline stack up)"."""
    from gangline_stack import lifecycle
    from gangline_stack.state import Record, StackFolder, StackOptions

    # StackOptions takes its fields from the parameters of the same names.
    given = {name: value for name, value in invocation.params.items() if value is not None}
    options = StackOptions.model_validate(given)
    stack = StackFolder(folder)

    def announce(record: Record) -> None:
        where = f" --dir {shlex.quote(str(stack.path))}" if folder else ""
        typer.echo(f"The stack is up. `gangline stack down{where}` removes it.", err=True)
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
