"""`gangline simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gangline_cli.options import Format, Output, print_json
from gangline_ledger.short_forms import printable
from gangline_schemas.errors import GanglineError

if TYPE_CHECKING:
    from gangline_sim.player import Played

_TRACE = "Trace"
_ENDINGS = {
    "Finished": "every gang has ended",
    "AtRest": "nothing more will happen",
    "Retrying": "what is left only retries; --until plays longer",
    "Until": "the time asked for is up",
}


class Strategy(StrEnum):
    """The queueing strategies that a trace can be played with."""

    STRICT = "StrictFIFO"
    BEST_EFFORT = "BestEffortFIFO"
    BACKFILL = "Backfill"
    SHORTEST_FIRST = "ShortestFirst"


class _Order(NamedTuple):
    strategy: Strategy
    limit_factor: float
    round_to_ms: tuple[int, ...]
    max_wait_ms: int | None


def _trace_option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=_TRACE, show_default=False, **settings)


def simulate(
    scenario: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="A scenario: manifests, nodes and arrival times.",
            show_default=False,
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Play exactly this long, such as 2h.")
    ] = None,
    trace: Annotated[
        Path | None,
        _trace_option("A CSV file with timestamp, duration and num_gpus.", metavar="FILE"),
    ] = None,
    gpus: Annotated[
        int | None, _trace_option("The GPUs of the whole cluster.", min=1, max=10**9)
    ] = None,
    strategy: Annotated[
        Strategy | None,
        _trace_option("How the queue is ordered. Default: BestEffortFIFO.", case_sensitive=False),
    ] = None,
    limit_factor: Annotated[
        float | None, _trace_option("A job's time limit over its duration.")
    ] = None,
    round_limits: Annotated[
        str | None,
        _trace_option(
            "Round each limit up to one of these, such as 1h,4h,1d.", metavar="DURATIONS"
        ),
    ] = None,
    max_wait: Annotated[
        str | None,
        _trace_option(
            "After this a job goes first. ShortestFirst's default: 24h.", metavar="DURATION"
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        _trace_option("Draw utilisation and queue depth to a .png, .svg or .pdf.", metavar="FILE"),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Run the real services on a simulated cluster and clock, for a scenario or a trace."""
    if scenario and not trace:
        of_trace = gpus, strategy, limit_factor, round_limits, max_wait, plot
        if any(option is not None for option in of_trace):
            names = "--gpus, --strategy, --limit-factor, --round-limits, --max-wait and --plot"
            raise GanglineError(f"{names} go with --trace.")
        _show_scenario(scenario, until, output)
    elif trace and not scenario:
        if gpus is None:
            raise GanglineError("--trace needs the size of the cluster: add --gpus N.")
        if until is not None:
            raise GanglineError("--until goes with a scenario. A trace is played to its end.")
        order = _order(strategy or Strategy.BEST_EFFORT, limit_factor, round_limits, max_wait)
        _show_trace(trace, gpus, order, plot, output)
    else:
        raise GanglineError("Give either a scenario file, or --trace FILE.csv --gpus N.")


def _order(
    strategy: Strategy, factor: float | None, round_limits: str | None, max_wait: str | None
) -> _Order:
    from gangline_schemas.durations import InvalidDuration, parse_duration_ms

    def duration_ms(option: str, text: str) -> int:
        try:
            return parse_duration_ms(text.strip())
        except InvalidDuration as error:
            raise GanglineError(f"{option}: {error}") from None

    for option, value in (("--limit-factor", factor), ("--round-limits", round_limits)):
        if value is not None and strategy not in (Strategy.BACKFILL, Strategy.SHORTEST_FIRST):
            raise GanglineError(f"{option} goes with --strategy Backfill or ShortestFirst.")
    if factor is not None and not 1 <= factor <= 100:
        raise GanglineError("--limit-factor must be from 1 to 100.")
    steps = () if round_limits is None else round_limits.split(",")
    return _Order(
        strategy,
        factor or 1,
        tuple(duration_ms("--round-limits", step) for step in steps),
        None if max_wait is None else duration_ms("--max-wait", max_wait),
    )


