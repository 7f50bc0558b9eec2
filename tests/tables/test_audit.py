import asyncio
import json
from collections import defaultdict
from datetime import datetime
from functools import partial

import pytest
from aiohttp.test_utils import TestServer

from gangline_api.client.audit import audit_events
from gangline_api.client.remote import from_server
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskAudit, AskUsage
from gangline_api.server import application
from gangline_cli.options import Where
from gangline_log.connect import open_log
from gangline_log.journal import decode_entry
from gangline_log.log import Record
from gangline_log.memory import MemoryLog
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from tests.support import billing as b


@pytest.fixture(scope="module")
def log():
    return run(b.worked_example())


def test_the_command_prints_a_numbered_cloud_event_for_each_fact(log, tmp_path):
    url = b.saved_as_sqlite(log, tmp_path / "log.db")
    events = [json.loads(line) for line in b.gangline("audit", "--log", url).splitlines()]
    journal = [json.loads(value) for value in asyncio.run(b.values(log, Topic.JOURNAL))]
    facts = [fact for entry in journal for fact in entry.get("facts", ())]
    assert [event["data"]["fact"] for event in events] == facts
    assert len({event["id"] for event in events}) == len(facts)
    numbers = defaultdict(list)
    for event in events:
        numbers[event["partitionkey"]].append(event["number"])
    assert all(each == list(range(1, len(each) + 1)) for each in numbers.values())

    [stop] = [event for event in events if event["type"] == "io.gangline.StopOrdered.v1"]
    assert (stop["specversion"], stop["subject"]) == ("1.0", "default/low")
    assert stop["source"] == f"/gangline/{journal[0]['cluster']}/{journal[0]['log']}"
    assert datetime.fromisoformat(stop["time"]) == datetime.fromisoformat("2026-01-02T00:30:09Z")
    assert "default/urgent" in stop["data"]["message"]


async def test_repeated_steps_and_those_of_a_deposed_leader_give_no_record(log):
    noisy = MemoryLog()
    for value in await b.values(log, Topic.JOURNAL):
        entry = decode_entry(Record(Topic.JOURNAL, 0, value))
        stale = entry.model_copy(update={"epoch": 0, "nonce": "deposed"})
        await noisy.append(Topic.JOURNAL, [stale.encode(), value, value])
    assert await b.trail(noisy) == await b.trail(log)


@pytest.mark.parametrize("through", ["log", "server"])
async def test_following_gives_the_records_that_come_later(log, tmp_path, through):
    url, journal = f"sqlite:///{tmp_path}/log.db", await b.values(log, Topic.JOURNAL)
    async with (
        open_log(url, create=True) as live,
        Source(live) as source,
        TestServer(application(partial(ask, source))) as server,
    ):
        where = Where(log=url) if through == "log" else Where(server=str(server.make_url("")))
        await live.append(Topic.JOURNAL, journal[:12])
        events = audit_events(where, follow=True)
        seen = [await anext(events) for _ in await b.trail(live)]
        await live.append(Topic.JOURNAL, journal[12:])
        expected = await b.trail(log)
        assert 0 < len(seen) < len(expected)
        seen += [await anext(events) for _ in expected[len(seen) :]]
        await events.aclose()
    assert [json.loads(event.encode()) for event in seen] == expected


async def test_a_server_pages_the_records_for_several_readers_and_adds_up_usage(log):
    async with Source(log) as source, TestServer(application(partial(ask, source))) as server:
        address, seen, question = str(server.make_url("")), [], AskAudit(limit=5)
        while (page := await from_server(address, question)).events:
            seen += page.events
            question = AskAudit(after_step=page.step, after_ms=page.step_ms, limit=5)
            if len(seen) % 2:
                await from_server(address, AskAudit(limit=1))
        assert [json.loads(event.encode()) for event in seen] == await b.trail(log)
        assert (await from_server(address, AskUsage(by="gang"))).cost == "88.600100"
