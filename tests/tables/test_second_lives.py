"""A log of the first release, in which a Job of 8 GPU-hours ended twice and was billed twice."""

from pathlib import Path

import pytest

from gangline_log import backup, history
from gangline_schemas.topics import Topic
from gangline_schemas.totals import DayUsage
from gangline_sim.loop import START_MS
from tests.support import billing as b
from tests.tables.test_publisher import KeyedLog, published

DATA = Path(__file__).parents[1] / "data" / "second-life"


@pytest.fixture
async def log():
    log = KeyedLog()
    await backup.restore(log, DATA / "log.backup", name="restored", now_ms=0)
    return log


async def test_usage_leaves_it_out_and_the_audit_stays_as_it_was(log):
    [row] = (await b.usage_of(log, START_MS + b.DAY)).rows
    assert row.hours == "8.000000"
    assert [event["data"]["fact"]["type"] for event in await b.trail(log)].count("GangEnded") == 2


async def test_no_row_is_saved_for_it(log):
    await history.save_rows(log, 1000)
    assert len(await b.values(log, Topic.ATTEMPTS)) == 1


@pytest.mark.parametrize("published_before", [False, True])
async def test_the_usage_topic_comes_out_right_however_often_the_tables_start(
    log, published_before
):
    for topic in (Topic.USAGE, Topic.PROGRESS) * published_before:
        await log.append(topic, (DATA / f"{topic}.jsonl").read_bytes().splitlines())
    for _ in range(2):
        await published(log)
        [line] = DayUsage.model_validate_json((await b.values(log, Topic.USAGE))[-1]).lines
        assert (line.hours, line.cost) == ("8.000000", "16.800000")
