"""Gangline beside the floor, each on a new API server with no Job controller."""

import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import uvloop

from benchmarks.figures import Figure
from benchmarks.load import QUEUES, load_on, writes
from gangline_schemas.topics import Topic
from gangline_stack.control_plane import ControlPlane
from gangline_stack.kafka import Broker
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.kafka import fresh_url

GANGS = 2000
_PACED = 60
_HANDOVERS = 30
_REST_S = 3


class Targets(NamedTuple):
    log: str
    burst: float
    delay: float
    handover: float


class Floor(NamedTuple):
    delay_s: float
    rate: float


EMBEDDED, KAFKA = Targets("embedded", 0.6, 2, 4), Targets("Kafka", 0.4, 4, 6)


def figures(runs: int) -> Iterator[Figure]:
    for _ in range(runs):
        floor = measure_floor()
        yield Figure("Floor: burst, gangs a second", floor.rate)
        yield Figure("Floor: delay, ms", floor.delay_s * 1000)
        yield from measure(EMBEDDED, floor, None)
        with TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
            yield from measure(KAFKA, floor, fresh_url(broker.address))


@contextmanager
def installed(log_url: str | None = None, **options: Any) -> Iterator[Gangline]:
    options = {"controllers": (), "scheduler": False, "kubelet": False} | options
    with (
        TemporaryDirectory() as folder,
        ControlPlane(Path(folder) / "plane", **options) as plane,
        redirect_stdout(None),
        Gangline(plane, folder, log_url) as gangline,
    ):
        gangline.install().configure(waitForPodsReady={"timeout": "1h", "blockAdmission": False})
        roomy = [item for n in range(QUEUES) for item in queue(f"q{n}", gpus=100_000)[1:]]
        gangline.kubectl.create([*queue("narrow", gpus=2), *roomy])
        yield gangline


def measure_floor() -> Floor:
    async def drive(plane: ControlPlane) -> Floor:
        async with load_on(plane) as load:
            return Floor(await load.delay_s(_PACED), await load.burst_rate(GANGS))

    with installed() as gangline:
        command, env = [sys.executable, "-m", "benchmarks.floor"], os.environ | gangline.env
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as floor:
            try:
                floor.stdout.readline()
                return uvloop.run(drive(gangline.plane))
            finally:
                floor.kill()


def measure(targets: Targets, floor: Floor, log_url: str | None) -> list[Figure]:
    with installed(log_url) as gangline:
        process = psutil.Process(gangline.start("run").pid)
        found = uvloop.run(_drive(gangline, process, targets, floor))
    return [figure._replace(name=f"{figure.name}, {targets.log}") for figure in found]


async def _drive(
    gangline: Gangline, process: psutil.Process, targets: Targets, floor: Floor
) -> list[Figure]:
    plane, family = gangline.plane, lambda: [process, *process.children()]
    async with load_on(plane) as load:
        await _quiet(family())
        delay_s = await load.delay_s(_PACED)
        await _quiet(family())
        before, rate = writes(plane), await load.burst_rate(GANGS)
        await _quiet(family())
        made = writes(plane) - before - Counter(jobs=GANGS)
        statuses = made.pop("clusterqueues", 0) + made.pop("localqueues", 0)
        peak_mib = max(map(_peak_mib, family()))

        await load.submit(job(f"waits-{n}", "narrow", 2, gpus=1) for n in range(GANGS + _HANDOVERS))
        await _quiet(family())
        handover_s = await load.handover_s(_HANDOVERS)
        await _quiet(family())
        before, steps, busy_s = writes(plane), await _steps(gangline), _cpu_s([process])
        await asyncio.sleep(_REST_S)
        busy_s = _cpu_s([process]) - busy_s
        at_rest = (writes(plane) - before).total() + await _steps(gangline) - steps
    return [
        Figure("Burst rate / floor's", rate / floor.rate, at_least=targets.burst),
        Figure("Delay / floor's", delay_s / floor.delay_s, targets.delay),
        Figure("Handover / floor's delay", handover_s / floor.delay_s, targets.handover),
        Figure("API writes a gang", made.total() / GANGS, 4),
        Figure("Queue status writes a gang", statuses / GANGS),
        Figure("Peak memory after the burst, MiB", peak_mib, 150),
        Figure("Peak memory with 4,000 gangs, MiB", max(map(_peak_mib, family()))),
        Figure("At rest: writes to cluster and journal", at_rest, 0),
        Figure("At rest: share of a core", busy_s / _REST_S, 0.02),
    ]


async def _quiet(processes: list[psutil.Process]) -> None:
    """Until the views that were held back have been written."""
    before = -1.0
    while (now := _cpu_s(processes)) - before > 0.06:
        before = now
        await asyncio.sleep(1.5)


async def _steps(gangline: Gangline) -> int:
    return (await asyncio.to_thread(gangline.read, lambda log: log.bounds(Topic.JOURNAL))).end


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
