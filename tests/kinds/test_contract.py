"""Every adapter on the real API server, with the real hold.

Jobs and pods have their real controllers. For the other kinds the test writes the status.
"""

import asyncio

import pytest

from gangline_kube.cluster import Conflict, Refused, Resource
from gangline_kube.resources import JOBS, PODS
from gangline_log.memory import MemoryLog
from gangline_scheduler.capacity.requests import pod_total, total_requests, with_defaults
from gangline_schemas import keys
from gangline_schemas.gangs import Pin, Placement, Ref, Stamp
from gangline_schemas.inputs import INPUT, GangSeen, Gone
from gangline_schemas.topics import Topic
from gangline_watcher.service import Watcher
from gangline_workloads.kinds import KINDS
from gangline_workloads.kinds.replicas import PARENTS
from gangline_workloads.kinds.training_runtimes import RUNTIMES
from gangline_workloads.pod_specs import shape_of
from gangline_workloads.pods import project_pod
from gangline_workloads.steering import pin
from tests.support.kinds import (
    EVERY_KIND,
    REPORTS,
    everything_in,
    examples,
    grant_for,
    stateful_sets_of,
)
from tests.support.waiting import eventually_async

pytestmark = pytest.mark.real

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
RUN_FOR = "sim.gangline.io/run-for"
PINNED = Placement(nodes={"n2": 3})
# Pods, and how many of them ask for a GPU.
SIZES = {"Job": (2, 2), "Pod": (1, 1), "RayJob": (4, 2), "JAXJob": (2, 2), "StatefulSet": (2, 2)}


class Gang:
    def __init__(self, cluster, namespace, kind):
        self.cluster, self.namespace, self.kind = cluster, namespace, EVERY_KIND[kind]
        self.manifests = examples(kind, namespace)
        name = "ring" if kind == "PodGroup" else self.manifests[0]["metadata"]["name"]
        name += "-0" * (kind == "LeaderWorkerSet")
        self.ref = Ref(kind=kind, namespace=namespace, name=name)
        self.resource = getattr(self.kind, "parents", self.kind.resource)
        self.started_with = None

    async def submit(self, manifests=None):
        if self.kind.name == "TrainJob":
            await self.cluster.create(RUNTIMES[1], everything_in("TrainJob", self.namespace)[0])
        for manifest in manifests or self.manifests:
            created = await self.cluster.create(self.resource, manifest)
        if self.kind.name == "LeaderWorkerSet":
            for each in stateful_sets_of(created):
                await self.cluster.create(STATEFUL_SETS, each)
        return await (self.made_again() if self.kind.name in PARENTS else self.seen())

    async def made_again(self, old_uid=None):
        """Once its controller has made all the pods that it makes before a start."""

        async def check():
            pods = await self.pods(3 if self.kind.name == "LeaderWorkerSet" else 1)
            assert all(pod["spec"].get("schedulingGates") for pod in pods)
            seen = await self.seen()
            return seen.uid != old_uid and seen

        return await eventually_async(check)

    async def live(self):
        return await self.kind.read(self.cluster, self.ref)

    async def seen(self):
        return self.kind.project(await self.live())

    async def until(self, holds):
        async def check():
            seen = await self.seen()
            if self.kind.name in PARENTS and seen.status.awaiting_start:
                await self.write("start", *self.started_with)
            assert holds(seen.status), seen.status
            return seen

        return await eventually_async(check)

    async def write(self, verb, *arguments):
        self.started_with = arguments
        while True:
            try:
                return await getattr(self.kind, verb)(self.cluster, await self.live(), *arguments)
            except Conflict:
                continue

    async def edit(self, patch, status=False):
        where = (self.kind.resource, self.namespace, self.ref.name)
        await self.cluster.patch(*where, patch, status=status)

    async def report(self, stage):
        if self.kind.name in REPORTS:
            await self.edit({"status": REPORTS[self.kind.name][stage]}, status=True)

    async def pods(self, count=None):
        async def listed():
            pods = [p async for page in self.cluster.list(PODS, self.namespace) for p in page.items]
            assert count in (None, len(pods))
            return [pods]

        return (await eventually_async(listed))[0]

    async def finish(self, pods=None):
        for pod in pods or await self.pods():
            patch = {"metadata": {"annotations": {RUN_FOR: "1ms"}}}
            await self.cluster.patch(PODS, self.namespace, pod["metadata"]["name"], patch)


