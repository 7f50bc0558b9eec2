"""Follows Kafka topics from given offsets, through outages.

A task drains the consumer as soon as records arrive. Left in the consumer, one topic's records
would keep that topic out of the next fetch, and its later records would wait for that to expire.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError, TopicAuthorizationFailedError

from gangline_log.kafka_clients import DEADLINE_S, FAILURES, Brokers, stop
from gangline_log.kafka_topics import COMPACTED
from gangline_log.limits import BATCH_BYTES, BATCH_RECORDS
from gangline_log.log import LogGap, Record
from gangline_schemas.topics import Topic

# A broker answers each fetch within half a second, even with nothing.
_SILENCE_MS = 3_000
_RECONNECT_PAUSE_S = 0.5

logger = structlog.get_logger()


class KafkaReader:
    def __init__(self, brokers: Brokers, positions: Mapping[Topic, int]) -> None:
        self._brokers = brokers
        self._positions = dict(positions)
        self._topics = {TopicPartition(brokers.url.name(topic), 0): topic for topic in positions}
        self._records: list[Record] = []
        self._held_bytes = 0
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()
        self._outage: str | None = None
        self._task = asyncio.create_task(self._follow())
        self._task.add_done_callback(lambda _: self._arrived.set())

    async def read(self) -> list[Record]:
        while not self._records:
            if self._task.done():
                self._task.result()
            self._arrived.clear()
            await self._arrived.wait()
        records, self._records, self._held_bytes = self._records, [], 0
        self._taken.set()
        return records

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _follow(self) -> None:
        if not self._topics:
            await asyncio.Future()
        while True:
            consumer = self._brokers.consumer()
            try:
                await self._seek(consumer)
                await self._drain(consumer)
            except OffsetOutOfRangeError as error:
                [partition] = error.args[0]
                raise self._gap(self._topics[partition]) from None
            except FAILURES as error:
                await self._report(error)
            finally:
                await stop(consumer)
            await asyncio.sleep(_RECONNECT_PAUSE_S)

    async def _seek(self, consumer: AIOKafkaConsumer) -> None:
        consumer.assign(list(self._topics))
        async with asyncio.timeout(DEADLINE_S):
            await consumer.start()
        for partition, topic in self._topics.items():
            if self._positions[topic] < 0:
                raise self._gap(topic)
            consumer.seek(partition, self._positions[topic])

    async def _drain(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            answered = [consumer.last_poll_timestamp(partition) for partition in self._topics]
            fetched = await consumer.getmany(timeout_ms=_SILENCE_MS)
            if not fetched and any(
                consumer.last_poll_timestamp(partition) == before
                for partition, before in zip(self._topics, answered, strict=True)
            ):
                raise TimeoutError
            if self._outage:
                self._outage = None
                logger.info("reading from Kafka again", address=self._brokers.url.address)
            for partition, messages in fetched.items():
                self._hold(self._topics[partition], messages)
            if self._held_bytes >= BATCH_BYTES or len(self._records) >= BATCH_RECORDS:
                consumer.pause(*self._topics)
                self._taken.clear()
                await self._taken.wait()
                consumer.resume(*self._topics)

    def _hold(self, topic: Topic, messages: list[Any]) -> None:
        for message in messages:
            if message.offset != self._positions[topic] and topic not in COMPACTED:
                raise self._gap(topic)
            value = message.value or b""
            self._records.append(Record(topic, message.offset, value))
            self._held_bytes += len(value)
            self._positions[topic] = message.offset + 1
        self._arrived.set()

    async def _report(self, error: Exception) -> None:
        unavailable = await self._brokers.unavailable(f"read {', '.join(self._positions)}", error)
        if isinstance(error, TopicAuthorizationFailedError):
            raise unavailable from None  # Waiting would not help.
        if self._outage != str(unavailable):
            self._outage = str(unavailable)
            logger.warning(
                "cannot reach Kafka; retrying",
                address=self._brokers.url.address,
                error=self._outage,
            )

    def _gap(self, topic: Topic) -> LogGap:
        return LogGap(
            f"Topic {self._brokers.url.name(topic)} has no offset {self._positions[topic]}: "
            "it was trimmed, compacted or replaced."
        )
