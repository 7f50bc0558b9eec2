"""How far the journal goes, and any sign in the log that a service has stopped.

The log has no heartbeat. A service that stops shows only once there is work for it, and until then
it looks like an idle one, so no answer here says that the services run.
"""

from gangline_api.answers import Progress
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AskProgress
from gangline_ledger.wording import counted, timestamp
from gangline_schemas.topics import INPUTS

# Services are a moment behind even when all is well.
_LATE_MS = 10_000


async def progress(source: Source, _: AskProgress) -> Progress:
    return await progress_at(source, await source.state_at(), present=True)


async def progress_at(source: Source, state_at: StateAt, *, present: bool) -> Progress:
    fence, unread = state_at.fence, 0
    for topic in INPUTS if present else ():
        unread += (await source.log.bounds(topic)).end - fence.positions[topic]
    return Progress(
        at_ms=state_at.now_ms,
        step=fence.number,
        step_ms=fence.time_ms,
        kept_from_ms=source.kept_from_ms,
        unlisted=tuple(state_at.state.cache.unlisted()),
        unread=unread,
        gangs=len(state_at.gangs),
        problem=_problem(state_at, unread),
    )


def _problem(state_at: StateAt, unread: int) -> str | None:
    fence, late_ms = state_at.fence, state_at.now_ms - _LATE_MS
    if not fence.number:
        return "Admission has decided nothing yet. Is `gangline run` or its pod running?"
    if unread and fence.time_ms < late_ms:
        last = timestamp(fence.time_ms)
        return f"Admission has {counted(unread, 'record')} to read, and last decided at {last}."
    if unlisted := state_at.state.cache.unlisted():
        return f"Nothing is decided until the watcher has listed {', '.join(unlisted)}."
    if (report := state_at.next_report) and report[0] < late_ms and not unread:
        at_ms, ref = report
        return (
            f"A deadline of {ref} passed at {timestamp(at_ms)}, and nothing has come of it."
            " Is `gangline run` or the evictor running?"
        )
    return None
