"""`gangline what-if`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gangline_cli.options import Format, LogUrl, Output, print_json
from gangline_ledger.short_forms import span
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_sim.what_if.changes import Changes, Key
    from gangline_sim.what_if.history import History

Row = dict[str, Any]


def what_if(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            help="Changed queues, pools, configuration or nodes. Repeat for more.",
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Such as 7d, or a date. Default: all the log has."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw use and queue depth to a .png, .svg or .pdf."),
    ] = None,
    output: Output = Format.TEXT,
    log: LogUrl = None,
) -> None:
    """Play the log's real arrivals and run times under a change. It writes nothing."""
    import asyncio

    from gangline_sim.figures import check_plot_path
    from gangline_sim.what_if import effect, report
    from gangline_sim.what_if.play import known_objects

    if plot:
        check_plot_path(plot)
    history = asyncio.run(_history(log, since))
    changes = _checked_changes(files, known_objects(history)) if files else {}
    changed = effect.under(history, changes)
    comparison = report.compare(history, changes, changed)
    if output is Format.JSON:
        print_json(comparison)
    else:
        _draw(comparison)
    if plot:
        report.plot(history.actual, changed, plot)


async def _history(url: str | None, since: str | None) -> "History":
    from gangline_api.queries.times import parse_time_ms
    from gangline_log.connect import default_log_url, open_log
    from gangline_runtime.clock import SystemClock
    from gangline_sim.what_if.history import read_history

    since_ms = None if since is None else parse_time_ms(since, SystemClock().now_ms())
    async with open_log(url or default_log_url()) as log:
        return await read_history(log, since_ms)


def _checked_changes(files: list[Path], known: "set[Key]") -> "Changes":
    """They are checked as `check` would, with the log's objects in place of the cluster's."""
    from gangline_check import ClusterObjects, check_documents
    from gangline_check.shapes import mapping_at, pod_specs
    from gangline_check.sources import read_paths
    from gangline_schemas.api.policies import POLICY_KINDS
    from gangline_sim.what_if.changes import read_changes

    cluster = ClusterObjects(by_kind={kind: [] for kind in POLICY_KINDS})
    for kind, key in sorted(known):
        namespace, _, name = key.rpartition("/")
        stub = {"kind": kind, "metadata": {"name": name, "namespace": namespace}}
        cluster.by_kind.get(kind, []).append(stub)
    documents, unreadable = read_paths(files)
    applied = [
        document
        for document in documents
        if "sim.gangline.io/action" not in mapping_at(document.body, "metadata", "annotations")
        # A workload is no change, and could not be judged here, with no nodes or quotas to hand.
        and not any(pod_specs(document.body))
    ]
    findings = sorted([*unreadable, *check_documents(applied, cluster)])
    for finding in findings:
        typer.echo(finding, err=True)
    if any(finding.severity == "error" for finding in findings):
        raise typer.Exit(1)
    changes, skipped = read_changes(documents, known)
    for where in skipped:
        typer.echo(f"{where!r} has no bearing on admission, and was left out.", err=True)
    if not changes:
        raise GanglineError(f"{files[0]} changes nothing: add queues, a Configuration or Nodes.")
    return changes


def _draw(comparison: Row) -> None:
    from gangline_cli.showing.screen import Screen
    from gangline_ledger.wording import counted, timestamp

    screen, changes = Screen(), comparison["changes"]
    under = f"{counted(len(changes), 'object')} changed" if changes else "no change"
    since, until = timestamp(comparison["sinceMs"]), timestamp(comparison["untilMs"])
    screen.line(f"From {since} to {until}, with {under}.")
    screen.heading("What happened -> what would have")
    queues = comparison["queues"]
    rows = [*queues, {"name": "(all)", **comparison["total"]}] if len(queues) > 1 else queues
    headers = ("QUEUE", "GANGS", "MEAN WAIT", "P95 WAIT", "LONGEST WAIT", "LEFT WAITING")
    screen.table((*headers, "PREEMPTIONS", "ALL STOPS", "QUOTA USED"), map(_queue_row, rows))
    if affected := comparison["mostAffected"]:
        screen.heading(f"Most affected, of {counted(comparison['affected'], 'gang')}")
        screen.table(("GANG", "QUEUE", "WAIT", "STOPS"), map(_gang_row, affected))
    else:
        screen.heading("Every gang waits as long, and is stopped as often, as it really was.")
    screen.heading("Assumed")
    for assumption in comparison["assumptions"]:
        screen.line(f"- {assumption}")


def _queue_row(row: Row) -> list[str]:
    waits = ("meanWaitSeconds", "p95WaitSeconds", "maxWaitSeconds")
    used = _pair(row, lambda side: "-" if (u := side["utilisation"]) is None else f"{u:.0%}")
    return [
        row["name"] or "(none)",
        _cell(row, "gangs"),
        *(_cell(row, key, _span) for key in waits),
        *(_cell(row, key) for key in ("stillWaiting", "preemptions", "stops")),
        f"{used} of {row['resource']}" if row["resource"] else "-",
    ]


def _gang_row(row: Row) -> list[str]:
    wait = _pair(row, lambda side: _span(side["waitSeconds"]) + " so far" * side["stillWaiting"])
    return [row["gang"], row["clusterQueue"], wait, _cell(row, "stops")]


def _cell(row: Row, key: str, words: Callable[[Any], str] = str) -> str:
    return _pair(row, lambda side: words(side[key]))


def _pair(row: Row, words: Callable[[Row], str]) -> str:
    return " -> ".join(dict.fromkeys((words(row["actual"]), words(row["whatIf"]))))


def _span(seconds: float) -> str:
    return span(round(seconds * 1000))
