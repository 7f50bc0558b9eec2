"""Pods that do what real kubelets, webhooks and autoscalers make them do."""

import asyncio
from functools import wraps

from gangline_kube.resources import EVENTS, NODES, PODS
from gangline_ledger.wording import describe
from gangline_log.reading import read_range
from gangline_log.replay import verify
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from gangline_sim.objects import merged
from gangline_sim.world import World
from gangline_stack.pod_status import finished_status, running_status
from gangline_workloads.kinds import KINDS
from tests.support.kinds import conditions, examples
from tests.support.scenario import Story

GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}


class Pods(Story):
    """A story in which the test plays the kubelet of the pods that it writes to."""

    async def later(self, seconds):
        await self.world.advance(int(seconds * 1000))

    def report(self, pod, status):
        observers = self.world.store.table(PODS).observers
        if self.world.kubelet._pod_changed in observers:
            observers.remove(self.world.kubelet._pod_changed)
        live = self.world.store.get(PODS, "default", pod["metadata"]["name"])
        self.world.store.patch(live, {"status": status}, status=True)

    def running(self, pod, *, ready, **container):
        now_ms = self.world.clock.now_ms()
        live = self.world.store.get(PODS, "default", pod["metadata"]["name"])
        status = running_status(live, now_ms, now_ms, ready=ready)
        status["containerStatuses"][0] |= container
        self.report(pod, status)

    def told(self, *types):
        return [(at // 1000, describe(f)) for at, f in self.world.facts if f.type in types]

    def nodes_of(self, name):
        return sorted(pod["spec"].get("nodeName", "") for pod in self._live_pods(name))


def story(test):
    @wraps(test, assigned=("__name__",))
    def runner():
        async def main():
            async with World(views=False) as world:
                await test(Pods(world))
            await verify(world.log)

        run(main())

    del runner.__wrapped__
    return runner


async def start(s, pods=2, **fields):
    await s.node("n", cpu=8)
    await s.queue("a", cpu=8)
    await s.submit("a", cpu=1, pods=pods, **fields)
    await s.later(1)
    return s._live_pods("a")


@story
async def test_a_timeout_names_the_cause_of_each_pod(s):
    pods = await start(s, 8, **{"ready-after": "never"})
    for pod in pods:
        s.running(pod, ready=True)
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    for pod in pods[:2]:
        s.running(pod, ready=False, state=waiting)
    await s.later(400)
    [(_, text)] = s.told("GangStopped")
    assert "8 of 8 had a node; 2 of 8 pods: ImagePullBackOff (no such image)" in text


@story
async def test_a_failed_gang_says_what_its_pod_died_of(s):
    first, _ = await start(s, job={"backoffLimit": 0})
    status = finished_status(first, 0, s.world.clock.now_ms(), exit_code=137)
    status["containerStatuses"][0]["state"]["terminated"]["reason"] = "OOMKilled"
    s.world.store.patch(first, {"status": status}, status=True)
    await s.later(60)
    assert [text for _, text in s.told("GangEnded")] == [
        "failed: 1 of 2 pods: OOMKilled (exit code 137)"
    ]


@story
async def test_a_node_that_is_not_ready_is_the_cause_of_its_pods(s):
    first, _ = await start(s)
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    s.world.store.patch(s.world.store.get(NODES, "", "n"), {"status": status}, status=True)
    await s.later(1)
    s.running(first, ready=False)
    await s.later(1)
    assert s.told("GangUnready")[0][1].endswith("1 of 2 pods: NodeNotReady (n)")


@story
async def test_a_pod_that_the_collector_fails_is_told_its_deleted_node(s):
    first, _ = await start(s)
    # With no kubelet left, its containers are never reported to have ended.
    collected = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
    s.report(first, {"phase": "Failed", "conditions": [*first["status"]["conditions"], collected]})
    await s.later(10)
    assert s.told("GangUnready")[0][1].endswith("1 of 2 pods: NodeDeleted (n)")


@story
async def test_a_drain_is_named_while_its_pod_still_runs(s):
    first, _ = await start(s, **{"terminate-after": "20s"})
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    status = {"conditions": [*first["status"]["conditions"], evicted]}
    s.world.store.delete(s.world.store.patch(first, {"status": status}, status=True))
    await s.later(10)
    assert s.told("GangUnready")[0][1].endswith("1 of 2 pods: EvictionByEvictionAPI")


@story
async def test_a_gang_that_finishes_well_is_never_unready(s):
    for pod in await start(s):
        s.running(pod, ready=False, state={"running": None, "terminated": {"exitCode": 0}})
        await s.later(1)
        s.report(pod, finished_status(pod, 0, s.world.clock.now_ms(), exit_code=0))
        await s.later(1)
    assert [text for _, text in s.told("GangUnready", "GangEnded")] == ["succeeded"]


async def crash(s, pod, times, up_s):
    backing_off = {"waiting": {"reason": "CrashLoopBackOff"}}
    for restarts in range(times):
        if s.told("GangStopped"):
            return
        s.running(pod, ready=False, restartCount=restarts, state=backing_off)
        await s.later(100)
        s.running(pod, ready=True, restartCount=restarts + 1)
        await s.later(up_s)


@story
async def test_a_crash_loop_does_not_restart_the_recovery_clock(s):
    await crash(s, (await start(s))[0], 5, up_s=1)
    [(at_s, text)] = s.told("GangStopped")
    assert at_s in range(181, 186) and "CrashLoopBackOff (1 restart)" in text


@story
async def test_crashes_far_apart_each_get_the_whole_recovery_timeout(s):
    await crash(s, (await start(s))[0], 5, up_s=90)
    assert len(s.told("GangUnready")) == 5 and not s.told("GangStopped")


@story
async def test_a_pod_costs_the_log_under_1500_bytes(s):
    await start(s, 8, **{"ready-after": "2s", "run-for": "5s"})
    await s.later(10)
    log = s.world.log
    batches = read_range(log, Topic.PODS, *await log.bounds(Topic.PODS))
    assert s.told("GangEnded")
    assert sum([len(record.value) async for batch in batches for record in batch]) < 8 * 1500


async def await_nodes(s):
    await s.config(waitForPodsReady={"timeout": "5m"}, gangline={"maxTimeout": "12m"})
    await s.node("small", cpu="100m")
    await s.queue("a", cpu=8)
    await s.submit("a", cpu=1, pods=2)
    await s.later(10)
    for pod in s._live_pods("a"):
        about = {"kind": "Pod", "uid": pod["metadata"]["uid"]}
        metadata = {"name": pod["metadata"]["name"], "namespace": "default"}
        event = {"metadata": metadata, "involvedObject": about, "reason": "TriggeredScaleUp"}
        s.world.store.create(EVENTS, event)


@story
async def test_a_gang_is_given_time_while_its_nodes_are_on_their_way(s):
    await await_nodes(s)
    await s.later(500)
    await s.node("n", cpu=8)
    await s.later(500)
    assert [at for at, _ in s.told("TimeoutExtended", "GangReady", "GangStopped")] == [300, 510]


@story
async def test_but_no_more_than_the_maximum_timeout(s):
    await await_nodes(s)
    await s.later(750)
    [(at_s, text)] = s.told("GangStopped")
    assert at_s == 720 and "within 12m" in text


async def fixed(s, **node):
    await s.flavor("default", fixed=True)
    for name in ("n1", "n2"):
        await s.node(name, cpu=8, gpus=8, **node)
    await s.queue("a", cpu=16, gpus=16)


@story
async def test_a_gpu_job_runs_on_nodes_that_are_tainted_with_its_gpu(s):
    await fixed(s, taints=[GPU_TAINT])
    await s.submit("a-gpu", gpus=1)
    await s.submit("a-cpu", cpu=1)
    await s.later(5)
    assert (s.nodes_of("a-gpu"), s.nodes_of("a-cpu")) == (["n1"], [])


@story
async def test_pods_are_pinned_and_charged_with_the_sidecar_that_a_webhook_gave_them(s):
    sidecar = {"name": "proxy", "resources": {"requests": {"cpu": "100m"}}}

    def inject(old, pod):
        if old is None:
            containers = [*pod["spec"]["containers"], sidecar]
            s.world.store.put(pod, merged(pod, {"spec": {"containers": containers}}))

    await fixed(s)
    await s.kill("watcher")
    s.world.store.observe(PODS, inject)
    await s.start("watcher")
    await s.submit("a", cpu=4, pods=2)
    await s.later(5)
    await s.expect("a", nodes=["n1", "n2"], charged={"cpu": "8200m"})


@story
async def test_a_pod_that_a_kubelet_rejected_is_replaced_on_another_node(s):
    await fixed(s)
    await s.submit("a", gpus=1, **{"ready-after": "never"})
    await s.later(1)
    [pod] = s._live_pods("a")
    refusal = {"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no device"}
    s.world.store.patch(pod, {"status": {"phase": "Failed", **refusal}}, status=True)
    await s.later(30)
    assert (pod["spec"]["nodeName"], s.nodes_of("a")) == ("n1", ["n2"])


@story
async def test_the_workers_that_outlive_an_mpi_job_are_deleted(s):
    store, resource = s.world.store, KINDS["MPIJob"].resource
    await s.node("n", cpu=64, memory="1Ti", gpus=64)
    await s.queue("a", cpu=64, memory="1Ti", gpus=64)
    [job] = examples("MPIJob")
    job["metadata"]["labels"][keys.QUEUE] = "a"
    job["spec"] = merged(job["spec"], {"runPolicy": {"suspend": True}})
    name = store.create(resource, job)["metadata"]["name"]
    await s.later(1)
    job = store.get(resource, "default", name)
    owner = {"apiVersion": job["apiVersion"], "kind": "MPIJob", "name": name, "controller": True}
    owners = [owner | {"uid": job["metadata"]["uid"]}]
    metadata = {"name": "worker", "namespace": "default", "ownerReferences": owners}
    worker = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]
    store.create(PODS, merged(worker, {"metadata": metadata}))
    store.patch(job, {"status": conditions("Succeeded")}, status=True)
    await s.later(100)
    assert store.all(PODS) and not s.told("GangReleased")
    await s.later(100)
    assert not store.all(PODS) and s.told("GangReleased")


@story
async def test_the_pod_that_cleans_up_after_a_ray_cluster_loses_our_gate(s):
    labels = {"ray.io/node-type": "redis-cleanup"}
    spec = {"containers": [{"name": "a"}], "schedulingGates": [{"name": keys.PLACEMENT_GATE}]}
    metadata = {"name": "cleanup", "namespace": "default", "labels": labels}
    s.world.store.create(PODS, {"metadata": metadata, "spec": spec})
    await asyncio.sleep(1)
    assert "schedulingGates" not in s.world.store.get(PODS, "default", "cleanup")["spec"]
