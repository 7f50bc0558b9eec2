"""No order starves a gang that is past its bound, and `why` and `what-if` answer for each."""

import json
from random import Random

import pytest
import yaml

from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskWhy
from gangline_kube.resources import JOBS
from gangline_log.replay import verify
from gangline_schemas import facts as f
from gangline_schemas import keys
from gangline_schemas.api.configuration import parse_configuration
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import scenario_manifests as make
from tests.support.billing import GPU, HOUR, MINUTE, gangline, saved_as_sqlite
from tests.support.scenario import Story

BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
SHARING = {"admissionFairSharing": {"usageHalfLifeTime": "1h"}}
SHORTEST = {keys.SHORTEST_FIRST: "true"}
ORDERS = {
    "shortest": (SHORTEST, {}),
    "usage": ({}, BY_USAGE),
    "both": (SHORTEST, BY_USAGE),
    "strict usage": ({}, BY_USAGE | {"queueingStrategy": "StrictFIFO"}),
    "backfill by usage": ({keys.BACKFILL: "true"}, BY_USAGE),
    "bypass": ({}, {}),
}
QUICK = {("shortest", 0), ("both", 2), ("strict usage", 1)}
CASES = [
    pytest.param(order, seed, marks=[] if (order, seed) in QUICK else [pytest.mark.soak])
    for order in ORDERS
    for seed in range(6)
]
MAX_WAIT_MS, LONGEST_MS = 10 * MINUTE, 5 * MINUTE


async def overloaded(order, seed, max_wait):
    """A gang that needs the whole queue, in the worst place, amid small ones that keep coming."""
    rng, (annotations, spec) = Random(seed), ORDERS[order]
    async with World(views=False) as world:
        story = Story(world)
        await story.config(**SHARING)
        await story.node("n", gpus=64)
        await story.queue("a", gpus=8, annotations=annotations | {keys.MAX_WAIT: max_wait}, **spec)
        await story.apply("LocalQueue/b", spec={"clusterQueue": "a"})
        await story.apply("LocalQueue/z", spec={"clusterQueue": "a", "fairSharing": {"weight": 0}})
        for number in range(60):
            seconds = rng.randint(120, LONGEST_MS // 1000 - 1)
            limit = {"activeDeadlineSeconds": seconds + 1} if seed % 3 != 2 else {}
            small = {"gpus": rng.choice([1, 1, 2]), "queue": rng.choice("ab"), "job": limit}
            await story.submit(f"small-{number}", **small, **{"run-for": f"{seconds}s"})
            if number == 5:
                await story.submit("large", gpus=8, queue="z", **{"run-for": "1m"})
            await world.advance(rng.randint(15, 35) * 1000)
        await world.advance(3 * HOUR)
        await verify(world.log)
    times = {f.GangQueued: {}, f.GangAdmitted: {}}
    for at_ms, fact in world.facts:
        if type(fact) in times:
            times[type(fact)][fact.ref.name] = at_ms
    return times.values()


@pytest.mark.parametrize(("order", "seed"), CASES)
def test_a_gang_past_its_bound_waits_only_for_those_that_run_or_are_older(order, seed):
    queued, started = run(overloaded(order, seed, "10m"))
    assert started.keys() == queued.keys()
    latest_ms = 0
    for name, at_ms in queued.items():
        assert started[name] <= max(at_ms + MAX_WAIT_MS, latest_ms) + LONGEST_MS, name
        latest_ms = max(latest_ms, started[name])


def test_without_the_bound_the_same_stream_starves_it():
    queued, started = run(overloaded("shortest", 0, "1000h"))
    assert started["large"] > max(queued.values())


async def contested(world):
    """Alice has run for an hour, and then she and Bob each queue a gang."""
    story = Story(world)
    await story.node("n", gpus=8)
    await story.queue("a", gpus=8)
    await world.advance(1000)
    for name, user, hours in (("first", "alice", 1), ("long", "alice", 2), ("short", "bob", 1)):
        limit = {"activeDeadlineSeconds": hours * 3600 + 60}
        job = make.job(name, "a", gpus=8, job=limit, **{"run-for": f"{hours}h"})
        job["metadata"] |= {"namespace": "default", "annotations": {keys.USER: user}}
        job["spec"]["suspend"] = True
        world.store.create(JOBS, job)
        await world.advance(1000)
    return story


def local_queue(**annotations):
    metadata = {"annotations": annotations, "namespace": "default"}
    return make.manifest("LocalQueue", "a", metadata=metadata, spec={"clusterQueue": "a"})


AMONG_USERS = [
    make.configuration(**SHARING),
    make.cluster_queue("a", gpus=8, **BY_USAGE),
    local_queue(**{keys.SHARE_AMONG_USERS: "true"}),
]
BY_LENGTH = [make.cluster_queue("a", gpus=8, annotations=SHORTEST)]
SPENT = {"clusterQueue": "a", "period": "Week", "hours": {GPU: 4}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (AMONG_USERS, "default/a has 4 / weight 1 = 4; within it, user alice has 4"),
        (BY_LENGTH, "its time limit is 2h1m; it goes first from 2026-01-02T00:00:02Z"),
    ],
)
def test_why_gives_the_figures_of_an_order(objects, words):
    async def play():
        async with World(views=False) as world:
            await contested(world)
            await world.apply(objects)
            await world.advance(HOUR - 4000)
            async with Source(world.log, world.clock) as source:
                return await ask(source, AskWhy(gang="long"))

    why = run(play())
    assert words in why.gang.order.message.replace("3.997", "4")
    assert [row.ref.name for row in why.ahead.items] == ["short"]
    assert why.gang.position == 2
    assert why.gang.estimate.basis.endswith("unless later gangs go ahead of it")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    async def play():
        async with World(views=False) as world:
            story = await contested(world)
            await world.advance(5 * 24 * HOUR)
            await story.submit("last", gpus=1)
            await world.advance(1000)
            return world.log

    return saved_as_sqlite(run(play()), tmp_path_factory.mktemp("log") / "log.db")


