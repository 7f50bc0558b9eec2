"""What a release stored opens whole in this one. Never change the folders to make these pass."""

import json
import shutil
from typing import get_args

import pytest

from gangline_log import backup, snapshots
from gangline_log.connect import open_log
from gangline_log.history import saved_rows
from gangline_log.journal import decode_entry
from gangline_log.reading import read_range
from gangline_scheduler import decode
from gangline_schemas import facts, inputs, journal, keys, policy
from gangline_schemas.topics import INPUTS, Topic
from gangline_workloads.kinds import KINDS
from tests.surface import stored

FOLDERS = sorted(stored.DATA.glob("format-*"))
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def copy_of(folder, tmp_path):
    return f"sqlite:///{shutil.copy(folder / 'log.sqlite', tmp_path / f'{folder.name}.db')}"


async def records(log, topic):
    batches = read_range(log, topic, *await log.bounds(topic))
    return [record async for batch in batches for record in batch]


async def assert_whole(log, folder):
    expected = json.loads((folder / "expected.json").read_text())
    start, snapshot = await snapshots.earliest(log), await snapshots.latest(log)
    assert 0 == start.fence.number < snapshot.fence.number < expected["state"]["step"]
    assert await stored.state_from(log, start) == expected["state"]
    assert await stored.state_from(log, snapshot) == expected["state"]
    assert await stored.audit_of(log) == expected["audit"]
    assert await stored.usage_of(log, expected["endMs"]) == expected["usage"]
    saved = [row async for row in saved_rows(log, snapshot.fence.number)]
    assert len(saved) == len(await records(log, Topic.ATTEMPTS)) > 0


async def assert_imports_whole(url, folder):
    contents = backup.check(folder / "log.backup")
    async with open_log(url, create=True) as log:
        await backup.restore(log, folder / "log.backup", name="new", now_ms=contents.fence.time_ms)
        await assert_whole(log, folder)


@each_folder
async def test_the_sqlite_file_opens_whole(folder, tmp_path):
    async with open_log(copy_of(folder, tmp_path)) as log:
        await assert_whole(log, folder)


@each_folder
async def test_the_backup_imports_whole_into_sqlite(folder, tmp_path):
    await assert_imports_whole(f"sqlite:///{tmp_path / 'log.db'}", folder)


@pytest.mark.real
@each_folder
async def test_the_backup_imports_whole_into_kafka(folder, kafka_url):
    await assert_imports_whole(kafka_url, folder)


async def test_the_stored_logs_hold_every_type_of_record_fact_and_policy(tmp_path):
    held = set()
    for folder in FOLDERS:
        async with open_log(copy_of(folder, tmp_path)) as log:
            for topic in INPUTS:
                held |= {type(decode(*record).record) for record in await records(log, topic)}
            for entry in map(decode_entry, await records(log, Topic.JOURNAL)):
                told = getattr(entry, "facts", ())
                held |= {type(entry), *map(type, told)}
                held |= {type(fact.new) for fact in told if isinstance(fact, facts.PolicyChanged)}
    unions = inputs.AnyInput, get_args(facts.Fact)[0], get_args(policy.Policy)[0]
    known = {*journal.Entry.__subclasses__(), *(m for union in unions for m in get_args(union))}
    missing = sorted(model.__name__ for model in known - held)
    assert not missing, "Add these to tests/surface/record_log.py, and record a new folder."


@pytest.fixture
def started():
    jobs = json.loads((stored.DATA / "format-1/started-jobs.json").read_text())
    return {job["metadata"]["name"]: job for job in jobs}


def test_the_stamp_and_grant_of_a_started_job_are_read(started):
    status = KINDS["Job"].project(started["b-part"]).status
    assert (status.stamp.attempt, status.stamp.phase, status.copied) == (1, "start", False)
    [part] = status.grant.slices
    assert (status.grant.cluster_queue, status.grant.reduced) == ("b", {"main": 2})
    assert (part.count, part.flavors, part.amounts) == (2, {"cpu": "cloud"}, {"cpu": 1000})


def test_the_grant_of_a_job_on_a_pool_names_its_partition(started):
    [part] = KINDS["Job"].project(started["p-waits"]).status.grant.slices
    assert (part.placement.machine.pool, part.placement.machine.partition) == (
        "reserved",
        "everyone",
    )


@pytest.mark.parametrize(("name", "parallelism"), [("b-part", 4), ("p-waits", 2)])
def test_the_start_of_a_job_can_be_undone(started, name, parallelism):
    assert started[name]["spec"]["template"]["spec"]["nodeSelector"]
    job = KINDS["Job"].restored(started[name])
    template = job["spec"]["template"]
    assert job["spec"]["parallelism"] == parallelism
    assert not template["spec"].get("nodeSelector")
    assert not template["spec"].get("schedulingGates")
    assert keys.GANG not in template["metadata"].get("labels", {})
