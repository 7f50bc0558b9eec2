"""Commands that run beside a service in a process of their own, so as never to slow it.

A child's standard input is a pipe from its parent. The kernel closes that however the parent
ends, kill -9 included, and the child then ends too.
"""

import asyncio
import os
import runpy
import signal
import sys
import threading
import time
from contextlib import suppress

import structlog

from gangline_runtime.retrying import jittered

_FIRST_WAIT_S, _LONGEST_WAIT_S = 1.0, 30.0
_GRACE_S = 3.0


async def supervise(command: str, *arguments: str) -> None:
    """Run `gangline COMMAND` until cancelled, starting it again whenever it exits."""
    wait_s = _FIRST_WAIT_S
    while True:
        began = time.monotonic()
        code = await _run_once(command, *arguments)
        lasted = time.monotonic() - began > _LONGEST_WAIT_S
        wait_s = _FIRST_WAIT_S if lasted else min(2 * wait_s, _LONGEST_WAIT_S)
        structlog.get_logger().warning("a child exited, restarting it", child=command, code=code)
        await asyncio.sleep(jittered(wait_s))


async def _run_once(*words: str) -> int:
    # -P keeps files in the working folder from standing in for modules.
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, *words, stdin=asyncio.subprocess.PIPE,
        start_new_session=True,
    )  # fmt: skip
    try:
        return await child.wait()
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            child.terminate()
            await asyncio.wait_for(child.wait(), _GRACE_S)
        with suppress(ProcessLookupError):
            child.kill()


def _end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_S)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module("gangline_cli", run_name="__main__")
