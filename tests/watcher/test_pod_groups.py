"""How pod groups end, and what follows under the same name."""

import asyncio

import pytest

from gangline_kube.resources import PODS
from gangline_ledger.wording import timestamp
from gangline_schemas import keys
from gangline_schemas.inputs import GangSeen, Gone
from gangline_schemas.topics import Topic
from gangline_workloads.kinds import KINDS
from tests.support.kinds import examples, grant_for
from tests.watcher.test_watcher import simulated

GROUP = KINDS["PodGroup"]
LEADER, *WORKERS = "ring-leader", "ring-worker-0", "ring-worker-1"


async def create(rig, suffix="", **annotations):
    for pod in examples("PodGroup"):
        pod["metadata"]["name"] += suffix
        pod["metadata"]["annotations"] |= annotations
        pod["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
        await rig.cluster.create(PODS, pod)


async def gangs(rig):
    """What was last said of each, since the last call."""
    news = await rig.news(Topic.JOBS, wait_s=2)
    return list({each.uid: each for each in news if isinstance(each, GangSeen)}.values())


async def run(rig, **annotations):
    await rig.start()
    await create(rig, **annotations)
    [held] = await gangs(rig)
    await GROUP.start(rig.cluster, await GROUP.read(rig.cluster, held.ref), 1, grant_for(held))
    await gangs(rig)
    return held


async def end(rig, *names, phase="Succeeded"):
    state = {"terminated": {"finishedAt": timestamp(rig.clock.now_ms())}}
    status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
    for name in names:
        await rig.cluster.patch(PODS, "default", name, {"status": status}, status=True)
    await asyncio.sleep(2)


@pytest.mark.parametrize("restarts", [1, 2])
@pytest.mark.parametrize(("seen_to_succeed", "outcome"), [(True, "Succeeded"), (False, "Unknown")])
@simulated
async def test_a_group_succeeds_only_if_its_vanished_pod_was_seen_to(
    rig, seen_to_succeed, outcome, restarts
):
    await run(rig)
    if seen_to_succeed:
        await end(rig, LEADER)
    rig.task.cancel()
    await rig.cluster.delete(PODS, "default", LEADER)
    await end(rig, WORKERS[0])
    for _ in range(restarts):
        rig.task.cancel()
        await rig.start()
    await end(rig, WORKERS[1])
    assert [gang.status.outcome for gang in await gangs(rig)] == [outcome]


@simulated
async def test_a_pod_that_vanishes_during_a_lost_watch_leaves_its_group_whole(rig):
    await run(rig)
    rig.store.delete(rig.store.find(PODS, "default", LEADER), grace_s=0)
    # More writes than the store remembers, before the watcher can read one.
    for number in range(5001):
        worker = rig.store.find(PODS, "default", WORKERS[0])
        rig.store.patch(worker, {"metadata": {"annotations": {"count": str(number)}}})
    await end(rig, *WORKERS)
    assert [gang.status.outcome for gang in await gangs(rig)] == ["Unknown"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
@simulated
async def test_new_pods_are_a_new_gang_and_the_old_one_stays_ended(rig, phase, restart):
    old = await run(rig, **{"kueue.x-k8s.io/retriable-in-group": "false"})
    await end(rig, LEADER, *WORKERS, phase=phase)
    if restart:
        rig.task.cancel()
    await rig.cluster.delete(PODS, "default", LEADER)
    await create(rig, "-again")
    if restart:
        await rig.start()
    first, second = await gangs(rig)
    assert (first.uid, first.status.outcome) == (old.uid, phase)
    assert (second.status.suspended, second.status.stamp, second.spec) == (True, None, old.spec)
    live = await GROUP.read(rig.cluster, second.ref, second.uid, second.created_ms)
    await GROUP.start(rig.cluster, live, 1, grant_for(second))
    [started] = await gangs(rig)
    assert (started.uid, started.status.active) == (second.uid, 3)


@simulated
async def test_spares_of_a_finished_group_are_no_new_gang(rig):
    old = await run(rig)
    await create(rig, "-spare")
    await asyncio.sleep(2)
    await end(rig, LEADER, *WORKERS)
    assert [(gang.uid, gang.status.outcome) for gang in await gangs(rig)] == [
        (old.uid, "Succeeded")
    ]


@simulated
async def test_a_lone_pod_that_is_deleted_has_not_failed(rig):
    [pod] = examples("Pod")
    pod["metadata"]["finalizers"] = ["example.com/keep"]
    await rig.start()
    name = (await rig.cluster.create(PODS, pod))["metadata"]["name"]
    assert len(await gangs(rig)) == 1
    await rig.cluster.delete(PODS, "default", name)
    await end(rig, name, phase="Failed")
    news = await rig.news(Topic.JOBS)
    assert not [each for each in news if isinstance(each, GangSeen) and each.status.outcome]
    assert any(isinstance(each, Gone) for each in news)
