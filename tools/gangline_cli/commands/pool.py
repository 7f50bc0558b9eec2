"""`gangline pool describe` and `gangline pool import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import At, Format, Limit, Output, Where, grouped, print_json
from gangline_ledger.short_forms import printable
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_check.anyscale import Conversion

app = typer.Typer(help="Look into a machine pool, or import one.", no_args_is_help=True)


@app.command()
@grouped
def describe(
    name: Annotated[str | None, typer.Argument(help="A MachinePool.", show_default=False)] = None,
    named: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The same, as an option.")
    ] = None,
    at: At = None,
    limit: Limit = 200,
    output: Output = Format.TEXT,
    *,
    where: Where,
) -> None:
    """Show a pool's machines, the requests that wait for them, and recent launch failures."""
    from gangline_api.questions import AskPool
    from gangline_cli.asking import asked
    from gangline_cli.showing.nodes import draw_pool
    from gangline_cli.showing.screen import show

    pools = {each.rpartition("/")[2] for each in (name, named) if each}
    if len(pools) != 1:
        raise typer.BadParameter("name one pool, as `pool describe NAME` or with --name NAME.")
    [pool] = pools
    show(asked(where, AskPool, name=pool, at=at, limit=limit), output, draw_pool)


@app.command("import")
def import_pool(
    file: Annotated[
        Path, typer.Argument(help="A pool file or compute config, or - for standard input.")
    ],
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pool's name. Default: the file's name.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Print manifests for an Anyscale pool file, or Job annotations for a compute config."""
    from gangline_check.anyscale import convert
    from gangline_schemas.documents import read_file

    documents = read_file(file)
    if not documents:
        raise GanglineError(f"{file} is empty; give an Anyscale pool file or compute config.")
    result = convert(documents, name or file.stem)
    if output is Format.JSON:
        found = {"manifests": result.manifests, "annotations": result.annotations}
        flavors = {"flavorsToCreate": result.flavors_to_create}
        print_json(found | flavors | {"noCounterpart": result.no_counterpart})
    else:
        print(_as_yaml(result), end="")


def _as_yaml(result: "Conversion") -> str:
    """All but the manifests are comments, if there are any, so that it can be piped to kubectl."""
    import yaml

    from gangline_check.anyscale import MACHINE_TYPE_LABEL

    text = ""
    if result.manifests:
        text += _comment(
            f"Label each machine's node with {MACHINE_TYPE_LABEL}, or change nodeLabels below.\n"
            "Then give these flavors quota in a ClusterQueue."
        )
        text += yaml.safe_dump_all(result.manifests, sort_keys=False)
    if result.annotations:
        patch = yaml.safe_dump({"metadata": {"annotations": result.annotations}}, sort_keys=False)
        text += _comment("Add to the Job:") + (_comment(patch) if result.manifests else patch)
    if flavors := result.flavors_to_create:
        lead = "Create these ResourceFlavors, and give them quota in the Job's ClusterQueue:"
        text += _comment("\n- ".join([lead, *flavors]))
    if result.no_counterpart:
        text += _comment("\n- ".join(["No counterpart in Gangline:", *result.no_counterpart]))
    return text


def _comment(text: str) -> str:
    return "".join(f"# {printable(line)}\n" for line in text.splitlines())
