"""Polling for what real programs do in their own time."""

import asyncio
import inspect
import time

INTERVAL_S = 0.2


def eventually(predicate, timeout=60):
    """Return the predicate's first true value. A failed assertion in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _expect(predicate(), predicate, timeout)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(INTERVAL_S)


async def eventually_async(predicate, timeout=60):
    """The same inside an event loop, for a plain or an async predicate."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        try:
            value = predicate()
            return _expect(await value if inspect.isawaitable(value) else value, predicate, timeout)
        except AssertionError:
            if clock() > deadline:
                raise
        await asyncio.sleep(INTERVAL_S)


def _expect(value, predicate, timeout):
    if inspect.isawaitable(value):
        raise TypeError("An async predicate needs eventually_async.")
    assert value, f"{predicate} still gave {value!r} after {timeout} s"
    return value
