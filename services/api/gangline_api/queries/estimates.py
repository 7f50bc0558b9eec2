"""Start estimates for the rows of an answer.

A forecast is most of an answer's cost. So the state is copied during the question's turn, and it
runs afterwards in a thread, while other questions are answered.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from gangline_api.answers import Estimate, GangRow
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import Estimates, StateAt
from gangline_ledger.deadlines import time_limit_ms
from gangline_scheduler import Estimate as Forecast
from gangline_scheduler import RunTimes, estimate_starts

A = TypeVar("A")

# Enough that a short forecast passes a long one, and few since each holds a copy of the state.
_FORECASTERS = ThreadPoolExecutor(3, "forecast")
# How far back it looks for past runs, each with how many are enough to look no further.
_WINDOWS_MS = {600_000: 500, 3_600_000: 500, 86_400_000: 100, 7 * 86_400_000: 0}
# While the log stands still, only the passing of time changes an estimate.
_FRESH_MS = 10_000


def aside(forecast: Callable[[], A]) -> asyncio.Future[A]:
    return asyncio.get_running_loop().run_in_executor(_FORECASTERS, forecast)


def shown(found: Forecast) -> Estimate:
    return Estimate(
        start_ms=found.start_ms,
        basis=found.words,
        earliest_ms=found.earliest_ms,
        latest_ms=found.latest_ms,
    )


async def with_estimates(
    source: Source, state_at: StateAt, rows: Sequence[GangRow], answer: Callable[[list[GangRow]], A]
) -> Awaitable[A]:
    """The answer for these rows with their estimates, to be awaited after the turn."""
    now_ms, known = state_at.now_ms, state_at.estimates
    if not 0 <= now_ms - known.made_ms < _FRESH_MS + known.cost_ms:
        known = state_at.estimates = Estimates(now_ms)
    if wanted := {row.uid for row in rows if _is_queued(row) and row.uid not in known.forecasts}:
        copy, past = state_at.state.copy(), await run_times(source, state_at)
        began_ms = source.clock.now_ms()

        def add_cost(_: object) -> None:
            known.cost_ms += source.clock.now_ms() - began_ms

        forecast = aside(partial(estimate_starts, copy, now_ms, past, only=wanted))
        forecast.add_done_callback(add_cost)
        known.forecasts |= dict.fromkeys(wanted, forecast)

    async def estimated(row: GangRow) -> GangRow:
        # Other questions may be waiting for the same forecast.
        found = (await asyncio.shield(known.forecasts[row.uid]))[row.uid]
        estimate = shown(found)
        return row.model_copy(update={"estimate": estimate})

    async def later() -> A:
        return answer([await estimated(row) if _is_queued(row) else row for row in rows])

    return later()


def _is_queued(row: GangRow) -> bool:
    """Nothing foretells when an admission check will answer, or a running gang will grow."""
    return row.reason is not None and row.state in ("Waiting", "BackingOff", "Inactive")


async def run_times(source: Source, state_at: StateAt) -> RunTimes:
    """As they were known at that moment. With a time limit on every gang, none is needed."""
    past = RunTimes()
    if all(time_limit_ms(gang, state_at.policies) is not None for gang in state_at.gangs.values()):
        return past
    for window_ms, enough in _WINDOWS_MS.items():
        since_ms = state_at.now_ms - window_ms
        every = (await source.gang_history(since_ms)).runs
        runs = [run for run in every if since_ms < run.ended_ms <= state_at.now_ms]
        if len(runs) >= enough:
            break
    for run in runs:
        past.add(run.cluster_queue, run.lasted_ms)
    return past
