"""`gangline doctor`."""

import typer

from gangline_cli.options import Context, Format, Kubeconfig, LogUrl, Output, Server


def doctor(
    output: Output = Format.TABLE,
    log: LogUrl = None,
    server: Server = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check an installation, and say how to fix what is wrong. Exits 1 if anything is."""
    import asyncio

    from gangline_cli.doctor.examination import examine
    from gangline_cli.queries.sourcing import Where
    from gangline_cli.showing.doctor import draw_report
    from gangline_cli.showing.screen import show

    report = asyncio.run(examine(Where(log, server, kubeconfig, context)))
    show(report, output, draw_report)
    if not report.healthy:
        raise typer.Exit(1)
