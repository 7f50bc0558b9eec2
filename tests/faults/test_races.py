"""Races that a transcript cannot time, each played on purpose."""

import asyncio
from contextlib import asynccontextmanager
from unittest import mock

import pytest

from gangline_admission.journal_writer import Deposed, JournalWriter
from gangline_kube.cluster import Conflict, Unreachable
from gangline_kube.resources import NODES, PODS
from gangline_ledger.fence import Fence
from gangline_log import snapshots
from gangline_log.memory import MemoryLog
from gangline_schemas import facts, keys
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import Due, Timer
from gangline_schemas.journal import Claim
from gangline_schemas.topics import Topic
from gangline_sim.cluster import MemoryCluster
from gangline_sim.loop import VirtualClock
from gangline_sim.objects import merged
from gangline_sim.world import SERVICES, World
from gangline_workloads.kinds import KINDS
from tests.faults.plan import pod_group
from tests.support import scenario_manifests as build
from tests.support.scenario import Story
from tests.support.scenario_async import simulated


@asynccontextmanager
async def story_of(**options):
    async with World(views=False, **options) as world:
        story = Story(world)
        await story.config(waitForPodsReady={"timeout": "40s", "blockAdmission": False})
        yield story


def stops(world):
    return [f.cause.type for _, f in world.facts if isinstance(f, facts.GangStopped)]


def running(world):
    return [pod for pod in world.store.all(PODS) if pod["status"]["phase"] == "Running"]


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


def has(world, kind):
    return lambda: any(isinstance(fact, kind) for _, fact in world.facts)


async def lose_log(story):
    world = story.world
    await story.kill(*SERVICES)
    world.log, world._steps = MemoryLog(), -1
    world.facts.clear()


@simulated
async def test_a_pod_group_that_we_left_half_started_gets_its_whole_timeout():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=8)
        for pod in pod_group(build.job("g", "a", pods=8, gpus=1, **{"ready-after": "20s"})):
            await world.cluster.create(PODS, pod)
        await until(has(world, facts.GangAdmitted))
        await until(
            lambda: any(not p["spec"].get("schedulingGates") for p in world.store.all(PODS))
        )
        patch, world.store.patch = world.store.patch, _refusing_us(world.store.patch)
        await world.advance(1000)
        await story.kill("admission")
        assert 0 < len(running(world)) < 8
        world.store.patch = patch
        await world.advance(100_000)
        await story.start("admission")
        await world.advance(100_000)
        assert (len(running(world)), stops(world)) == (8, [])


@simulated
async def test_gated_pods_that_a_half_listed_core_cannot_pin_count_towards_no_timeout():
    async with story_of(job_lag_ms=5000) as story:
        world, listing = story.world, MemoryCluster.list

        def all_but_nodes(cluster, resource, *arguments, **options):
            if resource is NODES:
                raise Unreachable("no answer")
            return listing(cluster, resource, *arguments, **options)

        await story.flavor("default", fixed=True)
        await story.node("n", gpus=4)
        await story.queue("a", gpus=4)
        await story.submit("j", pods=2, gpus=2)
        await world.advance(1000)
        await story.kill("watcher")
        await world.advance(45_000)
        assert has(world, facts.StopProposed)()
        with mock.patch.object(MemoryCluster, "list", all_but_nodes):
            await story.start("watcher")
            await world.advance(100_000)
        await world.advance(100_000)
        assert (len(running(world)), stops(world)) == (2, [])


@simulated
async def test_a_gated_pod_whose_slot_was_freed_unseen_counts_towards_no_timeout():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=1)
        minimum = {"kueue.x-k8s.io/job-min-parallelism": "1"}
        fields = {"elastic": True, "annotations": minimum, "ready-after": "20s"}
        await story.submit("j", pods=2, gpus=1, **fields)
        await world.advance(1000)
        await story.kill("watcher")
        world.store.delete(running(world)[0])
        await story.edit("j", parallelism=1)
        await world.advance(100_000)
        assert has(world, facts.StopProposed)()
        assert not running(world)
        await story.start("watcher")
        await world.advance(100_000)
        assert (len(running(world)), stops(world)) == (1, [])


