"""Restarting and replaying after 10,000 and 100,000 finished gangs, and memory with 50,000 waiting.

The real admission service writes each log, on the embedded back end. Every figure is taken in a
new process, so that its time and peak memory are its own.
"""

import asyncio
import resource
import shutil
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from benchmarks import records
from benchmarks.figures import Figure
from gangline_admission.service import Admission
from gangline_evictor.service import Evictor
from gangline_kube.resources import NAMESPACES
from gangline_log import replay, snapshots
from gangline_log.connect import open_log
from gangline_log.log import Log
from gangline_runtime.clock import SystemClock
from gangline_runtime.logs import log_only_warnings
from gangline_schemas.inputs import AnyInput
from gangline_schemas.topics import Topic
from gangline_sim.cluster import MemoryCluster
from gangline_sim.store import Store

SHORT, LONG = 10_000, 100_000
WAITING, QUEUES = 50_000, 1000
_AT_ONCE = 250


def figures(runs: int) -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        short, long, deep = (Path(folder) / name for name in ("short", "long", "deep"))
        _apart(_finish_gangs, short, 0, SHORT)
        shutil.copytree(short, long)
        _apart(_finish_gangs, long, SHORT, LONG)
        for _ in range(runs):
            (short_s, short_mib), (long_s, long_mib) = (_apart(_restart, p) for p in (short, long))
            yield Figure("Restart after 100,000 gangs / 10,000", long_s / short_s, 2)
            yield Figure("Memory after 100,000 gangs / 10,000", long_mib / short_mib, 2)
            short_s, long_s = (_apart(_replay, path)[0] for path in (short, long))
            yield Figure("Replaying 100,000 gangs / 10,000", long_s / short_s, 12)
            yield Figure("Replaying 100,000 gangs, s", long_s)
        yield Figure(
            "Log size a gang, KiB", sum(f.stat().st_size for f in long.iterdir()) / LONG / 1024
        )
        yield Figure("Peak memory with 50,000 waiting, MiB", _apart(_queue_gangs, deep)[1], 1024)


def _apart(work: Callable[..., Coroutine], *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def _measured(work: Callable[..., Coroutine], *arguments: object) -> tuple[float, float]:
    """Processor seconds, which for a restart include the imports, and peak MiB."""
    log_only_warnings()
    began = 0 if work is _restart else time.process_time()
    asyncio.run(work(*arguments))
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def url_in(folder: Path) -> str:
    folder.mkdir(exist_ok=True)
    return f"sqlite:///{folder / 'log.db'}"


class Leader:
    def __init__(self, log: Log) -> None:
        store = Store(SystemClock())
        store.create(NAMESPACES, {"metadata": {"name": "kube-system"}})
        self.log = log
        self.admission = Admission(
            log, MemoryCluster(store), SystemClock(), nonce=uuid4().hex, views=False
        )

    async def feed(self, inputs: Iterable[AnyInput]) -> None:
        await self.log.append(Topic.JOBS, [record.encode() for record in inputs])
        end = (await self.log.bounds(Topic.JOBS)).end
        while (
            self.admission.fence.positions[Topic.JOBS] < end or self.admission.committed.in_flight
        ):
            await asyncio.sleep(0.005)


@asynccontextmanager
async def leading(folder: Path, *, evictor: bool = False) -> AsyncIterator[Leader]:
    async with open_log(url_in(folder), create=True) as log, asyncio.TaskGroup() as group:
        leader = Leader(log)
        services = [leader.admission, *([Evictor(log, SystemClock())] if evictor else [])]
        tasks = [group.create_task(service.run()) for service in services]
        while not leader.admission.committed:
            await asyncio.sleep(0.005)
        yield leader
        for task in tasks:
            task.cancel()


async def _finish_gangs(folder: Path, first: int, last: int) -> None:
    records.skip_versions(first * 10)
    async with leading(folder) as leader:
        await leader.feed(records.policy(1, 8 * _AT_ONCE))
        for start in range(first, last, _AT_ONCE):
            gangs = [records.waiting(number, 0) for number in range(start, start + _AT_ONCE)]
            await leader.feed(gangs)
            await leader.feed(gangs := [records.running(gang) for gang in gangs])
            await leader.feed([*map(records.finished, gangs), records.passed()])
        assert leader.admission.ledger.admissions == last


async def _queue_gangs(folder: Path) -> None:
    async with leading(folder, evictor=True) as leader:
        await leader.feed(records.policy(QUEUES, 64))
        for start in range(0, WAITING + QUEUES, _AT_ONCE):
            numbers = range(start, start + _AT_ONCE)
            await leader.feed(
                records.waiting(n, n % QUEUES, 8, priority=n // QUEUES % 5) for n in numbers
            )


async def _restart(folder: Path) -> None:
    async with leading(folder):
        pass


async def _replay(folder: Path) -> None:
    async with (
        open_log(url_in(folder)) as log,
        replay.replica(log, await snapshots.earliest(log)) as copy,
    ):
        await copy.catch_up()