@pytest.fixture
def gang_of(cluster, namespace):
    return lambda kind: Gang(cluster, namespace, kind)


@pytest.mark.parametrize("kind", [kind for kind in EVERY_KIND if kind != "Workload"])
async def test_a_gang_is_held_started_stopped_restarted_finished_and_deleted(gang_of, kind):
    gang = gang_of(kind)
    held = await gang.submit()
    assert held.status.suspended and held.spec.inadmissible is None and held.spec.user
    sets = held.spec.pod_sets
    gpus = sum(s.count * s.shape.containers[0].limits.get("nvidia.com/gpu", 0) for s in sets)
    assert (sum(s.count for s in sets), gpus) == SIZES.get(kind, (3, 2))
    assert held.status.needed == {s.name: s.count for s in sets}
    submitted = await gang.live()
    assert sorted(gang.kind.templates(submitted)) == sorted(s.name for s in sets)
    assert all(owner["uid"] for owner in gang.kind.owners(submitted))

    grant = grant_for(held)
    await gang.write("start", 1, grant)
    if kind in REPORTS:
        await gang.report("partial")
        assert not (await gang.seen()).status.ready
    await gang.report("ready")
    running = await gang.until(lambda status: status.ready)
    assert (running.uid, running.spec, running.status.grant) == (held.uid, held.spec, grant)
    assert running.status.stamp == Stamp(attempt=1, phase="start")
    for pod in await gang.pods():
        member = project_pod(pod).member
        assert member.queue == "team"
        assert (member.gang, member.attempt, member.node_selector) == (held.uid, 1, {"pool": "a"})
        assert {"key": "spot", "operator": "Exists", "effect": "NoSchedule"} in pod["spec"][
            "tolerations"
        ]

    await gang.write("stop", 1)
    if kind in PARENTS:
        again = await gang.made_again(held.uid)
    elif gang.kind.resource == PODS:
        await gang.pods(0)
        assert await gang.live() is None
        again = await gang.submit()
    else:
        await gang.pods(0)
        if kind in REPORTS and REPORTS[kind]["halted"]:
            assert not (await gang.seen()).status.settled
        await gang.report("halted")
        again = await gang.until(lambda s: s.settled and not s.active and not s.terminating)
        assert again.status.stamp == Stamp(attempt=1, phase="stop")
        stopped = await gang.live()
        assert stopped["spec"] == submitted["spec"]
        await gang.kind.stop(gang.cluster, stopped, 1)
        assert (await gang.live())["metadata"]["annotations"] == stopped["metadata"]["annotations"]
        assert (await gang.seen()).status.settled
    assert again.spec == held.spec

    await gang.write("start", 2, grant)
    await gang.report("ready")
    await gang.until(lambda status: status.ready and status.stamp.attempt == 2)
    if kind not in ("RayCluster", "RayService", *PARENTS):
        await gang.report("finished")
        await gang.finish()
        finished = await gang.until(lambda status: status.outcome == "Succeeded")
        assert finished.status.finished_ms
        await gang.write("stop", 2)
        assert (await gang.seen()).status.stamp == Stamp(attempt=2, phase="start")

    for manifest in gang.manifests:
        await gang.cluster.delete(gang.resource, gang.namespace, manifest["metadata"]["name"])
    await gang.pods(0)
    assert await gang.live() is None


@pytest.mark.parametrize("kind", [kind for kind in EVERY_KIND if kind != "Workload"])
async def test_a_write_from_a_stale_read_is_refused(gang_of, kind):
    gang = gang_of(kind)
    held = await gang.submit()
    stale = await gang.live()
    await gang.write("stop", 1)
    with pytest.raises(Conflict):
        await gang.kind.start(gang.cluster, stale, 1, grant_for(held))
    assert (await gang.seen()).status.stamp == Stamp(attempt=1, phase="stop")


