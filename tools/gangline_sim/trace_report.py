"""Figures and a plot from a played trace."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil
from pathlib import Path
from statistics import fmean

from gangline_schemas.errors import GanglineError
from gangline_sim.trace_player import Run

_DAY_MS = 86_400_000


def summarise(runs: Sequence[Run], gpus: int) -> dict[str, float | None]:
    """A figure is None when no job bears on it. Percentiles are by nearest rank."""
    waits_s = sorted(run.wait_ms / 1000 for run in runs)
    span_ms = max((run.ended_ms for run in runs), default=0)
    used_gpu_ms = sum(run.job.gpus * run.job.duration_ms for run in runs)

    def percentile(rank: int) -> float | None:
        return waits_s[ceil(len(waits_s) * rank / 100) - 1] if waits_s else None

    return {
        "jobs": len(runs),
        "meanWaitSeconds": round(fmean(waits_s), 3) if waits_s else None,
        **{f"p{rank}WaitSeconds": percentile(rank) for rank in (50, 90, 95, 99)},
        "maxWaitSeconds": percentile(100),
        "maxWaitSecondsOver8Gpus": max(
            (run.wait_ms / 1000 for run in runs if run.job.gpus > 8), default=None
        ),
        "makespanSeconds": span_ms / 1000,
        "utilisation": round(used_gpu_ms / (gpus * span_ms), 4) if span_ms else None,
    }


def check_plot_path(path: Path) -> None:
    """Before a long run, rather than after it."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GanglineError(f"Cannot draw to {path}: end its name in .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise GanglineError(f"Cannot draw to {path}: there is no folder {path.parent}.")


def plot(runs: Sequence[Run], gpus: int, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    used, depth = figure.subplots(2, sharex=True)
    shares = ((run.started_ms, run.ended_ms, 100 * run.job.gpus / gpus) for run in runs)
    used.step(*_levels(shares), where="post", linewidth=0.8)
    used.set(ylabel="GPUs in use (%)", ylim=(0, 105))
    used.set_title(title, parse_math=False)
    waits = ((run.submitted_ms, run.started_ms, 1) for run in runs)
    depth.step(*_levels(waits), where="post", linewidth=0.8, color="tab:orange")
    depth.set(ylabel="Jobs waiting", xlabel="Days since the first submission")
    try:
        figure.savefig(path)
    except OSError as error:
        raise GanglineError(f"Cannot draw to {path}: {error.strerror}.") from None


def _levels(spans: Iterable[tuple[int, int, float]]) -> tuple[list[float], list[float]]:
    """The days on which the sum of overlapping spans changes, and the sum from each."""
    changes: dict[int, float] = defaultdict(float)
    for begin_ms, end_ms, height in spans:
        changes[begin_ms] += height
        changes[end_ms] -= height
    times_ms = sorted(changes)
    return [at / _DAY_MS for at in times_ms], list(accumulate(changes[at] for at in times_ms))
