"""A bad input is set aside, a bad snapshot is passed over, and a bad journal stops its readers."""

import json

import pytest

from gangline_admission.service import Admission
from gangline_evictor.service import Evictor
from gangline_log import replay, snapshots
from gangline_log.journal import DamagedJournal
from gangline_schemas.topics import INPUTS, Topic
from gangline_sim.cluster import MemoryCluster
from gangline_sim.world import World
from tests.support import scenario_manifests as m
from tests.support.billing import values
from tests.support.gangs import queue
from tests.support.replay import state_at
from tests.support.scenario_async import simulated

NOT_OURS = [
    b"\xff\x00 not text",
    b'{"type": "Listed", "sour',
    b'{"order": 17, "customer": "another application"}',
    b'{"type": "Restored", "format": 2}',
    b"[" * 100_000,
    b"",
]


async def run_gang(world, name):
    await world.apply([*queue("q", gpus=8), m.job(name, "q", gpus=1)])
    await world.advance(10_000)
    assert world.job(name)["spec"]["suspend"] is False


@simulated
async def test_corrupt_and_foreign_inputs_are_counted_by_a_leader_and_by_its_successor():
    async def spoil():
        for topic in INPUTS:
            await world.log.append(topic, NOT_OURS)

    async with World() as world:
        await spoil()
        await run_gang(world, "first")
        await world.kill("admission")
        await spoil()
        world.start("admission")
        await run_gang(world, "second")
        state, _ = await state_at(world.log)
        counts = {topic: fact.count for topic, fact in state.ledger.set_aside.items()}
        assert counts == dict.fromkeys(INPUTS, 2 * len(NOT_OURS))
        assert (await replay.verify(world.log)).skipped == 0


def cut_off(step):
    return json.dumps(step)[:-9]


def newer(step):
    return json.dumps(step | {"format": 2})


def impossible(step):
    ref = {"kind": "Job", "namespace": "default", "name": "unknown"}
    fact = {"type": "GangReady", "gang": "unknown", "ref": ref, "attempt": 1}
    return json.dumps(step | {"number": step["number"] + 1, "facts": [fact]})


@pytest.mark.parametrize("service", ["admission", "evictor"])
@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (cut_off, "is damaged .* restore a backup"),
        (impossible, "is damaged .* restore a backup"),
        (newer, "has format 2, .* run the newer release"),
    ],
)
@simulated
async def test_a_bad_journal_record_stops_a_service_with_its_position(service, spoil, advice):
    async with World() as world:
        await run_gang(world, "train")
    journal = await values(world.log, Topic.JOURNAL)
    await world.log.append(Topic.JOURNAL, [spoil(json.loads(journal[-1])).encode(), journal[-1]])
    process = {
        "admission": Admission(world.log, MemoryCluster(world.store), world.clock, nonce="next"),
        "evictor": Evictor(world.log, world.clock),
    }[service]
    with pytest.raises(DamagedJournal, match=f"journal record {len(journal)} {advice}"):
        await process.run()
    assert world.job("train")["spec"]["suspend"] is False


def flipped(chunk):
    data, middle = chunk["data"], len(chunk["data"]) // 2
    other = "B" if data[middle] == "A" else "A"
    return json.dumps(chunk | {"data": data[:middle] + other + data[middle + 1 :]})


def incomplete(chunk):
    return json.dumps(chunk | {"count": 2})


@pytest.mark.parametrize("spoil", [cut_off, flipped, incomplete, newer])
@simulated
async def test_a_bad_snapshot_is_passed_over_or_else_reported(spoil):
    async with World() as world:
        await run_gang(world, "train")
    log = world.log
    state, fence = await state_at(log)
    await snapshots.write(log, fence, state.dump())
    [chunk] = await values(log, Topic.SNAPSHOTS)
    await log.append(Topic.SNAPSHOTS, [spoil(json.loads(chunk)).encode()])
    assert (await snapshots.latest(log)).offset == 0

    await log.trim(Topic.SNAPSHOTS, 1)
    assert not (await snapshots.latest(log)).data
    assert list((await state_at(log))[0].dump()) == list(state.dump())

    await log.trim(Topic.JOURNAL, fence.offset)
    with pytest.raises(DamagedJournal, match=r"no snapshot covers .* restore a backup"):
        await state_at(log)