@pytest.mark.parametrize("kind", ["Job", "PodGroup"])
async def test_placed_pods_wait_for_their_pins_and_bind_where_they_are_pinned(gang_of, kind):
    gang = gang_of(kind)
    terms = [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}, {}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    first = gang.manifests[0]["spec"]
    first.get("template", gang.manifests[0])["spec"]["affinity"] = {"nodeAffinity": required}
    held = await gang.submit()
    grant = grant_for(held, placement=PINNED, span="spot")
    await gang.write("start", 1, grant)
    for pod in await gang.pods(sum(held.status.needed.values())):
        seen = project_pod(pod)
        assert seen.gated and seen.node is None and not seen.member.node_selector
        where = Pin(
            uid=seen.uid, name=seen.name, pod_set=seen.member.pod_set, node="n2", span="spot"
        )
        await pin(gang.cluster, pod, where, grant.slices[0])
    running = await gang.until(lambda status: status.ready)
    assert running.spec == held.spec
    assert running.status.grant.slices[0].placement.nodes == {}
    for pod in await gang.pods():
        seen = project_pod(pod)
        assert (seen.node, seen.pinned_to, seen.gated) == ("n2", "n2", False)
        assert (seen.member.span, seen.member.node_selector) == ("spot", {"pool": "a"})
        await pin(gang.cluster, pod, where.model_copy(update={"node": "n1"}), grant.slices[0])


async def test_a_templates_requests_are_those_that_its_pod_is_given(cluster, namespace):
    container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "1"}}}
    spec = {"containers": [container], "resources": {"limits": {"cpu": "4", "memory": "1Ki"}}}
    body = {"metadata": {"name": "one", "namespace": namespace}, "spec": spec}
    pod = await cluster.create(PODS, body, dry_run=True)
    given = pod_total(shape_of(pod["spec"]))
    assert (
        total_requests(with_defaults(shape_of(spec), ())) == given == {"cpu": 1000, "memory": 1024}
    )


async def test_a_partial_admission_is_written_hidden_and_undone(gang_of):
    job = gang_of("Job")
    marks = {keys.MIN_PARALLELISM: "2", keys.COMPLETIONS_FOLLOW: "true"}
    job.manifests[0]["metadata"]["annotations"] = marks
    job.manifests[0]["spec"] |= {"parallelism": 5, "completions": 5, "completionMode": "Indexed"}
    held = await job.submit()
    await job.write("start", 1, grant_for(held, reduced={"main": 3}))
    running = await job.seen()
    assert running.spec == held.spec and running.status.needed == {"main": 3}
    await job.write("stop", 1)
    spec = (await job.live())["spec"]
    assert (spec["parallelism"], spec["completions"]) == (5, 5)


