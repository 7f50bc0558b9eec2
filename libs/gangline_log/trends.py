"""Where a fold of the trends begins, on a log of either kind."""

from gangline_log import history, snapshots
from gangline_log.log import Log
from gangline_log.snapshots import Snapshot
from gangline_schemas.topics import Topic


async def published_base(log: Log) -> Snapshot | None:
    """A snapshot with nothing before it that the `trends` topic lacks, if the topic has begun."""
    done = (await history.progress(log)).trends if log.has_tables else None
    if done is None or not (await log.bounds(Topic.TRENDS)).end:
        return None
    return await history.snapshot_up_to(log, done.step, done.time_ms)


async def writers_base(log: Log) -> Snapshot:
    """A topic that is new, as after an upgrade, is filled from all of the journal that is kept."""
    return await published_base(log) or await snapshots.earliest(log)
