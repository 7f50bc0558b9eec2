"""The evictor needs no Lease and no cluster: every replica reports every deadline."""

from gangline_evictor.service import Evictor
from gangline_log.log import Log
from gangline_process.process import Process
from gangline_schemas.topics import Topic

# No deadline is that near, and reading a step at once would delay the starts that it orders.
_BEHIND_S = 0.02


async def serve_evictor(process: Process) -> None:
    async with process.opened_log() as log:
        await evict(process, log)


async def evict(process: Process, log: Log, behind_s: float = _BEHIND_S) -> None:
    evictor = Evictor(log, process.clock, behind_s)
    process.health.waits["evictor"] = lambda: (
        [] if evictor.cursor else ["the journal to be replayed"]
    )
    process.positions["evictor"] = lambda: (
        {Topic.JOURNAL: evictor.cursor.fence.offset} if evictor.cursor else {}
    )
    await evictor.run()
