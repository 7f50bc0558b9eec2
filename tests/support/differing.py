"""Gangs and nodes that all differ, as input records for a scheduler with no cluster around it."""

from itertools import count

from gangline_ledger.gang import Phase
from gangline_scheduler import Input, Scheduler, StoredState
from gangline_schemas import facts as f
from gangline_schemas import inputs as i
from gangline_schemas import policy as p
from gangline_schemas.gangs import Container, GangSpec, Options, PodSet, PodShape, Ref, Stamp
from gangline_schemas.topics import Topic

GPU, GI = "nvidia.com/gpu", 2**30
PRIORITIES = 5
FAIR = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")


def policy(*objects, queues):
    """The records that set up a cluster. Each of `queues` gets a LocalQueue of its name."""
    classes = (p.WorkloadPriorityClass(name=f"p{n}", value=n) for n in range(PRIORITIES))
    local = (p.LocalQueue(name=f"default/{q.name}", cluster_queue=q.name) for q in queues)
    every = [*objects, *classes, *queues, *local]
    seen = [i.PolicySeen(source=x.kind, uid=x.name, version=0, policy=x) for x in every]
    return [*seen, i.Watching(cluster="differing", session=0, sources=())]


def group(**by_flavor):
    flavors = tuple(p.FlavorQuotas(flavor=name, quotas=q) for name, q in by_flavor.items())
    return p.ResourceGroup(resources=tuple(flavors[0].quotas), flavors=flavors)


def node(number, cpu=96_000, **fields):
    amounts = {GPU: 8, "pods": 110, "cpu": cpu - number, "memory": 1024 * GI - number * 4096}
    name = f"n{number}"
    return i.NodeSeen(source="Node", uid=name, version=0, name=name, allocatable=amounts, **fields)


def pod_set(rng, pods, gpus, name="main", **fields):
    """Two to eight cores and 16 to 64 GB for each GPU, or else for the pod."""
    share = gpus or 1
    amounts = {GPU: gpus} if gpus else {}
    amounts["cpu"] = share * rng.randrange(2000, 8000, 10)
    amounts["memory"] = share * rng.randrange(16_000, 64_000) * 2**20
    shape = PodShape(containers=(Container(requests=amounts, limits=amounts),))
    return PodSet(name=name, count=pods, shape=shape, **fields)


def gang(number, queue, pod_sets, priority=0, **options):
    spec = GangSpec(
        queue=queue, priority_class=f"p{priority}", pod_sets=pod_sets, options=Options(**options)
    )
    needed = {each.name: each.count for each in pod_sets}
    return i.GangSeen(
        source="Job",
        uid=f"{number:036d}",
        version=0,
        ref=Ref(kind="Job", namespace="default", name=f"j{number}"),
        created_ms=number,
        spec=spec,
        status=i.GangStatus(suspended=True, settled=True, needed=needed),
    )


def stranger(number, on, cpu=100):
    """A pod of no gang."""
    shape = PodShape(containers=(Container(requests={"cpu": cpu}),))
    names = {"uid": f"web-{number}", "name": f"web-{number}", "namespace": "web"}
    return i.PodSeen(source="Pod", version=0, created_ms=0, node=on, shape=shape, **names)


def gone(seen):
    return i.Gone(source=seen.source, uid=seen.uid, version=0)


def with_status(seen, **changes):
    return seen.evolve(status=seen.status.evolve(**changes))


class Driver:
    """A scheduler whose starts and stops take effect as soon as it has come to rest."""

    def __init__(self, scheduler=None):
        self.scheduler = scheduler or Scheduler(StoredState())
        self.now_ms, self._versions = 0, count(1)

    def in_phase(self, phase=Phase.RUNNING):
        return [uid for uid, each in self.scheduler.reports.gangs.items() if each.phase is phase]

    def finished(self, uid):
        return with_status(self.scheduler.reports.workloads[uid], outcome="Succeeded")

    def inputs(self, records):
        numbered = zip(records, self._versions, strict=False)
        return [
            Input(Topic.JOBS, n, x.evolve(version=n) if hasattr(x, "version") else x)
            for x, n in numbered
        ]

    def step(self, inputs):
        return self.scheduler.step(inputs, self.now_ms)

    def feed(self, records):
        """All the facts that follow from some records."""
        facts = []
        while records:
            decided = list(self.step(self.inputs(records)))
            while self.scheduler.busy:
                decided += self.step(())
            facts += decided
            records = self.effects(decided)
        return facts

    def effects(self, facts):
        workloads, records = self.scheduler.reports.workloads, []
        for fact in facts:
            if isinstance(fact, f.GangAdmitted | f.StopOrdered) and fact.gang in workloads:
                seen, starts = workloads[fact.gang], isinstance(fact, f.GangAdmitted)
                stamp = Stamp(attempt=fact.attempt, phase="start" if starts else "stop")
                needed = {each.name: each.count for each in seen.spec.pod_sets}
                needed |= fact.grant.reduced if starts else {}
                flags = {"suspended": not starts, "settled": not starts, "ready": starts}
                records.append(with_status(seen, stamp=stamp, needed=needed, **flags))
        return records


def one_queue(driver, gpus, **fields):
    groups = (
        group(
            a={
                GPU: p.Quota(nominal=gpus),
                **dict.fromkeys(("cpu", "memory"), p.Quota(nominal=2**60)),
            }
        ),
    )
    queue = p.ClusterQueue(name="q", groups=groups, namespaces=(), **fields)
    settings = p.Settings(readiness=p.Readiness(enabled=False))
    driver.feed(policy(settings, p.Flavor(name="a"), queues=[queue]))


def admitted(facts):
    return [fact.ref.name for fact in facts if isinstance(fact, f.GangAdmitted)]
