"""The statuses of queues, cohorts and pools, and how problems with policy are reported."""

from gangline_schemas import keys
from tests.support import scenario_manifests as m
from tests.support.scenario_async import simulated
from tests.support.scenario_manifests import job
from tests.support.views import Viewed, condition, shown


@simulated
async def test_queues_count_their_gangs_and_what_they_borrow():
    async with Viewed() as world:
        a = {"cohortName": "c", "flavors": {"f1": {"cpu": 2}, "f2": {"cpu": 6}}}
        b = {"cohortName": "c", "flavors": {"f1": {"cpu": 6}}}
        await world.set_up(m.flavor("f1"), m.flavor("f2"), a=a, b=b)
        await world.apply([job("x", "a", cpu=4), job("y", "a", cpu=7)])
        await world.until(3)
        queue, local = world.status("ClusterQueue", "a"), world.status("LocalQueue", "a")
        assert queue["flavorsUsage"] == [
            {"name": "f1", "resources": [{"name": "cpu", "total": "4", "borrowed": "2"}]},
            {"name": "f2", "resources": [{"name": "cpu", "total": "0", "borrowed": "0"}]},
        ]
        assert queue["queueingStrategy"] == "BestEffortFIFO"
        assert local["flavorUsage"] == local["flavorsUsage"] == local["flavorsReservation"]
        for status in (queue, local):
            assert (status["pendingWorkloads"], status["admittedWorkloads"]) == (1, 1)
            assert shown(status, "Active") == "True/Ready"


@simulated
async def test_fair_shares_are_weighted_and_rounded_up():
    async with Viewed() as world:
        a = {"cohortName": "left", "cpu": 4, "memory": "8Gi", "fairSharing": {"weight": 2}}
        b = {"cohortName": "root", "cpu": 12, "memory": "24Gi"}
        fair = m.configuration(fairSharing={"preemptionStrategies": ["LessThanInitialShare"]})
        await world.set_up(m.cohort("left", parentName="root"), fair, a=a, b=b)
        await world.until(3)
        await world.apply([job("x", "a", cpu=7, memory="20Gi")])
        await world.until(6)
        holders = [("ClusterQueue", "a"), ("ClusterQueue", "b"), ("Cohort", "left")]
        shares = [world.status(*each)["fairSharing"]["weightedShare"] for each in holders]
        assert shares == [188, 0, 375]


@simulated
async def test_inactive_queues_say_why():
    async with Viewed() as world:
        lost = m.manifest("LocalQueue", "lost", spec={"clusterQueue": "nowhere"})
        await world.set_up(lost, a={"flavors": {"f": {"cpu": 1}}}, b={"stopPolicy": "Hold"})
        await world.until(3)
        for kind, name, expected in [
            ("ClusterQueue", "a", "False/FlavorNotFound"),
            ("ClusterQueue", "b", "False/Stopped"),
            ("LocalQueue", "a", "False/ClusterQueueIsInactive"),
            ("LocalQueue", "lost", "False/ClusterQueueDoesNotExist"),
        ]:
            assert shown(world.status(kind, name), "Active") == expected
        await world.apply([m.flavor("f")])
        await world.until(6)
        assert shown(world.status("LocalQueue", "a"), "Active") == "True/Ready"


@simulated
async def test_a_busy_queue_is_written_once_a_second_and_the_others_not_at_all():
    async with Viewed() as world:
        await world.set_up(a={"cpu": 100}, b={"cpu": 1})
        await world.until(3)
        world.writes.clear()
        for n in range(50):
            await world.apply([job(f"j{n}", "a", cpu=1)])
            await world.advance(100)
        assert 4 <= world.writes.count(("ClusterQueue", "status")) <= 5
        await world.advance(2000)
        assert world.status("ClusterQueue", "a")["admittedWorkloads"] == 50


@simulated
async def test_a_pool_shows_its_machines_and_its_problem():
    def pool(flavor):
        partition = {"name": "all", "size": "100%", "rules": [{"priority": 1}]}
        kind = {"name": "big", "flavor": flavor, "partitions": [partition]}
        return m.manifest("MachinePool", "p", spec={"machineTypes": [kind]})

    async with Viewed() as world:
        flavor, machine = m.flavor("f", nodeLabels={"t": "f"}), m.node("m", {"t": "f"}, cpu=8)
        await world.set_up(flavor, machine, pool("f"), q={"flavors": {"f": {"cpu": 100}}})
        await world.apply([job("a", "q", cpu=8), job("b", "q", cpu=8)])
        await world.until(3)
        status = world.status("MachinePool", "p")
        assert (status["size"], status["used"], status["waiting"]) == (1, 1, 1)
        await world.apply([pool("typo"), m.node("m2", {"t": "f"}, cpu=8)])
        await world.until(6)
        status = world.status("MachinePool", "p")
        assert status["partitions"] == [{"machineType": "big", "name": "all", "size": 2, "used": 2}]
        assert shown(status, "Accepted") == "False/Refused"
        assert "there is no ResourceFlavor typo" in condition(status, "Accepted")["message"]


@simulated
async def test_ignored_fields_and_refusals_are_reported_on_the_object_once():
    async with Viewed() as world:
        await world.set_up(q={"cpu": 1})
        among_users = {"annotations": {keys.SHARE_AMONG_USERS: "true"}}
        await world.edit("LocalQueue", "q", {"metadata": among_users})
        bad = {"metadata": {"annotations": {keys.CAPACITY: "plenty"}}}
        await world.edit("ResourceFlavor", "default", bad)
        await world.apply([m.configuration(waitForPodsReady={"timeout": "soon"})])
        await world.until(3)
        assert shown(world.status("LocalQueue", "q"), "Accepted") == "True/FieldsIgnored"
        for name, field in (("default", keys.CAPACITY), (keys.CONFIG_MAP, "timeout")):
            [event] = world.events(name)
            assert (event["type"], event["reason"]) == ("Warning", "Refused")
            assert field in event["message"]
        world.writes.clear()
        await world.restart("admission")
        await world.until(10)
        assert world.writes == []
