"""Audit records and usage rows from a log of either kind, and the rows that outlive its journal."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gangline_ledger.tally import Tally
from gangline_ledger.usage.fold import audit_events, fold, running_rows
from gangline_ledger.usage.second_lives import LAST_CORE, SecondLives
from gangline_log import snapshots
from gangline_log.journal import Cursor
from gangline_log.log import Log
from gangline_log.reading import offset_before
from gangline_log.snapshots import Snapshot
from gangline_log.tables import last_stored, stored
from gangline_schemas.audit import AuditEvent
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_schemas.totals import USAGE_KEPT_MS, Progress, UsageRow

_ROWS_PER_APPEND = 500
_STEPS_PER_TURN = 20
# A row's spans end by the API server's clock, and its step is dated by ours.
_SKEW_MS = 600_000


async def snapshot_up_to(log: Log, step: int, step_ms: int) -> Snapshot:
    """One to read on from so as to miss nothing after a step, or else the earliest."""
    latest = await snapshots.latest(log)
    return latest if latest.fence.number <= step else await snapshots.before(log, step_ms - 1)


async def audit_trail(log: Log, *, follow: bool = False) -> AsyncGenerator[AuditEvent, None]:
    """A record for every fact that the journal still holds."""
    base = await snapshots.earliest(log)
    tally = Tally.load(base)
    async with aclosing(Cursor(log, base.fence).steps(follow=follow)) as steps:
        async for step in steps:
            for event in audit_events(step, fold(tally, step)[0]):
                yield event


async def usage_rows(log: Log, now_ms: int, since_ms: int = 0) -> AsyncGenerator[UsageRow, None]:
    """The saved rows, then the journal's, then the running attempts' up to now.

    It may leave out those that ended before `since_ms`.
    """
    base, from_ms = await snapshots.earliest(log), since_ms - _SKEW_MS
    if from_ms > base.fence.time_ms and not await _may_have_second_lives(log, base):
        base = await snapshots.before(log, from_ms)
    if from_ms <= base.fence.time_ms:
        async for row in saved_rows(log, base.fence.number, from_ms):
            yield row
    tally, lives = Tally.load(base), await _second_lives(log, base)
    cursor = Cursor(log, base.fence)
    async for step in cursor.steps():
        for row in _billed(tally, lives, step):
            yield row
        if not step.number % _STEPS_PER_TURN:
            await asyncio.sleep(0)
    for row in running_rows(tally, now_ms, cursor.fence.time_ms):
        if row.gang not in lives.open:
            yield row


async def latest_tally(log: Log) -> Tally:
    base = await snapshots.latest(log)
    tally = Tally.load(base)
    async for step in Cursor(log, base.fence).steps():
        for fact in step.facts:
            tally.apply(fact, step.time_ms)
    return tally


def _billed(tally: Tally, lives: SecondLives, step: Step) -> list[UsageRow]:
    rows = fold(tally, step)[1]
    repeats = lives.among(step, rows)
    return [row for row in rows if row not in repeats]


async def _second_lives(log: Log, base: Snapshot) -> SecondLives:
    """Ready for the steps after a snapshot."""
    lives = SecondLives()
    if await _may_have_second_lives(log, base):
        async for row in saved_rows(log, base.fence.number):
            lives.saved(row)
    return lives


async def _may_have_second_lives(log: Log, base: Snapshot) -> bool:
    async with aclosing(Cursor(log, base.fence).steps()) as steps:
        first = await anext(steps, None)
    return first is not None and first.core <= LAST_CORE


async def second_life_rows(log: Log) -> list[UsageRow]:
    """The rows that the journal gives and that must not be billed."""
    base = await snapshots.earliest(log)
    tally, lives, found = Tally.load(base), await _second_lives(log, base), list[UsageRow]()
    async with aclosing(Cursor(log, base.fence).steps()) as steps:
        async for step in steps:
            if step.core > LAST_CORE and not lives.open:
                break
            found += lives.among(step, fold(tally, step)[1])
            if not step.number % _STEPS_PER_TURN:
                await asyncio.sleep(0)
    return found


async def saved_rows(log: Log, last_step: int, from_ms: int = 0) -> AsyncGenerator[UsageRow, None]:
    """Each once: every writer goes on from the last row it saw, so a repeat is never the newest."""
    newest, start = (0, 0), 0
    if from_ms > 0:
        start = await offset_before(log, Topic.ATTEMPTS, from_ms, _time_of)
    async for _, row in stored(log, Topic.ATTEMPTS, UsageRow, start):
        if (row.step, row.index) > newest and row.step <= last_step:
            newest = row.step, row.index
            yield row


def _time_of(row: bytes) -> int:
    return UsageRow.model_validate_json(row).time_ms


async def save_rows(log: Log, last_step: int) -> None:
    """Save the rows of the journal up to a step, so that it can be trimmed. Safe to repeat."""
    base = await snapshots.earliest(log)
    if base.fence.number >= last_step:
        return
    last = await last_stored(log, Topic.ATTEMPTS, UsageRow)
    saved = (last.value.step, last.value.index) if last else (0, 0)
    tally, lives, values = Tally.load(base), await _second_lives(log, base), list[bytes]()
    async with aclosing(Cursor(log, base.fence).steps()) as steps:
        async for step in steps:
            values += (r.encode() for r in _billed(tally, lives, step) if (r.step, r.index) > saved)
            if step.number >= last_step:
                break
            if len(values) >= _ROWS_PER_APPEND:
                await log.append(Topic.ATTEMPTS, values)
                values = []
            if not step.number % _STEPS_PER_TURN:
                await asyncio.sleep(0)  # The leader decides in this process.
    await log.append(Topic.ATTEMPTS, values)


async def expire_rows(log: Log, now_ms: int) -> None:
    keep_from = (await log.bounds(Topic.ATTEMPTS)).end
    async with aclosing(stored(log, Topic.ATTEMPTS, UsageRow)) as rows:
        async for offset, row in rows:
            if row.time_ms >= now_ms - USAGE_KEPT_MS:
                keep_from = min(keep_from, offset)
                break
    await log.trim(Topic.ATTEMPTS, keep_from)


async def progress(log: Log) -> Progress:
    """How far the Faust app has published."""
    last = await last_stored(log, Topic.PROGRESS, Progress)
    return last.value if last else Progress(step=0, time_ms=0)


async def expire_progress(log: Log) -> None:
    if last := await last_stored(log, Topic.PROGRESS, Progress):
        await log.trim(Topic.PROGRESS, last.offset)
