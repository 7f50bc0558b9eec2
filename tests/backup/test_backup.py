import asyncio
import gzip
import json

import pytest

from gangline_log import backup
from gangline_log.connect import open_log
from gangline_log.journal import DamagedJournal
from gangline_log.log import LogUnavailable
from gangline_log.memory import MemoryLog
from gangline_log.replay import verify
from gangline_schemas import facts as f
from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import INPUTS, Topic
from gangline_sim.loop import run
from gangline_sim.world import SERVICES, World
from tests.support import billing as b
from tests.support.billing import HOUR, MINUTE, gangline
from tests.support.replay import state_at
from tests.support.scenario_async import simulated


@pytest.fixture(scope="module")
def trimmed():
    return b.long_history("3d")


@pytest.fixture(scope="module")
def file(trimmed, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "gangline.backup"
    run(backup.export(trimmed[0], path))
    return path


def with_contents(edit):
    def spoil(data):
        magic, line, records = gzip.decompress(data).split(b"\n", 2)
        edit(contents := json.loads(line))
        kept = records if contents["topics"] else b""
        return gzip.compress(b"\n".join((magic, json.dumps(contents).encode(), kept)))

    return spoil


async def restored(path, log=None):
    log = log or MemoryLog()
    backup.check(path)
    await backup.restore(log, path, name="restored", now_ms=0)
    return log


async def assert_same(log, original, now_ms):
    for topic in (*INPUTS, Topic.JOURNAL):
        assert (await log.bounds(topic)).first == (await original.bounds(topic)).first
    assert (await log.bounds(Topic.JOURNAL)).first > 0
    assert [*(await state_at(log))[0].dump()] == [*(await state_at(original))[0].dump()]
    assert await b.trail(log) == await b.trail(original)
    assert await b.usage_of(log, now_ms, by="gang") == await b.usage_of(original, now_ms, by="gang")
    assert await verify(log) == await verify(original)


async def test_a_trimmed_log_is_restored_with_its_offsets(trimmed, file, tmp_path):
    async with open_log(f"sqlite:///{tmp_path}/log.db", create=True) as log:
        await assert_same(await restored(file, log), *trimmed)


@pytest.mark.real
def test_the_commands_move_a_log_from_sqlite_to_kafka_and_back(trimmed, file, tmp_path, kafka_url):
    async def compare(url):
        async with open_log(url) as log:
            await assert_same(log, *trimmed)

    for url in (f"sqlite:///{tmp_path}/a.db", kafka_url, f"sqlite:///{tmp_path}/b.db"):
        assert gangline("log", "import", file, "--log", url).startswith("Imported")
        asyncio.run(compare(url))
        file = tmp_path / "next.backup"
        assert gangline("log", "export", file, "--log", url).startswith("Exported")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut off or damaged"),
        (lambda data: data[:-3], "cut off or damaged"),
        (lambda data: data[:-8] + bytes(4) + data[-4:], "cut off or damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-9]), "cut off or damaged"),
        (lambda data: gzip.compress(gzip.decompress(data) + b"more"), "cut off or damaged"),
        (with_contents(lambda c: c["topics"].clear()), "cut off or damaged"),
        (with_contents(lambda c: c["topics"].update(audit=[0, 0])), "cut off or damaged"),
        (with_contents(lambda c: c["topics"].update(journal=[-1, 0])), "cut off or damaged"),
        (with_contents(lambda c: c["fence"].update(offset=0)), "cut off or damaged"),
        (with_contents(lambda c: c["fence"].update(positions={})), "cut off or damaged"),
        (with_contents(lambda c: c["fence"].update(timeMs=10**18)), "cut off or damaged"),
        (lambda data: gzip.compress(b"gangline backup 2\n"), "newer format"),
        (lambda data: gzip.compress(b"a tar file"), "not a file that"),
        (lambda data: b"SQLite format 3\0", "not a file that"),
        (lambda data: b"", "not a file that"),
    ],
)
def test_a_bad_file_is_refused_before_the_log_is_made(file, tmp_path, spoil, message):
    (tmp_path / "bad").write_bytes(spoil(file.read_bytes()))
    with pytest.raises(backup.BadBackup, match=message):
        gangline("log", "import", tmp_path / "bad", "--log", f"sqlite:///{tmp_path}/log.db")
    assert not (tmp_path / "log.db").exists()


