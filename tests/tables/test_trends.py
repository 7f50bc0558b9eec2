import asyncio
import json
import random
from copy import deepcopy

import pytest
from structlog.testing import capture_logs

from gangline_admission import retention
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskTrends, NotFound
from gangline_ledger.trends import Window, percentile_ms
from gangline_log import snapshots
from gangline_log.memory import MemoryLog
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from gangline_schemas.totals import Progress
from gangline_schemas.trends import TRENDS_KEPT_MS, QueueHour
from gangline_sim.loop import START_MS, run
from gangline_sim.world import World
from gangline_tables.trends import TrendKeeper
from tests.support import billing as b
from tests.support.billing import DAY, GPU, HOUR, MINUTE
from tests.support.trends import folded_hours, published_hours, worsening


class LossyTable:
    """It begins as the last record of each key, and loses a share of what it sends."""

    def __init__(self, log, values, lose=lambda: False):
        self.log, self.values, self.lose, self.sent = log, values, lose, []
        self.get, self.windows = values.get, lambda: list(values)

    @classmethod
    async def recovered(cls, log, **options):
        hours = await published_hours(log)
        return cls(log, {window: value.encode() for window, value in hours.items()}, **options)

    def put(self, window, value):
        self.values[window] = value
        if value is None:
            del self.values[window]
        elif not self.lose():
            self.sent.append(value)

    async def round(self, keeper):
        await keeper.round()
        await self.log.append(Topic.TRENDS, self.sent)
        self.sent = []
        if done := keeper.confirmed:
            await self.log.append(Topic.PROGRESS, [Progress(**dict(done), trends=done).encode()])


async def kept(log):
    log.has_tables = True
    table = await LossyTable.recovered(log)
    keeper = await TrendKeeper.resume(log, table)
    for _ in range(2):
        await table.round(keeper)
    return table, keeper


async def trends_of(log, now_ms, **question):
    async with Source(log, b.StoppedClock(now_ms)) as source:
        return await ask(source, AskTrends(**question))


@pytest.fixture(scope="module")
def example():
    return run(b.worked_example())


@pytest.fixture(scope="module")
def days():
    return run(worsening())


@pytest.fixture
def week():
    return b.long_history("100d")


