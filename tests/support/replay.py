from gangline_log import snapshots
from gangline_log.replay import replica


async def state_at(log, at_ms=None):
    """The state now, or as it stood at a time."""
    snapshot = await (snapshots.latest(log) if at_ms is None else snapshots.before(log, at_ms))
    async with replica(log, snapshot) as copy:
        await copy.catch_up(at_ms)
        return copy.state, copy.fence