def test_an_export_never_replaces_the_log_or_leaves_a_part(file, tmp_path):
    url = f"sqlite:///{tmp_path}/log.db"
    gangline("log", "import", file, "--log", url)
    with pytest.raises(GanglineError, match="is the log itself"):
        gangline("log", "export", tmp_path / "log.db", "--log", url)
    with pytest.raises(GanglineError, match="Cannot write"):
        gangline("log", "export", tmp_path / "absent/backup", "--log", url)
    assert json.loads(gangline("replay", "--verify", "-o", "json", "--log", url))["verified"]


async def test_a_log_that_is_not_empty_is_left_alone(file):
    log = MemoryLog()
    await log.append(Topic.NODES, [b"node"])
    with pytest.raises(GanglineError, match="not empty: topic nodes"):
        await restored(file, log)
    assert sum([(await log.bounds(topic)).end for topic in Topic]) == 1


@pytest.mark.parametrize("topic", [Topic.PODS, Topic.JOURNAL, Topic.SNAPSHOTS])
async def test_an_interrupted_import_leaves_a_log_that_nothing_accepts(file, topic):
    class Failing(MemoryLog):
        async def append(self, to, values):
            await super().append(to, values)
            if to is topic and values[0].startswith(b"{"):
                raise LogUnavailable("gone")

    log = Failing()
    with pytest.raises(LogUnavailable):
        await restored(file, log)
    with pytest.raises(DamagedJournal, match="import into this log has not finished"):
        await state_at(log)


@pytest.mark.parametrize("days_before", [0, 4])
@simulated
async def test_a_stale_backup_under_running_gangs_stops_none(tmp_path, days_before):
    async with World() as world:
        await b.furnish(world, history="2d")
        await b.busy_days(world, days_before)
        await world.advance(20 * HOUR)
        slow = {"ready-after": "2m"}
        await world.apply([b.job("old", gpus=2), b.job("brief", "10m", gpus=2)])
        await world.advance(MINUTE)
        await world.apply([b.job("starting", gpus=2, **slow), b.job("later", gpus=4)])
        await world.advance(MINUTE)
        await backup.export(world.log, tmp_path / "stale")
        await world.advance(HOUR)
        await world.apply([b.job("urgent", "5m", gpus=4, priority=9)])
        await world.advance(HOUR)
        await world.apply([b.job("waits", gpus=2)])
        await world.advance(MINUTE)
        running = ["later", "old", "starting"]
        jobs = [world.job(name) for name in running]
        assert not any(job["spec"]["suspend"] for job in jobs)
        lost = {event["id"]: event for event in await b.trail(world.log)}

        for service in SERVICES:
            await world.kill(service)
        world.log = await restored(tmp_path / "stale")
        kept = await b.trail(world.log)
        world.start("admission")
        world.start("evictor")
        await world.advance(HOUR)
        assert await b.trail(world.log) == kept
        world.start("watcher")
        await world.advance(HOUR)

        assert [world.job(name) for name in running] == jobs
        states = {gang.ref.name: gang.state for gang in world.admission.ledger.gangs.values()}
        assert states == dict.fromkeys(running, "Running") | {"waits": "Waiting"}
        since = (await b.trail(world.log))[len(kept) :]
        assert f.StopOrdered.__name__ not in {event["data"]["fact"]["type"] for event in since}
        assert all(lost[event["id"]] == event for event in kept)
        assert {event["log"] for event in since} == {"restored"}
        assert not lost.keys() & {event["id"] for event in since}
        assert (await verify(world.log)).steps > 0


@simulated
async def test_an_attempt_that_a_stale_backup_shows_running_is_billed_as_far_as_known(tmp_path):
    async with World(bookmark_s=60) as world:
        await b.furnish(world)
        await world.apply([b.job("low", gpus=8)])
        await world.advance(HOUR)
        await b.stir_pods(world)
        await backup.export(world.log, tmp_path / "stale")
        await world.apply([b.job("urgent", "1h", gpus=8, priority=9)])
        await world.advance(3 * HOUR)
        for service in SERVICES:
            await world.kill(service)
        world.log = await restored(tmp_path / "stale")
        for service in SERVICES:
            world.start(service)
        await world.advance(HOUR)
        [row] = (await b.usage_of(world.log, world.clock.now_ms(), by="gang")).rows
        # An hour up to the backup, the hour until its next start unknown, and three since.
        assert (float(row.hours), float(row.unknown_hours)) == (8 * 4, 8)
