"""How few writes the views cost, and that they come right after anything."""

from collections import Counter

from gangline_admission.views.pace import LONGEST_HOLD_S
from gangline_kube.cluster import Refused, Unreachable
from gangline_kube.resources import EVENTS, JOBS, WORKLOADS
from gangline_schemas import keys
from gangline_schemas.gangs import Ref
from gangline_watcher.main import WatcherOptions
from gangline_workloads.kinds import workload_name
from tests.support import scenario_manifests as m
from tests.support.scenario_async import simulated
from tests.support.scenario_manifests import job
from tests.support.views import Viewed

FINALIZER = "kueue.x-k8s.io/resource-in-use"


def failing(*kinds, error=Unreachable):
    return lambda kind: error("no") if kind in kinds else None


@simulated
async def test_a_gang_that_starts_at_once_costs_four_writes_and_rest_costs_none():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.until(5)
        world.writes.clear()
        await world.apply([job("a", "q", cpu=1)])
        await world.until(3600)
        assert world.writes[0] == ("Job", "patch")
        assert sorted(write for write in world.writes if "Queue" not in write[0]) == [
            ("Event", "create"),
            ("Job", "patch"),
            ("Workload", "create"),
            ("Workload", "status"),
        ]
        assert len(world.writes) == 6
        assert [(e["type"], e["reason"]) for e in world.events("a")] == [("Normal", "Started")]


@simulated
async def test_a_waiting_gang_gets_one_warning_with_numbers():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", cpu=3), job("b", "q", cpu=2)])
        await world.until(600)
        [event] = world.events("b")
        assert (event["type"], event["reason"]) == ("Warning", "Pending")
        assert "needs 2 cpu, 1 available" in event["message"]
        assert event["involvedObject"]["uid"] == world.job("b")["metadata"]["uid"]


@simulated
async def test_retries_and_stuck_pods_are_told():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        patience = {keys.STARTING_TIMEOUT: "10s", keys.MAX_RETRIES: "1"}
        stuck = job("a", "q", cpu=4, **{"terminate-after": "100h"})
        await world.apply([stuck, job("b", "q", cpu=4, annotations=patience)])
        await world.until(30)
        reasons = [event["reason"] for event in world.events("b")]
        assert reasons == ["Pending", "StartingTimeout", "Deactivated"]
        await world.edit("Workload", "a", {"spec": {"active": False}})
        await world.until(300)
        assert "PodsStuck" in [event["reason"] for event in world.events("a")]


@simulated
async def test_a_restart_writes_nothing_that_is_right_already():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4, "within": "LowerPriority"})
        await world.apply([job("a", "q", cpu=4), job("done", "q", **{"run-for": "1s"})])
        await world.until(5)
        await world.apply([job("h", "q", cpu=4, priority=5)])
        await world.until(60)
        world.writes.clear()
        await world.restart("admission")
        await world.until(120)
        assert world.writes == []


@simulated
async def test_what_a_crash_left_unwritten_is_repaired():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", cpu=4, **{"run-for": "10s"})])
        await world.until(5)
        world.failure = failing("Workload", "Event", "ClusterQueue")
        await world.apply([job("b", "q", cpu=3)])
        await world.until(20)
        await world.restart("admission")
        world.failure = failing()
        await world.until(25)
        assert world.shows("a", "Finished") == "True/Succeeded"
        assert world.shows("b", "Admitted") == "True/Admitted"
        assert [event["reason"] for event in world.events("b")] == ["Started"]
        assert world.status("ClusterQueue", "q")["flavorsUsage"][0]["resources"][0]["total"] == "3"


@simulated
async def test_a_gang_that_lived_and_ended_during_an_outage_is_still_written():
    for error in (Unreachable, Refused):
        async with Viewed() as world:
            await world.set_up(q={"cpu": 4})
            world.failure = failing("Workload", error=error)
            await world.apply([job("a", "q", cpu=4, **{"run-for": "10s"})])
            await world.advance(100_000)
            world.failure = failing()
            await world.advance(61_000)
            assert world.shows("a", "Finished") == "True/Succeeded"
            assert world.shows("a", "PodsReady") == "True/Started"
            assert world.workload("a")["status"]["admission"]["clusterQueue"] == "q"


@simulated
async def test_a_deleted_workload_comes_back_unless_its_job_went_too():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", cpu=1)])
        await world.until(5)
        world.store.delete(world.workload("a"))
        await world.until(6)
        assert world.shows("a", "Admitted") == "True/Admitted"
        assert len(world.events("a")) == 1
        assert world.job("a")["spec"]["suspend"] is False
        await world.cluster.delete(JOBS, "default", "a")
        await world.until(100)
        assert world.store.all(WORKLOADS) == []


