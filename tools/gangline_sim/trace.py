"""Reads a trace of jobs: a CSV file with the columns timestamp, duration and num_gpus."""

import csv
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from reprlib import repr as shortened
from typing import NamedTuple, TextIO

from gangline_schemas.documents import InvalidDocument

MAX_JOBS = 2_000_000
YEAR_S = 365 * 86_400
MAX_DURATION_S = 10 * YEAR_S
MAX_SPAN_YEARS = 100
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


class TraceJob(NamedTuple):
    """One row of a trace."""

    line: int
    submitted_ms: int
    duration_ms: int
    gpus: int


def _time_ms(text: str) -> int:
    if text.isdecimal():
        raise ValueError(text)  # Some times since the epoch would pass for a compact date.
    time = datetime.fromisoformat(text)
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _duration_ms(text: str) -> int:
    if not 0 <= float(text) <= MAX_DURATION_S:
        raise ValueError(text)
    return round(float(text) * 1000)


def _gpus(text: str) -> int:
    # Not 1.000, which is a thousand to the spreadsheets that save with semicolons.
    if not re.fullmatch(r"[0-9]{1,9}(\.00?)?", text):
        raise ValueError(text)
    return int(float(text))


_COLUMNS: dict[str, tuple[Callable[[str], int], str]] = {
    "timestamp": (_time_ms, "a time such as 2017-10-09 07:01:55"),
    "duration": (_duration_ms, "seconds, up to ten years, such as 66.5"),
    "num_gpus": (_gpus, "a whole number such as 8"),
}


def read_trace(path: Path) -> list[TraceJob]:
    """In order of submission, with ties in the file's order."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            jobs = list(_jobs(file, str(path)))
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); check the path"
        raise InvalidDocument(str(path), None, problem) from None
    except UnicodeDecodeError:
        raise InvalidDocument(str(path), None, "not UTF-8; save it as CSV in UTF-8") from None
    if not jobs:
        raise InvalidDocument(str(path), None, "has no jobs; add a row for each under the header")
    jobs.sort(key=lambda job: job.submitted_ms)
    if jobs[-1].submitted_ms - jobs[0].submitted_ms > MAX_SPAN_YEARS * YEAR_S * 1000:
        middle_ms = jobs[(len(jobs) - 1) // 2].submitted_ms
        near, far = sorted((jobs[0], jobs[-1]), key=lambda job: abs(job.submitted_ms - middle_ms))
        problem = (
            f"timestamp is over {MAX_SPAN_YEARS} years from that of line {near.line}; "
            "correct it, or remove the row"
        )
        raise InvalidDocument(str(path), far.line, problem)
    return jobs


def _separated(file: TextIO) -> tuple[Iterator[str], str]:
    """The lines, and the header's separator: spreadsheets also save with semicolons or tabs."""
    opening = []
    for line in file:
        opening.append(line)
        if line.strip():
            break
    return chain(opening, file), max(",;\t", key="".join(opening[-1:]).count)


def _rows(lines: Iterator[str], separator: str, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InvalidDocument(source, reader.line_num, f"not valid CSV: {error}") from None


def _jobs(file: TextIO, source: str) -> Iterator[TraceJob]:
    lines, separator = _separated(file)
    rows = _rows(lines, separator, source)
    line, header = next(rows, (1, []))
    shown = shortened(",".join(header))
    header = [name.lower().replace(" ", "_") for name in header]
    if wrong := [name for name in _COLUMNS if header.count(name) != 1]:
        problem = (
            f"expected one column named {wrong[0]} in {shown}; "
            f"begin the file with a header that has {', '.join(_COLUMNS)}"
        )
        raise InvalidDocument(source, line, problem)
    for count, (line, cells) in enumerate(rows):
        if count == MAX_JOBS:
            raise InvalidDocument(source, line, f"over {MAX_JOBS:,} jobs; split the file")
        if any(cells[len(header) :]):
            problem = f"has {len(cells)} cells for {len(header)} columns; quote any with a comma"
            raise InvalidDocument(source, line, problem)
        row = dict(zip(header, cells, strict=False))
        if separator == ";" and _GROUPED.fullmatch(text := row.get("duration", "")):
            problem = f"duration {text} may have a thousands separator; save the file with commas"
            raise InvalidDocument(source, line, problem)
        yield TraceJob(line, *(_cell(row.get(name, ""), name, source, line) for name in _COLUMNS))


def _cell(text: str, column: str, source: str, line: int) -> int:
    parse, wanted = _COLUMNS[column]
    try:
        return parse(text)
    except (ValueError, OverflowError):
        problem = f"{column} is {shortened(text)}; write {wanted}"
        raise InvalidDocument(source, line, problem) from None
