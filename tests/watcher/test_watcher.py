"""The watcher on a simulated cluster and clock."""

import asyncio
import json
from functools import wraps
from inspect import signature

import pytest

from gangline_kube import resources as r
from gangline_ledger.wording import timestamp
from gangline_log.log import LogUnavailable
from gangline_log.memory import MemoryLog
from gangline_log.reading import read_range
from gangline_schemas import keys
from gangline_schemas.inputs import INPUT, Gone, Listed, Passed, Watching
from gangline_schemas.topics import Topic
from gangline_sim.cluster import MemoryCluster
from gangline_sim.loop import VirtualClock, run
from gangline_sim.store import Store
from gangline_stack.devices import slice_manifest
from gangline_stack.nodes import node_manifest
from gangline_watcher.devices import project_slice
from gangline_watcher.nodes import project_node
from gangline_watcher.service import Watcher
from gangline_workloads.kinds import KINDS
from tests.support.kinds import examples, grant_for

HEADER = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"


class FlakyLog(MemoryLog):
    down = unreadable = False

    async def append(self, topic, values):
        if self.down:
            raise LogUnavailable("down")
        await super().append(topic, values)

    async def bounds(self, topic):
        if self.unreadable:
            raise LogUnavailable("access is denied")
        return await super().bounds(topic)


class Rig:
    def __init__(self):
        self.clock = VirtualClock()
        self.store = Store(self.clock, history=5_000)
        self.cluster, self.log = MemoryCluster(self.store), FlakyLog()
        self.system = self.store.create(r.NAMESPACES, {"metadata": {"name": "kube-system"}})
        for name in ("default", "team", "kueue-system", keys.SYSTEM_NAMESPACE):
            self.store.create(r.NAMESPACES, {"metadata": {"name": name}})
        self.positions = dict.fromkeys(Topic, 0)
        self.task = None

    async def start(self, **options):
        self.watcher = Watcher(self.log, self.cluster, clock=self.clock, **options)
        self.task = asyncio.create_task(self.watcher.run())
        await asyncio.sleep(0.1)

    async def news(self, topic, source=None, wait_s=0.01):
        """The records since the last call."""
        await asyncio.sleep(wait_s)
        assert not self.task.done(), self.task.exception()
        start, self.positions[topic] = self.positions[topic], (await self.log.bounds(topic)).end
        batches = read_range(self.log, topic, start, self.positions[topic])
        records = [INPUT.validate_json(each.value) async for batch in batches for each in batch]
        return [each for each in records if source in (None, getattr(each, "source", ""))]

    async def job(self, name, **metadata):
        [job] = examples("Job")
        job["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "secret"}]
        job["metadata"] |= {"name": name} | metadata
        return await self.cluster.create(r.JOBS, job)

    async def configure(self, text):
        metadata = {"name": keys.CONFIG_MAP, "namespace": keys.SYSTEM_NAMESPACE}
        body = {"metadata": metadata, "data": {keys.CONFIG_KEY: HEADER + text}}
        if self.store.find(r.CONFIG_MAPS, keys.SYSTEM_NAMESPACE, keys.CONFIG_MAP):
            await self.cluster.patch(r.CONFIG_MAPS, keys.SYSTEM_NAMESPACE, keys.CONFIG_MAP, body)
        else:
            await self.cluster.create(r.CONFIG_MAPS, body)


def simulated(test):
    """The test's first argument is a Rig, and it runs on virtual time."""

    @wraps(test)
    def runner(**fixtures):
        async def main():
            await test(Rig(), **fixtures)

        run(main())

    runner.__signature__ = signature(test).replace(
        parameters=list(signature(test).parameters.values())[1:]
    )
    return runner


@simulated
async def test_a_log_that_it_may_not_read_is_not_blamed_on_the_api_server(rig):
    rig.log.unreadable = True
    await rig.start()
    assert rig.watcher.waiting_for() == ["the log"]
    rig.log.unreadable = False
    await asyncio.sleep(60)
    assert rig.watcher.waiting_for() == []


@simulated
async def test_it_announces_itself_and_lists_every_source_even_an_absent_one(rig):
    rig.store.unserved.add("JobSet")
    await rig.job("old")
    await rig.cluster.create(r.NODES, node_manifest("n1"))
    await rig.start()
    records = [each for topic in list(Topic)[:4] for each in await rig.news(topic)]
    began = records[0]
    assert isinstance(began, Watching) and began.cluster == rig.system["metadata"]["uid"]
    markers = [each for each in records if isinstance(each, Listed)]
    assert sorted(each.source for each in markers) == sorted(began.sources)
    assert {each.version for each in records[1:]} == {began.session}
    assert rig.watcher.waiting_for() == []
    assert not any(b"secret" in each.encode() for each in records)

    rig.store.unserved.clear()
    await rig.cluster.create(KINDS["JobSet"].resource, *examples("JobSet"))
    jobset, marker = await rig.news(Topic.JOBS, wait_s=10)
    assert jobset.ref.kind == marker.source == "JobSet"


@simulated
async def test_only_a_change_to_the_projection_of_a_managed_job_is_sent(rig):
    await rig.start()
    await rig.news(Topic.JOBS)
    owner = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "controller": True}
    await rig.job("unqueued", labels={})
    await rig.job("child", ownerReferences=[owner | {"name": "s", "uid": "s"}])
    await rig.job("swept-in", labels={}, annotations={keys.USER: "someone"})
    await rig.job("train")
    assert [(g.ref.name, g.spec.queue) for g in await rig.news(Topic.JOBS)] == [
        ("swept-in", ""),
        ("train", "team"),
    ]
    await rig.cluster.patch(r.JOBS, "default", "train", {"metadata": {"labels": {"a": "b"}}})
    await rig.cluster.delete(r.JOBS, "default", "unqueued")
    assert await rig.news(Topic.JOBS) == []
    await rig.cluster.patch(r.JOBS, "default", "train", {"spec": {"parallelism": 1}})
    await rig.cluster.delete(r.JOBS, "default", "train")
    changed, gone = await rig.news(Topic.JOBS)
    assert changed.spec.pod_sets[0].count == 1 and gone.uid == changed.uid


