"""The log on Kafka: one partition a topic, no consumer groups and no transactions."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial

import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete

from gangline_log import kafka_topics
from gangline_log.kafka_clients import Brokers, Connection
from gangline_log.kafka_reader import KafkaReader
from gangline_log.kafka_settings import KafkaSettings
from gangline_log.limits import check_sizes
from gangline_log.log import Bounds, Reader
from gangline_log.urls import KafkaUrl
from gangline_schemas.audit import CONTENT_TYPE
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic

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
        await log.require([Topic.JOURNAL])
        yield log


class KafkaLog:
    # The tables service reads its journal, so trimming must wait for that.
    has_tables = True

    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._url = brokers.url
        self._existing: Collection[Topic] = ()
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
        await self.require([topic])
        name = self._url.name(topic)
        headers = [("content-type", CONTENT_TYPE.encode())] if topic is Topic.AUDIT else []
        send = partial(_send, name, records, headers)
        await self._producers[topic].call(f"write to {name}", send, tries=1)

    async def bounds(self, topic: Topic) -> Bounds:
        await self.require([topic])
        name = self._url.name(topic)
        return await self._offsets.call(f"read the offsets of {name}", partial(_bounds, name))

    @asynccontextmanager
    async def follow(self, positions: Mapping[Topic, int]) -> AsyncIterator[Reader]:
        await self.require(positions)
        async with aclosing(KafkaReader(self._brokers, positions)) as reader:
            yield reader

    async def trim(self, topic: Topic, before: int) -> None:
        first, end = await self.bounds(topic)
        if min(before, end) > first:
            name = self._url.name(topic)
            cut = {TopicPartition(name, 0): RecordsToDelete(min(before, end))}
            await self._admin.call(f"trim {name}", lambda admin: admin.delete_records(cut))

    async def topic_problems(self) -> list[str]:
        """Each missing topic and wrong setting, with its fix."""
        return [problem.text for problem in await self._problems()]

    async def create_topics(self) -> None:
        """Make the topics that are missing, and check the others."""
        replicas = self._brokers.settings.replication_factor
        await self._admin.call(
            "open the log", partial(kafka_topics.create_missing, url=self._url, replicas=replicas)
        )
        for problem in await self._problems():
            if problem.breaks_order:
                raise GanglineError(problem.text)
            logger.warning("topic needs attention", problem=problem.text)

    async def require(self, topics: Iterable[Topic]) -> None:
        """Refuse a missing topic before a client names it, which could create it."""
        for topic in topics:
            if topic not in self._existing:
                self._existing = await self._admin.call(
                    "open the log", partial(kafka_topics.existing_topics, url=self._url)
                )
            if topic not in self._existing:
                raise GanglineError(kafka_topics.missing_topic(self._url, topic))

    async def aclose(self) -> None:
        connections = [self._admin, self._offsets, *self._producers.values()]
        await asyncio.gather(*(connection.close() for connection in connections))

    async def _problems(self) -> list[kafka_topics.Problem]:
        find = partial(kafka_topics.find_problems, url=self._url)
        return await self._admin.call("check the topics", find)


async def _send(
    name: str,
    records: Sequence[_Pair],
    headers: list[tuple[str, bytes]],
    producer: AIOKafkaProducer,
) -> None:
    """One batch at a time, so that what lands of a failed append is its beginning."""
    batch = producer.create_batch()
    for key, value in records:
        while batch.append(key=key, value=value, timestamp=None, headers=headers) is None:
            await (await producer.send_batch(batch, name, partition=0))
            batch = producer.create_batch()
    await (await producer.send_batch(batch, name, partition=0))


async def _bounds(name: str, consumer: AIOKafkaConsumer) -> Bounds:
    partition = TopicPartition(name, 0)
    first = await consumer.beginning_offsets([partition])
    end = await consumer.end_offsets([partition])
    return Bounds(first[partition], end[partition])
