"""The floor's figures, on an API server that has nothing of Gangline's installed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import uvloop

from benchmarks.load import GANGS, PACED, cpu_s, load_on
from gangline_stack.control_plane import ControlPlane


class Floor(NamedTuple):
    delay_s: float
    rate: float
    # Processor time for each gang of the burst.
    own_s: float
    api_s: float


@contextmanager
def bare_plane(**options: Any) -> Iterator[ControlPlane]:
    options = {"controllers": (), "scheduler": False, "kubelet": False} | options
    with TemporaryDirectory() as folder, ControlPlane(Path(folder) / "plane", **options) as plane:
        yield plane


@cache
def measure_floor(run: int = 0) -> Floor:
    """Once for each run, however many suites compare with it."""

    async def drive(plane: ControlPlane, pid: int) -> Floor:
        own, api = [psutil.Process(pid)], [psutil.Process(plane.api_server.pid)]
        async with load_on(plane, suspended=True) as load:
            delay_s, own_s, api_s = await load.delay_s(PACED), cpu_s(own), cpu_s(api)
            rate = await load.burst_rate(GANGS)
        return Floor(delay_s, rate, (cpu_s(own) - own_s) / GANGS, (cpu_s(api) - api_s) / GANGS)

    with bare_plane() as plane:
        command = [sys.executable, "-m", "benchmarks.floor"]
        env = os.environ | {"KUBECONFIG": str(plane.kubeconfig)}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as floor:
            try:
                floor.stdout.readline()
                return uvloop.run(drive(plane, floor.pid))
            finally:
                floor.kill()