@simulated
async def test_nothing_is_lost_or_reordered_while_the_log_is_away(rig):
    await rig.start()
    await rig.news(Topic.JOBS)
    rig.log.down = True
    for number in range(1_100):
        await rig.job(f"j{number}")
        await rig.cluster.delete(r.JOBS, "default", f"j{number}")
    assert await rig.news(Topic.JOBS, wait_s=60) == []
    assert rig.watcher.waiting_for() == ["the log"]
    rig.log.down = False
    records = await rig.news(Topic.JOBS, wait_s=10)
    assert isinstance(records.pop(2_000), Passed)
    assert [each.type for each in records] == ["GangSeen", "Gone"] * 1_100
    assert [each.ref.name for each in records[::2]] == [f"j{n}" for n in range(1_100)]


@simulated
async def test_a_watch_that_fell_too_far_behind_lists_everything_again(rig):
    await rig.job("kept")
    await rig.start()
    await rig.news(Topic.JOBS)
    rig.store.tables["Job"].forgotten = rig.store.version + 1
    await rig.job("new")
    *gangs, marker = await rig.news(Topic.JOBS, wait_s=1)
    assert [(g.ref.name, g.version) for g in gangs] == [
        (n, marker.version) for n in ("kept", "new")
    ]


@simulated
async def test_a_bad_policy_object_carries_its_problem_and_stops_nothing(rig):
    await rig.start()
    await rig.news(Topic.POLICY)
    for name, spec in (
        ("bad", {"clusterQueue": "a", "stopPolicy": "Halt"}),
        ("default", {"clusterQueue": "a"}),
    ):
        queue = {"metadata": {"name": name, "namespace": "team"}, "spec": spec}
        await rig.cluster.create(r.LOCAL_QUEUES, queue)
    bad, good = await rig.news(Topic.POLICY)
    assert (bad.uid, bad.policy) == ("team/bad", None)
    # Whatever shows the problem names the object itself.
    assert bad.problem.startswith("spec.stopPolicy: ")
    assert good.policy.cluster_queue == "a"
    inputs = rig.watcher.hold_inputs()
    assert (await anext(inputs))[1] == {"team"}
    await rig.cluster.delete(r.LOCAL_QUEUES, "team", "default")
    assert (await anext(inputs))[1] == set()
    assert [(each.type, each.uid) for each in await rig.news(Topic.POLICY)] == [
        ("Gone", "team/default")
    ]


@simulated
async def test_the_config_map_is_followed_and_the_defaults_return_without_it(rig):
    await rig.start()
    await rig.configure("waitForPodsReady: {timeout: 7s}")
    await rig.configure("waitForPodsReady: {timeout: soon}")
    await rig.cluster.delete(r.CONFIG_MAPS, keys.SYSTEM_NAMESPACE, keys.CONFIG_MAP)
    first, _, good, bad, last = await rig.news(Topic.POLICY, "Configuration")
    assert first.policy == last.policy and first.policy.source == "defaults"
    assert good.policy.readiness.timeout_ms == 7_000
    assert bad.policy is None and "waitForPodsReady.timeout" in bad.problem