def play_scenario(paths: list[Path], until: str | None = None) -> "Played":
    """Call it outside any event loop. The result's `log` can then be read from any."""
    from gangline_schemas.durations import parse_duration_ms
    from gangline_sim.loop import run
    from gangline_sim.player import play
    from gangline_sim.scenario import read_scenario

    until_ms = None if until is None else parse_duration_ms(until)
    scenario = read_scenario(*paths)
    for skipped in scenario.skipped:
        typer.echo(f"{skipped} is not simulated, and was left out.", err=True)
    return run(play(scenario, until_ms))


def _show_scenario(paths: list[Path], until: str | None, output: Format) -> None:
    from gangline_cli.showing.screen import Screen
    from gangline_sim import report

    played = play_scenario(paths, until)
    timeline, gangs = report.timeline(played), report.gangs(played)
    summary = report.summary(played, gangs)
    if output is Format.JSON:
        print_json({"timeline": timeline, "gangs": gangs, "summary": summary})
        return
    screen, width = Screen(), max((len(entry["subject"]) for entry in timeline), default=0)
    for entry in timeline:
        line = f"{_span(entry['seconds']):>9}  {entry['subject']:{width}}  {entry['message']}"
        print(printable(line))
    print()
    screen.table(
        ("GANG", "QUEUE", "STATE", "WAITED", "ATTEMPTS", "EVICTIONS", "REASON"),
        ([*(row | {"waitSeconds": _span(row["waitSeconds"])}).values()] for row in gangs),
        empty="No gang was submitted.",
    )
    typer.echo(
        f"\nAfter {_span(summary['seconds'])}, {_ENDINGS[played.ending]}. "
        f"Admitted {summary['admitted']} of {summary['gangs']}, "
        f"mean wait {_span(summary['meanWaitSeconds'])}, evictions {summary['evictions']}."
    )


def _show_trace(path: Path, gpus: int, order: _Order, plot: Path | None, output: Format) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from gangline_cli.showing.screen import Screen
    from gangline_sim import trace_report
    from gangline_sim.figures import check_plot_path
    from gangline_sim.loop import run
    from gangline_sim.trace import read_trace
    from gangline_sim.trace_player import play_trace

    strategy, factor, round_to_ms, max_wait_ms = order
    if plot:
        check_plot_path(plot)
    everything = read_trace(path)
    jobs = [job for job in everything if job.gpus <= gpus]
    too_large = sorted(job for job in everything if job.gpus > gpus)
    if too_large:
        typer.echo(
            f"{path}:{too_large[0].line}: needs {too_large[0].gpus} GPUs, and the cluster has "
            f"{gpus}. Jobs left out as too large: {len(too_large)}.",
            err=True,
        )
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Simulating", total=len(jobs))
        runs = run(
            play_trace(
                jobs,
                gpus,
                strategy.value,
                factor,
                lambda: progress.advance(bar),
                round_to_ms=round_to_ms,
                max_wait_ms=max_wait_ms,
            )
        )
    figures = trace_report.summarise(runs, gpus)
    if output is Format.JSON:
        settings = {"strategy": strategy.value, "gpus": gpus, "limitFactor": factor}
        left_out = [{"line": job.line, "gpus": job.gpus} for job in too_large]
        print_json(settings | {"summary": figures, "tooLarge": left_out})
    else:
        Screen().table((f"{strategy} on {gpus} GPUs", ""), _trace_rows(figures))
    if plot:
        trace_report.plot(runs, gpus, f"{path.name}: {strategy} on {gpus} GPUs", plot)


def _trace_rows(figures: dict[str, Any]) -> list[tuple[str, str]]:
    spans = {
        "Mean wait": "meanWaitSeconds",
        **{f"Wait, {rank}th percentile": f"p{rank}WaitSeconds" for rank in (50, 90, 95, 99)},
        "Longest wait": "maxWaitSeconds",
        "Longest wait, over 8 GPUs": "maxWaitSecondsOver8Gpus",
        "First submission to last end": "makespanSeconds",
    }
    return [
        ("Jobs", f"{figures['jobs']:,}"),
        *((label, _span(figures[key])) for label, key in spans.items()),
        ("Utilisation", f"{figures['utilisation'] or 0:.1%}"),
    ]


def _span(seconds: float | None) -> str:
    from gangline_schemas.durations import format_duration

    return "-" if seconds is None else format_duration(int(seconds) * 1000)
