"""Waiting out an outage."""

import asyncio
from collections.abc import Awaitable, Callable
from random import Random
from typing import TypeVar

import structlog

T = TypeVar("T")
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.05, 3.0
JITTER = Random()  # The simulator seeds it.


def jittered(seconds: float) -> float:
    """Half to all of a wait, so that clients that failed together do not retry together."""
    return seconds * JITTER.uniform(0.5, 1)


def wait_s(failures: int) -> float:
    return jittered(min(_FIRST_WAIT_S * (1 << min(failures, 10)), _LONGEST_WAIT_S))


async def persist(call: Callable[[], Awaitable[T]], *outages: type[Exception]) -> T:
    """Call until it works. The call must be safe to repeat."""
    failures = 0
    while True:
        try:
            return await call()
        except outages as error:
            structlog.get_logger().warning("retrying", cause=str(error))
            await asyncio.sleep(wait_s(failures))
            failures += 1
