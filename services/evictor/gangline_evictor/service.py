"""The evictor follows the journal and reports each deadline. It never touches the cluster.

A repeated report changes nothing, so replicas need no leader: all of them report.
"""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from gangline_evictor.agenda import Agenda, Gangs
from gangline_ledger.ledger import Ledger
from gangline_log import snapshots
from gangline_log.journal import Cursor
from gangline_log.log import Log, LogGap, LogUnavailable
from gangline_runtime.clock import Clock
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic

# Timers run on monotonic time, so the wall clock is looked at again at least this often.
_LONGEST_SLEEP_MS = 10_000


class Evictor:
    """Writes a Due record when a deadline passes."""

    def __init__(self, log: Log, clock: Clock, behind_s: float = 0) -> None:
        self._log, self._clock, self._behind_s = log, clock, behind_s
        self._agenda: Agenda | None = None
        self._sooner = asyncio.Event()
        # Set once it has caught up with the journal.
        self.cursor: Cursor | None = None

    async def run(self) -> None:
        # If trimming passes it, a later snapshot has all that it needs.
        await persist(self._serve, LogUnavailable, LogGap)

    async def run_beside(self, ledger: Gangs) -> None:
        """On a ledger that this process keeps anyway. Each of its steps must reach `notice`."""
        self._agenda = Agenda(ledger)
        await self._report(self._agenda)

    def notice(self, step: Step) -> None:
        if agenda := self._agenda:
            before_ms = agenda.next_ms()
            agenda.notice(step)
            after_ms = agenda.next_ms()
            if after_ms is not None and (before_ms is None or after_ms < before_ms):
                self._sooner.set()

    async def _serve(self) -> None:
        self.cursor = None
        snapshot = await snapshots.latest(self._log)
        ledger, cursor = Ledger.load(snapshot), Cursor(self._log, snapshot.fence, self._behind_s)
        async for step in cursor.steps():
            with cursor.folding():
                ledger.fold(step)
        self.cursor, self._agenda = cursor, Agenda(ledger)
        await run_together(self._follow(ledger, cursor), self._report(self._agenda))

    async def _follow(self, ledger: Ledger, cursor: Cursor) -> None:
        async for step in cursor.steps(follow=True):
            with cursor.folding():
                ledger.fold(step)
            self.notice(step)

    async def _report(self, agenda: Agenda) -> None:
        while True:
            self._sooner.clear()
            if due := list(agenda.take_due(self._clock.now_ms())):
                for each in due:
                    ref = gang.ref if (gang := agenda.ledger.gangs.get(each.gang)) else each.gang
                    structlog.get_logger().info(
                        "due", gang=str(ref), attempt=each.attempt, timer=each.timer.value
                    )
                values = [each.encode() for each in due]
                await persist(partial(self._log.append, Topic.TIMERS, values), LogUnavailable)
                continue
            next_ms = agenda.next_ms()
            wait_s = next_ms and min(next_ms - self._clock.now_ms(), _LONGEST_SLEEP_MS) / 1000
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._sooner.wait()
