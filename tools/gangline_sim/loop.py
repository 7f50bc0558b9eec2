"""An event loop on virtual time: when nothing can run, it jumps to the next timer.

Time is a whole number of milliseconds, so it is exact after years. There are no sockets and no
threads, so the same program always runs in the same order.
"""

import asyncio
from collections.abc import Callable, Coroutine
from math import ceil
from typing import Any, TypeVar, cast

from gangline_runtime.retrying import JITTER

T = TypeVar("T")

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
_MAX_TURNS_AN_INSTANT = 2_000_000


class Stalled(RuntimeError):
    """The program waits for something that cannot happen, or never waits at all."""


class VirtualLoop(asyncio.BaseEventLoop):
    """An asyncio loop whose time is counted and never waited for."""

    def __init__(self) -> None:
        super().__init__()
        self.elapsed_ms = 0
        self._turns = 0
        self._idlers: list[asyncio.Future[None]] = []
        # BaseEventLoop waits only in `_selector.select`, and runs timers due within its resolution.
        self._selector = self
        self._clock_resolution = 0.0005

    def time(self) -> float:
        return self.elapsed_ms / 1000

    def call_at(self, when: float, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        # Rounded up, past float noise, so that a short sleep still lets time pass.
        return super().call_at(ceil(when * 1000 - 0.01) / 1000, *arguments, **options)

    def run_in_executor(self, _: Any, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:  # type: ignore[override]
        future: asyncio.Future[T] = self.create_future()
        future.set_result(work(*arguments))
        return future

    def idle(self) -> asyncio.Future[None]:
        """Done once nothing else can run without time passing."""
        self._idlers.append(self.create_future())
        return self._idlers[-1]

    def select(self, timeout: float | None) -> None:
        if timeout == 0:
            self._turns += 1
            if self._turns > _MAX_TURNS_AN_INSTANT:
                self._turns = 0
                raise Stalled(f"The simulation does not come to rest at {self.time()} s.")
        elif self._idlers:
            if not (idler := self._idlers.pop(0)).done():
                idler.set_result(None)
        elif timeout is None:
            raise Stalled(f"Every task waits, and no timer is set, at {self.time()} s.")
        else:
            self._turns = 0
            self.elapsed_ms += max(1, round(timeout * 1000))

    def _process_events(self, events: None) -> None:
        """There is no I/O."""

    def _write_to_self(self) -> None:
        """There is no select to interrupt."""


def running_loop() -> VirtualLoop:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, VirtualLoop), "Start a simulation with gangline_sim.loop.run."
    return loop


class VirtualClock:
    """The running loop's time. Change `offset_ms` to make the wall clock jump."""

    def __init__(self, offset_ms: int = 0) -> None:
        self.offset_ms = offset_ms
        self._loop = running_loop()

    def now_ms(self) -> int:
        return START_MS + self._loop.elapsed_ms + self.offset_ms


def run(main: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, but an error in any callback ends the run and is raised from here."""
    crashes: list[BaseException] = []
    JITTER.seed(0)

    async def supervised() -> T:
        task = cast(asyncio.Task[T], asyncio.current_task())

        def crash(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
            crashes.append(context.get("exception") or RuntimeError(context["message"]))
            task.cancel()

        running_loop().set_exception_handler(crash)
        return await main

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        try:
            result = runner.run(supervised())
        except asyncio.CancelledError:
            if not crashes:
                raise
        if crashes:
            raise crashes[0]
        return result
