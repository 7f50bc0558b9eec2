"""Admission with what goes around it: its turn to lead, its log lines and its metrics."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TypeVar

import structlog

from gangline_admission.journal_writer import Deposed
from gangline_admission.metrics import Metrics
from gangline_admission.service import Admission
from gangline_kube.client import ApiCluster
from gangline_kube.cluster import Cluster
from gangline_kube.lease import lead
from gangline_ledger.wording import describe
from gangline_log.log import Log
from gangline_process.children import supervise
from gangline_process.process import Process, identity
from gangline_runtime.addresses import Address
from gangline_runtime.clock import SystemClock
from gangline_runtime.tasks import run_together
from gangline_schemas import facts as f
from gangline_schemas.journal import Step

T = TypeVar("T")

logger = structlog.get_logger()

LEASE = "gangline-admission"
_POLL_S = 0.05
# A step's metrics and log lines wait, or they would take a core from the API server's work on it.
_AFTER_THE_WRITES_S = 0.02


class Admitter:
    """Makes a process's Admissions, one after another, and reports on the latest."""

    def __init__(self, process: Process, log: Log, cluster: Cluster, role: str) -> None:
        """`cluster` is the process's own, or a cache in front of it."""
        self._process, self._log, self._cluster = process, log, cluster
        self._metrics = Metrics(process.health.registry, role)

    def report(self, step: Step) -> None:
        count = self._metrics.observe(step)
        asyncio.get_running_loop().call_later(_AFTER_THE_WRITES_S, _report, step, count)

    def begin(
        self,
        nonce: str,
        turn: asyncio.Event | None,
        on_step: Callable[[Step], None] | None = None,
        views: bool = True,
    ) -> Admission:
        def waiting_for() -> list[str]:
            if not admission.caught_up:
                return ["the journal to be replayed"]
            leads = turn is None or turn.is_set()
            return ["the backlog to be read"] if leads and not admission.committed else []

        admission = Admission(
            self._log,
            self._cluster,
            self._process.clock,
            nonce=nonce,
            views=views,
            on_step=on_step or self.report,
            outages=self._process.api.outages if self._process.api else None,
        )
        self._metrics.admission = admission
        self._process.health.waits["admission"] = waiting_for
        self._process.positions["admission"] = lambda: admission.fence.positions
        self._process.leader.labels("admission").set_function(lambda: bool(admission.committed))
        return admission


async def serve_admission(process: Process, queries: Address | None) -> None:
    """One replica: it follows the log, and leads while it holds the Lease."""
    cluster = process.cluster
    async with process.opened_log() as log:

        async def replica() -> None:
            await process.cluster_uid()
            admitter = Admitter(process, log, cluster, "leader")
            while True:
                try:
                    await _one_term(admitter, cluster)
                    logger.warning("lost the lease, standing by")
                except Deposed:
                    logger.warning("another process has claimed the log, standing by")

        await run_together(replica(), *query_server(process, queries))


def query_server(process: Process, address: Address | None) -> list[Coroutine[None, None, None]]:
    if address is None:
        return []
    return [supervise("queries", "--log", process.log_url, "--listen", str(address))]


async def until(condition: Callable[[], T | None]) -> T:
    while not (found := condition()):
        await asyncio.sleep(_POLL_S)
    return found


async def _one_term(admitter: Admitter, cluster: ApiCluster) -> None:
    nonce, turn, lost = identity(), asyncio.Event(), asyncio.Event()
    admission = admitter.begin(nonce, turn)

    async def hold_turn() -> None:
        turn.set()
        try:
            await asyncio.Future()
        finally:
            lost.set()

    async def compete() -> None:
        # A replica that is still replaying must not keep the Lease from one that could lead now.
        await until(lambda: admission.caught_up)
        await lead(cluster, SystemClock(), LEASE, nonce, hold_turn)

    await run_together(admission.run(turn), compete(), lost.wait())


def _report(step: Step, count: Callable[[], None]) -> None:
    count()
    for fact in step.facts:
        if isinstance(fact, f.GangFact):
            logger.info(describe(fact), gang=str(fact.ref), attempt=fact.attempt, fact=fact.type)
        elif isinstance(fact, f.PolicyChanged | f.GpusCounted):
            logger.info(describe(fact), fact=fact.type)
        else:
            logger.warning(describe(fact), fact=fact.type)
