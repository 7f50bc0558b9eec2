"""Who lends what, and which free GPUs a pod could really have."""

from tests.commands.logs import job, node, queue, recorded, submit
from tests.support.scenario_manifests import cohort, flavor


def test_only_quota_that_a_borrower_can_reach_is_lent(cli, tmp_path):
    async def story(world):
        closed = {"nominalQuota": 0, "lendingLimit": 0}
        await world.apply([flavor("default"), node("n", gpus=64), cohort("org")])
        await world.apply([cohort("open", parentName="org"), cohort("pooled", gpus=16)])
        await world.apply([cohort("closed", parentName="org", gpus=closed)])
        members = {"private": (16, "closed"), "lender": (8, "open"), "borrower": (8, "open")}
        members |= {"far": (4, "org"), "member": (0, "pooled")}
        for name, (gpus, parent) in members.items():
            await world.apply(queue(name, gpus=gpus, cohortName=parent))
        await submit(world, job("a", "borrower", gpus=18), job("b", "member", gpus=6))

    log = "--log", recorded(story, tmp_path / "log.db")
    status = cli.json("status", *log)
    lent = {each["name"]: each["quotas"][0]["lent"] for each in status["queues"]["items"]}
    assert lent == {"private": 0, "lender": 8, "far": 2, "borrower": 0, "member": 0}
    [owner] = status["cohorts"]["items"]
    assert (owner["name"], owner["quotas"][0]["used"]) == ("pooled", 6)
    assert "6/16" in cli.text("status", *log)


def test_the_largest_pod_is_one_that_each_flavor_could_run(cli, tmp_path):
    def taint(key):
        return [{"key": key, "value": "true", "effect": "NoSchedule"}]

    async def story(world):
        big, spot = {"tier": "big"}, {"tier": "spot"}
        await world.apply([node("small", big, gpus=2), node("hot", big, gpus=8, cpu=4)])
        await world.apply([node("tainted", big, taint("repair"), gpus=8)])
        await world.apply([node("cheap", spot, taint("spot"), gpus=4)])
        await world.apply([flavor("big", nodeLabels=big)])
        await world.apply([flavor("spot", nodeLabels=spot, tolerations=taint("spot"))])
        quota = {"gpus": 99, "cpu": 99}
        await world.apply(queue("q", flavors={"big": quota, "spot": quota}))
        await submit(world, job("hog", "q", cpu=4, gpus=1, node="hot"))

    log = "--log", recorded(story, tmp_path / "log.db")
    answer = cli.json("nodes", *log)
    rooms = [(room["flavor"], room["node"]) for room in answer["largest"]]
    assert rooms == [("big", "small"), ("spot", "cheap")]
    withheld = {row["name"]: row.get("withheld") for row in answer["nodes"]["items"]}
    assert (withheld["hot"], withheld["tainted"]) == ("no cpu left", "tainted repair")
    totals = "6 of 22 nvidia.com/gpu free, 1 in use, 15 idle but not on offer."
    assert totals in cli.text("nodes", *log)


def test_every_idle_share_of_a_card_that_takes_pods_is_free(cli, tmp_path):
    async def story(world):
        cards = dict.fromkeys("abc", ("A10", 1000))
        shares = {"nvidia.com/gpualloc": 30, "nvidia.com/gpumem": 3000, "nvidia.com/gpucores": 300}
        shared = node("shared", cards=cards, cordoned="c")
        shared["status"]["allocatable"] |= {name: str(count) for name, count in shares.items()}
        await submit(world, shared)

    text = cli.text("nodes", "--log", recorded(story, tmp_path / "log.db"))
    assert "20 of 30 nvidia.com/gpualloc free, 0 in use, 10 idle but not on offer." in text
    assert "2000 of 3000 nvidia.com/gpumem free, 0 in use, 1000 idle but not on offer." in text