@simulated
async def test_a_file_is_polled_and_an_observer_observes_even_when_it_is_bad(rig, tmp_path):
    path = tmp_path / "config.yaml"
    await rig.start(config_file=path, observe=True)
    fallback, missing, _ = await rig.news(Topic.POLICY, "Configuration")
    assert fallback.policy.observe and str(path) in missing.problem
    path.write_text("\ufeff" + HEADER + "waitForPodsReady: {timeout: 7s}")
    [edited] = await rig.news(Topic.POLICY, wait_s=5)
    assert edited.policy.observe and edited.policy.readiness.timeout_ms == 7_000


@simulated
async def test_a_kind_that_is_off_is_left_alone_until_it_is_turned_on(rig):
    await rig.configure("integrations: {frameworks: [pod]}")
    await rig.job("train")
    await rig.start()
    assert [each.type for each in await rig.news(Topic.JOBS, "Job")] == ["UnqueuedSeen", "Listed"]
    await rig.configure("integrations: {frameworks: [batch/job]}")
    assert [each.type for each in await rig.news(Topic.JOBS, "Job")] == ["GangSeen", "Listed"]


@simulated
async def test_a_workload_is_sent_only_while_it_is_out_of_the_ordinary(rig):
    await rig.start()
    await rig.news(Topic.JOBS)
    metadata = {"name": "w", "namespace": "default", "labels": {keys.JOB_UID: "gang"}}
    await rig.cluster.create(r.WORKLOADS, {"metadata": metadata, "spec": {"active": True}})
    for active, attempt in ((False, "3"), (True, "3"), (True, None)):
        patch = {
            "metadata": {"annotations": {keys.DEACTIVATION: attempt}},
            "spec": {"active": active},
        }
        await rig.cluster.patch(r.WORKLOADS, "default", "w", patch)
    off, on, gone = await rig.news(Topic.JOBS)
    assert (off.uid, off.active, off.deactivation, on.active) == ("gang", False, 3, True)
    assert isinstance(gone, Gone) and gone.uid == "gang"


