"""A Workload's status says what Kueue's would."""

from gangline_kube.resources import JOBS
from gangline_schemas import keys
from tests.support.scenario_async import simulated
from tests.support.scenario_manifests import job
from tests.support.views import Viewed, condition, second_of

NEVER_READY = {"ready-after": "100h"}


def since(world, name, kind):
    return second_of(condition(world.workload(name)["status"], kind)["lastTransitionTime"])


def requeue_state(world, name):
    state = world.workload(name)["status"].get("requeueState")
    return state and (state["count"], "requeueAt" in state and second_of(state["requeueAt"]))


@simulated
async def test_a_workload_follows_its_job_to_the_end_and_keeps_its_admission():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        timing = {"ready-after": "5s", "run-for": "20s"}
        await world.apply([job("a", "q", pods=2, cpu="1500m", priority=5, **timing)])
        await world.until(1)
        workload = world.workload("a")
        assert workload["metadata"]["labels"] == {keys.JOB_UID: world.job("a")["metadata"]["uid"]}
        [pod_set] = workload["spec"]["podSets"]
        assert (pod_set["name"], pod_set["count"]) == ("main", 2)
        assert keys.GANG not in pod_set["template"]["metadata"]["labels"]
        spec = workload["spec"]
        assert (spec["queueName"], spec["priority"], spec["active"]) == ("q", 5, True)
        assert spec["priorityClassName"] == spec["priorityClassRef"]["name"] == "p5"
        assert world.shows("a", "PodsReady") == "False/WaitForStart"
        await world.until(10)
        assert world.shows("a", "PodsReady") == "True/Started"
        await world.until(30)
        assert world.shows("a", "Finished") == "True/Succeeded"
        times = [since(world, "a", kind) for kind in ("Admitted", "PodsReady", "Finished")]
        assert times == [0, 5, 20]
        assignment = {"flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "3"}, "count": 2}
        assert world.workload("a")["status"]["admission"] == {
            "clusterQueue": "q",
            "podSetAssignments": [{"name": "main", **assignment}],
        }


@simulated
async def test_a_resource_without_quota_leaves_it_pending_with_its_requests():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 8})
        await world.apply([job("a", "q", pods=2, cpu=1, memory="1Gi"), job("b", "nowhere", cpu=1)])
        await world.until(1)
        status = world.workload("a")["status"]
        assert world.shows("a", "QuotaReserved") == "False/Pending"
        assert "memory, for which the queue has no quota" in status["conditions"][0]["message"]
        assert world.shows("a", "Admitted") is None
        assert status["resourceRequests"][0]["resources"] == {"cpu": "2", "memory": "2Gi"}
        assert world.shows("b", "QuotaReserved") == "False/Inadmissible"


@simulated
async def test_finished_pods_are_shown_as_reclaimable():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", pods=4, completions=6, cpu=1, **{"run-for": "10s"})])
        await world.until(15)
        assert world.workload("a")["status"]["reclaimablePods"] == [{"name": "main", "count": 2}]


@simulated
async def test_victims_are_evicted_and_requeued_with_a_notice_and_no_backoff():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 6, "within": "LowerPriority"})
        for second, name in enumerate("abc"):
            await world.until(second)
            await world.apply([job(name, "q", cpu=2, **{"terminate-after": "5s"})])
        await world.until(10)
        await world.apply([job("h", "q", cpu=3, priority=5, **{"run-for": "10s"})])
        await world.until(12)
        assert [world.shows(name, "Evicted") for name in "abc"] == [None, *["True/Preempted"] * 2]
        assert world.shows("b", "Admitted") == "True/Admitted"
        await world.until(16)
        assert world.shows("b", "Admitted") == "False/NoReservation"
        assert world.shows("b", "Preempted") == "True/InClusterQueue"
        assert world.shows("b", "Requeued") == world.shows("c", "Requeued") == "True/Preempted"
        assert requeue_state(world, "b") is None
        assert "admission" not in world.workload("c")["status"]
        [notice] = [e["message"] for e in world.events("c") if e["reason"] == "Stopped"]
        assert "by default/h (InClusterQueue): cloud default, project default, user" in notice
        await world.until(30)
        assert world.shows("c", "Evicted") == world.shows("c", "Preempted") == "False/QuotaReserved"
        assert world.shows("c", "Requeued") == "True/Preempted"


@simulated
async def test_each_timeout_counts_and_names_the_end_of_its_backoff():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4}, ready={"timeout": "300s"})
        await world.apply([job("a", "q", cpu=4, **NEVER_READY)])
        await world.until(301)
        assert world.shows("a", "Evicted") == "True/PodsReadyTimeout"
        assert world.shows("a", "Requeued") == "False/PodsReadyTimeout"
        assert requeue_state(world, "a") == (1, 360)
        await world.until(361)
        assert world.shows("a", "Requeued") == "True/BackoffFinished"
        assert (requeue_state(world, "a"), since(world, "a", "Admitted")) == ((1, False), 360)
        await world.until(1081)
        assert requeue_state(world, "a") == (3, 1320)
        assert world.workload("a")["status"]["schedulingStats"]["evictions"] == [
            {"reason": "PodsReadyTimeout", "underlyingCause": "WaitForStart", "count": 3}
        ]


