"""`gangline doctor`."""

import typer

from gangline_cli.options import Format, Output, Where, grouped


@grouped
def doctor(*, output: Output = Format.TEXT, where: Where) -> None:
    """Check an installation, and say how to fix what is wrong. Exits 1 if anything is."""
    import asyncio

    from gangline_cli.showing.doctor import draw_report
    from gangline_cli.showing.screen import show
    from gangline_install.doctor.examination import examine

    report = asyncio.run(examine(where))
    show(report, output, draw_report)
    if not report.healthy:
        raise typer.Exit(1)
