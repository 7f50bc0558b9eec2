"""The simulated cluster by itself, against what a real control plane does."""

import asyncio

import pytest

from gangline_kube.cluster import Conflict, Expired, NotFound, Refused, Resource
from gangline_kube.resources import FLAVORS, JOBS, NAMESPACES, NODES, PODS
from gangline_sim.cluster import MemoryCluster
from gangline_sim.job_controller import JobController
from gangline_sim.kubelet import Kubelet
from gangline_sim.loop import VirtualClock, running_loop
from gangline_sim.objects import condition_holds
from gangline_sim.scheduler import Scheduler
from gangline_sim.store import Store
from gangline_stack.nodes import node_manifest
from tests.support.scenario_async import simulated


def kubernetes(*nodes, history=100):
    store = Store(VirtualClock(), history=history)
    JobController(store), Scheduler(store), Kubelet(store)
    store.create(NAMESPACES, {"metadata": {"name": "default"}})
    for node in nodes:
        store.create(NODES, node)
    return MemoryCluster(store)


def job(pods=2, behaviour=None, pod=None, **spec):
    annotations = {f"sim.gangline.io/{key}": value for key, value in (behaviour or {}).items()}
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    template = {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [container], **(pod or {})},
    }
    spec = {"parallelism": pods, "completions": pods, "template": template, **spec}
    return {"metadata": {"name": "a"}, "spec": spec}


async def job_after(cluster, seconds):
    await asyncio.sleep(seconds)
    await running_loop().idle()
    return await cluster.get(JOBS, "default", "a")


def nodes_of_pods(cluster):
    return sorted(pod["spec"].get("nodeName", "-") for pod in cluster.store.all(PODS))


@simulated
async def test_a_write_on_a_stale_version_or_another_uid_conflicts():
    cluster = kubernetes()
    first = await cluster.create(FLAVORS, {"metadata": {"name": "f"}})
    await cluster.patch(FLAVORS, "", "f", [{"op": "add", "path": "/spec", "value": {}}])
    for stale in ({"resourceVersion": first["metadata"]["resourceVersion"]}, {"uid": "other"}):
        with pytest.raises(Conflict):
            await cluster.patch(FLAVORS, "", "f", {"metadata": stale, "spec": {"a": 1}})
    assert "spec" not in first


@simulated
async def test_both_api_versions_are_one_store_until_the_kind_is_not_served():
    cluster = kubernetes()
    older = Resource("kueue.x-k8s.io/v1beta1", FLAVORS.kind, FLAVORS.plural, namespaced=False)
    await cluster.create(older, {"metadata": {"name": "f"}})
    assert (await cluster.get(FLAVORS, "", "f"))["apiVersion"] == FLAVORS.api_version
    cluster.store.unserved.add(FLAVORS.kind)
    with pytest.raises(NotFound):
        await anext(cluster.list(FLAVORS))


@simulated
async def test_a_watch_sees_an_object_enter_and_leave_its_selector_until_history_runs_out():
    cluster = kubernetes(history=3)
    version = cluster.store.version
    await cluster.create(FLAVORS, {"metadata": {"name": "f"}})
    for tier in ("spot", "reserved"):
        await cluster.patch(FLAVORS, "", "f", {"metadata": {"labels": {"tier": tier}}})
    changes = cluster.watch(FLAVORS, version, labels="tier=spot", fields="metadata.name=f")
    assert [(await anext(changes)).type for _ in range(2)] == ["ADDED", "DELETED"]
    await cluster.delete(FLAVORS, "", "f")
    with pytest.raises(Expired):
        await anext(cluster.watch(FLAVORS, version))


@simulated
async def test_a_job_runs_in_waves_to_completion():
    cluster = kubernetes()
    await cluster.create(JOBS, job(2, {"run-for": "10s"}, completions=3, completionMode="Indexed"))
    status = (await job_after(cluster, 15))["status"]
    assert (status["active"], status["ready"], status["completedIndexes"]) == (1, 1, "0,1")
    assert condition_holds(await job_after(cluster, 5), "Complete")


