"""Plays a transcript on the real services, and returns what happened as lines.

A script has one command a line, `[@SECONDS] VERB [NAME...]  FIELDS`. The fields follow two spaces
and are the inside of a YAML flow mapping; an indented line continues them. The verbs are the
methods of `Story`, and the fields of objects are in `scenario_manifests`. Two lines are read before
the rest: `world  FIELDS` gives the World's arguments, and `show EVENT...` replaces `SHOWN`.

Below `----` come all the shown events, by second, then by gang, then in order.
"""

import asyncio
import re
from collections import Counter
from fnmatch import fnmatch

import yaml

from gangline_kube.resources import DEVICE_CLASSES, JOBS, NODES, PODS, WORKLOADS
from gangline_ledger.wording import describe
from gangline_log.replay import verify
from gangline_schemas import facts, keys
from gangline_schemas.quantities import to_amounts
from gangline_sim.job_controller import INDEX
from gangline_sim.objects import merged
from gangline_sim.world import World
from gangline_stack.devices import device_class, slice_manifest
from gangline_stack.pod_behaviour import has_finished
from gangline_workloads.kinds import KINDS
from tests.support import devices as dra
from tests.support import scenario_manifests as build
from tests.support.scenario_checks import CheckVerbs

SHOWN = ("admitted", "stopped", "deactivated", "grew", "shrunk")
_COMMAND = re.compile(r"(?:@(\d+) )?(\S+(?: \S+)*)(?:  (.*))?")
_PLAIN_EVENTS = {
    facts.ChecksPassed: "passed",
    facts.GangReady: "ready",
    facts.GangUnready: "unready",
    facts.GangReleased: "released",
    facts.PodsStuck: "stuck",
}


