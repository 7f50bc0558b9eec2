"""Follows Kafka topics from given offsets, through outages.

A task drains the consumer as soon as records arrive. Left in the consumer, one topic's records
would keep that topic out of the next fetch, and its later records would wait for that to expire.

Records that this process wrote need no fetch. An acknowledgement says that they are committed and
at which offset, and if that is the reader's position then nobody else's came before them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError, TopicAuthorizationFailedError

from gangline_log.kafka_clients import DEADLINE_S, FAILURES, Brokers, stop
from gangline_log.kafka_topics import COMPACTED
from gangline_log.limits import BATCH_BYTES, BATCH_RECORDS
from gangline_log.log import LogGap, LogUnavailable, Record
from gangline_schemas.topics import Topic

# A broker answers each fetch within half a second, even with nothing.
_SILENCE_MS = 3_000
_RECONNECT_PAUSE_S = 0.5
# While fetches bring only our own records they just delay starts, so they are spaced out.
_REST_S = 0.25

logger = structlog.get_logger()


class KafkaReader:
    """`check_topics` raises if a topic is gone, which a consumer would wait on for ever."""

    def __init__(
        self,
        brokers: Brokers,
        positions: Mapping[Topic, int],
        check_topics: Callable[[], Awaitable[None]],
    ) -> None:
        self._brokers, self._check_topics = brokers, check_topics
        self._positions = dict(positions)
        self._topics = {TopicPartition(brokers.url.name(topic), 0): topic for topic in positions}
        self._records: list[Record] = []
        self._held_bytes = 0
        self._arrived, self._taken, self._behind = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._outage: str | None = None
        self._denial: LogUnavailable | None = None
        self._task = asyncio.create_task(self._follow())
        self._task.add_done_callback(lambda _: self._arrived.set())

    async def read(self) -> list[Record]:
        while not self._records:
            if self._task.done():
                self._task.result()
            denial, self._denial = self._denial, None
            if denial:
                raise denial
            self._arrived.clear()
            await self._arrived.wait()
        records, self._records, self._held_bytes = self._records, [], 0
        self._taken.set()
        return records

    def offer(self, topic: Topic, offset: int, values: Sequence[bytes | None]) -> None:
        """Records from `offset` on, which Kafka has just acknowledged."""
        if topic not in self._positions or offset < self._positions[topic]:
            return
        if offset > self._positions[topic] or self._is_full():
            self._behind.set()
            return
        for at, value in enumerate(values, offset):
            self._hold(topic, at, value)

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _follow(self) -> None:
        if not self._topics:
            await asyncio.Future()
        while True:
            consumer = self._brokers.consumer()
            try:
                consumer.assign(list(self._topics))
                async with asyncio.timeout(DEADLINE_S):
                    await consumer.start()
                self._seek(consumer)
                await self._drain(consumer)
            except OffsetOutOfRangeError as error:
                [(partition, offset)] = error.args[0].items()
                if offset == self._positions[topic := self._topics[partition]]:
                    raise self._gap(topic) from None
            except FAILURES as error:
                await self._report(error)
            finally:
                await stop(consumer)
            await asyncio.sleep(_RECONNECT_PAUSE_S)
            with suppress(LogUnavailable):
                await self._check_topics()

    def _seek(self, consumer: AIOKafkaConsumer) -> None:
        for partition, topic in self._topics.items():
            if self._positions[topic] < 0:
                raise self._gap(topic)
            consumer.seek(partition, self._positions[topic])

    async def _drain(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            fetched = await self._fetch(consumer)
            news = [self._take_news(self._topics[at], messages) for at, messages in fetched.items()]
            if self._is_full():
                self._taken.clear()
                await self._pause(consumer, self._taken, None)
            elif fetched and not any(news):
                await self._pause(consumer, self._behind, _REST_S)
            self._behind.clear()

    async def _fetch(self, consumer: AIOKafkaConsumer) -> dict[TopicPartition, list[Any]]:
        answered = {at: consumer.last_poll_timestamp(at) for at in self._topics}
        fetched: dict[TopicPartition, list[Any]] = await consumer.getmany(timeout_ms=_SILENCE_MS)
        if not fetched and any(consumer.last_poll_timestamp(at) == answered[at] for at in answered):
            raise TimeoutError
        if self._outage:
            self._outage = self._denial = None
            logger.info("reading from Kafka again", address=self._brokers.url.address)
        return fetched

    async def _pause(
        self, consumer: AIOKafkaConsumer, until: asyncio.Event, longest_s: float | None
    ) -> None:
        consumer.pause(*self._topics)
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_s):
                await until.wait()
        self._seek(consumer)
        consumer.resume(*self._topics)

    def _take_news(self, topic: Topic, messages: list[Any]) -> bool:
        news = [message for message in messages if message.offset >= self._positions[topic]]
        for message in news:
            if message.offset != self._positions[topic] and topic not in COMPACTED:
                raise self._gap(topic)
            self._hold(topic, message.offset, message.value)
        return bool(news)

    def _hold(self, topic: Topic, offset: int, value: bytes | None) -> None:
        self._records.append(Record(topic, offset, value or b""))
        self._held_bytes += len(value or b"")
        self._positions[topic] = offset + 1
        self._arrived.set()

    def _is_full(self) -> bool:
        return self._held_bytes >= BATCH_BYTES or len(self._records) >= BATCH_RECORDS

    async def _report(self, error: Exception) -> None:
        unavailable = await self._brokers.unavailable(f"read {', '.join(self._positions)}", error)
        if isinstance(error, TopicAuthorizationFailedError):
            # A command should end on this, while a service reads again until the ACL is there.
            self._denial = unavailable
            self._arrived.set()
        elif self._outage != str(unavailable):
            address = self._brokers.url.address
            logger.warning("cannot reach Kafka; retrying", address=address, error=str(unavailable))
        self._outage = str(unavailable)

    def _gap(self, topic: Topic) -> LogGap:
        return LogGap(
            f"Topic {self._brokers.url.name(topic)} has no offset {self._positions[topic]}: "
            "it was trimmed, compacted or replaced."
        )