async def test_a_selector_that_contradicts_the_flavor_refuses_the_start(gang_of):
    job = gang_of("Job")
    job.manifests[0]["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "b"}
    held = await job.submit()
    with pytest.raises(Refused, match="pool=b, but the flavor needs pool=a"):
        await job.write("start", 1, grant_for(held))
    assert (await job.seen()).status.suspended


async def test_a_job_that_someone_suspended_and_a_copy_of_it_both_start_cleanly(gang_of):
    job = gang_of("Job")
    held = await job.submit()
    await job.write("start", 1, grant_for(held, placement=PINNED))
    await job.until(lambda status: status.started_ms)
    await job.edit({"spec": {"suspend": True}})
    original = await job.live()

    copy = gang_of("Job")
    copy.ref = copy.ref.model_copy(update={"name": "copy"})
    metadata = {k: original["metadata"][k] for k in ("namespace", "labels", "annotations")}
    spec = {k: original["spec"][k] for k in ("template", "parallelism", "completions")}
    labels = spec["template"]["metadata"]["labels"]
    spec["template"]["metadata"]["labels"] = {k: v for k, v in labels.items() if "gangline" in k}
    copied = await copy.submit([{"metadata": metadata | {"name": "copy"}, "spec": spec}])
    assert copied.status.copied and copied.status.stamp is None and copied.spec == held.spec

    for gang in (job, copy):
        await gang.write("start", 2, grant_for(held, node_labels={"zone": "z"}, tolerations=()))
        live = await gang.live()
        template = live["spec"]["template"]
        assert template["metadata"]["labels"][keys.GANG] == live["metadata"]["uid"]
        assert template["spec"]["nodeSelector"] == {"zone": "z"}
        assert not {"tolerations", "schedulingGates"} & template["spec"].keys()


async def test_a_jobsets_children_lose_the_last_attempts_flavor_and_gate(gang_of):
    jobset = gang_of("JobSet")
    held = await jobset.submit()
    await jobset.write("start", 1, grant_for(held, placement=PINNED))
    live = await jobset.live()
    metadata = {
        "name": "train-leader-0",
        "namespace": jobset.namespace,
        "labels": {"jobset.sigs.k8s.io/jobset-name": "train"},
        "ownerReferences": jobset.kind.owners(live),
    }
    spec = live["spec"]["replicatedJobs"][0]["template"]["spec"] | {"suspend": True}
    await jobset.cluster.create(JOBS, {"metadata": metadata, "spec": spec})
    await jobset.write("stop", 1)
    await jobset.write("start", 2, grant_for(held))
    child = await jobset.cluster.get(JOBS, jobset.namespace, "train-leader-0")
    assert not {"nodeSelector", "schedulingGates"} & child["spec"]["template"]["spec"].keys()


async def test_a_group_counts_what_is_missing_and_releases_only_a_replacement(gang_of):
    group = gang_of("PodGroup")
    leader, worker, other = group.manifests
    partial = await group.submit([leader])
    assert (
        partial.spec.inadmissible.type == "Incomplete"
        and "2 missing" in partial.spec.inadmissible.message
    )
    held = await group.submit([worker, other])
    assert held.uid == partial.uid
    grant = grant_for(held)
    await group.write("start", 1, grant)
    await group.until(lambda status: status.ready)

    spares = [
        worker | {"metadata": worker["metadata"] | {"name": n}} for n in ("spare-0", "spare-1")
    ]
    assert (await group.submit(spares)).status.awaiting_start == 0
    for name in ("ring-leader", "ring-worker-0"):
        await group.cluster.delete(PODS, group.namespace, name)
    await group.pods(3)
    short = await group.seen()
    assert (short.uid, short.spec) == (held.uid, held.spec)
    assert short.status.awaiting_start == 1 and not short.status.ready
    await group.submit([leader])
    await group.write("start", 1, grant)
    await group.until(lambda status: status.ready and not status.awaiting_start)

    await group.write("stop", 1)
    [waiting] = await group.pods(1)
    assert waiting["metadata"]["name"] == "spare-1" and project_pod(waiting) is None
    stopped = await group.seen()
    assert stopped.uid == held.uid and stopped.status.settled
    assert stopped.status.stamp == Stamp(attempt=1, phase="stop")


@pytest.fixture
async def gangs(cluster, namespace):
    """The namespace's gangs by uid, as a real watcher reports them."""
    log, gangs = MemoryLog(), {}
    watcher = Watcher(log, cluster)

    async def follow():
        async with log.follow({Topic.JOBS: 0}) as reader:
            while True:
                for record in [INPUT.validate_json(r.value) for r in await reader.read()]:
                    if isinstance(record, GangSeen) and record.ref.namespace == namespace:
                        gangs[record.uid] = record
                    elif isinstance(record, Gone):
                        gangs.pop(record.uid, None)

    tasks = [asyncio.create_task(watcher.run()), asyncio.create_task(follow())]
    await eventually_async(lambda: not watcher.waiting_for())
    yield gangs
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def admit(cluster, gangs, quota):
    """Start waiting gangs in the order that they came, and return those left waiting."""
    waiting = [seen for seen in gangs.values() if seen.status.stamp is None]
    room = quota - (len(gangs) - len(waiting))
    assert room >= 0
    for seen in waiting[:room]:
        gang = Gang(cluster, seen.ref.namespace, seen.ref.kind)
        gang.ref = seen.ref
        await gang.write("start", 1, grant_for(seen))
        await eventually_async(lambda uid=seen.uid: gangs[uid].status.stamp)
    return waiting[room:]


def all_ready(gangs, count):
    return len(gangs) == count and all(seen.status.ready for seen in gangs.values())


async def test_services_are_queued_by_their_pods_and_a_jobs_pods_are_not(cluster, namespace, gangs):
    await cluster.create(DEPLOYMENTS, *examples("Deployment", namespace))
    [job] = examples("Job", namespace)
    job["spec"]["template"]["metadata"] = {"labels": job["metadata"]["labels"]}
    await cluster.create(JOBS, job)

    async def all_run():
        await admit(cluster, gangs, quota=10)
        return all_ready(gangs, 3)

    await eventually_async(all_run)
    types = sorted(seen.spec.options.workload_type for seen in gangs.values())
    assert types == ["job", "service", "service"]

    evicted = next(seen for seen in gangs.values() if seen.ref.name.startswith("serve-"))
    await KINDS["Pod"].stop(cluster, await KINDS["Pod"].read(cluster, evicted.ref), 1)
    await eventually_async(lambda: evicted.uid not in gangs)
    await eventually_async(all_run)
