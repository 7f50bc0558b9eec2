"""One measurement, and the table that gathers them over several runs."""

from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table


class Figure(NamedTuple):
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None


def report(figures: Iterable[Figure]) -> bool:
    """Prints each figure's median and spread. Returns whether every median meets its target."""
    runs: dict[str, list[Figure]] = {}
    for figure in figures:
        runs.setdefault(figure.name, []).append(figure)
    table, all_met = Table("Measure", "Median", "Spread", "Runs", "Target", box=box.MARKDOWN), True
    for name, (first, *_) in runs.items():
        values = [figure.value for figure in runs[name]]
        middle, target, met = median(values), "", True
        if first.at_most is not None:
            target, met = f"at most {first.at_most:g}", middle <= first.at_most
        if first.at_least is not None:
            target, met = f"at least {first.at_least:g}", middle >= first.at_least
        all_met &= met
        spread = f"{_short(min(values))} to {_short(max(values))}"
        table.add_row(
            name, _short(middle), spread, str(len(values)), target + " MISSED" * (not met)
        )
    Console(width=150, markup=False).print(table)
    return all_met


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