@simulated
async def test_the_backoff_limit_deactivates_it_until_a_user_turns_it_on():
    async with Viewed() as world:
        limit = {"backoffBaseSeconds": 10, "backoffLimitCount": 1}
        await world.set_up(q={"cpu": 4}, ready={"timeout": "100s", "requeuingStrategy": limit})
        await world.apply([job("a", "q", cpu=4, **NEVER_READY)])
        await world.until(500)
        assert world.workload("a")["spec"]["active"] is False
        assert world.shows("a", "Evicted") == "True/DeactivatedDueToRequeuingLimitExceeded"
        assert requeue_state(world, "a") is None
        assert "Deactivated" in [event["reason"] for event in world.events("a")]
        await world.edit("Workload", "a", {"spec": {"active": True}})
        await world.until(501)
        assert world.shows("a", "Requeued") == "True/Reactivated"
        assert keys.DEACTIVATION not in world.workload("a")["metadata"]["annotations"]
        await world.until(601)
        assert requeue_state(world, "a") == (1, 610)


@simulated
async def test_readiness_is_lost_and_recovered_until_the_recovery_timeout():
    async with Viewed(job_controller=False) as world:
        await world.set_up(q={"cpu": 4}, ready={"timeout": "300s", "recoveryTimeout": "40s"})
        await world.apply([job("a", "q", pods=4, cpu=1)])
        for second, ready, expected in [
            (20, 4, "True/Started"),
            (100, 3, "False/WaitForRecovery"),
            (130, 4, "True/Recovered"),
            (200, 3, "False/WaitForRecovery"),
        ]:
            await world.until(second)
            world.store.patch(world.job("a"), {"status": {"ready": ready}}, status=True)
            await world.advance(1000)
            assert (world.shows("a", "PodsReady"), since(world, "a", "PodsReady")) == (
                expected,
                second,
            )
        await world.until(241)
        [eviction] = world.workload("a")["status"]["schedulingStats"]["evictions"]
        assert eviction["underlyingCause"] == "WaitForRecovery"
        assert (since(world, "a", "Evicted"), requeue_state(world, "a")) == (240, (1, 300))


@simulated
async def test_a_gang_that_waits_again_after_its_backoff_is_requeued_and_pending():
    async with Viewed() as world:
        backoff = {"backoffBaseSeconds": 10}
        await world.set_up(q={"cpu": 4}, ready={"timeout": "100s", "requeuingStrategy": backoff})
        await world.apply([job("a", "q", cpu=4, **NEVER_READY), job("b", "q", cpu=4)])
        await world.until(120)
        assert (since(world, "a", "Evicted"), since(world, "b", "Admitted")) == (100, 100)
        assert world.shows("a", "Requeued") == "True/BackoffFinished"
        assert world.shows("a", "QuotaReserved") == "False/Pending"


@simulated
async def test_block_admission_is_shown_as_waiting():
    async with Viewed() as world:
        await world.set_up(p={"cpu": 120}, q={"cpu": 120}, ready={"blockAdmission": True})
        await world.apply([job("a", "p", pods=2, cpu=60)])
        await world.until(1)
        await world.apply([job("b", "q", pods=2, cpu=30)])
        await world.until(2)
        assert world.shows("b", "QuotaReserved") == "False/Waiting"
        await world.until(30)
        await world.cluster.delete(JOBS, "default", "a")
        await world.until(31)
        assert since(world, "b", "QuotaReserved") == 30


@simulated
async def test_execution_time_accumulates_in_both_spellings_until_it_is_spent():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4, "within": "LowerPriority"})
        await world.apply([job("a", "q", cpu=4, labels={keys.MAX_EXEC_SECONDS: "100"})])
        await world.until(30)
        await world.apply([job("h", "q", cpu=4, priority=5, **{"run-for": "170s"})])
        await world.until(201)
        status = world.workload("a")["status"]
        assert world.workload("a")["spec"]["maximumExecutionTimeSeconds"] == 100
        assert status["accumulatedPastExecutionTimeSeconds"] == 30
        assert status["accumulatedPastExexcutionTimeSeconds"] == 30
        await world.until(271)
        assert world.shows("a", "Evicted") == "True/DeactivatedDueToMaximumExecutionTimeExceeded"
        assert since(world, "a", "Evicted") == 270


@simulated
async def test_a_stopped_queue_evicts_and_then_requeues():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 4})
        await world.apply([job("a", "q", cpu=3)])
        await world.until(10)
        await world.edit("ClusterQueue", "q", {"spec": {"stopPolicy": "Hold"}})
        await world.apply([job("b", "q", cpu=1)])
        await world.until(20)
        assert world.shows("b", "QuotaReserved") == "False/Inadmissible"
        await world.edit("ClusterQueue", "q", {"spec": {"stopPolicy": "HoldAndDrain"}})
        await world.until(30)
        assert world.shows("a", "Evicted") == "True/ClusterQueueStopped"
        assert world.shows("a", "Requeued") == "False/ClusterQueueStopped"
        await world.edit("ClusterQueue", "q", {"spec": {"stopPolicy": "None"}})
        await world.until(31)
        assert world.shows("a", "Requeued") == "True/ClusterQueueRestarted"
        assert since(world, "a", "Admitted") == since(world, "b", "Admitted") == 30