async def play(script):
    commands = sorted(_commands(script), key=lambda command: command[0])
    header = {verb: (names, fields) for _, verb, names, fields in commands}
    _, options = header.get("world", ((), {}))
    shown, _ = header.get("show", (SHOWN, {}))
    async with World(**{"views": False} | options) as world:
        story = Story(world)
        await story.config()
        for second, verb, names, fields in commands:
            if verb not in ("world", "show"):
                await world.advance(second * 1000 - world.elapsed_ms)
                await getattr(story, verb)(*names, **fields)
        await world.advance(999)
    await verify(world.log)
    events = [(at_ms // 1000, f.ref.name, _event(f)) for at_ms, f in world.facts if _event(f)]
    events.sort(key=lambda event: event[:2])
    return [f"@{at} {name} {text}" for at, name, text in events if text.split()[0] in shown]


def _commands(script):
    """`copies: N` repeats one as NAME-1, NAME-2..., `every` so many seconds apart."""
    for line in re.sub(r"\n +", " ", script).splitlines():
        if not line or line.startswith("#"):
            continue
        second, words, text = _COMMAND.fullmatch(line).groups()
        verb, *names = words.split()
        fields = yaml.safe_load(f"{{{text or ''}}}")
        if "copies" not in fields:
            yield int(second or 0), verb, names, fields
            continue
        copies, every = fields.pop("copies"), fields.pop("every", 0)
        for n in range(copies):
            # The copies take the items of a list in turn.
            own = {k: v[n % len(v)] if isinstance(v, list) else v for k, v in fields.items()}
            yield int(second or 0) + n * every, verb, [f"{names[0]}-{n + 1}"], own


def _event(fact):
    match fact:
        case facts.GangAdmitted(grant=grant):
            flavors = sorted({f for part in grant.slices for f in part.flavors.values()})
            return "admitted" + "".join(f" on {f}" for f in flavors if f != "default")
        case facts.GangStopped(cause=cause):
            by = f" by {cause.by.ref.name} {cause.by.basis}" if cause.by else ""
            backoff = f" for {cause.backoff_ms // 1000}s" if cause.backoff_ms else ""
            return f"stopped {cause.type}{by}{backoff}"
        case facts.GangReshaped(added=added) if added:
            return f"grew by {sum(part.count for part in added)}"
        case facts.ShrinkOrdered(slices=slices, cause=cause):
            kept = sum(part.count for part in slices if not part.leaving)
            return f"shrunk to {kept} by {cause.by.ref.name} {cause.by.basis}"
        case facts.GangDeactivated(why=why):
            return f"deactivated {why}"
        case facts.GangRequeued(after=after):
            return f"requeued {after}"
    return _PLAIN_EVENTS.get(type(fact))


class Story(CheckVerbs):
    def __init__(self, world):
        self.world = world
        self.queues = {}
        self.flavors = set()

    async def wait(self):
        """Only lets time pass."""

    async def apply(self, kind_and_name, **body):
        await self.world.apply([build.manifest(*kind_and_name.split("/"), **body)])

    async def config(self, **fields):
        await self.world.apply([build.configuration(**fields)])

    async def flavor(self, name, **fields):
        self.flavors.add(name)
        await self.world.apply([build.flavor(name, **fields)])

    async def node(self, name, **fields):
        await self.world.apply([build.node(name, **fields)])

    async def devices(self, name, devices, counters=None, **spec):
        """A ResourceSlice and the driver's class. Unless it selects nodes, a node of its name."""
        if not self.world.store.all(DEVICE_CLASSES):
            await self.world.apply([device_class()])
        if "nodeSelector" not in spec:
            spec["nodeName"] = name
            await self.node(name)
        if counters:
            spec["sharedCounters"] = dra.card_counters(**counters)
        listed = [dra.device(f"d{n}", **each) for n, each in enumerate(devices)]
        await self.world.apply([slice_manifest(name, listed, **spec)])

    async def template(self, name, same=None, **request):
        await self.world.apply([dra.template(name, dra.request(**request), same=same)])

    async def pool(self, flavor, machines, **partitions):
        """A flavor of eight-GPU machines. A partition is its size, and then its rules."""
        await self.world.apply(build.pool(flavor, machines, **partitions))
        self.flavors.add(flavor)

    async def racks(self, **blocks):
        """The default flavor on a Topology, with so many eight-GPU nodes in each block's racks."""
        await self.world.apply(build.racks(**blocks))
        self.flavors.add("default")

    async def lose(self, *names):
        """Delete nodes, and then their pods."""
        store = self.world.store
        for node in [n for n in store.all(NODES) if n["metadata"]["name"] in names]:
            store.delete(node)
        await self.world.settle()
        for pod in [p for p in store.all(PODS) if p["spec"].get("nodeName") in names]:
            store.delete(pod)

    async def cohort(self, name, **fields):
        await self.world.apply([build.cohort(name, **fields)])

    async def queue(self, name, **fields):
        """A ClusterQueue with its LocalQueue and any missing flavors, or an edit of one."""
        fields = self.queues[name] = merged(self.queues.get(name), fields)
        for flavor in fields.get("flavors", ["default"]):
            if flavor not in self.flavors:
                await self.flavor(flavor)
        await self.world.apply([build.cluster_queue(name, **fields)])
        await self.apply(f"LocalQueue/{name}", spec={"clusterQueue": name})

    async def submit(self, name, **fields):
        """To the queue that has the Job's first letter as its name, or else the first one."""
        fields.setdefault("queue", name[0] if name[0] in self.queues else next(iter(self.queues)))
        if priority := fields.get("priority"):
            await self.apply(f"WorkloadPriorityClass/p{priority}", value=priority)
            await self.world.settle()
        await self.world.apply([build.job(name, **fields)])

    async def deploy(self, name, replicas, **fields):
        """Pods that are replaced as they go, like a Deployment's."""
        job = build.job(name, next(iter(self.queues)), **fields)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name}
        metadata = {"generateName": f"{name}-", "labels": job["metadata"]["labels"]}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        pod = merged(job["spec"]["template"], {"metadata": metadata})

        def replace(old, new):
            if new is None and old["metadata"]["generateName"] == metadata["generateName"]:
                self.creating = asyncio.create_task(self.world.cluster.create(PODS, pod))

        self.world.store.observe(PODS, replace)
        for _ in range(replicas):
            await self.world.cluster.create(PODS, pod)

    async def ledger(self, gangs, admissions, charged):
        """Expect so many gangs now, so many admissions so far, and this much charged in all."""
        ledger = self.world.admission.ledger
        assert (len(ledger.gangs), ledger.admissions) == (gangs, admissions)
        assert _charged(fact for _, fact in self.world.facts) == _amounts(charged)

    async def edit(self, name, **spec):
        await self.world.cluster.patch(JOBS, "default", name, {"spec": spec})

    async def annotate(self, name, **annotations):
        patch = {"metadata": {"annotations": annotations}}
        await self.world.cluster.patch(JOBS, "default", name, patch)

    async def force(self, name, **spec):
        """An edit that passes no hold."""
        self.world.store.patch(self.world.job(name), {"spec": spec})

    async def unlabel(self, name):
        """Remove its queue label, past the hold."""
        self.world.store.patch(self.world.job(name), {"metadata": {"labels": {keys.QUEUE: None}}})

    async def copy(self, name, new_name):
        job = self.world.job(name)
        marks = {key: job["metadata"][key] for key in ("labels", "annotations")}
        await self.world.cluster.create(JOBS, job | {"metadata": marks | {"name": new_name}})

    async def jump(self, seconds):
        """Every wall clock jumps, and the times of later events with them."""
        self.world.clock.offset_ms += seconds * 1000

    async def status(self, name, **status):
        await self.world.cluster.patch(JOBS, "default", name, {"status": status}, status=True)

    async def finish(self, name):
        await self.pods(name, **{"run-for": "0s"})

    async def delete(self, name):
        await self.world.cluster.delete(JOBS, "default", name)

    async def orphan(self, name):
        self.world.store.delete(self.world.job(name), orphan=True)

    async def orphan_when_preempted(self, name):
        """Delete a Job and leave its pods, just before its stop would be written."""
        uid = self.world.job(name)["metadata"]["uid"]
        stop = KINDS["Job"].stop

        async def too_late(cluster, live, attempt):
            if live["metadata"]["uid"] != uid:
                return await stop(cluster, live, attempt)
            del KINDS["Job"].stop
            return await self.orphan(name)

        KINDS["Job"].stop = too_late

    async def kick(self, name):
        """Delete a Job's oldest pod."""
        self.world.store.delete(self._live_pods(name)[0])

    async def activate(self, name):
        uid = self.world.job(name)["metadata"]["uid"]
        page = await anext(self.world.cluster.list(WORKLOADS, labels=f"{keys.JOB_UID}={uid}"))
        assert page.items, f"{name} has no Workload."
        self.world.store.patch(*page.items, {"spec": {"active": True}})

    async def switch(self, name, namespace):
        """Make an inactive Workload that bears a Job's uid."""
        labels = {keys.JOB_UID: self.world.job(name)["metadata"]["uid"]}
        metadata = {"namespace": namespace, "labels": labels}
        await self.apply("Workload/made-up", metadata=metadata, spec={"active": False})

    async def pods(self, name, count=None, newest=0, **fields):
        """Change what a Job's live pods do: all, the oldest `count`, or the `newest` few."""
        patch = {"metadata": {"annotations": build.behaviour(fields)}}
        pods = self._live_pods(name)[-newest:count]
        assert pods, f"{name} has no live pods."
        for pod in pods:
            self.world.store.patch(pod, patch)

    async def resize(self, name, **requests):
        """Resize a Job's oldest pod in place."""
        pod = self._live_pods(name)[0]
        resources = {"requests": {key: str(value) for key, value in requests.items()}}
        containers = [pod["spec"]["containers"][0] | {"resources": resources}]
        self.world.store.put(pod, merged(pod, {"spec": {"containers": containers}}))

    async def kill(self, *services):
        for service in services:
            await self.world.kill(service)

    async def start(self, *services):
        for service in services:
            self.world.start(service)

    async def standby(self):
        self.turn = asyncio.Event()
        self.world.start("admission", replica=1, turn=self.turn)

    async def promote(self):
        self.turn.set()

    async def expect(self, pattern, says="", **wanted):
        """Of every Job that matches a pattern, the fields of `_observe`. Or of a Kind/name."""
        kind, _, pattern = pattern.rpartition("/")
        items = self.world.store.all(build.resource_named(kind or "Job"))
        items = [item for item in items if fnmatch(item["metadata"]["name"], pattern)]
        assert items, f"Nothing is named {pattern}."
        charged = wanted.pop("charged", None)
        for item in items:
            seen = item if kind else self._observe(item)
            where = f"@{self.world.elapsed_ms // 1000} {item['metadata']['name']}"
            assert _part(seen, wanted) == wanted, f"{where}: {_part(seen, wanted)} is not {wanted}"
            assert says in seen.get("says", ""), f"{where} says {seen['says']!r}"
            if charged is not None:
                assert seen["charged"] == _amounts(charged), f"{where} is charged {seen['charged']}"

    def _observe(self, job):
        name = job["metadata"]["name"]
        seen = {"spec": job["spec"], "pod": job["spec"]["template"]["spec"], "admissions": 0}
        own = [f for _, f in self.world.facts if getattr(f, "gang", "") == job["metadata"]["uid"]]
        for fact in own:
            match fact:
                case facts.GangDeferred(reason=reason):
                    seen |= {"waits": reason.type, "says": describe(fact)}
                case facts.GangAdmitted(skipped=skipped):
                    seen |= {"waits": None, "skipped": {s.flavor: s.cause for s in skipped}}
                    seen["admissions"] += 1
                case facts.GangEnded(outcome=outcome):
                    seen["outcome"] = outcome
        return seen | {
            "status": job["status"],
            "charged": _charged(own),
            "gated": sum("schedulingGates" in pod["spec"] for pod in self._live_pods(name)),
            "nodes": sorted(pod["spec"].get("nodeName", "") for pod in self._live_pods(name)),
            "ranks": [node for _, node in sorted(map(_ranked, self._live_pods(name)))],
        }

    def _live_pods(self, name):
        return [
            pod
            for pod in self.world.store.all(PODS)
            if pod["metadata"]["labels"].get("job-name") == name and not has_finished(pod)
        ]


def _ranked(pod):
    return int(pod["metadata"]["labels"].get(INDEX, 0)), pod["spec"].get("nodeName", "")


def _amounts(quantities):
    return to_amounts(build.take_resources({**quantities}))


def _charged(history):
    charged = Counter()
    for fact in history:
        for charge in fact.billing.charges if hasattr(fact, "billing") else ():
            charged[charge.resource] += charge.amount
    return {resource: amount for resource, amount in charged.items() if amount}


def _part(seen, wanted):
    """As much of what was seen as is asked about. What is missing is None."""
    if not isinstance(wanted, dict) or not isinstance(seen, dict):
        return seen
    return {key: _part(seen.get(key), value) for key, value in wanted.items()}