@simulated
async def test_an_edited_job_shows_its_new_pod_set():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 1})
        await world.apply([job("a", "q", pods=4, cpu=1)])
        await world.until(5)
        await world.edit("Job", "a", {"spec": {"parallelism": 3}})
        await world.until(6)
        [pod_set] = world.workload("a")["spec"]["podSets"]
        assert (pod_set["count"], len(pod_set["template"]["spec"]["containers"])) == (3, 1)


@simulated
async def test_a_workload_of_kueues_is_taken_over_and_keeps_its_switch():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.kill("admission")
        [created] = await world.apply([job("a", "q", cpu=1)])
        uid = created["metadata"]["uid"]
        metadata = {
            "labels": {keys.JOB_UID: uid, "team": "vision"},
            "finalizers": [FINALIZER],
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": uid}],
        }
        name = workload_name(Ref(kind="Job", namespace="default", name="a"), uid)
        await world.apply([m.manifest("Workload", name, metadata=metadata, spec={"active": False})])
        await world.until(1)
        world.start("admission")
        await world.until(5)
        [workload] = world.store.all(WORKLOADS)
        assert workload["metadata"]["finalizers"] == []
        assert workload["metadata"]["labels"]["team"] == "vision"
        assert (workload["spec"]["active"], workload["spec"]["queueName"]) == (False, "q")
        assert world.job("a")["spec"]["suspend"] is True


async def deactivated(world):
    await world.set_up(q={"cpu": 4})
    await world.apply([job("a", "q", cpu=1, labels={keys.MAX_EXEC_SECONDS: "10"})])
    await world.until(20)
    assert world.workload("a")["metadata"]["annotations"][keys.DEACTIVATION] == "1"


@simulated
async def test_a_release_turns_our_false_back_to_true():
    async with Viewed() as world:
        await deactivated(world)
        await world.edit("Job", "a", {"metadata": {"annotations": {keys.RELEASE: "now"}}})
        await world.until(25)
        assert world.workload("a")["spec"]["active"] is True
        await world.until(40)
        assert world.workload("a")["metadata"]["annotations"][keys.DEACTIVATION] == "2"


@simulated
async def test_a_user_who_turns_it_on_and_straight_off_has_the_last_word():
    async with Viewed() as world:
        await deactivated(world)
        for active in (True, False):
            await world.edit("Workload", "a", {"spec": {"active": active}})
            await world.advance(10)
        await world.until(25)
        assert world.workload("a")["spec"]["active"] is False
        assert world.job("a")["spec"]["suspend"] is True


@simulated
async def test_an_endless_burst_delays_views_but_does_not_starve_them():
    async with Viewed(job_controller=False) as world:
        await world.set_up(q={"cpu": 10_000})
        await world.until(5)
        world.writes.clear()
        for tick in range(round(LONGEST_HOLD_S * 4) + 4):
            await world.apply([job(f"j{tick}-{n}", "q", cpu=1) for n in range(25)])
            await world.advance(250)
            if tick == 20:
                assert set(world.writes) == {("Job", "patch")}
        assert world.shows("j0-0", "Admitted") == "True/Admitted"
        await world.advance(5000)
        counts = Counter(kind for kind, _ in world.writes)
        assert (counts["Workload"], counts["Event"]) == (2 * counts["Job"], counts["Job"])


@simulated
async def test_an_observer_writes_nothing(monkeypatch):
    monkeypatch.setattr("gangline_sim.world.WatcherOptions", lambda: WatcherOptions(observe=True))
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", cpu=1)])
        await world.until(60)
        assert len(world.admission.ledger.gangs) == 1
        assert (world.writes, world.store.all(EVENTS)) == ([], [])


@simulated
async def test_a_pod_group_has_one_workload_which_takes_its_events():
    def pod(name):
        labels = {keys.QUEUE: "q", "kueue.x-k8s.io/pod-group-name": "g"}
        metadata = {"labels": labels, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}}
        spec = job(name, "q", cpu=1)["spec"]["template"]["spec"]
        gated = spec | {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
        return m.manifest("Pod", name, metadata=metadata, spec=gated)

    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([pod("p1"), pod("p2")])
        await world.until(5)
        [workload] = world.store.all(WORKLOADS)
        assert [owner["name"] for owner in workload["metadata"]["ownerReferences"]] == ["p1", "p2"]
        assert world.shows("p1", "Admitted") == "True/Admitted"
        [event] = world.events("g")
        assert event["involvedObject"]["uid"] == workload["metadata"]["uid"]


@simulated
async def test_a_variable_that_is_set_twice_is_shown_once_and_the_job_keeps_both():
    twice, env = job("a", "q", cpu=1), [{"name": "A", "value": value} for value in "12"]
    twice["spec"]["template"]["spec"]["containers"][0]["env"] = env
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([twice])
        await world.until(5)
        [pod_set] = world.workload("a")["spec"]["podSets"]
        assert pod_set["template"]["spec"]["containers"][0]["env"] == env[1:]
        assert world.job("a")["spec"]["template"]["spec"]["containers"][0]["env"] == env