async def test_the_hours_of_a_preemption(example):
    hours = await folded_hours(example)
    assert [(window.hour_ms - START_MS) // HOUR for window in hours] == [23, 24, 25, 26]
    first, second, third, _ = hours.values()
    assert (first.starts, first.wait_median_ms, first.gpu_ms) == (1, 0, {GPU: 8 * HOUR})
    assert (second.starts, second.evictions) == (2, {"Preempted": 1})
    assert (second.wait_median_ms, second.wait_p95_ms) == (0, 20 * MINUTE)
    assert second.waiting_ms == 20 * MINUTE
    assert (third.starts, third.wait_p95_ms, third.gpus) == (0, None, {GPU: 8})
    # The bill of docs/usage.md.
    held = sum(value.gpu_ms[GPU] for value in hours.values())
    assert held / HOUR == pytest.approx(28.02 + 2.666667)


def test_a_percentile_is_a_wait_that_occurred():
    assert [percentile_ms({1: 19, 60: 1}, each) for each in (50, 95, 96)] == [1000, 1000, 60_000]
    assert percentile_ms({}, 50) is None


async def test_worse_waits_show_beside_those_of_the_day_before(days):
    trend = (await trends_of(*days)).overall
    assert (trend.previous.wait_p95_ms, trend.total.wait_p95_ms) == (2 * HOUR, 3 * HOUR)
    assert (trend.total.starts, len(trend.points)) == (2, 24)
    assert trend.total.gpus[GPU] == pytest.approx(8 * 6 / 24, abs=0.01)
    week = (await trends_of(*days, period="week")).overall
    assert (week.total.starts, week.total.wait_median_ms, week.previous) == (6, 0, None)
    past = await trends_of(*days, at="2026-01-02T23:10:00Z")
    assert past.overall.total == trend.previous
    with pytest.raises(NotFound, match="no ClusterQueue mian; did you mean main"):
        await trends_of(*days, queue="mian")


def test_a_queue_that_starts_nothing_shows_its_waiting_gangs_but_not_held_ones():
    async def story():
        async with World(views=False) as world:
            await b.furnish(world)
            held = b.job("held", gpus=1)
            held["metadata"].setdefault("annotations", {})[keys.HOLD] = "true"
            await world.apply([b.job("huge", gpus=9), held])
            await world.advance(0)
            return await trends_of(world.log, START_MS + 3 * HOUR + MINUTE)

    points = run(story()).overall.points
    assert [(point.waiting, point.starts) for point in points] == [(1, 0)] * 4


async def test_a_source_that_is_asked_again_answers_as_a_new_one(days):
    whole, now_ms = days
    log, journal = MemoryLog(), await b.values(whole, Topic.JOURNAL)
    async with Source(log, b.StoppedClock(now_ms)) as source:
        for start in range(0, len(journal), 7):
            await log.append(Topic.JOURNAL, journal[start : start + 7])
            for period in ("day", "month"):
                expected = await trends_of(log, now_ms, period=period)
                assert await ask(source, AskTrends(period=period)) == expected


@pytest.mark.parametrize("seed", range(12))
async def test_lost_writes_kills_and_deposed_writers_leave_the_same_hours(seed, week):
    chance, whole = random.Random(seed), week[0]
    log, journal = MemoryLog(), await b.values(whole, Topic.JOURNAL)
    log.has_tables = True
    await log.append(Topic.JOURNAL, journal[:2])
    saved, keeper = await b.values(whole, Topic.SNAPSHOTS), None
    while (end := (await log.bounds(Topic.JOURNAL)).end) < len(journal):
        if keeper is None or chance.random() < 0.3:
            table = await LossyTable.recovered(log, lose=lambda: chance.random() < 0.05)
            keeper = await TrendKeeper.resume(log, table)
        await log.append(Topic.JOURNAL, journal[end : end + chance.randint(1, 12)])
        while saved and json.loads(saved[0])["position"] <= end:
            await log.append(Topic.SNAPSHOTS, [saved.pop(0)])
        async with log.follow({Topic.JOURNAL: max(0, end - 3)}) as redelivered:
            for record in (await redelivered.read())[: chance.randint(0, 9)]:
                keeper.take(record)
        await table.round(keeper)
        if (written := await b.values(log, Topic.TRENDS)) and chance.random() < 0.3:
            await log.append(Topic.TRENDS, [chance.choice(written), b"hello"])
    assert (await snapshots.latest(log)).data
    await kept(log)
    assert await published_hours(log) == await folded_hours(whole)


async def test_progress_does_not_pass_a_write_that_was_lost(example):
    log = deepcopy(example)
    table = await LossyTable.recovered(log, lose=lambda: True)
    keeper = await TrendKeeper.resume(log, table)
    for _ in range(3):
        await table.round(keeper)
    assert keeper.confirmed is None
    table.lose = lambda: False
    for _ in range(2):
        await table.round(keeper)
    assert keeper.confirmed
    assert await published_hours(log) == await folded_hours(log)


async def test_the_topic_outlives_the_journal_and_a_trimmed_journal_gives_what_it_has(week):
    log, now_ms = week
    expected = await trends_of(log, now_ms, period="month")
    embedded = deepcopy(log)
    await kept(log)
    for each in (log, embedded):
        await retention.trim(each, now_ms - 3 * DAY)
        assert (await each.bounds(Topic.JOURNAL)).first > 0
    assert await trends_of(log, now_ms, period="month") == expected
    first, *whole = (await trends_of(embedded, now_ms, period="month")).overall.points
    assert first.since_ms > START_MS + 2 * DAY
    assert tuple(whole) == expected.overall.points[-len(whole) :]


async def test_an_hour_leaves_the_table_after_a_month():
    async def story():
        async with World(views=False) as world:
            await b.furnish(world, history="100d")
            for name, then_ms in (("old", TRENDS_KEPT_MS + HOUR), ("new", HOUR)):
                await world.apply([b.job(name, "1m", gpus=1)])
                await world.advance(then_ms)
            return world.log

    log = await asyncio.to_thread(run, story())
    old = next(iter((await folded_hours(log)).values()))
    await log.append(Topic.TRENDS, [old.encode()])
    table, _ = await kept(log)
    assert list(table.values) == [Window(START_MS + TRENDS_KEPT_MS + HOUR, "main")]
    assert QueueHour.model_validate_json(*table.values.values()).starts == 1


def test_the_command_prints_each_hour_and_each_queue(days, tmp_path, monkeypatch):
    monkeypatch.setattr("gangline_runtime.clock.SystemClock.now_ms", lambda _: days[1])
    url = b.saved_as_sqlite(days[0], tmp_path / "log.db")
    rows = [" ".join(line.split()) for line in b.gangline("trends", "--log", url).splitlines()]
    assert "2026-01-03 03:00 1 3h 3h 0.0 8.0" in rows
    assert "main 2 0s 3h 2h 0.1 2.0" in rows
    printed = json.loads(b.gangline("trends", "--log", url, "--period", "week", "-o", "json"))
    assert printed["queues"][0]["total"]["starts"] == 6


async def test_writes_that_keep_being_lost_are_reported_until_they_land(example):
    log = deepcopy(example)
    log.has_tables = True
    table = await LossyTable.recovered(log, lose=lambda: True)
    keeper = await TrendKeeper.resume(log, table)
    with capture_logs() as lines:
        for _ in range(6):
            await table.round(keeper)
    assert [line["event"] for line in lines] == ["the trends do not reach their topic"]
    table.lose = lambda: False
    await table.round(keeper)
    with capture_logs() as lines:
        await table.round(keeper)
    assert lines == []
    assert keeper.confirmed