@simulated
async def test_a_timeout_from_an_old_view_spares_a_job_whose_pod_has_just_exited_well():
    for run_for_ms in range(50_000, 62_000, 1000):
        async with story_of() as story:
            await story.queue("a", gpus=1)
            await story.submit("j", gpus=1, **{"ready-after": "5s", "run-for": f"{run_for_ms}ms"})
            await story.world.advance(1000)
            await story.kill("watcher")
            await story.world.advance(100_000)
            assert has(story.world, facts.StopProposed)()
            assert story.world.job("j")["status"].get("succeeded") == 1


@simulated
async def test_a_timeout_spares_a_job_that_has_yet_to_count_a_pods_success():
    async with story_of(job_lag_ms=2000) as story:
        world = story.world
        await story.queue("a", gpus=2)
        await story.submit("j", pods=2, gpus=1, **{"ready-after": "never"})
        await world.advance(35_000)
        await story.kill("evictor")
        await world.advance(10_000)
        world.job_controller.lag_ms = 30_000
        await story.pods("j", count=1, **{"run-for": "0s"})
        await world.advance(2000)
        await story.pods("j", **{"ready-after": "0s"})
        await story.start("evictor")
        await world.advance(100_000)
        assert has(world, facts.StopProposed)()
        assert (len(running(world)), stops(world)) == (1, [])


@pytest.mark.parametrize(
    ("terminate_after", "kept", "elastic"),
    [("20s", True, False), ("20s", True, True), ("never", False, True)],
)
@simulated
async def test_a_reservation_outlasts_a_neighbours_terminating_pod(terminate_after, kept, elastic):
    async with story_of() as story:
        world = story.world
        await story.flavor("default", fixed=True)
        await story.node("n", gpus=5)
        await story.queue("a", gpus=5, within="LowerPriority")
        fields = {"elastic": elastic, "priority": 9, "terminate-after": terminate_after}
        await story.submit("neighbour", pods=2, gpus=1, **fields)
        await story.submit("low", gpus=3, **{"terminate-after": "25s"})
        await world.advance(1000)
        await story.submit("high", gpus=3, priority=5)
        await world.advance(1000)
        await story.kick("neighbour")
        await world.advance(30_000)
        assert not has(world, facts.ReservationDropped)()
        await world.advance(200_000)
        assert has(world, facts.ReservationDropped)() != kept
        await story.expect("high", admissions=1)


@simulated
async def test_an_evictors_clock_that_is_ahead_cuts_no_timeout_short_under_a_new_leader():
    async with story_of() as story:
        world, handles = story.world, story.world.handles
        await story.queue("a", gpus=4)
        await story.submit("j", gpus=4, **{"ready-after": "30s"})
        await world.advance(1000)
        await world.restart("admission")
        world.handles = lambda *who: handles(*who)._replace(clock=VirtualClock(90_000))
        await world.restart("evictor")
        await world.advance(100_000)
        assert has(world, facts.StopProposed)()
        assert (len(running(world)), stops(world)) == (1, [])


@pytest.mark.parametrize(("ready_after", "stopped"), [("30s", []), ("never", ["ReadyTimeout"])])
@simulated
async def test_a_former_leaders_clock_that_was_behind_cuts_no_timeout_short(ready_after, stopped):
    async with story_of() as story:
        world, handles = story.world, story.world.handles
        await story.queue("a", gpus=4)
        await story.submit("j", gpus=4, **{"ready-after": ready_after})
        await world.advance(1000)
        world.handles = lambda *who: handles(*who)._replace(clock=VirtualClock(90_000))
        await world.restart("admission")
        await world.restart("evictor")
        await world.advance(60_000)
        assert has(world, facts.StopProposed)()
        assert stops(world) == stopped


@simulated
async def test_a_stray_pod_that_an_early_evictor_gave_up_is_not_charged_again():
    async with story_of() as story:
        world, handles = story.world, story.world.handles
        await story.queue("a", gpus=4)
        await story.submit("j", gpus=4, **{"terminate-after": "never"})
        await world.advance(1000)
        await lose_log(story)
        await story.delete("j")
        await story.start("watcher", "admission")
        await world.advance(1000)
        await story.kill("admission")
        world.handles = lambda *who: handles(*who)._replace(clock=VirtualClock(200_000))
        await story.start("evictor")
        await world.advance(1000)
        world.handles = handles
        await story.start("admission")
        await world.advance(300_000)
        assert sum(isinstance(fact, facts.GangAdopted) for _, fact in world.facts) == 1
        assert not world.admission.ledger.gangs


