"""`gangline run`: every service in one process, which takes no Lease and claims at once."""

import asyncio

import structlog

from gangline_admission import main as admitting
from gangline_admission.journal_writer import Deposed
from gangline_evictor.service import Evictor
from gangline_kube.recent import Recent
from gangline_log.journal import check_cluster
from gangline_log.log import Log, LogUnavailable
from gangline_log.urls import KafkaUrl, parse_log_url
from gangline_process.children import supervise
from gangline_process.process import Process, identity
from gangline_runtime.addresses import Address
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas.errors import GanglineError
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_watcher import main as watching


async def serve_everything(
    process: Process, options: watching.WatcherOptions, queries: Address | None
) -> None:
    async def services() -> None:
        uid = await watching.reach(process, options)
        async with process.opened_log() as log:
            process.waits("admission", "the journal to be replayed")
            await persist(lambda: check_cluster(log, uid), LogUnavailable)
            await _serve(process, log, options, queries)

    try:
        await run_together(services(), *watching.webhook(process.cluster, options))
    except Deposed:
        raise GanglineError(
            f"Another Gangline has claimed the log {process.log_url}, so this one stops. "
            "Run one `gangline run` on a log, or the separate services, which have standbys."
        ) from None


async def _serve(
    process: Process, log: Log, options: watching.WatcherOptions, queries: Address | None
) -> None:
    recent = Recent(process.cluster)
    watcher, turn = watching.new_watcher(process, log, recent, options), asyncio.Event()
    admitter = admitting.Admitter(process, log, recent, "standalone")
    evictor = Evictor(log, process.clock)

    def on_step(step: Step) -> None:
        admitter.report(step)
        asyncio.get_running_loop().call_soon(evictor.notice, step)  # Once it has been published.

    admission = admitter.begin(identity(), turn, on_step)
    process.positions["evictor"] = lambda: {Topic.JOURNAL: admission.fence.offset}

    async def begin_deciding() -> None:
        # Until then the log shows the cluster as it was when the last process stopped.
        await admitting.until(lambda: not watcher.waiting_for())
        turn.set()
        committed = await admitting.until(lambda: admission.committed)
        structlog.get_logger().info("ready", cluster=str(process.cluster), log=process.log_url)
        children = admitting.query_server(process, queries)
        if isinstance(parse_log_url(process.log_url), KafkaUrl):
            children.append(supervise("tables", "--log", process.log_url, "--listen", ":0"))
        await run_together(evictor.run_beside(committed), *children)

    await run_together(
        watching.watch(process, watcher, options),
        admission.run(turn),
        begin_deciding(),
    )
