"""The percentiles and plots that the reports on traces and what-ifs share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import Any

from gangline_schemas.errors import GanglineError


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """By nearest rank."""
    return ordered[ceil(len(ordered) * rank / 100) - 1] if ordered else None


def levels(changes: Iterable[tuple[int, float]]) -> dict[int, float]:
    """From changes at any times, the running total at each, in order of time."""
    by_time: dict[int, float] = defaultdict(float)
    for at_ms, change in changes:
        by_time[at_ms] += change
    times_ms = sorted(by_time)
    return dict(zip(times_ms, accumulate(by_time[at_ms] for at_ms in times_ms), strict=True))


def check_plot_path(path: Path) -> None:
    """Before a long run, rather than after it."""
    if find_spec("matplotlib") is None:
        raise GanglineError("--plot needs the plot extra: install Gangline as 'gangline[plot]'.")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GanglineError(f"Cannot draw to {path}: end its name in .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise GanglineError(f"Cannot draw to {path}: there is no folder {path.parent}.")


@contextmanager
def two_panels(path: Path) -> Iterator[Any]:
    """Two axes over one time line, saved on leaving."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    yield figure.subplots(2, sharex=True)
    try:
        figure.savefig(path)
    except OSError as error:
        raise GanglineError(f"Cannot draw to {path}: {error.strerror}.") from None
