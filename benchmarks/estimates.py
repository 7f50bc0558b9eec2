"""How far estimated starts are from actual ones, on a stretch of a trace.

    python benchmarks/estimates.py TRACE.csv [--gpus 640] [--from-day 21] [--days 4]

The stretch is played through the real services, beginning with what is left of earlier jobs had
they started at once. At evenly spaced moments every waiting job's start is estimated, and later
compared with its actual start. Jobs go on arriving meanwhile.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import quantiles
from typing import NamedTuple

from gangline_runtime.logs import log_only_warnings
from gangline_scheduler import Estimate, RunTimes, estimate_starts
from gangline_schemas.facts import GangAdmitted
from gangline_schemas.journal import Step
from gangline_sim.loop import run, running_loop
from gangline_sim.trace import TraceJob, read_trace
from gangline_sim.trace_player import Strategy, play_trace
from gangline_sim.world import World

DAY_MS, HOUR_MS = 86_400_000, 3_600_000
CASES: dict[str, tuple[Strategy, float]] = {
    "Backfill, exact limits": ("Backfill", 1),
    "Backfill, limits three times too long": ("Backfill", 3),
    "StrictFIFO, past run times": ("StrictFIFO", 1),
}


class Sample(NamedTuple):
    asked_ms: int
    estimate: Estimate
    actual_ms: int


class Sampler:
    def __init__(self, delays_ms: list[int]) -> None:
        self._delays_ms, self._run_times = delays_ms, RunTimes()
        self._asked: list[tuple[int, str, Estimate]] = []
        self._actual: dict[str, int] = {}
        self.slowest_s = 0.0

    def attach(self, world: World) -> None:
        world.listeners += [self._run_times.fold, self._note_starts]
        for delay_ms in self._delays_ms:
            running_loop().call_later(delay_ms / 1000, self._ask, world)

    def samples(self) -> list[Sample]:
        return [Sample(now_ms, found, self._actual[uid]) for now_ms, uid, found in self._asked]

    def _note_starts(self, step: Step) -> None:
        self._actual.update((x.gang, step.time_ms) for x in step.facts if type(x) is GangAdmitted)

    def _ask(self, world: World) -> None:
        now_ms, began_s = world.clock.now_ms(), time.process_time()
        found = estimate_starts(world.admission.state.copy(), now_ms, self._run_times)
        self.slowest_s = max(self.slowest_s, time.process_time() - began_s)
        self._asked += ((now_ms, uid, estimate) for uid, estimate in found.items())


def describe(samples: list[Sample]) -> str:
    known = [(s.estimate.start_ms, s) for s in samples if s.estimate.start_ms is not None]
    if len(known) < 2:
        return f"{len(known)} estimates for {len(samples)} waiting jobs: choose a busier stretch"

    def spread(values_ms: list[int]) -> str:
        deciles = quantiles(values_ms, n=10)
        return f"median {deciles[4] / HOUR_MS:.2f} h, p90 {deciles[8] / HOUR_MS:.2f} h"

    late = sum(s.actual_ms > at_ms + 60_000 for at_ms, s in known) / len(known)
    return (
        f"{len(known)} of {len(samples)} estimated; "
        f"wait left {spread([s.actual_ms - s.asked_ms for _, s in known])}; "
        f"error {spread([abs(s.actual_ms - at_ms) for at_ms, s in known])}; "
        f"{late:.0%} started over a minute later than estimated{coverage(samples)}"
    )


def coverage(samples: list[Sample]) -> str:
    ranged = [s for s in samples if s.estimate.latest_ms is not None]
    early = sum(s.actual_ms < s.estimate.earliest_ms for s in ranged)
    late = sum(s.actual_ms > s.estimate.latest_ms for s in ranged)
    shares = (f"{n / (len(ranged) or 1):.0%}" for n in (early, len(ranged) - early - late, late))
    return "; {} before the range, {} in it, {} after it".format(*shares) if ranged else ""


def measure(jobs: list[TraceJob], gpus: int, case: str, moments: int) -> str:
    span_ms = jobs[-1].submitted_ms - jobs[0].submitted_ms
    # Off the whole second, when the trace's own events are over.
    sampler = Sampler([span_ms * n // moments // 1000 * 1000 + 500 for n in range(1, moments + 1)])
    run(play_trace(jobs, gpus, *CASES[case], on_world=sampler.attach))
    return f"{case}: {describe(sampler.samples())}; slowest forecast {sampler.slowest_s:.2f} s"


def stretch(trace: list[TraceJob], from_ms: int, until_ms: int) -> Iterator[TraceJob]:
    for job in trace:
        if job.submitted_ms < from_ms < (end_ms := job.submitted_ms + job.duration_ms):
            yield job._replace(submitted_ms=from_ms, duration_ms=end_ms - from_ms)
        elif from_ms <= job.submitted_ms < until_ms:
            yield job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--gpus", type=int, default=640)
    parser.add_argument("--from-day", type=int, default=21)
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--moments", type=int, default=12)
    parser.add_argument("--case", choices=CASES, action="append")
    options = parser.parse_args()
    log_only_warnings()
    trace = read_trace(options.trace)
    from_ms = trace[0].submitted_ms + options.from_day * DAY_MS
    chosen = stretch(trace, from_ms, from_ms + options.days * DAY_MS)
    jobs = [job for job in chosen if job.gpus <= options.gpus]
    if not jobs:
        parser.error("the trace has no jobs in those days")
    print(f"{len(jobs)} jobs on {options.gpus} GPUs, asked at {options.moments} moments")
    for case in options.case or CASES:
        print(measure(jobs, options.gpus, case, options.moments), flush=True)


if __name__ == "__main__":
    main()
