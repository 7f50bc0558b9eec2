"""Start estimates for the rows of an answer."""

from collections.abc import Sequence

from gangline_admission.forecast import RunTimes, estimate_starts
from gangline_cli.queries.answers import Estimate, GangRow
from gangline_cli.queries.moment import Moment
from gangline_cli.queries.source import Source
from gangline_ledger.deadlines import time_limit_ms

# The last day's runs will do if they are this many. Else it takes a week's, which are then few.
_WINDOWS_MS = (86_400_000, 7 * 86_400_000)
_ENOUGH_RUNS = 100
# While the log stands still, only the passing of time changes an estimate.
_FRESH_MS = 10_000


async def with_estimates(
    source: Source, moment: Moment, rows: Sequence[GangRow]
) -> tuple[GangRow, ...]:
    if not 0 <= moment.now_ms - moment.estimated_ms < _FRESH_MS + moment.estimating_ms:
        moment.estimates, moment.estimated_ms, moment.estimating_ms = {}, moment.now_ms, 0
    known = moment.estimates
    if wanted := {row.uid for row in rows if row.reason and row.uid not in known}:
        past, began_ms = await run_times(source, moment), source.clock.now_ms()
        for uid, found in estimate_starts(moment.state, moment.now_ms, past, only=wanted).items():
            known[uid] = Estimate(start_ms=found.start_ms, basis=found.words)
        moment.estimating_ms += source.clock.now_ms() - began_ms
    return tuple(
        row.model_copy(update={"estimate": known.get(row.uid)}) if row.reason else row
        for row in rows
    )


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
