"""Wall time. Waits use asyncio's own timers, which a simulation's event loop replaces."""

import time
from typing import Protocol


class Clock(Protocol):
    """A source of wall time, in milliseconds since 1970."""

    def now_ms(self) -> int:
        """Milliseconds since the Unix epoch. It may jump in either direction."""


class SystemClock:
    """The machine's own clock."""

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000