@simulated
async def test_a_suspended_job_has_terminating_pods_and_a_fixed_template_until_start_time_goes():
    cluster = kubernetes()
    await cluster.create(JOBS, job(2, {"terminate-after": "20s"}))
    await job_after(cluster, 1)
    await cluster.patch(JOBS, "default", "a", {"spec": {"suspend": True}})
    status = (await job_after(cluster, 19))["status"]
    assert (status.get("active"), status["terminating"]) == (None, 2)
    move = {"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}}
    with pytest.raises(Refused, match="immutable"):
        await cluster.patch(JOBS, "default", "a", move)
    cleared = {"status": {"startTime": None, "conditions": []}}
    await cluster.patch(JOBS, "default", "a", cleared, status=True)
    await cluster.patch(JOBS, "default", "a", move)
    stopped = await job_after(cluster, 1)
    assert condition_holds(stopped, "Suspended")
    assert (stopped["status"]["terminating"], stopped["status"].get("failed")) == (0, None)


@pytest.mark.parametrize(
    ("spec", "seconds", "reason"),
    [
        ({"backoffLimit": 2}, 5 + 10 + 5 + 20 + 5, "BackoffLimitExceeded"),
        ({"activeDeadlineSeconds": 17}, 17, "DeadlineExceeded"),
    ],
)
@simulated
async def test_failing_pods_are_replaced_after_a_backoff_until_a_limit(spec, seconds, reason):
    cluster = kubernetes()
    await cluster.create(JOBS, job(1, {"fail-after": "5s"}, **spec))
    assert not condition_holds(await job_after(cluster, seconds - 1), "Failed")
    last = (await job_after(cluster, 1))["status"]["conditions"][-1]
    assert (last["type"], last["reason"]) == ("Failed", reason)


@pytest.mark.parametrize(
    ("behaviour", "spec", "steps"),
    [
        ({"run-for": "5s"}, {}, [(5, "SuccessCriteriaMet"), (5, "Complete")]),
        ({"fail-after": "5s"}, {"backoffLimit": 0}, [(5, "FailureTarget"), (5, "Failed")]),
        (
            {"fail-after": "2s"},
            {"backoffLimit": 4, "pod": {"restartPolicy": "OnFailure"}},
            [(15, "FailureTarget"), (15, "Failed")],
        ),
        (
            {"terminate-after": "18s"},
            {"activeDeadlineSeconds": 5},
            [(5, "FailureTarget"), (23, "Failed")],
        ),
    ],
)
@simulated
async def test_a_job_ends_in_two_writes_the_second_once_its_pods_are_gone(behaviour, spec, steps):
    cluster, written = kubernetes(), {}

    def note(old, new):
        if conditions := new["status"].get("conditions"):
            written.setdefault(conditions[-1]["type"], running_loop().elapsed_ms // 1000)

    cluster.store.observe(JOBS, note)
    await cluster.create(JOBS, job(2, behaviour, **spec))
    await job_after(cluster, 30)
    assert [(at_s, kind) for kind, at_s in written.items()] == steps


IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_IF_KILLED = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}


@pytest.mark.parametrize(
    ("rules", "trouble", "reason"),
    [
        (None, "node", "BackoffLimitExceeded"),
        ([IGNORE_DISRUPTION], "node", None),
        ([IGNORE_DISRUPTION], "pod", "BackoffLimitExceeded"),
        ([FAIL_IF_KILLED, IGNORE_DISRUPTION], "node", "PodFailurePolicy"),
    ],
)
@simulated
async def test_the_first_matching_rule_says_whether_a_lost_pod_counts(rules, trouble, reason):
    cluster = kubernetes(node_manifest("n1"), node_manifest("n2"))
    policy = {"podFailurePolicy": {"rules": rules}} if rules else {}
    await cluster.create(JOBS, job(1, backoffLimit=0, **policy))
    await job_after(cluster, 1)
    cluster.store.delete(cluster.store.all(NODES if trouble == "node" else PODS)[0])
    status = (await job_after(cluster, 10))["status"]
    failed = [each["reason"] for each in status.get("conditions", ()) if each["type"] == "Failed"]
    assert (failed, nodes_of_pods(cluster)) == (([reason], []) if reason else ([], ["n2"]))


@simulated
async def test_removing_suspend_starts_a_job():
    cluster = kubernetes()
    await cluster.create(JOBS, job(suspend=True))
    await cluster.patch(JOBS, "default", "a", {"spec": {"suspend": None}})
    assert (await job_after(cluster, 1))["status"]["ready"] == 2


@pytest.mark.parametrize(("orphan", "left"), [(False, 0), (True, 2)])
@simulated
async def test_pods_go_with_their_job_unless_orphaned(orphan, left):
    cluster = kubernetes()
    await cluster.create(JOBS, job())
    cluster.store.delete(await job_after(cluster, 1), orphan=orphan)
    await asyncio.sleep(1)
    assert len(cluster.store.all(PODS)) == left


@simulated
async def test_a_pod_waits_for_a_node_with_room_that_it_tolerates():
    taint = {"key": "spot", "effect": "NoSchedule"}
    cluster = kubernetes(node_manifest("n1"), node_manifest("n2", taints=[taint]))
    await cluster.create(JOBS, job())
    await job_after(cluster, 1)
    assert nodes_of_pods(cluster) == ["-", "n1"]
    await cluster.patch(NODES, "", "n2", {"spec": {"taints": None}})
    await job_after(cluster, 0)
    assert nodes_of_pods(cluster) == ["n1", "n2"]


@simulated
async def test_a_gated_pod_is_bound_where_it_was_pinned_once_its_gate_is_lifted():
    cluster = kubernetes(node_manifest("n1"), node_manifest("n2"))
    await cluster.create(JOBS, job(1, pod={"schedulingGates": [{"name": "wait"}]}))
    await job_after(cluster, 1)
    assert nodes_of_pods(cluster) == ["-"]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pin = {"spec": {"schedulingGates": None, "affinity": {"nodeAffinity": required}}}
    await cluster.patch(PODS, "default", cluster.store.all(PODS)[0]["metadata"]["name"], pin)
    await job_after(cluster, 0)
    assert nodes_of_pods(cluster) == ["n2"]
