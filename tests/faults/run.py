"""One seed: faults for a while, then none, and then all must be well."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from gangline_admission import retention
from gangline_log.log import Log
from gangline_sim import loop
from tests.faults import aftermath, checks, crowd
from tests.faults.plan import Plan
from tests.faults.processes import FAULTS, Weather
from tests.faults.users import DEEDS, Users
from tests.faults.world import MISHAPS, FaultyWorld

_ODDS = {"slow": (0.05, 0.5), "pause": (0.002, 0.01), "crash": (0.001, 0.004)}
_USUAL_ODDS = (0.02, 0.1)
_MOMENTS = (
    *("GangAdmitted", "GangStarted", "PodsPinned", "GangUnready", "CapacityReserved"),
    *("StopProposed", "StopOrdered", "GangStopped", "GangReleased", "GangDeactivated"),
    *("GrowthRequested", "ShrinkOrdered", "GangReshaped"),
)


class Played(NamedTuple):
    # Of every record that reached the log, in order.
    digest: str
    facts: Counter
    # How many gangs were admitted, and how many of those ever had an excuse for a timeout.
    admitted: int
    excused: int
    # The last log, untrimmed.
    log: Log


def play(seed, note=None, focus=()):
    """Raises a Violation, or whatever a service died of.

    `focus` names the faults, deeds or mishaps to use, in place of those that the seed picks.
    With "checks" among them, every queue has admission checks. With "crowd", hundreds wait.
    """
    with patch.object(retention, "_LEAST_BYTES_BETWEEN", 20_000):
        return loop.run(_play(seed, note, focus))


async def _play(seed, note, focus):
    random, weather = Random(seed), Weather(Random(f"weather {seed}"))
    plan = crowd.CrowdPlan(random) if "crowd" in focus else Plan(random)
    if "checks" in focus:
        plan.views = True
        for queue in plan.queues.values():
            queue.options |= checks.strategy(plan.flavors)
    world = FaultyWorld(plan, weather, note)
    world.note({"nodes": list(plan.nodes), "pool": plan.partitions, "views": plan.views})
    manifests = list(plan.manifests())
    for subject in (manifests[0], *map(vars, plan.queues.values())):
        world.note(subject)
    await world.apply(manifests)
    if "checks" in focus:
        await world.apply(checks.manifests())
        controllers = checks.CheckControllers(world, Random(f"checks {seed}"))
    users = Users(world, plan, world.truth, random)
    async with world:
        for fault in _some(random, FAULTS, focus):
            weather.odds[fault] = random.choice(_ODDS.get(fault, _USUAL_ODDS))
        if "crowd" in focus:
            await crowd.storm(world, users, random)
        else:
            await _storm(world, users, random, focus)
        await asyncio.sleep(random.uniform(0, 60))
        world.heal()
        await aftermath.check(world, plan, users)
        if "checks" in focus:
            controllers.check_nothing_is_left()
    checker = world.checker
    gangs = len(checker.admitted), len(checker.admitted & checker.excuses.excused)
    return Played(world.digest.hexdigest(), checker.counts, *gangs, world.log.whole)


def excused_share(excused, admitted):
    share = excused / max(admitted, 1)
    return f"{excused} of {admitted} admitted gangs ({share:.0%}) ever had an excuse for a timeout"


def _some(random, choices, focus=()):
    """Leaving kinds of trouble out lets the others reach further."""
    focused = [choice for choice in choices if choice in focus]
    return focused or random.sample(choices, random.randint(1, len(choices)))


async def _storm(world, users, random, focus):
    events = ["submit"] * random.randint(1, 4)
    events += random.choices(_some(random, DEEDS, focus), k=random.randint(2, 10))
    events += random.choices(_some(random, MISHAPS, focus), k=random.randint(1, 4))
    if world.plan.elastic_share:
        events += ["rescale"] * random.randint(1, 6)
    random.shuffle(events)
    await users.submit()
    for event in ("submit", *events):
        if event in MISHAPS:
            world.suffer(event)
        else:
            await asyncio.sleep(world.weather.outage_s("api"))
            await getattr(users, event)()
        users.target = None
        if random.random() < 0.5:
            await asyncio.sleep(random.uniform(0, random.choice((0.002, 0.3, 3, 20, 45))))
            continue
        # The next event races with a decision, and falls on the gang that it is about.
        with suppress(TimeoutError):
            async with asyncio.timeout(50):
                users.target = await world.next_fact(_some(random, _MOMENTS))
        for _ in range(random.randint(0, 8)):
            await asyncio.sleep(0)