def _refusing_us(patch):
    def only_status(old, changes, *, status=False, review=None):
        if not status:
            raise Unreachable("no answer")
        return patch(old, changes, status=True)

    return only_status


@simulated
async def test_a_gang_adopted_before_it_has_pods_keeps_nodes_for_them():
    async with story_of(job_lag_ms=5000) as story:
        world = story.world
        await story.flavor("default", fixed=True)
        await story.node("n", gpus=4)
        await story.queue("a", gpus=8)
        await story.submit("first", gpus=4)
        await world.advance(100)
        await lose_log(story)
        await story.submit("second", gpus=4)
        await story.start(*SERVICES)
        await world.advance(100_000)
        await story.expect("first", nodes=["n"])
        await story.expect("second", waits="Nodes", admissions=0)


@simulated
async def test_a_job_unsuspended_by_hand_just_before_its_start_still_gets_its_flavor():
    async with story_of() as story:
        world = story.world
        await story.flavor("default", nodeLabels={"tier": "cheap"})
        await story.node("dear", gpus=4)
        await story.node("thrifty", gpus=4, labels={"tier": "cheap"})
        await story.queue("a", gpus=4)
        await story.submit("j", gpus=4)
        await until(has(world, facts.GangAdmitted))
        assert world.job("j")["spec"]["suspend"]
        await story.force("j", suspend=False)
        await world.advance(100_000)
        await story.expect("j", nodes=["thrifty"], charged={"gpus": 4})


@simulated
async def test_a_job_started_by_hand_that_can_no_longer_be_stopped_is_charged():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=1)
        await story.submit("j", gpus=1, pods=2, completions=None)
        await world.advance(1000)
        await story.force("j", suspend=False)
        patch, world.store.patch = world.store.patch, _refusing_us(world.store.patch)
        await world.advance(1000)
        await story.kill("admission")
        assert has(world, facts.StopOrdered)()
        world.store.patch = patch
        await story.pods("j", count=1, **{"run-for": "0s"})
        await world.advance(1000)
        await story.start("admission")
        await world.advance(100_000)
        await story.expect("j", spec={"suspend": False}, charged={"gpus": 1})


@simulated
async def test_a_pod_of_an_attempt_that_the_log_never_knew_does_not_hold_the_next_for_ever():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=2)
        await story.submit("j", gpus=1)
        await world.advance(1000)
        await story.pods("j", **{"terminate-after": "never"})
        await story.edit("j", suspend=True)
        await world.advance(1000)
        await lose_log(story)
        await story.start(*SERVICES)
        await world.advance(5000)
        await story.annotate("j", **{keys.HOLD: "true"})
        await world.advance(200_000)
        await story.expect("j", admissions=1, charged={})


@simulated
async def test_a_late_timeout_spares_a_pod_group_that_has_become_ready():
    async with story_of() as story:
        world, kind = story.world, KINDS["PodGroup"]
        await story.queue("a", gpus=2)
        for delay in ("0s", "20s"):
            job = build.job("g", "a", pods=2, gpus=1, **{"ready-after": delay})
            await world.cluster.create(PODS, pod_group(job)[0])
            await world.advance(1000)
        unready = await kind.read(
            world.cluster, Ref(kind="PodGroup", namespace="default", name="g")
        )
        await world.advance(30_000)
        with pytest.raises(Conflict):
            await kind.stop(MemoryCluster(world.store), unready, 1)
        await world.advance(1000)
        assert (len(running(world)), stops(world)) == (2, [])


@simulated
async def test_a_deposed_leader_never_writes_in_its_successors_name():
    log = MemoryLog()
    ours = Fence(cluster="c", log="old", epoch=1, nonce="old")
    writer = JournalWriter(log, ours)
    claim = Claim(cluster="c", log="old", epoch=2, nonce="new", time_ms=0)
    await log.append(Topic.JOURNAL, [claim.encode()])
    with pytest.raises(Deposed):
        await writer.read_back()
    # Its other tasks run on until they are cancelled.
    assert not ours.after(claim, 0).accepts(writer.draft(0, ours.positions, [], fresh=False))


@simulated
async def test_a_snapshot_and_a_trim_during_recovery_are_not_taken_for_damage():
    class Overtaken(MemoryLog):
        async def bounds(self, topic):
            bounds = await super().bounds(topic)
            if topic is Topic.SNAPSHOTS and not bounds.end:
                await snapshots.write(self, Fence(offset=1), [])
                await self.trim(Topic.JOURNAL, 1)
            return bounds

    log = Overtaken()
    await log.append(Topic.JOURNAL, [b"trimmed"])
    assert (await snapshots.latest(log)).fence.offset == 1


