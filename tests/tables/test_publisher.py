import json
from contextlib import suppress

import pytest

from gangline_admission import retention
from gangline_ledger.usage.totals import DailyUsage
from gangline_log import history, snapshots
from gangline_log.memory import MemoryLog
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic
from gangline_schemas.totals import USAGE_KEPT_MS, DayUsage, Progress
from gangline_sim.loop import START_MS
from gangline_tables.publisher import Publisher
from tests.support import billing as b


class Killed(Exception):
    pass


class KeyedLog(MemoryLog):
    """Its writer dies once `life` more keyed records have been written."""

    life = float("inf")

    def __init__(self):
        super().__init__()
        self.tables = {Topic.AUDIT: {}, Topic.QUOTAS: {}, Topic.USAGE: {}}

    async def put(self, topic, records):
        for key, value in records:
            self.life -= 1
            if self.life < 0:
                raise Killed
            self.tables[topic][key] = value
            await self.append(topic, [value or b""])


@pytest.fixture(scope="module")
def source():
    return b.long_history("100d")[0]


async def copy_of(source):
    log = KeyedLog()
    for topic in Topic:
        await log.append(topic, await b.values(source, topic))
    return log


async def published(log):
    publisher = await Publisher.resume(log)
    await publisher.catch_up()
    await publisher.mark()
    return publisher


async def test_a_writer_killed_at_any_point_leaves_the_same_tables(source, monkeypatch):
    monkeypatch.setattr("gangline_tables.publisher._STEPS_PER_MARK", 7)
    await published(clean := await copy_of(source))
    assert json.loads(clean.tables[Topic.QUOTAS]["main"])["used"][0]["amount"] == 2
    written = sum([(await clean.bounds(topic)).end for topic in clean.tables])
    for life in range(0, written, 3):
        log = await copy_of(source)
        log.life = life
        with suppress(Killed):
            await published(log)
        log.life = float("inf")
        await published(log)
        assert log.tables == clean.tables
        once = dict.fromkeys(await b.values(log, Topic.AUDIT))
        assert [json.loads(value) for value in once] == await b.trail(source)


async def test_what_a_paused_writer_overwrites_on_waking_is_mended(source):
    journal, log = await b.values(source, Topic.JOURNAL), KeyedLog()
    paused = await published(log)
    await log.append(Topic.JOURNAL, journal)
    active = await published(log)
    expected = {topic: dict(log.tables[topic]) for topic in (Topic.QUOTAS, Topic.USAGE)}
    assert not await active.overwritten()

    async with log.follow({Topic.JOURNAL: 0}) as reader:
        await paused.take((await reader.read())[: len(journal) // 2])
    assert log.tables[Topic.USAGE] != expected[Topic.USAGE]
    assert await active.overwritten()
    await published(log)
    assert {topic: log.tables[topic] for topic in expected} == expected


async def test_tables_that_begin_on_a_trimmed_log_count_its_saved_rows(source):
    await published(clean := await copy_of(source))
    log = await copy_of(source)
    await retention.trim(log, START_MS + 3 * b.DAY)
    assert await b.values(log, Topic.ATTEMPTS)
    await published(log)
    assert log.tables[Topic.USAGE] == clean.tables[Topic.USAGE]


async def test_topics_left_from_a_deleted_journal_are_refused(source):
    log = KeyedLog()
    await log.append(Topic.PROGRESS, [Progress(step=9, time_ms=START_MS - 1).encode()])
    await log.append(Topic.JOURNAL, await b.values(source, Topic.JOURNAL))
    with pytest.raises(GanglineError, match="made from an earlier journal"):
        await published(log)

    log = KeyedLog()
    await log.append(Topic.SNAPSHOTS, await b.values(source, Topic.SNAPSHOTS))
    with pytest.raises(GanglineError, match="snapshots of an earlier one"):
        await snapshots.latest(log)


async def test_a_day_leaves_the_table_after_thirteen_months(source):
    await published(log := await copy_of(source))
    usage = DailyUsage()
    for value in log.tables[Topic.USAGE].values():
        usage.recover(DayUsage.model_validate_json(value))
    assert usage.changes(START_MS + USAGE_KEPT_MS + b.DAY) == [("2026-01-01/default/main", None)]


@pytest.mark.parametrize("topic", [Topic.PROGRESS, Topic.QUOTAS, Topic.USAGE, Topic.ATTEMPTS])
async def test_a_foreign_record_stops_neither_the_tables_nor_trimming(source, topic):
    clean, log = await copy_of(source), await copy_of(source)
    for days in (2, 4):
        for each in (clean, log):
            await published(each)
            if each is log:
                await log.append(topic, [b"hello"])
            await retention.trim(each, START_MS + days * b.DAY)
            await history.expire_rows(each, START_MS)
            await published(each)
    assert log.tables == clean.tables
    assert await log.bounds(Topic.JOURNAL) == await clean.bounds(Topic.JOURNAL)
    now_ms = START_MS + 8 * b.DAY
    assert await b.usage_of(log, now_ms, by="gang") == await b.usage_of(clean, now_ms, by="gang")
