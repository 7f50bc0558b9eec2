"""The stories recorded from Kueue, played as they were recorded: together, with no pods."""

import asyncio
from collections import defaultdict

import pytest

from gangline_admission.service import Admission
from gangline_evictor.service import Evictor
from gangline_kube.client import connect
from gangline_kube.objects import true_conditions
from gangline_kube.resources import JOBS, WORKLOADS
from gangline_ledger.gang import Phase
from gangline_log.connect import open_log
from gangline_log.replay import verify
from gangline_runtime.clock import SystemClock
from gangline_runtime.tasks import run_together
from gangline_sim.objects import resource_of
from gangline_watcher.service import Watcher
from tests.support import stories
from tests.support.gangline import Gangline
from tests.support.waiting import eventually_async

pytestmark = [pytest.mark.real, pytest.mark.soak, pytest.mark.timeout(900)]

BETWEEN_STEPS_S = 3
PATIENCE_S = 120


def test_every_story_gives_the_recorded_result(make_control_plane, tmp_path):
    plane = make_control_plane(controllers=(), scheduler=False, kubelet=False)
    gangline = Gangline(plane, tmp_path).install()
    gangline.configure(**stories.CONFIGURATION)
    asyncio.run(serve_and_play(str(plane.kubeconfig), gangline.log_url))


async def serve_and_play(kubeconfig, log_url):
    shared = [*stories.FLAVORS, *stories.priority_classes(*stories.STORIES)]
    async with connect(kubeconfig) as cluster, open_log(log_url, create=True) as log:
        for each in [*shared, *(each for story in stories.STORIES for each in story["objects"])]:
            await cluster.create(resource_of(each), each)
        admission = Admission(log, cluster, SystemClock(), nonce="stories")
        services = (Watcher(log, cluster), admission, Evictor(log, SystemClock()))
        results = {}
        await run_together(play_all(cluster, admission, results), *(s.run() for s in services))
        assert list(results.values()) == [None] * len(stories.STORIES)
        await verify(log)


async def play_all(cluster, admission, results):
    await eventually_async(lambda: admission.committed and not admission.state.cache.unlisted())

    async def record(number, story):
        await asyncio.sleep(BETWEEN_STEPS_S * number / len(stories.STORIES))
        results[story["name"]] = await first_difference(cluster, admission, story)

    await asyncio.gather(*(record(*each) for each in enumerate(stories.STORIES)))
    differences = [f"{name}: {text}" for name, text in sorted(results.items()) if text]
    assert not differences, "\n".join(differences)

    async def workloads_agree():
        await asyncio.sleep(BETWEEN_STEPS_S)
        by_story = defaultdict(list)
        for each in await listed(cluster, WORKLOADS):
            by_story[each["metadata"]["namespace"]].append(each)
        for story in stories.STORIES:
            assert admitted(by_story[story["name"]]) == story["steps"][-1]["running"], story["name"]
        return True

    await eventually_async(workloads_agree, PATIENCE_S)


async def first_difference(cluster, admission, story):
    namespace, unfinished = story["name"], set()
    for number, step in enumerate(story["steps"]):
        if "submit" in step:
            await cluster.create(JOBS, stories.job(story, step))
            unfinished.add(step["submit"])
        else:
            await finish(cluster, namespace, step["finish"])
            unfinished.discard(step["finish"])
        await asyncio.sleep(BETWEEN_STEPS_S)
        # A busy machine can need longer. The wait does not look at the expected result.
        await eventually_async(lambda: at_rest(admission, namespace, unfinished), PATIENCE_S)
        running = stories.running(await listed(cluster, JOBS, namespace))
        if running != step["running"]:
            return f"after step {number}, {running} ran instead of {step['running']}"
    return None


def at_rest(admission, namespace, unfinished):
    # A long cycle goes on over several steps.
    if admission.committed.in_flight or admission.committed.scheduler.busy:
        return False
    gangs = [gang for gang in admission.committed.gangs.values() if gang.ref.namespace == namespace]
    return {gang.ref.name for gang in gangs} == unfinished and all(
        gang.phase is Phase.STARTING or (gang.queued and gang.reason and not gang.reservation)
        for gang in gangs
    )


async def listed(cluster, resource, namespace=""):
    return [each async for page in cluster.list(resource, namespace) for each in page.items]


async def finish(cluster, namespace, name):
    then = (await cluster.get(JOBS, namespace, name))["metadata"]["creationTimestamp"]
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = {"conditions": conditions, "startTime": then, "completionTime": then}
    await cluster.patch(JOBS, namespace, name, {"status": status}, status=True)


def admitted(workloads):
    return {
        each["metadata"]["ownerReferences"][0]["name"]: flavor
        for each in workloads
        if true_conditions(each).keys() & {"Admitted", "Finished"} == {"Admitted"}
        for flavor in each["status"]["admission"]["podSetAssignments"][0]["flavors"].values()
    }
