"""aiokafka's clients, with deadlines, errors that name the cause, and a stop that always ends.

This is the only module that touches aiokafka's private parts.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError, TopicAuthorizationFailedError

from gangline_log.kafka_settings import KafkaSettings
from gangline_log.log import LogUnavailable
from gangline_log.urls import KafkaUrl

T = TypeVar("T")

FAILURES = (KafkaError, OSError)  # OSError includes TimeoutError.
DEADLINE_S = 15.0
_REQUEST_TIMEOUT_MS = 10_000
_DIAGNOSIS_S = 3.0
_STOP_S = 1.0
_RETRY_PAUSE_S = 0.3


class Brokers:
    """Makes clients for one cluster."""

    def __init__(self, url: KafkaUrl, settings: KafkaSettings) -> None:
        self.url, self.settings = url, settings

    def admin(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self._options())

    def producer(self) -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **self._options(),
            enable_idempotence=True,
            acks="all",
            linger_ms=0,
            max_batch_size=2**19,
        )

    def consumer(self) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **self._options(),
            group_id=None,
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_min_bytes=1,
            fetch_max_wait_ms=500,
        )

    def _options(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": list(self.url.servers),
            "client_id": "gangline",
            "request_timeout_ms": _REQUEST_TIMEOUT_MS,
            "retry_backoff_ms": 50,
            **self.settings.client_options(),
        }

    async def unavailable(self, doing: str, error: Exception) -> LogUnavailable:
        # aiokafka only logs why it could not connect, so connect once more to learn it.
        if isinstance(error, KafkaConnectionError | TimeoutError):
            error = await self._connection_error() or error
        cause = self.settings.redact(_explained(error))
        return LogUnavailable(f"Cannot {doing} on Kafka at {self.url.address}: {cause}")

    async def _connection_error(self) -> Exception | None:
        """Why no broker takes a connection, or None if one does."""
        last_error = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_DIAGNOSIS_S):
                for host, port, _ in collect_hosts(list(self.url.servers)):
                    try:
                        (await create_conn(host, port, **self.settings.client_options())).close()
                        return None
                    except FAILURES as error:
                        last_error = error
        return last_error


def _explained(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        # aiokafka hides a lack of in-sync replicas by retrying.
        return "no answer in time. Check the brokers, their advertised addresses and the replicas."
    if isinstance(error, TopicAuthorizationFailedError):
        return "access is denied. Grant this user the ACLs listed in docs/kafka.md."
    if isinstance(error, KafkaConnectionError):
        return "the connection was closed. Check the broker, and GANGLINE_KAFKA_* for TLS and SASL."
    return f"{str(error).rstrip('.') or type(error).__name__}."


class Connection:
    """One client, used by one caller at a time, and replaced after any failure."""

    def __init__(self, brokers: Brokers, make: Callable[[], Any]) -> None:
        self._brokers, self._make = brokers, make
        self._client: Any = None
        self._turn = asyncio.Lock()

    async def call(self, doing: str, action: Callable[[Any], Awaitable[T]], tries: int = 3) -> T:
        """More than one try is only for actions that are safe to repeat."""
        async with self._turn:
            while True:
                tries -= 1
                try:
                    async with asyncio.timeout(DEADLINE_S):
                        return await action(await self._connected())
                except FAILURES as error:
                    was_connected = self._client is not None
                    await self.close()
                    if not (tries and was_connected and getattr(error, "retriable", False)):
                        # The cause is dropped, since its text has not been redacted.
                        raise await self._brokers.unavailable(doing, error) from None
                await asyncio.sleep(_RETRY_PAUSE_S)

    async def _connected(self) -> Any:
        if self._client is None:
            client = self._make()
            try:
                await client.start()
            except BaseException:
                await stop(client)
                raise
            self._client = client
        return self._client

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await stop(client)


async def stop(client: Any) -> None:
    end = _abandon if isinstance(client, AIOKafkaProducer) else _disconnect
    await asyncio.shield(end(client))


async def _abandon(producer: AIOKafkaProducer) -> None:
    """`stop()` would retry unsent records for ever, and could land them after newer ones."""
    producer._closed = True
    sender = producer._sender.sender_task
    while sender is not None and not sender.done():
        sender.cancel()
        await asyncio.wait([sender], timeout=0.1)
    await producer.client.close()


async def _disconnect(client: Any) -> None:
    if isinstance(client, AIOKafkaConsumer):
        # In a task, because `stop()` lets the cancellation of its own tasks escape.
        stopping = asyncio.create_task(client.stop())
        await asyncio.wait([stopping], timeout=_STOP_S)
        stopping.cancel()
    await client._client.close()
