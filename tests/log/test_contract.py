"""What every back end promises."""

import asyncio

import pytest

from gangline_log.connect import open_log
from gangline_log.log import Bounds, LogGap, Record, RecordTooLarge
from gangline_log.memory import MemoryLog
from gangline_log.reading import read_range
from gangline_schemas.topics import MAX_RECORD_BYTES, Topic

JOBS, PODS, JOURNAL = Topic.JOBS, Topic.PODS, Topic.JOURNAL


@pytest.fixture(params=["memory", "sqlite", pytest.param("kafka", marks=pytest.mark.real)])
def url(request, tmp_path):
    if request.param == "kafka":
        return request.getfixturevalue("kafka_url")
    return f"sqlite:///{tmp_path}/log.db" if request.param == "sqlite" else None


@pytest.fixture
async def log(url):
    if url is None:
        yield MemoryLog()
    else:
        async with open_log(url, create=True) as log:
            yield log


def numbered(count):
    return [b"%d" % number for number in range(count)]


async def take(reader, count):
    records = []
    async with asyncio.timeout(60):
        while len(records) < count:
            records += await reader.read()
    return records


async def values(log, topic, start, end):
    return [record.value async for batch in read_range(log, topic, start, end) for record in batch]


async def test_records_come_back_in_order_from_each_topics_position(log):
    assert await log.bounds(JOBS) == Bounds(0, 0)
    await log.append(JOBS, [b"a", b""])
    await log.append(JOBS, [])
    await log.append(JOBS, [b"\x00\xff"])
    await log.append(PODS, [b"not followed"])
    await log.append(JOURNAL, [b"step"])

    async with log.follow({JOBS: 1, JOURNAL: 0}) as reader:
        records = await take(reader, 3)

    assert sorted(records, key=lambda record: record.topic) == [
        Record(JOBS, 1, b""),
        Record(JOBS, 2, b"\x00\xff"),
        Record(JOURNAL, 0, b"step"),
    ]
    assert await log.bounds(JOBS) == Bounds(0, 3)


async def test_every_waiting_reader_gets_a_new_record(log):
    async with log.follow({JOURNAL: 0}) as one, log.follow({JOBS: 0, JOURNAL: 0}) as other:
        waiting = asyncio.gather(one.read(), other.read())
        await asyncio.sleep(0.05)
        assert not waiting.done()
        await log.append(JOURNAL, [b"step"])
        assert await waiting == [[Record(JOURNAL, 0, b"step")]] * 2


async def test_a_cancelled_read_loses_nothing(log):
    seen = []
    async with log.follow({JOBS: 0}) as reader:
        for turns, value in enumerate(numbered(20)):
            reading = asyncio.create_task(reader.read())
            await asyncio.sleep(0)
            await log.append(JOBS, [value])
            for _ in range(turns % 4):
                await asyncio.sleep(0)
            if not reading.cancel():
                seen += reading.result()
            await asyncio.wait([reading])
        seen += await take(reader, 20 - len(seen))
    assert [record.value for record in seen] == numbered(20)


async def test_concurrent_appends_stay_whole(log):
    groups = [[b"%d-%d" % (group, item) for item in range(3)] for group in range(10)]
    await asyncio.gather(*(log.append(JOURNAL, group) for group in groups))
    stored = await values(log, JOURNAL, 0, 30)
    assert sorted(stored[at : at + 3] for at in range(0, 30, 3)) == groups


async def test_a_backlog_arrives_in_bounded_batches_and_starves_no_other_topic(log):
    backlog = [value.ljust(500) for value in numbered(20_000)]
    await log.append(PODS, backlog)
    await log.append(JOBS, [b"urgent"])
    async with log.follow({PODS: 0, JOBS: 0}) as reader:
        await asyncio.sleep(0.3)
        first = await reader.read()
        records = first + await take(reader, 20_001 - len(first))
    assert len(first) < 10_000
    assert records[-1].topic == PODS
    assert [record.value for record in records if record.topic == PODS] == backlog


async def test_the_largest_record_fits_and_a_larger_one_refuses_its_whole_append(log):
    largest = [b"small", b"x" * MAX_RECORD_BYTES, b"y" * MAX_RECORD_BYTES]
    await log.append(Topic.SNAPSHOTS, largest)
    with pytest.raises(RecordTooLarge, match="snapshots"):
        await log.append(Topic.SNAPSHOTS, [b"small", b"x" * (MAX_RECORD_BYTES + 1)])
    assert await log.bounds(Topic.SNAPSHOTS) == Bounds(0, 3)
    assert await values(log, Topic.SNAPSHOTS, 0, 3) == largest


async def test_trimming_keeps_later_offsets_even_when_it_empties_the_topic(log):
    await log.append(JOBS, numbered(5))
    await log.trim(JOBS, 3)
    await log.trim(JOBS, 1)
    assert await log.bounds(JOBS) == Bounds(3, 5)
    assert await values(log, JOBS, 3, 5) == [b"3", b"4"]

    await log.trim(JOBS, 99)
    await log.append(JOBS, [b"next"])
    assert await log.bounds(JOBS) == Bounds(5, 6)


async def test_a_position_outside_the_topic_is_a_gap(log):
    await log.append(JOBS, numbered(5))
    await log.trim(JOBS, 3)
    for position in (2, 6):
        async with log.follow({JOBS: position}) as reader:
            with pytest.raises(LogGap, match=f"jobs has no offset {position}"):
                await take(reader, 1)


async def test_a_range_stops_at_its_end_and_never_waits(log):
    await log.append(JOBS, numbered(5))
    assert await values(log, JOBS, 1, 3) == [b"1", b"2"]
    assert await values(log, JOBS, 5, 5) == []
    with pytest.raises(LogGap):
        await values(log, JOBS, 0, 6)
