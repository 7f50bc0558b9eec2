"""`gangline usage`."""

import csv
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from gangline_cli.options import Format, Where, grouped
from gangline_ledger.short_forms import printable

if TYPE_CHECKING:
    from gangline_api.answers import Usage
    from gangline_cli.showing.screen import Screen

_TIME = "2026-03-01, 2026-03-01T14:30:00Z, or 7d for ago"
_BY = "Any of project, queue, namespace, user, flavor, gang, day, month, or a namespace label."


class Report(StrEnum):
    """The output formats of `gangline usage`."""

    TEXT = "text"
    CSV = "csv"
    JSON = "json"


@grouped
def usage(
    by: Annotated[
        list[str] | None, typer.Option(metavar="KEY,...", help=_BY, show_default="project")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"From: {_TIME}.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Up to this time. Default: now.")
    ] = None,
    output: Annotated[
        Report, typer.Option("--output", "-o", case_sensitive=False, help="Output format.")
    ] = Report.TEXT,
    *,
    where: Where,
) -> None:
    """Show resource-hours, the part lost to eviction, and their cost."""
    from gangline_api.questions import AskUsage
    from gangline_cli.asking import asked
    from gangline_cli.showing.screen import show

    answer = asked(where, AskUsage, by=",".join(by or ["project"]), since=since, until=until)
    if output is Report.CSV:
        _write_csv(answer)
    else:
        show(answer, Format(output), _draw)


def _draw(screen: "Screen", usage: "Usage") -> None:
    if usage.rows:
        _draw_bill(screen, usage)
    else:
        screen.line("Nothing was allocated in this period.")
    if usage.gpus:
        screen.heading("Hours of the cluster's GPUs")
        dates = [name.upper() for name in usage.gpus[0].group]
        screen.table(
            [*dates, "RESOURCE", "INSTALLED", "IN QUEUES", "OUTSIDE ANY QUEUE", "IDLE"],
            (
                [
                    *(*g.group.values(), g.resource),
                    *map(
                        _short, (g.installed_hours, g.queued_hours, g.outside_hours, g.idle_hours)
                    ),
                ]
                for g in usage.gpus
            ),
        )


def _draw_bill(screen: "Screen", usage: "Usage") -> None:
    def some(field: str) -> bool:
        return any(float(getattr(row, field)) for row in usage.rows)

    columns = {"HOURS": "hours"}
    if some("borrowed_hours"):
        columns |= {"OWN": "own_hours", "BORROWED": "borrowed_hours"}
    if some("unrequested_hours"):
        columns["UNREQUESTED"] = "unrequested_hours"
    columns |= {"LOST TO EVICTION": "lost_hours", "COST": "cost"}
    if some("unknown_hours"):
        columns["UNKNOWN"] = "unknown_hours"
    screen.table(
        [*(name.upper() for name in usage.by), "RESOURCE", *columns],
        (
            [
                *(value or "(none)" for value in row.group.values()),
                row.resource if row.unit == "unit" else f"{row.resource} ({row.unit})",
                *(_short(getattr(row, field)) for field in columns.values()),
            ]
            for row in usage.rows
        ),
    )
    if usage.cost:
        screen.line("Total cost: ", _short(usage.cost))
    if "UNREQUESTED" in columns:
        screen.line("A pool's machines are billed whole. UNREQUESTED is what no pod asked for.")
    if "UNKNOWN" in columns:
        screen.line(
            "Some bills were cut short, since their pods went while Gangline was not watching."
        )
        screen.line("UNKNOWN is the most hours that they leave out.")


def _short(decimal: str | None) -> str | None:
    """Without the zeros after the second place."""
    return decimal and decimal[:-4] + decimal[-4:].rstrip("0")


def _write_csv(usage: "Usage") -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    fields = ["unit", "hours", "lost_hours", "cost", "unknown_hours"]
    fields += ["own_hours", "borrowed_hours", "unrequested_hours"]
    writer.writerow([*map(_as_text, usage.by), "resource", *fields])
    for row in usage.rows:
        names = map(_as_text, (*row.group.values(), row.resource))
        writer.writerow([*names, *(getattr(row, field) for field in fields)])


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
