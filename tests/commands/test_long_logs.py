"""Answers that read only part of a log are those that all of it would give."""

import pytest

from gangline_admission import retention
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskHistory, AskUsage, AskWhy
from gangline_log import history, journal, name_index, snapshots
from gangline_log.memory import MemoryLog
from gangline_schemas.topics import Topic
from tests.commands.logs import flavor, job, minute, ms, node, played, queue, submit
from tests.support.billing import values


async def many_snapshots(world):
    """A gang every five minutes, which runs for twelve. Two leaders write it."""
    await world.apply([node("n", gpus=8), flavor("default"), *queue("q", gpus=8)])
    for number in range(24):
        await submit(world, job(f"j{number}", "q", gpus=1, **{"run-for": "12m"}))
        await world.advance(ms(5 * number + 5) - world.clock.now_ms())
        if number == 10:
            await world.restart("admission")
    assert (await world.log.bounds(Topic.SNAPSHOTS)).end > 16


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(retention, "_LEAST_BYTES_BETWEEN", 1)
    monkeypatch.setattr(retention, "_LONGEST_MS_BETWEEN", 1)
    monkeypatch.setattr(name_index, "_STRETCH_RECORDS", 7)


def test_a_gang_is_found_by_decoding_only_its_own_steps(monkeypatch):
    async def story(world):
        await many_snapshots(world)
        decode, decoded = journal.decode_entry, []
        monkeypatch.setattr(journal, "decode_entry", lambda r: decoded.append(r) or decode(r))
        async with Source(world.log, world.clock) as whole:
            async with whole.turn():
                steps = (await world.log.bounds(Topic.JOURNAL)).end
                lives = (await whole.gang_history()).lives.values()
            for name in ("j0", "j9", "default/j15", "j23", next(iter(lives)).uid):
                for question in (AskWhy(gang=name, estimates=False), AskHistory(gang=name)):
                    expected, before = await ask(whole, question), len(decoded)
                    async with Source(world.log, world.clock) as new:
                        assert await ask(new, question) == expected
                    assert len(decoded) - before < steps / 4

    played(story)


@pytest.mark.parametrize("trimmed", [False, True])
def test_the_index_passes_over_most_of_the_journal_and_over_nothing_of_the_gang(trimmed):
    async def story(world):
        await many_snapshots(world)
        if trimmed:
            await retention.trim(world.log, ms(60))
        first = (await world.log.bounds(Topic.JOURNAL)).first
        records = dict(enumerate(await values(world.log, Topic.JOURNAL), first))
        for text in (*(b'"j%d"' % n for n in range(25)), name_index.CLAIM):
            stretches = name_index.stretches_holding(world.log, [text], first)
            searched = [offset async for each in stretches for offset in reversed(each)]
            assert searched == sorted(set(searched), reverse=True)
            assert {at for at, value in records.items() if text in value} <= set(searched)
            assert len(searched) < len(records) / 2

    played(story)


def test_a_journal_without_an_index_is_searched_whole_until_it_gets_one():
    async def story(world):
        await many_snapshots(world)
        bare, every = MemoryLog(), await values(world.log, Topic.JOURNAL)
        await bare.append(Topic.JOURNAL, every)
        await bare.append(Topic.SNAPSHOTS, [b'{"type":"NameIndex","start":"damaged"}'])

        async def searched():
            return sum([len(s) async for s in name_index.stretches_holding(bare, [b'"j99"'], 0)])

        assert await searched() == len(every)
        await name_index.Indexer(bare).catch_up()
        assert await searched() == 7

    played(story)


@pytest.mark.parametrize("trimmed", [False, True])
def test_usage_since_a_time_is_as_from_every_row(monkeypatch, trimmed):
    async def story(world):
        await many_snapshots(world)
        if trimmed:
            await retention.trim(world.log, ms(90))
        questions = [AskUsage(since=minute(n), by="gang") for n in (3, 31, 64, 99, 118)]
        async with Source(world.log, world.clock) as source:
            found = [await ask(source, question) for question in questions]
            monkeypatch.setattr(history, "_SKEW_MS", 10**15)
            assert found == [await ask(source, question) for question in questions]
        assert len(found[0].rows) > len(found[-1].rows) > 0

    played(story)


def test_the_snapshot_before_a_time_is_the_last_of_those_that_are_not_later():
    async def story(world):
        await many_snapshots(world)
        times_ms = [each.fence.time_ms async for each in snapshots._usable(world.log, 0)]
        for at_ms in (ms(n) for n in range(1, 125, 7)):
            expected = max(time_ms for time_ms in times_ms if time_ms <= at_ms)
            assert (await snapshots.before(world.log, at_ms)).fence.time_ms == expected

    played(story)
