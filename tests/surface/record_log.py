"""Records a log that later releases must open: `python -m tests.surface.record_log FOLDER`.

A folder that has been released is never recorded again. For a new record type or format, add to
the story and record a new folder beside the old ones.
"""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from gangline_kube.resources import EVENTS, JOBS
from gangline_log import backup, name_index, snapshots
from gangline_log.connect import open_log
from gangline_log.history import save_rows
from gangline_log.reading import read_range
from gangline_schemas import inputs, keys, policy
from gangline_schemas.gangs import Container, GangSpec, PodSet, PodShape, Ref
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import scenario_manifests as build
from tests.support.replay import state_at
from tests.support.scenario import Story
from tests.surface import stored

UNSIMULATED = (
    policy.Topology(name="racks", levels=("rack",)),
    policy.PriorityClass(name="system", value=1000),
    policy.LimitRange(name="other/limits", limits=(policy.Limits(type="Pod", maximum={"cpu": 1}),)),
    policy.ResourceQuota(name="other/cap", pods=4, requests={"cpu": 1}),
    policy.RuntimeClass(name="sandbox", overhead={"cpu": 250}),
    policy.Revision(name="other/web-1", family="web", number=1),
    policy.OtherController(name="kueue"),
)


class History(Story):
    async def tell(self):
        await self.set_up()
        await self.timeouts()
        await self.restore()
        await self.preemption()
        await self.placement()
        await self.allowances()
        await self.growth()
        await self.checks()
        await self.claims()
        await self.scale_up()
        await self.left_over()
        await self.oddities()
        await self.snapshot()
        await self.afterwards()

    async def later(self, seconds):
        await self.world.advance(seconds * 1000)

    async def append(self, topic, record):
        await self.world.log.append(topic, [record.encode()])

    async def set_up(self):
        retries = {"backoffBaseSeconds": 10, "backoffLimitCount": 1}
        timeouts = {"timeout": "60s", "unscheduledTimeout": "30s", "requeuingStrategy": retries}
        await self.config(waitForPodsReady=timeouts | {"blockAdmission": False})
        await self.pool("reserved", 1, everyone=(1, ["workload-type=job", 100]))
        await self.node("cloud-1", labels={"tier": "cloud"}, cpu=16)
        await self.flavor("cloud", nodeLabels={"tier": "cloud"})
        price = {"annotations": {keys.HOURLY_PRICE: "cpu=0.5"}}
        self.world.store.patch(
            self.world.store.get(build.resource_named("ResourceFlavor"), "", "cloud"),
            {"metadata": price},
        )
        await self.cohort("all")
        await self.queue("a", flavors={"cloud": {"cpu": 4}}, within="LowerPriority")
        await self.queue("b", flavors={"cloud": {"cpu": 3}}, cohortName="all")
        await self.queue("p", flavors={"reserved": {"gpus": 8}})
        await self.later(1)

    async def timeouts(self):
        await self.submit("a-never", cpu=1, **{"ready-after": "never"})
        await self.later(140)
        await self.activate("a-never")
        await self.later(1)
        await self.delete("a-never")
        await self.submit("a-late", cpu=1, **{"ready-after": "50s"})
        await self.later(10)
        # It becomes ready unseen, so its stop is proposed and then withdrawn.
        await self.kill("watcher")
        await self.later(55)
        await self.start("watcher")
        await self.later(5)
        await self.pods("a-late", **{"unready-after": "0s"})
        await self.later(5)
        await self.finish("a-late")

    async def restore(self):
        """A Job is found running, as after a restore from a stale backup."""
        await self.kill("watcher", "admission")
        await self.append(Topic.POLICY, inputs.Restored())
        found = build.job("b-found", "b", cpu=1, job={"suspend": False})
        found["metadata"]["namespace"] = "default"
        self.world.store.create(JOBS, found)
        await self.later(5)
        await self.start("watcher", "admission")
        await self.later(5)

    async def preemption(self):
        await self.submit("a-low", cpu=4, **{"terminate-after": "never"})
        await self.later(5)
        await self.submit("a-held", cpu=4, priority=10)
        await self.later(5)
        await self.annotate("a-held", **{keys.HOLD: "true"})
        await self.submit("a-high", cpu=2, pods=2, priority=10)
        await self.later(120)
        await self.pods("a-high", count=1, **{"run-for": "0s"})

    async def placement(self):
        await self.submit("p-pinned", gpus=8)
        await self.submit("b-part", cpu=1, pods=4, annotations={keys.MIN_PARALLELISM: "1"})
        await self.later(5)
        await self.submit("p-waits", gpus=4, completions=2)
        await self.later(1)
        await self.edit("p-waits", parallelism=2)
        await self.later(5)

    async def allowances(self):
        extra = [{"flavor": "cloud", "resource": "cpu", "amount": 2}]
        boost = {"clusterQueue": "b", "until": "2026-02-01", "quotas": extra}
        await self.apply("QuotaBoost/deadline", spec=boost)
        for hours in (0, 1000):
            budget = {"project": "default", "period": "Week", "hours": {"cpu": hours}}
            await self.apply("Budget/weekly", spec=budget)
            await self.later(1)

    async def checks(self):
        await self.check("approval")
        await self.provision("cloud")
        await self.queue("c", flavors={"cloud": {"cpu": 2}}, admissionChecks=["approval"])
        await self.workload("built", queue="c", cpu=1)
        await self.later(1)
        await self.answer("built", "approval", "Ready")
        await self.later(1)
        await self.submit("c-job", cpu=1, labels={keys.PREBUILT_WORKLOAD: "built"})
        await self.submit("c-reserved", cpu=1)
        await self.later(1)
        await self.queue("c", admissionChecks=["approval", "cloud"])
        await self.later(1)

    async def growth(self):
        await self.queue("g", flavors={"cloud": {"cpu": 4}}, within="LowerPriority")
        await self.submit("g-elastic", cpu=1, pods=2, elastic=True, least=1)
        await self.later(1)
        await self.edit("g-elastic", parallelism=4)
        await self.later(1)
        await self.submit("g-high", cpu=2, priority=10)
        await self.later(1)
        await self.edit("g-elastic", parallelism=2)
        await self.later(1)

    async def claims(self):
        await self.flavor("claimed", fixed=True, nodeLabels={"kubernetes.io/hostname": "dra-1"})
        await self.queue("d", flavors={"claimed": {"gpu.example.com": 4}})
        parts = [{"model": "a100", "draws": {"memory": 40}, "firmware": {"version": "1.2.0"}}] * 2
        await self.devices("dra-1", parts, counters={"memory": 80})
        await self.template("a100", where='gpu.model == "a100"')
        await self.submit("d-claims", claim="a100")
        await self.later(5)
        taint = {"key": "repair", "effect": "NoSchedule"}
        seen = {
            "source": "DeviceTaintRule.v1beta2",
            "uid": "r",
            "version": self.world.store.version,
        }
        await self.append(Topic.NODES, inputs.DeviceTaintRuleSeen(**seen, device="d1", taint=taint))
        await self.later(1)

    async def scale_up(self):
        await self.queue("s", flavors={"cloud": {"cpu": 64}})
        await self.submit("s-large", cpu=64)
        await self.later(5)
        [pod] = (each["metadata"] for each in self._live_pods("s-large"))
        event = {"involvedObject": {"kind": "Pod", "uid": pod["uid"]}, "reason": "TriggeredScaleUp"}
        metadata = {"name": pod["name"], "namespace": "default"}
        self.world.store.create(EVENTS, event | {"metadata": metadata})
        await self.later(30)
        await self.delete("s-large")

    async def left_over(self):
        """An operator's job succeeds, and a worker of it runs on."""
        version, ref = self.world.store.version, Ref(kind="MPIJob", namespace="default", name="mpi")
        shape = PodShape(containers=(Container(requests={"cpu": 1000}),))
        spec = GangSpec(queue="g", pod_sets=(PodSet(name="worker", count=1, shape=shape),))
        status = inputs.GangStatus(suspended=False, ready=True, active=1, needed={"worker": 1})
        known = {"version": version + 1, "created_ms": self.world.clock.now_ms()}
        job = inputs.GangSeen(
            source="MPIJob", uid="mpi", ref=ref, spec=spec, status=status, **known
        )
        member = inputs.Membership(gang="mpi", attempt=1, pod_set="worker")
        names = {"uid": "worker", "name": "worker", "namespace": "default"}
        worker = inputs.PodSeen(source="Pod", shape=shape, member=member, **names, **known)
        ended = job.evolve(status=status.evolve(outcome="Succeeded"))
        gone = inputs.Gone(source="Pod", uid="worker", version=version + 1)
        for topic, record, seconds in (
            (Topic.JOBS, job, 1),
            (Topic.PODS, worker, 1),
            (Topic.JOBS, ended, 125),
            (Topic.PODS, gone, 1),
        ):
            await self.append(topic, record)
            await self.later(seconds)

    async def oddities(self):
        version = self.world.store.version
        refusal = inputs.WriteRefused(gang="gone", attempt=1, message="denied")
        await self.append(Topic.TIMERS, refusal)
        await self.append(Topic.PODS, inputs.Passed(source="Pod", version=1))
        await self.world.log.append(Topic.JOBS, [b"not a record"])
        bad = inputs.PolicySeen(source="Cohort", uid="bad", version=version, problem="no quota")
        await self.append(Topic.POLICY, bad)
        for each in UNSIMULATED:
            seen = inputs.PolicySeen(source=each.kind, uid=each.name, version=version, policy=each)
            await self.append(Topic.POLICY, seen)
        await self.later(1)

    async def snapshot(self):
        state, fence = await state_at(self.world.log)
        await snapshots.write(self.world.log, fence, state.dump())
        await save_rows(self.world.log, fence.number)
        with patch.object(name_index, "_STRETCH_RECORDS", 50):
            await name_index.Indexer(self.world.log).catch_up()

    async def afterwards(self):
        gone = inputs.Gone(source="Rival", uid="kueue", version=self.world.store.version + 1)
        await self.append(Topic.POLICY, gone)
        ref = Ref(kind="TFJob", namespace="default", name="off")
        off = inputs.UnqueuedSeen(source="TFJob", uid="off", version=gone.version, ref=ref)
        await self.append(Topic.JOBS, off)
        await self.later(5)
        await self.finish("p-pinned")
        await self.later(5)


async def play():
    async with World() as world:
        await History(world).tell()
        return world.log, [world.job(name) for name in ("b-part", "p-waits")]


async def save(played, folder):
    async with open_log(f"sqlite:///{folder / 'log.sqlite'}", create=True) as log:
        for topic in Topic:
            async for batch in read_range(played, topic, *await played.bounds(topic)):
                await log.append(topic, [record.value for record in batch])
        end_ms = (await backup.export(log, folder / "log.backup")).fence.time_ms
        return {
            "state": await stored.state_from(log, await snapshots.latest(log)),
            "endMs": end_ms,
            "usage": await stored.usage_of(log, end_ms),
            "audit": await stored.audit_of(log),
        }


def main(folder):
    folder.mkdir()
    log, jobs = run(play())
    expected = asyncio.run(save(log, folder))
    with closing(sqlite3.connect(folder / "log.sqlite")) as db:
        db.execute("VACUUM")
    for name, value in (("expected", expected), ("started-jobs", jobs)):
        (folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
