"""Claimed devices on the simulated cluster: what the commands say of them, and random clusters."""

from pathlib import Path
from random import Random

import pytest
import yaml

from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import AskNodes, AskTrends
from gangline_kube.resources import PODS
from gangline_ledger.gang import Phase
from gangline_log.replay import verify
from gangline_sim.loop import run
from gangline_sim.player import play
from gangline_sim.scenario import read_scenario
from gangline_sim.what_if.history import read_history
from gangline_sim.world import World
from gangline_stack.devices import DRIVER, device_class, slice_manifest
from tests.support import device_clusters as seeded
from tests.support import scenario_manifests as build
from tests.support.billing import GPU, HOUR, gangline, saved_as_sqlite, usage_of
from tests.support.devices import claim_two_of_three_links, claiming, device, request, template
from tests.support.scenario import Story
from tests.support.scenario_async import simulated
from tests.support.what_if import report_on

EXAMPLE = Path(__file__).parents[2] / "examples/scenarios/claims.yaml"
LARGE = 'device.attributes["gpu.example.com"].large'
LARGE_CLASS = "large.example.com"


def mapped(*classes, **fields):
    mapping = {"name": "example.com/gpus", "deviceClassNames": [*classes], **fields}
    return {"deviceClassMappings": [mapping]}


async def bare_pod(world, name, *claims, **fields):
    pod = claiming(build.job("", "", **{"run-for": "1h"}, **fields), *claims)["spec"]["template"]
    pod["metadata"] |= {"name": name, "namespace": "default"}
    await world.cluster.create(PODS, pod)


async def gpu_hours(world):
    usage = await usage_of(world.log, world.clock.now_ms())
    fields = ("installed_hours", "queued_hours", "outside_hours", "idle_hours")
    return {g.resource: tuple(float(getattr(g, name)) for name in fields) for g in usage.gpus}


@pytest.mark.parametrize(
    ("extended", "resources", "quota", "shown"),
    [
        (None, {}, LARGE_CLASS, DRIVER),
        (GPU, {}, LARGE_CLASS, GPU),
        (GPU, mapped(DRIVER, LARGE_CLASS), "example.com/gpus", "example.com/gpus"),
    ],
)
@simulated
async def test_usage_counts_each_claimable_gpu_once_whatever_it_is_charged_as(
    extended, resources, quota, shown
):
    async with World(views=False) as world:
        story = Story(world)
        large = device_class(LARGE_CLASS, selectors=[{"cel": {"expression": LARGE}}])
        nics = slice_manifest("nics", [device("nic", large=False)], driver="nic", allNodes=True)
        await world.apply([device_class(extendedResourceName=extended), device_class("nic", "nic")])
        await world.apply([large, nics, template("two", request(2, of=LARGE_CLASS))])
        await story.config(resources=resources)
        await story.template("one")
        for name in ("a", "b"):
            await story.devices(name, [{"large": n < 2} for n in range(4)])
            await story.node(name, gpus=0)
        await story.queue("q", **{quota: 8})
        await story.submit("train", claim="two", **{"run-for": "2h"})
        await world.advance(0)
        await bare_pod(world, "notebook", "one")
        if extended:
            await bare_pod(world, "by-count", gpus=2)
        await world.advance(3 * HOUR)
        await story.lose("b")
        await world.advance(HOUR)
        outside = 3 if extended else 1
        assert await gpu_hours(world) == {shown: (28, 4, outside, 24 - outside)}
        async with Source(world.log, world.clock) as source:
            hours = (await ask(source, AskTrends())).overall.points
        assert [hour.gpus for hour in hours[:3]] == [{shown: 2}, {shown: 2}, {}]
    await verify(world.log)


