"""The Faust app.

Its consumer group chooses the one replica that writes. There one agent streams the journal to the
publisher of audit, quotas and usage, and another folds it into the windowed table of trends.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import faust
import structlog
from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials
from faust.contrib.asgi import faust_app_running
from faust.types import EventT, StreamT
from faust.types.auth import CredentialsT

from gangline_log.kafka import open_kafka
from gangline_log.kafka_clients import FAILURES
from gangline_log.kafka_settings import KafkaSettings
from gangline_log.limits import BATCH_BYTES
from gangline_log.log import LogGap, LogUnavailable, Record
from gangline_log.urls import KafkaUrl, parse_log_url
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic
from gangline_tables.hour_table import FaustHourTable
from gangline_tables.publisher import KeyedLog, Publisher
from gangline_tables.trends import TrendKeeper

_RECORDS_AHEAD = 64
# Publishing each step at once would compete with the start that it orders.
_GATHER_S = 0.25
_ROUNDS_PER_MARK = 4
# A busy queue's hour is written once in this time, however many steps changed it.
_TRENDS_ROUND_S = 2.0
# The least that a broker allows by default, and so how long a dead replica keeps its turn.
_SESSION_S = 6.0
# Faust does not poll on a standby, and aiokafka leaves the group for good after this long without.
_WITHOUT_POLLING_S = 100 * 365 * 86_400.0
_JOIN_S = 15.0
_STOP_S = 3.0

logger = structlog.get_logger()


async def run(log_url: str, ready: asyncio.Event) -> None:
    """Keep the tables until cancelled. `ready` is set once they have caught up or stand by."""
    url = parse_log_url(log_url)
    assert isinstance(url, KafkaUrl)
    # Faust logs every rebalance at length. Its failures reach us as errors.
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.getLogger(name).level or logging.CRITICAL)
    settings = KafkaSettings.from_environment()
    async with open_kafka(url, create=True, settings=settings) as log:
        tables = Tables(log, ready)
        app = tables.app(url, settings, with_trends=await _has_trends(log))
        try:
            async with faust_app_running(app, stop_timeout=_STOP_S):
                await run_together(tables.keep(group_of(url)), app.wait_until_stopped())
            cause: object = app.crash_reason
        except FAILURES as error:
            cause = error
        finally:
            ready.clear()
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # Faust took too long to stop.
        raise LogUnavailable(
            f"The tables lost consumer group {group_of(url)} on Kafka at {url.address}:"
            f" {settings.redact(repr(cause))}. Check the brokers, and the group's ACL."
        )


async def _has_trends(log: KeyedLog) -> bool:
    try:
        await log.bounds(Topic.TRENDS)
    except GanglineError as error:
        logger.warning("keeping no trends until the next start", cause=str(error))
        return False
    return True


def group_of(url: KafkaUrl) -> str:
    return f"{url.prefix}tables"


class _App(faust.App):
    async def on_first_start(self) -> None:
        """Faust would make folders for tables in the working folder, which may be read-only."""


class Tables:
    """The Faust app, whose elected worker runs the Publisher and the TrendKeeper."""

    def __init__(self, log: KeyedLog, ready: asyncio.Event) -> None:
        self._log, self._ready = log, ready
        self._records: asyncio.Queue[Record] = asyncio.Queue(maxsize=_RECORDS_AHEAD)
        self._assigned = asyncio.Event()
        self._our_turn = False
        self._journal = ""
        self._hours: FaustHourTable | None = None
        self._keeper: TrendKeeper | None = None

    def app(self, url: KafkaUrl, settings: KafkaSettings, *, with_trends: bool) -> faust.App:
        app = _App(
            group_of(url),
            env={},  # Variables such as BROKER_URL would overrule these arguments.
            broker=[f"kafka://{server}" for server in url.servers],
            broker_credentials=_credentials(settings),
            broker_client_id="gangline",
            broker_session_timeout=_SESSION_S,
            broker_rebalance_timeout=_SESSION_S,
            broker_heartbeat_interval=1.0,
            broker_max_poll_interval=_WITHOUT_POLLING_S,
            store="memory://",
            stream_buffer_maxsize=_RECORDS_AHEAD,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self._journal = url.name(Topic.JOURNAL)
        journal = app.topic(self._journal, key_serializer="raw", value_serializer="raw")
        app.agent(journal, name="journal")(self._stream)
        if with_trends:
            self._hours = FaustHourTable(app, url.name(Topic.TRENDS))
            app.agent(journal, name="trends")(self._fold_trends)
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)
        return app

    async def _stream(self, stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            await self._records.put(_record(event))

    async def _fold_trends(self, stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            if self._keeper:
                self._keeper.take(_record(event))

    async def _on_revoked(self, app: Any, /, *arguments: Any, **_: Any) -> None:
        if self._hours:
            self._hours.recovered.clear()

    async def _on_assigned(self, app: Any, /, *arguments: Any, **_: Any) -> None:
        [partitions] = arguments
        self._our_turn = any(each.topic == self._journal for each in partitions)
        self._assigned.set()

    async def keep(self, group: str) -> None:
        while not self._assigned.is_set():
            try:
                await asyncio.wait_for(self._assigned.wait(), _JOIN_S)
            except TimeoutError:  # Faust does not report a refusal.
                fix = "check the brokers, and that this user may Read the group"
                logger.warning("not yet in the consumer group", group=group, fix=fix)
        while True:
            self._assigned.clear()
            if self._our_turn:
                await run_together(
                    persist(self._write, LogUnavailable),
                    persist(self._keep_trends, LogUnavailable),
                    self._assigned.wait(),
                )
            else:
                logger.info("standing by")
                self._ready.set()
                await self._assigned.wait()

    async def _write(self) -> None:
        """Returns when it must begin again from what the topics hold."""
        self._ready.clear()
        publisher = await Publisher.resume(self._log)
        await publisher.catch_up()
        logger.info("keeping the tables")
        self._ready.set()
        # Trimming passes a writer only if another has gone ahead of it.
        with suppress(LogGap):
            while True:
                for _ in range(_ROUNDS_PER_MARK):
                    await publisher.take(await self._gather())
                if await publisher.overwritten():
                    return
                await publisher.catch_up()  # The stream pauses while the group rebalances.
                await publisher.mark(self._keeper.confirmed if self._keeper else None)

    async def _keep_trends(self) -> None:
        """Returns when trimming has passed it, and it must begin again."""
        if self._hours is None:
            await asyncio.Event().wait()
            return
        await self._hours.recovered.wait()
        try:
            with suppress(LogGap):
                self._keeper = await TrendKeeper.resume(self._log, self._hours)
                while True:
                    await self._keeper.round()
                    await asyncio.sleep(_TRENDS_ROUND_S)
        finally:
            self._keeper = None

    async def _gather(self) -> list[Record]:
        records, size = [], 0
        with suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_S):
                while size < BATCH_BYTES:
                    records.append(await self._records.get())
                    size += len(records[-1].value)
        return records


def _record(event: EventT[Any]) -> Record:
    return Record(Topic.JOURNAL, event.message.offset, event.message.value or b"")


def _credentials(settings: KafkaSettings) -> CredentialsT | None:
    options = settings.client_options()
    context = options["ssl_context"]
    if settings.token:
        return OAuthCredentials(oauth_cb=options["sasl_oauth_token_provider"], ssl_context=context)
    if settings.mechanism:
        return SASLCredentials(
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            mechanism=settings.mechanism,
            ssl_context=context,
        )
    return SSLCredentials(context) if context else None
