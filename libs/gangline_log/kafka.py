"""The log on Kafka: one partition a topic, no consumer groups and no transactions."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete

from gangline_log import kafka_topics
from gangline_log.kafka_clients import Brokers, Connection
from gangline_log.kafka_reader import KafkaReader
from gangline_log.kafka_settings import KafkaSettings
from gangline_log.limits import check_sizes
from gangline_log.log import Bounds, LogUnavailable, Reader
from gangline_log.urls import KafkaUrl
from gangline_schemas.audit import CONTENT_TYPE
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic

T = TypeVar("T")

# A record's key and value.
_Pair = tuple[bytes | None, bytes | None]

logger = structlog.get_logger()


@asynccontextmanager
async def open_kafka(
    url: KafkaUrl, *, create: bool = False, settings: KafkaSettings | None = None
) -> AsyncIterator["KafkaLog"]:
    # aiokafka logs each retry, many times a second. We report an outage once, with its cause.
    library_log = logging.getLogger("aiokafka")
    library_log.setLevel(library_log.level or logging.CRITICAL)
    brokers = Brokers(url, settings or KafkaSettings.from_environment())
    async with aclosing(KafkaLog(brokers)) as log:
        if create:
            await log.create_topics()
        await log.require(Topic.JOURNAL)
        yield log


class KafkaLog:
    """A Log whose topics are Kafka's."""

    has_tables = True

    def __init__(self, brokers: Brokers) -> None:
        self._brokers, self._url = brokers, brokers.url
        self._existing: set[Topic] = set()
        self._readers: set[KafkaReader] = set()
        self._admin = Connection(brokers, brokers.admin)
        self._offsets = Connection(brokers, brokers.consumer)
        # A producer has one request in flight, and a journal step must not wait for a snapshot.
        self._producers = {topic: Connection(brokers, brokers.producer) for topic in Topic}

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        check_sizes(topic, values)
        if not values:
            return
        if topic in kafka_topics.COMPACTED:
            raise GanglineError(f"Topic {topic} needs keys, so only the tables service writes it.")
        await self._write(topic, [(None, value) for value in values])

    async def put(self, topic: Topic, records: Sequence[tuple[str, bytes | None]]) -> None:
        """Add records with keys, in order. A value of None deletes its key from a table."""
        if records:
            await self._write(topic, [(key.encode(), value) for key, value in records])

    async def _write(self, topic: Topic, records: Sequence[_Pair]) -> None:
        """One batch at a time, so that what lands of a failed append is its beginning."""

        async def send(producer: AIOKafkaProducer) -> None:
            for batch, values in _batches(producer, topic, records):
                sent = await (await producer.send_batch(batch, self._url.name(topic), partition=0))
                for reader in self._readers:
                    reader.offer(topic, sent.offset, values)

        await self._call(self._producers[topic], "write to", topic, send, tries=1)

    async def bounds(self, topic: Topic) -> Bounds:
        ask = partial(_bounds, self._url.name(topic))
        return await self._call(self._offsets, "read the offsets of", topic, ask)

    @asynccontextmanager
    async def follow(self, positions: Mapping[Topic, int]) -> AsyncIterator[Reader]:
        await self.require(*positions)
        reader = KafkaReader(self._brokers, positions, partial(self._look_for, *positions))
        self._readers.add(reader)
        try:
            yield reader
        finally:
            self._readers.remove(reader)
            await reader.aclose()

    async def trim(self, topic: Topic, before: int) -> None:
        first, end = await self.bounds(topic)
        if min(before, end) > first:
            cut = {TopicPartition(self._url.name(topic), 0): RecordsToDelete(min(before, end))}
            await self._call(self._admin, "trim", topic, lambda admin: admin.delete_records(cut))

    async def topic_problems(self) -> list[str]:
        """Each missing topic and wrong setting, with its fix."""
        return [problem.text for problem in await self._problems()]

    async def create_topics(self) -> None:
        """Make the topics that are missing, and check the others."""
        replicas = self._brokers.settings.replication_factor
        create = partial(kafka_topics.create_missing, url=self._url, replicas=replicas)
        await self._admin.call("open the log", create)
        # Another broker, asked now, might not know them yet. Only `trends` may be missing.
        self._existing = set(Topic) - {Topic.TRENDS}
        for problem in await self._problems():
            if problem.breaks_order:
                raise GanglineError(problem.text)
            logger.warning("topic needs attention", problem=problem.text)

    async def require(self, *topics: Topic) -> None:
        """Refuse a missing topic before a client names it, which could create it."""
        if any(topic not in self._existing for topic in topics):
            await self._look_for(*topics)

    async def _look_for(self, *topics: Topic) -> None:
        find = partial(kafka_topics.existing_topics, url=self._url)
        self._existing = set(await self._admin.call("open the log", find))
        for topic in topics:
            if topic not in self._existing:
                raise GanglineError(kafka_topics.missing_topic(self._url, topic))

    async def _call(
        self,
        connection: Connection,
        doing: str,
        topic: Topic,
        action: Callable[[Any], Awaitable[T]],
        tries: int = 3,
    ) -> T:
        await self.require(topic)
        try:
            return await connection.call(f"{doing} {self._url.name(topic)}", action, tries)
        except LogUnavailable:
            # To aiokafka a deleted topic is one more outage, so the next call looks for it.
            self._existing = self._existing - {topic}
            raise

    async def aclose(self) -> None:
        connections = [self._admin, self._offsets, *self._producers.values()]
        await asyncio.gather(*(connection.close() for connection in connections))

    async def _problems(self) -> list[kafka_topics.Problem]:
        find = partial(kafka_topics.find_problems, url=self._url)
        return await self._admin.call("check the topics", find)


def _batches(
    producer: AIOKafkaProducer, topic: Topic, records: Sequence[_Pair]
) -> Iterable[tuple[Any, list[bytes | None]]]:
    """Each batch, with the values in it."""
    headers = [("content-type", CONTENT_TYPE.encode())] if topic is Topic.AUDIT else []
    batch, values = producer.create_batch(), list[bytes | None]()
    for key, value in records:
        while batch.append(key=key, value=value, timestamp=None, headers=headers) is None:
            yield batch, values
            batch, values = producer.create_batch(), []
        values.append(value)
    yield batch, values


async def _bounds(name: str, consumer: AIOKafkaConsumer) -> Bounds:
    partition = TopicPartition(name, 0)
    first = await consumer.beginning_offsets([partition])
    end = await consumer.end_offsets([partition])
    return Bounds(first[partition], end[partition])