@simulated
async def test_usage_does_not_call_gpus_idle_that_are_billed_by_size():
    async with World(views=False) as world:
        story = Story(world)
        sources = [{"counter": {"name": "memory", "driver": DRIVER}}]
        await story.config(resources=mapped(DRIVER, sources=sources))
        await story.devices("a", [{"draws": {"memory": 2}}] * 4, counters={"memory": 4})
        await story.node("a", gpus=0)
        await world.advance(HOUR)
        assert await gpu_hours(world) == {}


@simulated
async def test_trends_follow_a_class_that_becomes_one_of_gpus_while_a_gang_runs():
    async with World(views=False) as world:
        story = Story(world)
        await world.apply([device_class(LARGE_CLASS), template("two", request(2, of=LARGE_CLASS))])
        await story.devices("a", [{}] * 2)
        await story.queue("q", **{LARGE_CLASS: 8})
        await story.submit("train", claim="two", **{"run-for": "2h"})
        await world.advance(HOUR)
        await world.apply([device_class(LARGE_CLASS, extendedResourceName=GPU)])
        await world.advance(3 * HOUR)
        async with Source(world.log, world.clock) as source:
            hours = (await ask(source, AskTrends())).overall.points
        assert [hour.gpus for hour in hours[:3]] == [{}, {GPU: 2}, {}]


def test_nodes_lists_the_devices_that_several_nodes_reach_once(tmp_path):
    async def story_of_links():
        async with World(views=False) as world:
            await claim_two_of_three_links(Story(world), "a", "b")
            async with Source(world.log, world.clock) as source:
                return world.log, await ask(source, AskNodes())

    log, answer = run(story_of_links())
    [row] = answer.attached
    assert (row.pool, row.allocatable, row.requested, row.free) == ("fabric", 3, 2, 1)
    shown = " ".join(gangline("nodes", "--log", saved_as_sqlite(log, tmp_path / "log")).split())
    assert f"fabric {DRIVER} 3 2 1 default/train (2)" in shown
    assert f"4 of 4 {DRIVER} free" in shown


def test_what_if_adds_and_takes_away_devices():
    history = run(read_history(run(play(read_scenario(EXAMPLE))).log))
    node, devices, *_ = yaml.safe_load_all(EXAMPLE.read_text())

    def waits_s(*changes):
        affected = report_on(history, [*changes])["mostAffected"]
        return {each["gang"]: each["whatIf"]["waitSeconds"] for each in affected}

    for each in (node, devices):
        each["metadata"]["annotations"]["sim.gangline.io/copies"] = "3"
    assert waits_s(node) == {}
    assert waits_s(node, devices) == {"default/pairs": 0}
    # Its real claims are on the first node, and hold nothing once `singles` runs elsewhere.
    devices["metadata"]["annotations"]["sim.gangline.io/copies"] = "4"
    node["metadata"]["annotations"]["sim.gangline.io/copies"] = "4"
    deleted = {"annotations": {"sim.gangline.io/action": "delete"}}
    gone = [devices | {"metadata": deleted | {"name": f"gpus-{n}"}} for n in (1, 2)]
    assert waits_s(node, devices, *gone) == {}


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.soak) for n in range(12, 400))]
)
@simulated
async def test_gangs_that_come_at_once_to_a_random_cluster_all_get_their_devices(seed):
    rng = Random(seed)
    async with World(views=False) as world:
        settings = build.configuration(resources=seeded.MAPPINGS)
        await world.apply([settings, *seeded.classes(), *seeded.random_cluster("w", rng)])
        made = [seeded.random_job("w", number, rng) for number in range(6)]
        await world.apply([*(each for _, *templates in made for each in templates)])
        await world.apply([job for job, *_ in made])
        for _ in range(3):
            await world.advance(1000)
            gangs = world.admission.ledger.gangs.values()
            assert {gang.phase for gang in gangs} <= {Phase.WAITING, Phase.RUNNING}
            for gang in [gang for gang in gangs if gang.grant][:1]:
                await Story(world).finish(gang.ref.name)
    await verify(world.log)
