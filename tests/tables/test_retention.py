import pytest

from gangline_admission import retention
from gangline_log import history
from gangline_log.log import LogUnavailable
from gangline_schemas.topics import Topic
from gangline_schemas.totals import USAGE_KEPT_MS, Progress
from gangline_sim.loop import START_MS
from tests.support import billing as b
from tests.support.billing import DAY
from tests.support.replay import state_at


@pytest.fixture
def whole():
    return b.long_history("100d")


@pytest.fixture(scope="module")
def trimmed():
    return b.long_history("3d")


async def test_usage_outlives_the_journal_that_gave_it(whole, trimmed):
    assert (await trimmed[0].bounds(Topic.JOURNAL)).first > 0
    expected = await b.usage_of(*whole, by="gang,day,team")
    assert await b.usage_of(*trimmed, by="gang,day,team") == expected


async def test_audit_records_are_the_same_after_trimming(whole):
    log, now_ms = whole
    before = await b.trail(log)
    await retention.trim(log, now_ms - 3 * DAY)
    after = await b.trail(log)
    assert 0 < len(after) < len(before)
    assert after == before[-len(after) :]


async def test_finished_gangs_leave_nothing_in_the_tally(trimmed):
    ledger = (await state_at(trimmed[0]))[0].ledger
    assert {key for key in ledger.tally.numbers if "/" not in key} == ledger.gangs.keys()
    assert ledger.tally.holdings.keys() == ledger.gangs.keys()


@pytest.mark.parametrize("landed", [0, 2, 1000])
async def test_a_crash_while_saving_rows_loses_and_repeats_none(whole, monkeypatch, landed):
    log, now_ms = whole
    expected, append = await b.usage_of(log, now_ms, by="gang"), log.append

    async def crash(topic, values):
        await append(topic, values[:landed])
        raise LogUnavailable("gone")

    with monkeypatch.context() as patch, pytest.raises(LogUnavailable):
        patch.setattr(log, "append", crash)
        await retention.trim(log, now_ms - 3 * DAY)
    assert await b.usage_of(log, now_ms, by="gang") == expected
    await retention.trim(log, now_ms - 3 * DAY)
    saved = await b.values(log, Topic.ATTEMPTS)
    assert len(saved) == len(set(saved)) > 2
    await log.append(Topic.ATTEMPTS, saved[:2])  # A deposed leader's write lands late.
    await retention.trim(log, now_ms - DAY)
    assert await b.usage_of(log, now_ms, by="gang") == expected


async def test_rows_are_dropped_after_thirteen_months(whole):
    log, now_ms = whole
    await retention.trim(log, now_ms - DAY)
    await history.expire_rows(log, START_MS + USAGE_KEPT_MS + 2 * DAY)
    names = {row.group["gang"] for row in (await b.usage_of(log, now_ms, by="gang")).rows}
    assert not names & {"default/short-0", "default/long-0"}
    assert "default/long-1" in names


async def test_trimming_waits_for_the_tables(whole):
    log, now_ms = whole
    log.has_tables = True
    await retention.trim(log, now_ms)
    assert (await log.bounds(Topic.JOURNAL)).first == 0

    _, fence = await state_at(log, START_MS + 5 * DAY)
    await log.append(Topic.PROGRESS, [Progress(step=fence.number, time_ms=fence.time_ms).encode()])
    await retention.trim(log, now_ms)
    assert 0 < (await log.bounds(Topic.JOURNAL)).first <= fence.offset
