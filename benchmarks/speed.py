"""Gangline beside the floor, each on a new API server with no Job controller."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import uvloop

from benchmarks.figures import Figure
from benchmarks.load import GANGS, PACED, QUEUES, Load, cpu_s, load_on, peak_mib, writes
from benchmarks.reference import Floor, bare_plane, measure_floor
from gangline_schemas.topics import Topic
from gangline_stack.kafka import Broker
from tests.support.gangline import Gangline
from tests.support.gangs import queue
from tests.support.kafka import fresh_url

_HANDOVERS = 30
_REST_S = 3
PLENTY = {"cpu": 10**6, "memory": "10Pi"}


class Setup(NamedTuple):
    name: str
    burst: float | None = None
    delay: float | None = None
    # With none, handovers and rest are not measured.
    handover: float | None = None
    kafka: bool = False
    separate: bool = False
    block_admission: bool = False


EMBEDDED, KAFKA = Setup("embedded", 0.65, 1.6, 4), Setup("Kafka", 0.55, 2.5, 6, kafka=True)


def figures(runs: int, setups: tuple[Setup, ...] = (EMBEDDED, KAFKA)) -> Iterator[Figure]:
    for run in range(runs):
        floor = measure_floor(run)
        yield Figure("Floor: burst, gangs a second", floor.rate)
        yield Figure("Floor: delay, ms", floor.delay_s * 1000)
        yield Figure("Floor: its processor time a gang, ms", floor.own_s * 1000)
        yield Figure("Floor: the API server's time a gang, ms", floor.api_s * 1000)
        for setup in setups:
            yield from measure(setup, floor)


@contextmanager
def installed(
    log_url: str | None = None, *, block_admission: bool = False, **options: Any
) -> Iterator[Gangline]:
    with (
        bare_plane(**options) as plane,
        redirect_stdout(None),
        Gangline(plane, plane.folder.parent, log_url) as gangline,
    ):
        gangline.install()
        if not block_admission:
            gangline.configure(waitForPodsReady={"timeout": "1h", "blockAdmission": False})
        roomy = [x for n in range(QUEUES) for x in queue(f"q{n}", gpus=100_000, **PLENTY)[1:]]
        gangline.kubectl.create([*queue("narrow", gpus=2, **PLENTY), *roomy])
        yield gangline


def measure(setup: Setup, floor: Floor) -> list[Figure]:
    with ExitStack() as exits:
        log_url = None
        if setup.kafka:
            folder = exits.enter_context(TemporaryDirectory())
            log_url = fresh_url(exits.enter_context(Broker(Path(folder))).address)
        gangline = exits.enter_context(installed(log_url, block_admission=setup.block_admission))
        if setup.block_admission:
            gangline.kubectl.create(_roomy_nodes())
        services = gangline.start_services() if setup.separate else [gangline.start("run")]
        processes = [psutil.Process(service.pid) for service in services]
        found = uvloop.run(_drive(gangline, processes, setup, floor))
    return [figure._replace(name=f"{figure.name}, {setup.name}") for figure in found]


def _roomy_nodes() -> list[dict]:
    """No pod is ever made, so each start must fit beside the missing pods of all before it."""
    room = {"cpu": "100000", "memory": "1Pi", "nvidia.com/gpu": "1000", "pods": "1000"}
    status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    head = {"apiVersion": "v1", "kind": "Node", "status": status}
    taints = {"spec": {"taints": []}}
    return [head | taints | {"metadata": {"name": f"node-{n}"}} for n in range(8)]


async def _drive(
    gangline: Gangline, processes: list[psutil.Process], setup: Setup, floor: Floor
) -> list[Figure]:
    plane, api = gangline.plane, [psutil.Process(gangline.plane.api_server.pid)]
    family = [each for process in processes for each in (process, *process.children())]
    async with load_on(plane) as load:
        await _quiet(family)
        delay_s = await load.delay_s(PACED)
        await _quiet(family)
        before, own_s, api_s = writes(plane), cpu_s(processes), cpu_s(api)
        rate = await load.burst_rate(GANGS)
        own_s, api_s = cpu_s(processes) - own_s, cpu_s(api) - api_s
        await _quiet(family)
        made = writes(plane) - before - Counter(jobs=GANGS)
        statuses = made.pop("clusterqueues", 0) + made.pop("localqueues", 0)
        found = [
            Figure("Burst rate / floor's", rate / floor.rate, at_least=setup.burst),
            Figure("Delay / floor's", delay_s / floor.delay_s, setup.delay),
            Figure("Our processor time a gang, ms", own_s / GANGS * 1000),
            Figure("The API server's time a gang, ms", api_s / GANGS * 1000),
            Figure("Dry runs a gang", made.pop("dry runs", 0) / GANGS),
            Figure("API writes a gang", made.total() / GANGS, 4),
            Figure("Queue status writes a gang", statuses / GANGS),
            Figure("Peak memory after the burst, MiB", max(map(peak_mib, family)), 150),
        ]
        if setup.handover:
            handover_s = await _handover_s(load, family)
            found.append(
                Figure("Handover / floor's delay", handover_s / floor.delay_s, setup.handover)
            )
            found.append(Figure("Peak memory with 4,000 gangs, MiB", max(map(peak_mib, family))))
            found += await _at_rest(gangline, processes)
    return found


async def _handover_s(load: Load, family: list[psutil.Process]) -> float:
    await load.submit(load.job(f"waits-{n}", "narrow") for n in range(GANGS + _HANDOVERS))
    await _quiet(family)
    handover_s = await load.handover_s(_HANDOVERS)
    await _quiet(family)
    return handover_s


async def _at_rest(gangline: Gangline, processes: list[psutil.Process]) -> list[Figure]:
    before, steps, busy_s = writes(gangline.plane), await _steps(gangline), cpu_s(processes)
    await asyncio.sleep(_REST_S)
    busy_s, made = cpu_s(processes) - busy_s, writes(gangline.plane) - before
    del made["dry runs"]
    written = made.total() + await _steps(gangline) - steps
    return [
        Figure("At rest: writes to cluster and journal", written, 0),
        Figure("At rest: share of a core", busy_s / _REST_S, 0.02),
    ]


async def _quiet(processes: list[psutil.Process]) -> None:
    """Until the views that were held back have been written."""
    before = -1.0
    while (now := cpu_s(processes)) - before > 0.06:
        before = now
        await asyncio.sleep(1.5)


async def _steps(gangline: Gangline) -> int:
    return (await asyncio.to_thread(gangline.read, lambda log: log.bounds(Topic.JOURNAL))).end
