"""Start estimates for the rows of an answer.

A forecast can take seconds. So what it needs is captured during the question's turn, and it runs
afterwards in a thread, while other questions are answered.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from gangline_admission.forecast import RunTimes, estimate_starts
from gangline_cli.queries.answers import Estimate, GangRow
from gangline_cli.queries.moment import Estimates, Moment
from gangline_cli.queries.source import Source
from gangline_ledger.deadlines import time_limit_ms

A = TypeVar("A")

# Each forecast holds a copy of the state, so there is one at a time.
_FORECASTER = ThreadPoolExecutor(1, "forecast")
# The last day's runs will do if they are this many. Else it takes a week's, which are then few.
_WINDOWS_MS = (86_400_000, 7 * 86_400_000)
_ENOUGH_RUNS = 100
# While the log stands still, only the passing of time changes an estimate.
_FRESH_MS = 10_000


async def aside(forecast: Callable[[], A]) -> A:
    return await asyncio.get_running_loop().run_in_executor(_FORECASTER, forecast)


async def with_estimates(
    source: Source,
    moment: Moment,
    rows: Sequence[GangRow],
    answer: Callable[[Sequence[GangRow]], A],
) -> A | Awaitable[A]:
    """The answer for these rows with their estimates, or else the forecast that will give it."""
    now_ms, known = moment.now_ms, moment.estimates
    if not 0 <= now_ms - known.made_ms < _FRESH_MS + known.cost_ms:
        known = moment.estimates = Estimates(now_ms)

    def estimated(row: GangRow) -> GangRow:
        return row.model_copy(update={"estimate": known.by_uid.get(row.uid)}) if row.reason else row

    waiting = {row.uid for row in rows if row.reason}
    if waiting <= known.by_uid.keys():
        return answer([*map(estimated, rows)])
    forecast = partial(
        estimate_starts, moment.state.dump(), now_ms, await run_times(source, moment)
    )

    async def later() -> A:
        async with known.making:
            if wanted := waiting - known.by_uid.keys():
                began_ms = source.clock.now_ms()
                for uid, found in (await aside(partial(forecast, only=wanted))).items():
                    known.by_uid[uid] = Estimate(start_ms=found.start_ms, basis=found.words)
                known.cost_ms += source.clock.now_ms() - began_ms
        return answer([*map(estimated, rows)])

    return later()


async def run_times(source: Source, moment: Moment) -> RunTimes:
    """As they were known at that moment. With a time limit on every gang, none is needed."""
    past = RunTimes()
    if all(time_limit_ms(gang, moment.policies) is not None for gang in moment.gangs.values()):
        return past
    for window_ms in _WINDOWS_MS:
        since_ms = moment.now_ms - window_ms
        every = (await source.chronicle(since_ms)).runs
        runs = [run for run in every if since_ms < run.ended_ms <= moment.now_ms]
        if len(runs) >= _ENOUGH_RUNS:
            break
    for run in runs:
        past.add(run.cluster_queue, run.lasted_ms)
    return past