@pytest.mark.parametrize(
    ("objects", "hours"),
    [
        (AMONG_USERS, {"short": 1, "long": 2}),
        (BY_LENGTH, {"short": 1, "long": 2}),
        ([make.manifest("Budget", "weekly", spec=SPENT)], {"long": 96, "short": 120}),
    ],
)
def test_what_if_answers_for_each_order(history, tmp_path, objects, hours):
    (change := tmp_path / "change.yaml").write_text(yaml.safe_dump_all(objects))
    report = json.loads(gangline("what-if", "-f", change, "--log", history, "-o", "json"))
    waits = {row["gang"]: row["whatIf"]["waitSeconds"] / 3600 for row in report["mostAffected"]}
    assert {name: round(waits[f"default/{name}"]) for name in hours} == hours


def boost(until):
    extra = [{"flavor": "a", "resource": "cpu", "amount": 1}]
    return make.manifest(
        "QuotaBoost", "b", spec={"clusterQueue": "a", "until": until, "quotas": extra}
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            make.configuration(admissionFairSharing={"usageHalfLifeTime": "1 week"}),
            "admissionFairSharing.usageHalfLifeTime: .*such as 90s",
        ),
        (
            make.configuration(admissionFairSharing={"resourceWeights": {"cpu": -1}}),
            "admissionFairSharing.resourceWeights.cpu: .*0",
        ),
        (
            make.manifest(
                "LocalQueue", "a", spec={"clusterQueue": "a", "fairSharing": {"weight": -1}}
            ),
            "spec.fairSharing.weight: .*write 0 or more",
        ),
        (make.cluster_queue("a", annotations={keys.MAX_WAIT: "-1h"}), "max-wait.*0s or more"),
        (make.cluster_queue("a", backfill=True, annotations=SHORTEST), "shortest-first.*remove"),
        (make.manifest("Budget", "b", spec=SPENT | {"cost": "$5"}), "spec.cost: .*plain number"),
        (make.manifest("Budget", "b", spec=SPENT | {"project": "p"}), "set one of"),
        (make.manifest("Budget", "b", spec=SPENT | {"period": "week"}), "spec.period: .*Week"),
        (boost("2026-02-30"), "spec.until: .*such as 2026-03-01"),
        (boost("friday"), "spec.until: .*such as 2026-03-01"),
    ],
)
def test_a_bad_setting_is_refused_with_its_path_and_the_fix(bad, message):
    with pytest.raises(InvalidObject, match=message):
        parse_configuration(json.dumps(bad)) if "metadata" not in bad else to_policy(bad)
