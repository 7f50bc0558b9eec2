"""What is peculiar to the kinds whose pod templates are not where a start can edit them."""

from copy import deepcopy

import pytest

from gangline_kube.resources import NAMESPACES
from gangline_runtime.clock import SystemClock
from gangline_scheduler.capacity.requests import total_requests, with_defaults
from gangline_schemas import keys
from gangline_schemas.gangs import Placement, Ref
from gangline_sim.cluster import MemoryCluster
from gangline_sim.store import Store
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.kinds import KINDS
from gangline_workloads.kinds.training_runtimes import RUNTIMES
from tests.support.kinds import conditions, everything_in, example, examples, grant_for

GPU, MIB = "nvidia.com/gpu", 2**20
OWN = {"key": "own", "operator": "Exists"}
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def seen(obj):
    return KINDS[obj["kind"]].project(obj)


def charged(obj):
    spec = seen(obj).spec
    assert spec.inadmissible is None
    return {s.name: (s.count, total_requests(with_defaults(s.shape, ()))) for s in spec.pod_sets}


class Stored:
    """A workload in a cluster that has no controllers."""

    def __init__(self, manifest):
        store = Store(SystemClock())
        store.create(NAMESPACES, {"metadata": {"name": "default"}})
        self.cluster, self.kind = MemoryCluster(store), KINDS[manifest["kind"]]
        self.ref = Ref(kind=self.kind.name, namespace="default", name=manifest["metadata"]["name"])
        store.create(RUNTIMES[1], everything_in("TrainJob")[0])
        store.create(self.kind.resource, manifest)

    async def live(self):
        return await self.kind.read(self.cluster, self.ref)

    async def started(self, **grant):
        live = await self.live()
        await self.kind.start(self.cluster, live, 1, grant_for(seen(live), **grant))
        return await self.live()

    async def stopped(self):
        await self.kind.stop(self.cluster, await self.live(), 1)
        return await self.live()


def suspended(kind, **spec):
    [manifest] = examples(kind)
    return manifest | {"spec": manifest["spec"] | {"suspend": True} | spec}


def patch_of(job, **pod):
    jobs = [{"name": job, "template": {"spec": {"template": {"spec": pod}}}}]
    runtime = {"template": {"spec": {"replicatedJobs": jobs}}}
    return {"manager": "example.com/me", "trainingRuntimeSpec": runtime}


@pytest.mark.parametrize(
    ("policy", "nodes", "counts"),
    [
        ({"numNodes": 4, "torch": {}}, None, (1, 4)),
        ({"numNodes": 4, "torch": {}}, 8, (1, 8)),
        (None, None, (1, 1)),
    ],
)
def test_a_train_jobs_nodes_come_from_itself_or_else_its_runtime(policy, nodes, counts):
    job = example("TrainJob")
    job["runtime"]["mlPolicy"], job["spec"]["trainer"]["numNodes"] = policy, nodes
    assert charged(job) == {"prepare": (counts[0], {"cpu": 1000}), "node": (counts[1], {GPU: 1})}


@pytest.mark.parametrize(("as_node", "workers"), [(False, (8, {})), (True, (7, {GPU: 1}))])
def test_an_mpi_launcher_may_be_one_of_the_nodes(as_node, workers):
    job = example("TrainJob")
    launcher, node = job["runtime"]["template"]["spec"]["replicatedJobs"]
    launcher["template"] = deepcopy(node["template"])
    del node["template"]["metadata"]["labels"][STEP]
    job["runtime"]["mlPolicy"] = {"numNodes": 1, "mpi": {"runLauncherAsNode": as_node}}
    job["spec"]["trainer"]["numNodes"] = 8
    assert charged(job) == {"prepare": (1, {GPU: 1}), "node": workers}


def test_a_train_job_with_no_runtime_waits_for_it_and_can_still_end():
    job = example("TrainJob", status=conditions("Failed")) | {"runtime": None}
    assert "TrainingRuntime 'prepare-and-train'" in seen(job).spec.inadmissible.message
    assert seen(job).status.outcome == "Failed"


