"""The Philly trace at 640 GPUs under each strategy, through `gangline simulate`."""

import csv
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.figures import Figure

# From a small independent model of one StrictFIFO queue.
_MODEL_MEAN_WAIT_S = 33_167


class Played(NamedTuple):
    mean_s: float
    worst_large_s: float
    cpu_s: float
    peak_mib: float


def play(trace: Path, strategy: str, *options: str) -> Played:
    command = [str(Path(sys.executable).with_name("gangline")), "simulate", "--trace", str(trace)]
    command += ["--gpus", "640", "--strategy", strategy, "-o", "json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        summary = json.load(child.stdout)["summary"]
        *_, used = os.wait4(child.pid, 0)
    waits = summary["meanWaitSeconds"], summary["maxWaitSecondsOver8Gpus"]
    return Played(*waits, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def figures(trace: Path) -> Iterator[Figure]:
    with TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        tenth = _first_tenth(trace, Path(folder) / "tenth.csv")
        plays = [(trace, "Backfill"), (trace, "Backfill", "--limit-factor", "3")]
        plays += [(trace, "StrictFIFO"), (tenth, "StrictFIFO")]
        shortest = (trace, "ShortestFirst", "--max-wait", "22h")
        plays += [shortest, (*shortest, "--round-limits", "1h,4h,1d,7d,60d")]
        exact, padded, strict, start, *by_length = pool.map(
            lambda arguments: play(*arguments), plays
        )
    yield Figure("StrictFIFO: mean wait, s", strict.mean_s)
    yield Figure("StrictFIFO: mean wait's error", abs(strict.mean_s / _MODEL_MEAN_WAIT_S - 1), 0.01)
    yield Figure("StrictFIFO: worst wait over 8 GPUs, h", strict.worst_large_s / 3600)
    yield Figure("StrictFIFO: processor time, s", strict.cpu_s)
    yield Figure("StrictFIFO: whole trace / first tenth", strict.cpu_s / start.cpu_s, 15)
    yield Figure("StrictFIFO: peak memory, MiB", strict.peak_mib, 1024)
    for name, played, targets in (
        ("exact", exact, (0.85, 1.05, 3)),
        ("tripled", padded, [None] * 3),
    ):
        measures = ("mean wait", "worst wait over 8 GPUs", "processor time")
        for measure, ours, theirs, target in zip(measures, played, strict, targets, strict=False):
            yield Figure(f"Backfill / StrictFIFO, {name} limits: {measure}", ours / theirs, target)
    for name, played, target_h in zip(("exact", "rounded"), by_length, (3.0, 3.7), strict=True):
        yield Figure(f"ShortestFirst, {name} limits: mean wait, h", played.mean_s / 3600, target_h)
        worst = f"ShortestFirst, {name} limits: worst wait over 8 GPUs, h"
        yield Figure(worst, played.worst_large_s / 3600, 34)


def _first_tenth(trace: Path, copy: Path) -> Path:
    with (
        trace.open(encoding="utf-8-sig", newline="") as source,
        copy.open("w", newline="") as target,
    ):
        reader = csv.DictReader(source)
        rows = sorted(reader, key=lambda row: row["timestamp"])
        writer = csv.DictWriter(target, reader.fieldnames)
        writer.writeheader()
        writer.writerows(rows[: len(rows) // 10])
    return copy