@simulated
async def test_an_orphan_that_is_seen_after_its_siblings_is_charged_too():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=2)
        await story.submit("j", gpus=1, pods=2)
        await world.advance(1000)
        late = running(world)[0]
        world.store.delete(late, grace_s=0)
        world.store.delete(world.job("j"), orphan=True)
        await world.advance(1000)
        await story.ledger(gangs=1, admissions=1, charged={"gpus": 1})
        world.store.create(PODS, merged(late, {"metadata": {"ownerReferences": None}}))
        await world.advance(1000)
        await story.ledger(gangs=1, admissions=1, charged={"gpus": 2})


@simulated
async def test_a_pod_group_starts_again_beside_its_stuck_pods():
    async with story_of() as story:
        world = story.world
        await story.queue("a", gpus=2)
        for behaviour in ({"ready-after": "never", "terminate-after": "never"}, {}):
            for pod in pod_group(build.job("g", "a", pods=2, gpus=1, **behaviour)):
                await world.cluster.create(PODS, pod)
            await world.advance(200_000)
        assert has(world, facts.PodsStuck)()
        assert len([p for p in running(world) if "deletionTimestamp" not in p["metadata"]]) == 2


@simulated
async def test_a_spanning_gang_that_shrinks_before_its_pins_are_written_still_runs():
    async with story_of(job_lag_ms=1000) as story:
        world = story.world
        await story.queue("a", flavors={"x": {"gpus": 1}, "y": {"gpus": 1}})
        await story.submit("a", pods=2, gpus=1, annotations={keys.FLAVOR_ORDER: "x,y"})
        await world.advance(100)
        patch, world.store.patch = world.store.patch, _refusing_us(world.store.patch)
        await world.advance(5000)
        [pinned] = [fact for _, fact in world.facts if isinstance(fact, facts.PodsPinned)]
        first = world.store.get(PODS, "default", pinned.pins[0].name)
        patch(first, {"status": {"phase": "Succeeded"}}, status=True)
        await world.advance(5000)
        world.store.patch = patch
        await world.advance(100_000)
        assert (len(running(world)), stops(world)) == (1, [])


@simulated
async def test_a_start_that_a_lost_log_had_sent_is_charged_with_its_own_grant():
    async with story_of() as story:
        world = story.world
        await story.queue("a", flavors={"x": {"gpus": 1}, "y": {"gpus": 1}})
        patch, world.store.patch = world.store.patch, _refusing_us(world.store.patch)
        await story.submit("j", gpus=1)
        await world.advance(1000)
        [grant] = [fact.grant for _, fact in world.facts if isinstance(fact, facts.GangAdmitted)]
        [piece] = grant.slices
        on_y = piece.model_copy(update={"flavors": dict.fromkeys(piece.flavors, "y")})
        world.store.patch = patch
        late = grant.model_copy(update={"slices": (on_y,)})
        await KINDS["Job"].start(MemoryCluster(world.store), world.job("j"), 1, late)
        await world.advance(100_000)
        [gang] = world.admission.ledger.gangs.values()
        assert (gang.slices, gang.phase, stops(world)) == (late.slices, "Running", [])


@simulated
async def test_an_evictor_whose_clock_is_ahead_does_not_shorten_the_wait_for_an_unseen_pod():
    async with story_of(job_controller=False) as story:
        world = story.world
        await story.queue("a", gpus=1)
        await story.submit("j", gpus=1)
        await world.advance(1000)
        await story.status("j", active=1)
        await story.annotate("j", **{keys.HOLD: "true"})
        await world.advance(1000)
        suspended = {"type": "Suspended", "status": "True"}
        await story.status("j", active=0, terminating=1, conditions=[suspended])
        await world.advance(1000)
        [gang] = world.admission.ledger.gangs.values()
        early = Due(gang=gang.uid, attempt=1, timer=Timer.STUCK, at_ms=gang.stuck_at_ms)
        await world.log.append(Topic.TIMERS, [early.encode()])
        await world.advance(50_000)
        await story.expect("j", charged={"gpus": 1})
        await world.advance(100_000)
        await story.expect("j", charged={})