async def test_a_train_jobs_start_is_a_patch_after_its_users_that_keeps_their_tolerations():
    users = patch_of("node", tolerations=[OWN], nodeSelector={"zone": "z"})
    job = Stored(suspended("TrainJob", runtimePatches=[users]))
    assert seen(await job.live()).spec.pod_sets[1].constraints.node_selector == {"zone": "z"}
    first, ours = (await job.started(placement=Placement(nodes={})))["spec"]["runtimePatches"]
    node = ours["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][1]
    pod = node["template"]["spec"]["template"]["spec"]
    assert first == users and [each["key"] for each in pod["tolerations"]] == ["own", "spot"]
    assert pod["nodeSelector"] == {"pool": "a"}
    assert pod["schedulingGates"] == [{"name": keys.PLACEMENT_GATE}]
    assert (await job.stopped())["spec"]["runtimePatches"] == [users]


async def test_a_train_jobs_start_leaves_trainers_webhook_nothing_to_default():
    job = await Stored(suspended("TrainJob")).started()
    [ours] = job["spec"]["runtimePatches"]
    assert ours["time"] == job["metadata"]["creationTimestamp"]


async def test_a_running_train_job_outlives_its_runtime():
    job = Stored(suspended("TrainJob"))
    before = seen(await job.started())
    await job.cluster.delete(RUNTIMES[1], "default", "prepare-and-train")
    assert seen(await job.live()) == before
    stopped = seen(await job.stopped())
    assert stopped.status.settled and stopped.spec.inadmissible


def test_a_ray_service_is_twice_its_size_while_it_upgrades():
    clusters = {f"{each}ServiceStatus": {"rayClusterName": each} for each in ("active", "pending")}
    service = example("RayService", status=clusters)
    assert seen(service).status.needed == {"head": 2, "workers": 4}
    assert seen(service).spec.options.workload_type == "service"
    service["spec"]["rayClusterConfig"]["suspend"] = True
    assert seen(service).status.needed == {"head": 1, "workers": 2}


async def test_a_ray_service_starts_as_one_unready_cluster_whatever_its_stop_set_off():
    service = Stored(*examples("RayService"))
    await service.stopped()
    clusters = {f"{each}ServiceStatus": {"rayClusterName": each} for each in ("active", "pending")}
    late = {"status": clusters | conditions("Ready", "UpgradeInProgress")}
    await service.cluster.patch(service.kind.resource, "default", "serve", late, status=True)
    live = await service.live()
    await service.kind.start(service.cluster, live, 2, grant_for(seen(live)))
    status = seen(await service.live()).status
    assert (status.suspended, status.ready) == (False, False)
    assert status.needed == {"head": 1, "workers": 2}


async def test_an_app_wrappers_start_leaves_what_it_wraps_alone():
    manifest = suspended("AppWrapper")
    components = (await Stored(manifest).started())["spec"]["components"]
    assert [c["template"] for c in components] == [
        c["template"] for c in manifest["spec"]["components"]
    ]
    [[store], [job]] = (each["podSetInfos"] for each in components)
    assert [each["labels"][keys.POD_SET] for each in (store, job)] == ["bundle-0", "bundle-1"]
    assert job["nodeSelector"] == {"pool": "a"} and job["tolerations"][0]["key"] == "spot"


def test_an_app_wrapper_must_say_where_another_kinds_pods_are():
    wrapper = example("AppWrapper")
    other = wrapper["spec"]["components"][0]
    other["template"]["apiVersion"] = "example.com/v1"
    assert "components[0] has pods" in seen(wrapper).spec.inadmissible.message
    other["podSets"] = [{"path": "template.spec.pods", "replicas": 3}]
    assert "components[0].template.spec.pods finds no" in seen(wrapper).spec.inadmissible.message
    other["podSets"][0]["path"] = "template.spec.template"
    assert charged(wrapper) == {"bundle-0": (3, {"cpu": 1000}), "bundle-1": (2, {GPU: 1})}


def test_a_failed_app_wrapper_is_charged_while_it_keeps_its_pods():
    kept = example("AppWrapper", status=conditions("ResourcesDeployed") | {"phase": "Failed"})
    assert seen(kept).status.outcome is None
    assert seen(example("AppWrapper", status={"phase": "Failed"})).status.outcome == "Failed"


@pytest.mark.parametrize(
    "label", ["workload.codeflare.dev/appwrapper", "sparkoperator.k8s.io/app-name"]
)
def test_a_pod_that_a_started_workload_owns_through_another_object_is_not_held_again(label):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
    pod = {"kind": "Pod", "metadata": {"labels": {label: "a"}, "ownerReferences": [owner]}}
    assert not has_exempt_owner(pod, creating=True)
    pod["metadata"]["labels"][keys.GANG] = "u1"
    assert has_exempt_owner(pod, creating=True)


@pytest.mark.parametrize(
    ("spec", "executor", "millicores", "mib"),
    [
        ({}, {}, 1000, 1024 + 384),
        ({}, {"memory": "10g", "coreRequest": "500m", "cores": 4}, 500, 10240 + 1024),
        ({"type": "Python"}, {"memory": "10g"}, 1000, 10240 + 4096),
        ({"memoryOverheadFactor": "0"}, {"memory": "10g"}, 1000, 10240 + 384),
        ({}, {"memoryOverhead": "100"}, 1000, 1024 + 100),
        (
            {"sparkConf": {"spark.executor.memory": "2G", "spark.executor.cores": "3"}},
            {},
            3000,
            2432,
        ),
    ],
)
def test_spark_is_charged_what_its_pods_will_request(spec, executor, millicores, mib):
    app = example("SparkApplication", executor=executor, **spec)
    assert charged(app)["executor"] == (1, {"cpu": millicores, "memory": mib * MIB})


@pytest.mark.parametrize(
    ("spec", "word"),
    [
        ({"mode": "client"}, "spec.mode"),
        ({"dynamicAllocation": {"enabled": True}}, "dynamicAllocation"),
        ({"sparkConf": {"spark.dynamicAllocation.enabled": "true"}}, "dynamicAllocation"),
        ({"driver": {"memory": "1Gi"}}, "'1Gi'"),
    ],
)
def test_a_spark_application_that_cannot_be_charged_waits_with_the_reason(spec, word):
    assert word in seen(example("SparkApplication", **spec)).spec.inadmissible.message


async def test_sparks_own_template_gets_the_start_and_is_put_back():
    template = {"spec": {"containers": [{"name": "mine"}], "tolerations": [OWN]}}
    manifest = suspended(
        "SparkApplication", nodeSelector={"zone": "z"}, driver={"template": template}
    )
    app = Stored(manifest)
    pod = (await app.started())["spec"]["driver"]["template"]["spec"]
    assert pod["nodeSelector"] == {"pool": "a"} and len(pod["tolerations"]) == 2
    assert (await app.stopped())["spec"] == manifest["spec"]
