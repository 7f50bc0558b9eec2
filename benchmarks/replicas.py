"""Two replicas of each service on Kafka, from a cold start on the largest cluster and backlog."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil
import uvloop

from benchmarks.figures import Figure
from benchmarks.load import QUEUES, Load, cpu_s, peak_mib
from benchmarks.reference import measure_floor
from benchmarks.speed import PLENTY, installed
from gangline_kube.client import connect
from gangline_kube.resources import NODES
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_stack.kafka import Broker
from gangline_stack.nodes import node_manifest
from tests.support.gangline import SERVICES, Gangline, Service
from tests.support.gangs import job, queue
from tests.support.kafka import fresh_url
from tests.support.scenario_manifests import flavor
from tests.support.waiting import eventually

SIZE, WAITING, RUNNING = 5000, 50_000, 500
_PATIENCE_S = 1200
_PROBE_S, _SCRAPE_S = 0.05, 5


def figures(runs: int) -> Iterator[Figure]:
    """Once, since it takes a quarter of an hour."""
    floor_s = measure_floor().delay_s
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder)) as broker,
        installed(fresh_url(broker.address)) as gangline,
    ):
        uvloop.run(_fill(gangline))
        replicas = {
            f"{role}-{n}": gangline.start(role, name=f"{role}-{n}", wait=False)
            for role in SERVICES
            for n in range(2)
        }
        with _probing(replicas) as held_s:
            found = _play(gangline, [replicas[f"admission-{n}"] for n in range(2)])
        for role in SERVICES:
            names = [name for name in replicas if name.startswith(role)]
            longest_s = max(held_s[name] for name in names)
            peak = max(peak_mib(psutil.Process(replicas[name].pid)) for name in names)
            found.append(
                Figure(f"The event loop is held, at worst: {role}", longest_s / floor_s, 40)
            )
            found.append(Figure(f"Peak memory at that size, MiB: {role}", peak))
    yield from found


async def _fill(gangline: Gangline) -> None:
    """One cohort with preemption, on a fixed flavor."""
    fields = {"gpus": 2 * RUNNING // QUEUES, "cohortName": "all", **PLENTY}
    fields |= {"within": "LowerPriority", "reclaim": "Any"}
    queues = [each for n in range(QUEUES) for each in queue(f"full{n}", **fields)[1:]]
    gangline.kubectl.apply([flavor("default", fixed=True), *queues])
    async with connect(str(gangline.plane.kubeconfig)) as cluster:
        for n in range(SIZE):
            room = {"cpu": f"{96_000 - n}m", "memory": f"{2**30 - n}Ki"}
            await cluster.create(NODES, node_manifest(f"n{n}", allocatable=room))
        load = Load(cluster, suspended=False)
        await load.submit(load.job(f"j{n}", f"full{n % QUEUES}") for n in range(RUNNING + WAITING))


def _play(gangline: Gangline, admissions: list[Service]) -> list[Figure]:
    def has_queued_all() -> bool:
        time.sleep(_SCRAPE_S)
        counts = (each.metric("kueue_pending_workloads") or 0 for each in admissions)
        return max(counts) >= WAITING

    began = time.monotonic()
    eventually(has_queued_all, _PATIENCE_S)
    found = [Figure("A cold start, until every gang is queued, s", time.monotonic() - began)]
    found.append(Figure("Then a gang that fits starts, s", _start_s(gangline, "before")))
    leader = next(each for each in admissions if each.leads)
    leader.kill()
    found.append(Figure("The same after kill -9 of the leader, s", _start_s(gangline, "after")))
    leader.start()
    eventually(lambda: leader.get("/readyz")[0] == 200, _PATIENCE_S)
    leases = gangline.kubectl.list("leases", ns=SYSTEM_NAMESPACE)
    moves = sum(lease["spec"].get("leaseTransitions", 0) for lease in leases)
    return [*found, Figure("Leases lost, but for the killed leader's", moves - 1, 0)]


def _start_s(gangline: Gangline, name: str) -> float:
    began = time.monotonic()
    gangline.kubectl.create(job(name, "q0", 2, gpus=1))
    eventually(lambda: not gangline.kubectl.get("job", name)["spec"]["suspend"], _PATIENCE_S)
    return time.monotonic() - began


@contextmanager
def _probing(replicas: dict[str, Service]) -> Iterator[Counter[str]]:
    """Gives the most processor time that each has used while a health check waited for it."""
    held_s: Counter[str] = Counter()
    done = Event()

    def probe(name: str) -> None:
        while not done.wait(_PROBE_S):
            with suppress(psutil.NoSuchProcess, AssertionError):
                process = [psutil.Process(replicas[name].pid)]
                before_s = cpu_s(process)
                replicas[name].get("/healthz")
                held_s[name] = max(held_s[name], cpu_s(process) - before_s)

    with ThreadPoolExecutor(len(replicas)) as pool:
        probes = pool.map(probe, replicas)
        try:
            yield held_s
        finally:
            done.set()
        list(probes)
