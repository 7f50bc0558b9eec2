"""The one way to the terminal. All text passes `plain`, so none is read as markup or an escape."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gangline_cli.options import Format, print_json
from gangline_ledger.short_forms import printable

if TYPE_CHECKING:
    from gangline_schemas.base import Model

A = TypeVar("A", bound="Model")
Cell = str | int | Text | None

# What goes to a pipe is not wrapped, so that grep finds whole rows.
_UNWRAPPED = 10_000
_GAP = 2
_STATE_STYLES = {
    **dict.fromkeys(("Running", "Succeeded", "Ready", "Bound", "Allocated", "ok"), "green"),
    **dict.fromkeys(("Reserved", "Admitted", "Starting", "Gated"), "cyan"),
    **dict.fromkeys(("Waiting", "BackingOff", "Recovering", "Unscheduled", "Cordoned"), "yellow"),
    **dict.fromkeys(("Occupied", "warning"), "yellow"),
    **dict.fromkeys(("Inactive", "Failed", "NotReady", "Unavailable", "failed"), "red"),
}


def plain(cell: Cell, style: str = "") -> Text:
    if isinstance(cell, Text):
        return cell
    return Text("-" if cell is None else printable(str(cell)), style)


def state(name: str) -> Text:
    return plain(name, _STATE_STYLES.get(name, ""))


class Screen:
    """Prints lines, headings and tables."""

    def __init__(self) -> None:
        wraps = sys.stdout.isatty() or "COLUMNS" in os.environ
        self._console = Console(width=None if wraps else _UNWRAPPED)
        self._empty = True

    def line(self, *parts: Cell, style: str = "") -> None:
        self._print(Text.assemble(*(plain(part, style) for part in parts)))

    def gap(self) -> None:
        if not self._empty:
            print()
        self._empty = True

    def heading(self, title: str, shown: int = 0, total: int = 0) -> None:
        self.gap()
        count = f" ({shown} of {total}; --limit shows more)" if shown < total else ""
        self.line(plain(title, "bold"), count)

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = ""
    ) -> None:
        """Only the last column wraps, unless a name is very long. Empty columns are left out."""
        if not (cells := list(rows)):
            self.line(empty)
            return
        kept = [n for n in range(len(headers)) if any(row[n] not in (None, "") for row in cells)]
        table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
        texts = [[plain(row[n]) for n in kept] for row in cells]
        widths = [
            max(len(headers[n]), *(row[index].cell_len for row in texts))
            for index, n in enumerate(kept)
        ]
        # The last column keeps a quarter of the screen, or what it needs if that is less.
        room = self._console.width - min(widths[-1], self._console.width // 4)
        roomy = sum(widths[:-1]) + _GAP * len(kept) <= room
        for n in kept:
            table.add_column(headers[n], no_wrap=roomy and n != kept[-1], overflow="fold")
        for row in texts:
            table.add_row(*row)
        self._print(table)

    def _print(self, renderable: RenderableType) -> None:
        with self._console.capture() as captured:
            self._console.print(renderable)
        for line in captured.get().splitlines():
            print(line.rstrip())
        self._empty = False


def show(answer: A, output: Format, draw: Callable[[Screen, A], None]) -> None:
    if output is Format.JSON:
        print_json(answer.model_dump(mode="json", exclude_none=True))
    else:
        draw(Screen(), answer)
