"""What an event costs the scheduler behind a backlog, in floor delays of processor time."""

import gc
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from benchmarks.backlog import POLICIES, Backlog
from benchmarks.figures import Figure
from benchmarks.reference import measure_floor
from gangline_runtime.collector import shorten_pauses

# Nodes, and waiting gangs.
SMALL, LARGE, LARGEST = (200, 2000), (2000, 20_000), (5000, 50_000)
CAPACITIES = ("elastic", "fixed")
_SAMPLES = 9


def figures(runs: int) -> Iterator[Figure]:
    floor_s = measure_floor().delay_s
    # A process for each flavor, since building the backlogs is most of the time.
    with ProcessPoolExecutor(len(CAPACITIES)) as pool:
        for found in pool.map(partial(measure, runs=runs, floor_s=floor_s), CAPACITIES):
            yield from found


def measure(capacity: str, runs: int, floor_s: float) -> list[Figure]:
    """The two larger backlogs are built once. A new leader takes them over for each policy."""
    shorten_pauses()
    largest = Backlog("plain quota", capacity, *LARGEST)
    found = [Figure(f"A full garbage collection: {capacity}", _collection_s() / floor_s, 40)]
    large, switches_s = Backlog("plain quota", capacity, *LARGE), []
    gc.collect()  # Memory has grown, so one would soon be due.
    for policy in POLICIES:
        small = Backlog(policy, capacity, *SMALL)
        for each in (large, largest):
            each.top_up()
            switches_s.append(each.switch_s(policy))
        large.restart_s()
        own = [
            Figure("A new leader's indexes", largest.restart_s() / floor_s, 40),
            Figure("The longest step", _longest_step_s(largest) / floor_s, 40),
            *(figure for _ in range(runs) for figure in _events(small, large, floor_s)),
        ]
        step_s, start_s = small.opening_s(policy, LARGEST[0])
        own.append(Figure("The longest step among free nodes", step_s / floor_s, 40))
        own.append(Figure("A start among free nodes", start_s / floor_s))
        found += [each._replace(name=f"{each.name}: {policy}, {capacity}") for each in own]
    name = f"A change of every queue's policy, at worst: {capacity}"
    return [*found, Figure(name, max(switches_s) / floor_s, 40)]


def _collection_s() -> float:
    began = time.process_time()
    gc.collect()
    return time.process_time() - began


def _events(small: Backlog, large: Backlog, floor_s: float) -> list[Figure]:
    finishes_s, pod_s = _samples(small.finish_s), median(_samples(small.unrelated_pod_s))
    starts_s, finish_s = _samples(small.fitting_gang_s), median(finishes_s)
    large_finish_s = median(_samples(large.finish_s))
    pod_s = max(pod_s, median(_samples(large.unrelated_pod_s)))
    small.top_up()
    return [
        Figure("A finish", finish_s / floor_s, 10),
        Figure("A finish, at worst", max(finishes_s) / floor_s),
        Figure("A finish, at ten times the size / that", large_finish_s / finish_s, 4),
        Figure("An unrelated pod", pod_s / floor_s, 2),
        Figure("A gang that fits, under churn", median(starts_s) / floor_s, 20),
        Figure("A gang that fits, at worst", max(starts_s) / floor_s, 20),
    ]


def _samples(event: Callable[[], float]) -> list[float]:
    return [event() for _ in range(_SAMPLES)]


def _longest_step_s(backlog: Backlog) -> float:
    """Among a new leader's first steps, and those that follow each kind of event."""
    longest_s = max(backlog.steps_s)
    for event in (backlog.finish_s, backlog.arrival_s, backlog.unrelated_pod_s) * 3:
        event()
        longest_s = max(longest_s, *backlog.steps_s)
    return longest_s
