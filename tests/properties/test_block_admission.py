"""blockAdmission's purpose, over random nodes and gangs, with quota that promises too much."""

from collections import defaultdict
from random import Random

import pytest

from gangline_kube.resources import PODS
from gangline_scheduler.cycle.ample_room import AmpleRoom
from gangline_schemas import keys
from gangline_schemas.policy import ClusterQueue, Flavor, Quota, Readiness, Settings
from gangline_sim import loop
from gangline_sim.world import World
from gangline_stack.pod_behaviour import has_finished
from tests.support import differing
from tests.support import scenario_manifests as build

SEEDS = range(40)
QUICK = 20
ZONES = ("east", "west")


@pytest.mark.parametrize(
    "seed", [n if n < QUICK else pytest.param(n, marks=pytest.mark.soak) for n in SEEDS]
)
def test_two_gangs_are_never_half_placed_on_the_same_nodes(seed):
    assert loop.run(half_placed_together(seed, block=True)) is None


def test_without_the_setting_they_are():
    assert any(loop.run(half_placed_together(seed, block=False)) for seed in SEEDS)


async def half_placed_together(seed, block):
    """The first two such gangs, judged from the pods alone."""
    rng = Random(seed)
    nodes = [(rng.choice(ZONES), rng.choice([2, 4, 8, 8])) for _ in range(rng.randint(2, 6))]
    hosts = {}
    async with World(views=False) as world:
        await world.apply(
            [
                build.configuration(waitForPodsReady={"blockAdmission": block, "timeout": "40s"}),
                build.flavor("default"),
                *(build.node(f"n{n}", {"zone": z}, gpus=g) for n, (z, g) in enumerate(nodes)),
                *(build.cluster_queue(name, gpus=200) for name in "ab"),
                *(build.manifest("LocalQueue", q, spec={"clusterQueue": q}) for q in "ab"),
            ]
        )
        for number in range(40):
            for name in (f"j{number}-{n}" for n in range(rng.choice([0, 0, 1, 3]))):
                zone, gpus = rng.choice([None, *ZONES]), rng.choice([1, 2, 4, 8])
                hosts[name] = {
                    n for n, (z, size) in enumerate(nodes) if zone in (None, z) and gpus <= size
                }
                await world.apply([random_job(rng, name, zone, gpus)])
            await world.advance(rng.choice([1000, 5000, 15_000]))
            halves = half_placed(world)
            for first in halves:
                for second in halves:
                    if first < second and hosts[first] & hosts[second]:
                        return first, second
    return None


def random_job(rng, name, zone, gpus):
    return build.job(
        name,
        rng.choice("ab"),
        pods=rng.randint(1, 4),
        gpus=gpus,
        pod={"nodeSelector": {"zone": zone}} if zone else {},
        **{"run-for": rng.choice(["20s", "60s", "5m"]), "ready-after": rng.choice(["0s", "8s"])},
    )


def half_placed(world):
    bound = defaultdict(set)
    for pod in world.store.all(PODS):
        labels = pod["metadata"]["labels"]
        if keys.GANG in labels and not (
            has_finished(pod) or "deletionTimestamp" in pod["metadata"]
        ):
            bound[labels["job-name"]].add(bool(pod["spec"].get("nodeName")))
    return [name for name, states in bound.items() if states == {True, False}]


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_on_ample_room_changes_no_decision(seed, monkeypatch):
    """No pod ever gets a node, so every gang that has started may hold the next one up."""

    def play():
        rng, driver = Random(seed), Unbound()
        quotas = dict.fromkeys((differing.GPU, "cpu", "memory"), Quota(nominal=2**60))
        queue = ClusterQueue(name="q", groups=(differing.group(a=quotas),), namespaces=())
        settings = Settings(readiness=Readiness(enabled=True, block_admission=True))
        driver.feed(differing.policy(settings, Flavor(name="a"), queues=[queue]))
        driver.feed([differing.node(n) for n in range(rng.choice([8, 16]))])
        sizes = [(rng.randint(1, 4), rng.choice([1, 1, 1 + seed % 2])) for _ in range(60)]
        gangs = [differing.gang(n, "q", (differing.pod_set(rng, *s),)) for n, s in enumerate(sizes)]
        return [fact for gang in gangs for fact in driver.feed([gang])]

    ask, answers = AmpleRoom.is_there_for, []
    monkeypatch.setattr(
        AmpleRoom, "is_there_for", lambda *a: answers.append(ask(*a)) or answers[-1]
    )
    bounded = play()
    monkeypatch.setattr(AmpleRoom, "is_there_for", lambda *_: False)
    assert bounded == play()
    assert any(answers) and any(fact.type == "GangDeferred" for fact in bounded)


class Unbound(differing.Driver):
    def effects(self, facts):
        return []
