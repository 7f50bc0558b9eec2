from random import Random

import pytest

from gangline_kube.resources import PODS
from gangline_sim.loop import START_MS
from gangline_sim.objects import merged
from gangline_sim.what_if.history import read_history
from gangline_sim.what_if.play import play
from gangline_sim.world import World
from tests.forecast.stories import MINUTE, SECOND, basics, job, queue, submit
from tests.support import scenario_manifests as build
from tests.support.scenario_async import simulated
from tests.support.what_if import report_on

QUIRKS = [
    {},
    {},
    {"ready-after": "17s"},
    {"ready-after": "never", "run_s": None},
    {"unready-after": "41s"},
    {"terminate-after": "13s"},
    {"fail-after": "23s", "job": {"backoffLimit": 0}},
    {"completions": 3, "pods": 2, "gpus": 2},
    {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "100"}},
]


async def eventful_history(world, seed):
    """Preemptions, timeouts, deletions, a change of quota, and gangs left over at the end."""
    random = Random(seed)
    fields = {"within": "LowerPriority", "reclaim": "Any", "cohortName": "all"}
    await world.apply(basics(nodes=2 * (seed % 2)))
    await world.apply([*queue("a", backfill=seed % 3 == 0, **fields), *queue("b", **fields)])
    for n in range(24):
        await world.advance(random.randrange(1, 90 * SECOND))
        shape = {"gpus": random.choice([1, 2, 4, 8]), "run_s": random.randrange(30, 500)}
        whose = {"queue": random.choice("ab"), "priority": random.randrange(3)}
        await submit(world, job(f"j{n}", **whose, **shape | random.choice(QUIRKS)))
        if n == 12:
            await submit(world, *queue("b", gpus=12, **fields))
        if n % 7 == 6:
            await world.advance(random.randrange(1, 9 * SECOND))
            await world.cluster.delete(build.resource_named("Job"), "default", f"j{n - 2}")
    await world.advance(15 * MINUTE)


@pytest.mark.parametrize(
    "seed", [2, 13, 45, *(pytest.param(n, marks=pytest.mark.soak) for n in range(70, 90))]
)
@simulated
async def test_with_no_change_a_simulated_history_is_reproduced_exactly(seed):
    async with World(views=False) as world:
        await eventful_history(world, seed)
        for since_ms in (None, START_MS + 7 * MINUTE, START_MS + 16 * MINUTE):
            history = await read_history(world.log, since_ms)
            actual, again = history.actual, play(history, {})
            assert again.gangs == actual.gangs
            assert {key: level.area for key, level in again.used.items()} == {
                key: level.area for key, level in actual.used.items()
            }
            assert since_ms or any(fate.stops for fate in actual.gangs.values())


def replica(name, gpus):
    body = job(name, gpus)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve", "uid": "serve"}
    metadata = body["metadata"] | {"ownerReferences": [owner | {"controller": True}]}
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    return merged(body["spec"]["template"], head)


def waits_s(report):
    gangs = report["mostAffected"]
    return {g["gang"]: (g["actual"]["waitSeconds"], g["whatIf"]["waitSeconds"]) for g in gangs}


@simulated
async def test_a_deployments_replica_goes_when_it_was_deleted_however_long_it_had_run():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(), job("first", 8, 600), replica("serve", 8))
        await world.advance(15 * MINUTE)
        await submit(world, job("last", 16, 60, limit_s=60))
        await world.advance(5 * MINUTE)
        await world.cluster.delete(PODS, "default", "serve")
        await world.advance(5 * MINUTE)
        await submit(world, job("end", 1))
        history = await read_history(world.log)
    # It would have started ten minutes sooner, and `last` would still wait until its deletion.
    assert waits_s(report_on(history, queue(gpus=16))) == {
        "default/pod/serve": (600, 0),
        "default/last": (600, 300),
    }


@simulated
async def test_time_lost_in_an_outage_is_not_put_down_to_the_change():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue("a"), *queue("b"))
        await submit(world, *(job(f"{q}{n}", 8, 600, queue=q) for q in "ab" for n in (1, 2)))
        await world.advance(5 * MINUTE)
        await world.kill("admission")
        await world.advance(15 * MINUTE)
        world.start("admission")
        await world.advance(30 * MINUTE)
        history = await read_history(world.log)
    assert waits_s(report_on(history, queue("a", gpus=16))) == {"default/a2": (1200, 0)}


@simulated
async def test_pods_of_an_elastic_flavor_take_room_from_a_fixed_one_on_the_same_nodes():
    fixed = build.cluster_queue("f", flavors={"fixed": {"gpus": 0}})
    async with World(views=False) as world:
        await submit(world, *basics(), build.node("n", gpus=8), build.flavor("fixed", fixed=True))
        await submit(world, *queue(), fixed, queue("f")[1], job("elastic", 8, 600))
        await submit(world, job("placed", 8, 60, queue="f"))
        await world.advance(20 * MINUTE)
        await submit(world, job("end", 1))
        history = await read_history(world.log)
    more = build.cluster_queue("f", flavors={"fixed": {"gpus": 8}})
    assert waits_s(report_on(history, [more])) == {"default/placed": (1200, 600)}


@simulated
async def test_a_pod_that_no_gang_owns_holds_its_quota_in_the_replay():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(), job("first", 8, 60))
        [pod] = world.store.all(PODS)
        await world.advance(2 * MINUTE)
        marks = {key: pod["metadata"][key] for key in ("labels", "annotations")}
        world.store.create(PODS, {"metadata": marks | {"name": "late"}, "spec": pod["spec"]})
        await world.advance(0)
        await submit(world, job("second", 8, 60))
        await world.advance(5 * MINUTE)
        history = await read_history(world.log)
    waits = {fate.ref.name: fate.waited_ms for fate in play(history, {}).gangs.values()}
    assert waits == {"first": 0, "second": MINUTE}


@simulated
async def test_a_queue_that_came_or_went_midway_has_its_quota_only_while_it_existed():
    async with World(views=False) as world:
        await submit(world, *basics(), *queue(cohortName="all"), job("one", 8), job("two", 8, 60))
        await world.advance(30 * MINUTE)
        await submit(world, *queue("late", cohortName="all"))
        await world.advance(5 * MINUTE)
        await submit(world, job("own", 8, 300, queue="late"))
        await world.advance(5 * MINUTE + SECOND)
        await world.cluster.delete(build.resource_named("ClusterQueue"), "", "late")
        await world.advance(20 * MINUTE)
        await submit(world, job("end", 1))
        history = await read_history(world.log)

    def used(report):
        [late] = (each for each in report["queues"] if each["name"] == "late")
        return [round(late[side]["utilisation"], 2) for side in ("actual", "whatIf")]

    reordered = queue("late", cohortName="all", queueingStrategy="StrictFIFO")
    report = report_on(history, reordered)
    assert used(report) == [0.5, 0.5] and report["affected"] == 0
    assert "ClusterQueue late exists only while it really did" in " ".join(report["assumptions"])
    assert used(report_on(history, queue("late", gpus=16, cohortName="all"))) == [0.5, 0.25]
    moved = build.manifest("LocalQueue", "q", spec={"clusterQueue": "late"})
    assert waits_s(report_on(history, [*reordered, moved]))["default/two"] == (1800, 0)
