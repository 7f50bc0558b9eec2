import asyncio
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gangline_log.connect import open_log
from gangline_log.log import Bounds, LogGap, LogUnavailable
from gangline_log.reading import read_range
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic

WRITER = """
import asyncio, sys
from gangline_log.connect import open_log
from gangline_schemas.topics import Topic

async def main(url, name):
    async with open_log(url, create=True) as log:
        for number in range(50):
            await log.append(Topic.JOURNAL, [f"{name} {number}".encode()])
    assert "aiokafka" not in sys.modules

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd name?#%" / "log.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


@pytest.fixture
async def written(url):
    async with open_log(url, create=True) as log:
        await log.append(Topic.JOBS, [b"a", b"b", b"c"])


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


async def refusal(url, **options):
    with pytest.raises(GanglineError) as raised:
        async with open_log(url, **options):
            pass
    return str(raised.value)


async def test_several_processes_create_and_write_one_log_while_another_follows(url):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, url, name]) for name in "abc"]
    records = []
    async with open_log(url, create=True) as log, log.follow({Topic.JOURNAL: 0}) as reader:
        while len(records) < 150:
            records += await asyncio.wait_for(reader.read(), 60)
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [record.offset for record in records] == list(range(150))
    from_b = [record.value for record in records if record.value.startswith(b"b")]
    assert from_b == [b"b %d" % number for number in range(50)]


@pytest.mark.parametrize("quiet_s", [-1, 60], ids=["synced on the loop", "synced in a thread"])
async def test_own_records_keep_their_place_among_another_writers(url, monkeypatch, quiet_s):
    monkeypatch.setattr("gangline_log.sqlite._QUIET_S", quiet_s)
    async with (
        open_log(url, create=True) as ours,
        open_log(url) as theirs,
        ours.follow({Topic.JOURNAL: 0}) as reader,
    ):
        records = []
        for number in range(40):
            await (theirs if number % 7 in (3, 4) else ours).append(Topic.JOURNAL, [b"%d" % number])
            while number % 3 != 1 and len(records) <= number:
                records += await asyncio.wait_for(reader.read(), 60)
    assert [(r.offset, r.value) for r in records] == [(n, b"%d" % n) for n in range(40)]


async def test_another_writers_lock_is_waited_out_without_blocking_the_loop(url, path):
    async with open_log(url, create=True) as log:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            appending = asyncio.create_task(log.append(Topic.JOBS, [b"a"]))
            await asyncio.sleep(0.05)
            assert not appending.done()
        await appending
        assert await log.bounds(Topic.JOBS) == Bounds(0, 1)


async def test_a_cancelled_journal_append_leaves_the_log_usable(url):
    async with open_log(url, create=True) as log:
        appending = asyncio.create_task(log.append(Topic.JOURNAL, [b"a", b"b"]))
        await asyncio.sleep(0)
        appending.cancel()
        await log.append(Topic.JOURNAL, [b"c"])
        assert await log.bounds(Topic.JOURNAL) == Bounds(0, 3)


@pytest.mark.parametrize("topic", [Topic.JOBS, Topic.JOURNAL])
async def test_a_full_disk_is_reported_and_the_log_works_once_there_is_room(url, topic):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_log(url, create=True) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        try:
            with pytest.raises(LogUnavailable, match=r"log\.db.*disk"):
                await log.append(topic, [b"x" * 900_000])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await log.append(topic, [b"x" * 900_000])
        assert await log.bounds(topic) == Bounds(0, 1)


async def test_trimming_shrinks_the_file(url, path):
    async with open_log(url, create=True) as log:
        await log.append(Topic.PODS, [b"x" * 1000] * 5000)
    full = path.stat().st_size
    async with open_log(url) as log:
        await log.trim(Topic.PODS, 4900)
    assert path.stat().st_size < full / 10


async def test_a_missing_log_is_named_and_nothing_is_created(url, path):
    assert f"no log at {path}" in await refusal(url)
    assert not path.parent.exists()


async def test_a_log_that_may_not_be_written_is_read_and_left_alone(
    url, path, written, monkeypatch
):
    # File modes would not stop root, who often runs the tests.
    monkeypatch.setattr(os, "access", lambda *_: False)
    async with open_log(url) as log:
        assert [len(batch) async for batch in read_range(log, Topic.JOBS, 0, 3)] == [3]
        with pytest.raises(LogUnavailable, match="readonly"):
            await log.append(Topic.JOBS, [b"d"])
        assert list(path.parent.iterdir()) == [path]


async def test_a_newer_format_is_refused(url, path, written):
    execute(path, "PRAGMA user_version = 2")
    assert "Upgrade Gangline" in await refusal(url, create=True)


@pytest.mark.parametrize("kind", ["text", "database"])
async def test_a_foreign_file_is_refused_and_unchanged(url, path, kind):
    path.parent.mkdir()
    if kind == "text":
        path.write_text("apiVersion: v1\n" * 20)
    else:
        execute(path, "CREATE TABLE notes (text)")
    before = path.read_bytes()
    assert "is not a Gangline log" in await refusal(url, create=True)
    assert path.read_bytes() == before


async def test_a_record_missing_from_the_middle_is_a_gap(url, path, written):
    execute(path, "DELETE FROM jobs WHERE position = 1")
    async with open_log(url) as log:
        with pytest.raises(LogGap, match="lacks record 1"):
            async for _ in read_range(log, Topic.JOBS, 0, 3):
                pass
