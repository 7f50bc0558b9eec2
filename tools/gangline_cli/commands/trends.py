"""`gangline trends`."""

from enum import StrEnum
from typing import Annotated

import typer

from gangline_cli.options import At, Format, Limit, Output, Where, grouped


class Period(StrEnum):
    """How far back `gangline trends` looks."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"


@grouped
def trends(
    period: Annotated[
        Period, typer.Option(case_sensitive=False, help="The last day, week or month.")
    ] = Period.DAY,
    queue: Annotated[
        str | None, typer.Option("--queue", metavar="NAME", help="Only this ClusterQueue.")
    ] = None,
    at: At = None,
    limit: Limit = 50,
    output: Output = Format.TEXT,
    *,
    where: Where,
) -> None:
    """Show how waits, starts, evictions and GPU use have changed."""
    from gangline_api.questions import AskTrends
    from gangline_cli.asking import asked
    from gangline_cli.showing.screen import show
    from gangline_cli.showing.trends import draw_trends

    answer = asked(where, AskTrends, period=period.value, queue=queue, at=at, limit=limit)
    show(answer, output, draw_trends)
