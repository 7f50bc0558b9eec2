"""Figures and a plot from a played trace."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from gangline_sim.figures import levels, percentile, two_panels
from gangline_sim.trace_player import Run

_DAY_MS = 86_400_000


def summarise(runs: Sequence[Run], gpus: int) -> dict[str, float | None]:
    """A figure is None when no job bears on it."""
    waits_s = sorted(run.wait_ms / 1000 for run in runs)
    span_ms = max((run.ended_ms for run in runs), default=0)
    used_gpu_ms = sum(run.job.gpus * run.job.duration_ms for run in runs)
    return {
        "jobs": len(runs),
        "meanWaitSeconds": round(fmean(waits_s), 3) if waits_s else None,
        **{f"p{rank}WaitSeconds": percentile(waits_s, rank) for rank in (50, 90, 95, 99)},
        "maxWaitSeconds": percentile(waits_s, 100),
        "maxWaitSecondsOver8Gpus": max(
            (run.wait_ms / 1000 for run in runs if run.job.gpus > 8), default=None
        ),
        "makespanSeconds": span_ms / 1000,
        "utilisation": round(used_gpu_ms / (gpus * span_ms), 4) if span_ms else None,
    }


def plot(runs: Sequence[Run], gpus: int, title: str, path: Path) -> None:
    shares = ((run.started_ms, run.ended_ms, 100 * run.job.gpus / gpus) for run in runs)
    waits = ((run.submitted_ms, run.started_ms, 1) for run in runs)
    with two_panels(path) as (used, depth):
        used.step(*_by_day(shares), where="post", linewidth=0.8)
        used.set(ylabel="GPUs in use (%)", ylim=(0, 105))
        used.set_title(title, parse_math=False)
        depth.step(*_by_day(waits), where="post", linewidth=0.8, color="tab:orange")
        depth.set(ylabel="Jobs waiting", xlabel="Days since the first submission")


def _by_day(spans: Iterable[tuple[int, int, float]]) -> tuple[list[float], list[float]]:
    """The days on which the sum of overlapping spans changes, and the sum from each."""
    sums = levels(edge for begin, end, size in spans for edge in ((begin, size), (end, -size)))
    return [at_ms / _DAY_MS for at_ms in sums], [*sums.values()]