@simulated
async def test_a_pod_group_is_one_gang_from_its_first_pod_to_its_last(rig):
    await rig.start()
    await rig.news(Topic.JOBS)
    pods = examples("PodGroup")
    for pod in pods:
        pod["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
        await rig.cluster.create(r.PODS, pod)
    records = await rig.news(Topic.JOBS)
    assert [bool(each.spec.inadmissible) for each in records] == [True, True, False]
    live = await KINDS["PodGroup"].read(rig.cluster, records[-1].ref)
    assert KINDS["PodGroup"].project(live) == records[-1]
    for pod in pods:
        await rig.cluster.delete(r.PODS, "default", pod["metadata"]["name"])
    records += await rig.news(Topic.JOBS)
    assert isinstance(records[-1], Gone) and len({each.uid for each in records}) == 1


@simulated
async def test_deleting_a_succeeded_pod_does_not_leave_its_running_group_short(rig):
    await rig.start()
    for pod in examples("PodGroup"):
        pod["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
        await rig.cluster.create(r.PODS, pod)
    held, kind = (await rig.news(Topic.JOBS))[-1], KINDS["PodGroup"]
    await kind.start(rig.cluster, await kind.read(rig.cluster, held.ref), 1, grant_for(held))
    succeed = {"status": {"phase": "Succeeded"}}
    await rig.cluster.patch(r.PODS, "default", "ring-leader", succeed, status=True)
    assert sum((await rig.news(Topic.JOBS))[-1].status.needed.values()) == 2
    await rig.cluster.delete(r.PODS, "default", "ring-leader")
    assert await rig.news(Topic.JOBS) == []
    for name in ("ring-worker-0", "ring-worker-1"):
        await rig.cluster.patch(r.PODS, "default", name, succeed, status=True)
    assert (await rig.news(Topic.JOBS))[-1].status.outcome == "Succeeded"


async def restarted_without_the_leader(rig, phase, deleted=True):
    await rig.start()
    pods = examples("PodGroup")
    for pod in pods:
        pod["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
        await rig.cluster.create(r.PODS, pod)
    held, kind = (await rig.news(Topic.JOBS))[-1], KINDS["PodGroup"]
    await kind.start(rig.cluster, await kind.read(rig.cluster, held.ref), 1, grant_for(held))
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for name in ("ring-worker-0", "ring-worker-1"):
        await rig.cluster.patch(r.PODS, "default", name, ready, status=True)
    await rig.cluster.patch(
        r.PODS, "default", "ring-leader", {"status": {"phase": phase}}, status=True
    )
    if deleted:
        await rig.cluster.delete(r.PODS, "default", "ring-leader")
    before = (await rig.news(Topic.JOBS))[-1]
    rig.task.cancel()
    await rig.start()
    after, _ = await rig.news(Topic.JOBS, "PodGang")
    return before, after


@simulated
async def test_a_restart_does_not_miss_a_succeeded_pod_that_was_deleted(rig):
    before, after = await restarted_without_the_leader(rig, "Succeeded")
    assert after.status.ready
    assert (after.uid, after.spec, after.status) == (before.uid, before.spec, before.status)
    await rig.cluster.delete(r.PODS, "default", "ring-worker-0")
    assert not (await rig.news(Topic.JOBS))[-1].status.ready


@pytest.mark.parametrize("deleted", [False, True])
@simulated
async def test_a_restart_does_not_excuse_a_lost_pod(rig, deleted):
    before, after = await restarted_without_the_leader(rig, "Failed", deleted)
    assert after.status == before.status and not after.status.ready


@simulated
async def test_a_pod_that_counted_as_succeeded_can_still_be_replaced(rig):
    await restarted_without_the_leader(rig, "Succeeded")
    [leader] = [pod for pod in examples("PodGroup") if pod["metadata"]["name"] == "ring-leader"]
    leader["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
    await rig.cluster.create(r.PODS, leader)
    status = (await rig.news(Topic.JOBS))[-1].status
    assert (status.awaiting_start, sum(status.needed.values())) == (1, 3)


@simulated
async def test_kueue_is_a_rival_until_its_lease_runs_out(rig):
    metadata = {"name": "c1f6bfd2.kueue.x-k8s.io", "namespace": "kueue-system"}
    spec = {"holderIdentity": "kueue-0", "renewTime": timestamp(rig.clock.now_ms())}
    await rig.cluster.create(r.LEASES, {"metadata": metadata, "spec": spec})
    await rig.start()
    kueue, _ = await rig.news(Topic.POLICY, "Rival")
    assert kueue.policy.kind == "Rival"
    [marker] = await rig.news(Topic.POLICY, "Rival", wait_s=30)
    assert isinstance(marker, Listed) and marker.version > kueue.version


CARD = {"id": "GPU-a", "count": 10, "devmem": 24576, "devcore": 100, "type": "A10", "health": True}


def node_with(cards):
    return project_node(node_manifest("n1", annotations={keys.HAMI_CARDS: cards}))


def test_hamis_cards_read_alike_in_both_formats():
    [card] = node_with(json.dumps([CARD])).cards
    assert (card.slots, card.memory_mib, card.healthy) == (10, 24576, True)
    assert node_with("GPU-a,10,24576,100,A10,0,true:").cards == (card,)
    assert not node_with('[{"id": "GPU-a"}]').cards[0].healthy


@pytest.mark.parametrize("text", ["[{", "[1]", "GPU-a,10:", '[{"id": "a", "count": "many"}]'])
def test_unreadable_cards_are_set_aside_and_the_node_is_kept(text):
    node = node_with(text)
    assert node.cards == () and keys.HAMI_CARDS in node.problem
    assert node.allocatable["nvidia.com/gpu"] == 8


@simulated
async def test_a_kind_that_is_turned_off_keeps_the_gangs_that_it_held(rig):
    await rig.start()
    live = await rig.job("runs")
    await KINDS["Job"].start(rig.cluster, live, 1, grant_for(KINDS["Job"].project(live)))
    await rig.news(Topic.JOBS)
    await rig.configure("integrations: {frameworks: [pod]}\n")
    await asyncio.sleep(1)
    await rig.job("later")
    news = await rig.news(Topic.JOBS, source="Job", wait_s=5)
    seen = [(each.type, each.ref.name) for each in news if hasattr(each, "ref")]
    assert seen == [("GangSeen", "runs"), ("UnqueuedSeen", "later")]


def test_a_slice_with_no_devices_still_counts_towards_its_pool():
    empty = slice_manifest("idle", [], nodeName="n")
    empty["spec"]["devices"] = None
    empty["metadata"]["resourceVersion"] = "1"
    assert project_slice(empty).devices == ()


@simulated
async def test_a_session_names_the_release_and_an_upgrade_begins_another_once_it_lasts(rig):
    answers = iter([34, 35, 34, 35, 35, 34])

    async def minor_version():
        return next(answers, 35)

    async def releases(wait_s):
        news = await rig.news(Topic.POLICY, wait_s=wait_s)
        return [each.kubernetes_minor for each in news if each.type == "Watching"]

    await rig.start(minor_version=minor_version)
    assert await releases(110) == [34]
    assert await releases(300) == [35]
