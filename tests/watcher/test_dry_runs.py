"""What dry runs cost the watcher, and how a changed answer reaches the log."""

import asyncio

from gangline_kube.cluster import Unreachable
from gangline_runtime.clock import SystemClock
from gangline_schemas.inputs import INPUT
from gangline_watcher.dry_runs import DryRuns
from gangline_watcher.feed import Feed
from gangline_watcher.workloads import WorkloadRelay
from gangline_workloads.dry_run import Refusal
from gangline_workloads.kinds import KINDS
from tests.check.manifests import job
from tests.support.scenario_async import simulated

REFUSAL = Refusal("Namespace", "Refused; mend it.")


class Watch:
    def __init__(self, answer=None, delay_s=0):
        self.answer, self.delay_s, self.asked, self.obstacles = answer, delay_s, 0, []
        feed = Feed("Job", self, 1)
        self.trials = DryRuns(self.ask, feed, KINDS["Job"])
        self.records = WorkloadRelay(feed, KINDS["Job"], SystemClock(), self.trials.amend)
        self.background = asyncio.create_task(self.trials.run())

    async def ask(self, pod):
        self.asked += 1
        await asyncio.sleep(self.delay_s)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    async def put(self, value):
        if spec := getattr(INPUT.validate_json(value), "spec", None):
            self.obstacles.append(spec.inadmissible and spec.inadmissible.message)

    async def see(self, name, *, suspend=True, deleted=False, **container):
        obj = job()
        obj["metadata"] |= {"name": name, "uid": name, "namespace": "a", "resourceVersion": "5"}
        obj["spec"]["suspend"] = suspend
        obj["spec"]["template"]["metadata"] = {"labels": {"batch.kubernetes.io/job-name": name}}
        obj["spec"]["template"]["spec"]["containers"][0] |= container
        for relay in (self.trials, self.records):
            await relay.changed(obj, deleted)


@simulated
async def test_a_sweep_shares_one_dry_run_and_a_running_job_needs_none():
    watch = Watch()
    for n in range(100):
        await watch.see(f"sweep-{n}", args=[f"--seed={n}"])
    await watch.see("running", suspend=False, image="another")
    assert (watch.asked, watch.obstacles) == (1, [None] * 101)


@simulated
async def test_a_refusal_outlasts_an_outage_and_is_lifted_once_mended():
    watch = Watch(REFUSAL)
    await watch.see("kept")
    await watch.see("gone")
    await watch.see("gone", deleted=True)
    watch.answer = Unreachable("no answer")
    await asyncio.sleep(30)
    assert watch.obstacles == [REFUSAL.message] * 2
    watch.answer = None
    await asyncio.sleep(5)
    assert watch.obstacles[2:] == [None]


@simulated
async def test_slow_answers_hold_up_the_watch_only_briefly_and_still_arrive():
    watch, now_s = Watch(REFUSAL, delay_s=5), asyncio.get_running_loop().time
    for n in range(20):
        await watch.see(f"job-{n}", image=f"image-{n}")
    assert (now_s(), watch.obstacles) == (2, [None] * 20)
    await asyncio.sleep(120)
    assert watch.obstacles[20:] == [REFUSAL.message] * 20


@simulated
async def test_only_a_size_outside_those_accepted_needs_a_dry_run():
    watch = Watch()

    async def see(cpu):
        await watch.see(f"cpu-{cpu}", resources={"requests": {"cpu": str(cpu)}})

    for cpu in (2, 8, 3, 5, 7):
        await see(cpu)
    assert (watch.asked, watch.obstacles) == (2, [None] * 5)
    watch.answer = REFUSAL
    await see(9)
    assert watch.obstacles[-1] == REFUSAL.message
    await asyncio.sleep(120)
    assert watch.obstacles.count(REFUSAL.message) == 6
