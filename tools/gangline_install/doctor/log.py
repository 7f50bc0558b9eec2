"""Checks on the log, asked wherever the reading commands would ask."""

import asyncio
from collections.abc import Awaitable, Callable

from gangline_api.answers import Progress, Status
from gangline_api.client import Origin
from gangline_api.client.sourcing import answer, log_url
from gangline_api.questions import AskHistory, AskProgress, AskStatus, NotFound
from gangline_install.doctor.cluster import CONFIG_MAP_SOURCE
from gangline_install.doctor.findings import Failed, Skipped
from gangline_kube.client import ApiCluster
from gangline_kube.lookup import find_all
from gangline_kube.resources import JOBS, NAMESPACES
from gangline_ledger.wording import counted, timestamp
from gangline_log.connect import open_log
from gangline_log.journal import ForeignLog, check_cluster
from gangline_log.kafka import KafkaLog
from gangline_schemas import keys
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import Settings
from gangline_watcher.workloads import is_managed

# Services are a moment behind even when all is well.
PATIENCE_S = 5.0
_POLL_S = 0.5
# A burst may leave this many unread for a moment.
_BUSY_RECORDS = 5000
_START = "Start it (`gangline run`, or the chart's pods), and read its output and its /readyz."


class LogChecks:
    """`reachable` comes first, and the others are skipped if it fails."""

    def __init__(self, where: Origin, cluster: ApiCluster | None) -> None:
        self._where, self._cluster = where, cluster
        self._url: str | None = None
        self._first: Progress | None = None
        # The status, if the configuration in force is a file's and not the ConfigMap's.
        self.from_file: Status | None = None

    async def reachable(self) -> str:
        try:
            self._url = None if self._where.server else await log_url(self._where)
            progress = await answer(self._where, AskProgress())
            status = await answer(self._where, AskStatus(estimates=False))
        except GanglineError as error:
            fix = "Check the address (--log or --server), and that it and Gangline are running."
            raise Failed(str(error).partition("\n")[0], fix) from None
        if self._url and self._cluster:
            system = await self._cluster.get(NAMESPACES, "", "kube-system")
            async with open_log(self._url) as log:
                try:
                    await check_cluster(log, system["metadata"]["uid"])
                except ForeignLog as error:
                    raise Failed(str(error), "Choose a --log and a --context that match.") from None
        self._first = progress
        usual = Settings().source, CONFIG_MAP_SOURCE
        if status.configuration and status.configuration.source not in usual:
            self.from_file = status
        return f"{self._url or 'The query server'} is at step {progress.step}."

    async def topics(self) -> str:
        if self._url is None:
            raise Skipped("Only the log itself tells; name it with --log.")
        if not self._url.lower().startswith("kafka:"):
            raise Skipped("The embedded log has no topic settings.")
        try:
            async with open_log(self._url) as log:
                assert isinstance(log, KafkaLog)
                problems = await log.topic_problems()
        except GanglineError as error:
            fix = "Check the brokers' address. Gangline makes its topics when it starts, if it may."
            raise Failed(str(error), fix) from None
        if problems:
            found = counted(len(problems), "problem")
            raise Failed(f"{found} with the topics.", " ".join(problems))
        return "All are there, with the partitions and retention that they need."

    async def lag(self) -> str:
        first = latest = self._progress()

        async def keeps_up() -> bool:
            nonlocal latest
            latest = await answer(self._where, AskProgress())
            moves = latest.step > first.step and latest.unread <= max(first.unread, _BUSY_RECORDS)
            return not latest.problem and (moves or not latest.unread)

        if await _in_time(keeps_up):
            unread, last = counted(latest.unread, "record"), timestamp(latest.step_ms)
            return f"Admission has {unread} to read; its last step was at {last}."
        if latest.problem:
            fix = "Read the watcher's output: it may lack a right, or a CRD."
            raise Failed(latest.problem, fix if latest.step and latest.unlisted else _START)
        behind = f"Admission is {counted(latest.unread, 'record')} behind"
        if latest.step > first.step:
            raise Failed(f"{behind}, and falling further back.", "Give it more CPU.")
        raise Failed(f"{behind}, and has stood still since {timestamp(latest.step_ms)}.", _START)

    async def watcher(self) -> str:
        """A watcher that has stopped leaves no lag: the log just misses what is new."""
        self._progress()
        if self._cluster is None:
            raise Skipped("It needs the API server.")
        jobs = await find_all(self._cluster, JOBS, labels=keys.QUEUE)
        held = [job["metadata"] for job in jobs if job["spec"].get("suspend") and is_managed(job)]
        if not (held := [each for each in held if keys.USER in each.get("annotations", {})]):
            raise Skipped("No Job waits, and without one a stopped watcher looks like an idle one.")
        newest = max(held, key=lambda metadata: metadata["creationTimestamp"])
        name = f"{newest['namespace']}/{newest['name']}"

        async def is_known() -> bool:
            try:
                await answer(self._where, AskHistory(gang=newest["uid"], limit=1))
            except NotFound:
                return False
            return True

        if not await _in_time(is_known):
            raise Failed(f"The Job {name} waits, and Gangline has not queued it.", _START)
        return f"The newest waiting Job, {name}, is in the log."

    def _progress(self) -> Progress:
        if self._first is None:
            raise Skipped("It needs the log.")
        return self._first


async def _in_time(condition: Callable[[], Awaitable[bool]]) -> bool:
    now = asyncio.get_running_loop().time
    deadline = now() + PATIENCE_S
    while not (met := await condition()) and now() < deadline:
        await asyncio.sleep(_POLL_S)
    return met
