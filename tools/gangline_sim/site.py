"""The web page over a simulation that has ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from gangline_api.page.site import Site
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_ledger.wording import timestamp
from gangline_schemas.facts import GangQueued
from gangline_sim.loop import START_MS
from gangline_sim.player import Played

_SETTLING_MS = 60_000


@dataclass(frozen=True)
class StoppedClock:
    """A Clock that always gives the same time."""

    at_ms: int

    def now_ms(self) -> int:
        return self.at_ms


@asynccontextmanager
async def simulated(played: Played, name: str) -> AsyncIterator[Site]:
    """It opens just after the last arrival, since by the end there is often nothing to see."""
    arrivals = (at_ms for at_ms, fact in played.facts if isinstance(fact, GangQueued))
    opening_ms = max(arrivals, default=played.ended_ms) + _SETTLING_MS
    at = f"?at={timestamp(START_MS + opening_ms)}" if opening_ms < played.ended_ms else ""
    async with Source(played.log, StoppedClock(START_MS + played.ended_ms)) as source:
        yield Site(partial(ask, source), name, f"overview{at}")
