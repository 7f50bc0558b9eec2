"""A client that submits Jobs and notes when it sees each one start."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random
from statistics import median

import psutil
from prometheus_client.parser import text_string_to_metric_families

from gangline_kube.client import ApiCluster, connect
from gangline_kube.cluster import Change, Object
from gangline_kube.resources import JOBS
from gangline_kube.watching import Listed, follow
from gangline_ledger.wording import timestamp
from gangline_stack.control_plane import ControlPlane
from tests.support.gangs import job

GANGS, PACED = 2000, 60
CONNECTIONS = 8
QUEUES = 10
_PACE_S = 0.1


class Load:
    def __init__(self, cluster: ApiCluster, *, suspended: bool) -> None:
        """With no hold installed, the Jobs must be created `suspended`."""
        self._cluster, self._suspended, self._rng = cluster, suspended, Random(0)
        self._starts: asyncio.Queue[tuple[str, float]] = asyncio.Queue()

    def job(self, name: str, queue: str) -> Object:
        """Two pods, with a GPU each and with cpu and memory that no other Job asks for."""
        cpu, memory = self._rng.randrange(2000, 8000), self._rng.randrange(16_000, 64_000)
        body = job(name, queue, 2, gpus=1, cpu=f"{cpu}m", memory=f"{memory}Mi")
        body["spec"] |= {"suspend": True} if self._suspended else {}
        return body

    async def watch(self, listed: asyncio.Event) -> None:
        started = set()
        async for event in follow(self._cluster, JOBS):
            if isinstance(event, Listed):
                listed.set()
            elif isinstance(event, Change) and event.type == "MODIFIED":
                name = event.object["metadata"]["name"]
                if not event.object["spec"]["suspend"] and name not in started:
                    started.add(name)
                    self._starts.put_nowait((name, time.perf_counter()))

    async def next_start(self) -> tuple[str, float]:
        return await asyncio.wait_for(self._starts.get(), 120)

    async def submit(self, jobs: Iterable[Object]) -> None:
        todo = iter(jobs)

        async def connection() -> None:
            for each in todo:
                each["metadata"]["namespace"] = "default"
                await self._cluster.create(JOBS, each)

        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    async def delay_s(self, count: int) -> float:
        """From the answer to a create until the start is seen, at ten a second."""
        created = {}
        for number in range(count):
            pause = asyncio.create_task(asyncio.sleep(_PACE_S))
            await self.submit([self.job(name := f"paced-{number}", f"q{number % QUEUES}")])
            created[name] = time.perf_counter()
            await pause
        starts = [await self.next_start() for _ in created]
        return median(at - created[name] for name, at in starts)

    async def burst_rate(self, count: int) -> float:
        """Gangs a second, from the first create until the last start."""
        jobs = [self.job(f"burst-{n}", f"q{n % QUEUES}") for n in range(count)]
        began = time.perf_counter()
        await self.submit(jobs)
        return count / (max([(await self.next_start())[1] for _ in jobs]) - began)

    async def handover_s(self, count: int) -> float:
        """From the answer to one gang's finish until the next one's start is seen."""
        (running, _), delays = await self.next_start(), []
        for _ in range(count):
            await asyncio.sleep(_PACE_S)
            await self._cluster.patch(JOBS, "default", running, _complete(), status=True)
            finished = time.perf_counter()
            running, at = await self.next_start()
            delays.append(at - finished)
        return median(delays)


@asynccontextmanager
async def load_on(plane: ControlPlane, *, suspended: bool = False) -> AsyncIterator[Load]:
    async with connect(str(plane.kubeconfig)) as cluster:
        load, listed = Load(cluster, suspended=suspended), asyncio.Event()
        watching = asyncio.create_task(load.watch(listed))
        await listed.wait()
        try:
            yield load
        finally:
            watching.cancel()


def writes(plane: ControlPlane) -> Counter[str]:
    """By resource, as the API server has counted them. Its own Leases are left out.

    A dry run stores nothing, and counts under `dry runs`.
    """
    lines = plane.run_kubectl("get", "--raw", "/metrics").splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE"):
                labels = sample.labels
                counts["dry runs" if labels["dry_run"] else labels["resource"]] += int(sample.value)
    del counts["leases"]
    return counts


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def _complete() -> Object:
    now = timestamp(time.time_ns() // 1_000_000)
    kinds = ("SuccessCriteriaMet", "Complete")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
    return {"status": {"startTime": now, "completionTime": now, "conditions": conditions}}
