"""The burst as the chart runs Gangline: with the installed defaults, and as separate services."""

from collections.abc import Iterator

from benchmarks import speed
from benchmarks.figures import Figure
from benchmarks.speed import Setup

_SETUPS = (
    Setup("separate services", kafka=True, separate=True),
    Setup("installed defaults", block_admission=True),
)


def figures(runs: int) -> Iterator[Figure]:
    return speed.figures(runs, _SETUPS)
