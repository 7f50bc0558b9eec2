"""Input records made directly, for sizes at which an API server would be most of the cost."""

from collections.abc import Iterator
from itertools import count, islice

from gangline_schemas import inputs as i
from gangline_schemas import policy as p
from gangline_schemas.gangs import Container, GangSpec, PodSet, PodShape, Ref, Stamp

GPU = "nvidia.com/gpu"
PRIORITIES = 5
COHORT_SIZE = 10
_versions = count(1)


def policy(
    queues: int, gpus: int, *, cohorts: bool = False, **fields: object
) -> Iterator[i.AnyInput]:
    quotas = p.FlavorQuotas(flavor="gpu", quotas={GPU: p.Quota(nominal=gpus)})
    groups = (p.ResourceGroup(resources=(GPU,), flavors=(quotas,)),)
    objects: list[p.Policy] = [
        p.Settings(readiness=p.Readiness(enabled=False)),
        p.Flavor(name="gpu"),
        *(p.WorkloadPriorityClass(name=f"p{n}", value=n) for n in range(PRIORITIES)),
    ]
    for n in range(queues):
        cohort = f"c{n // COHORT_SIZE}" if cohorts else None
        objects.append(
            p.ClusterQueue(name=f"q{n}", cohort=cohort, groups=groups, namespaces=(), **fields)
        )
        objects.append(p.LocalQueue(name=f"default/q{n}", cluster_queue=f"q{n}"))
    for each in objects:
        yield i.PolicySeen(source=each.kind, uid=each.name, version=next(_versions), policy=each)
    yield i.Watching(cluster="bench", session=0, sources=())


def waiting(number: int, queue: int, pods: int = 1, gpus: int = 8, priority: int = 0) -> i.GangSeen:
    shape = PodShape(containers=(Container(limits={GPU: gpus}),))
    pod_sets = (PodSet(name="main", count=pods, shape=shape),)
    return i.GangSeen(
        source="Job",
        uid=f"{number:036d}",
        version=next(_versions),
        ref=Ref(kind="Job", namespace="default", name=f"train-{number}"),
        created_ms=number,
        spec=GangSpec(queue=f"q{queue}", priority_class=f"p{priority}", pod_sets=pod_sets),
        status=i.GangStatus(suspended=True, settled=True, needed={"main": pods}),
    )


def running(seen: i.GangSeen, attempt: int = 1) -> i.GangSeen:
    stamp = Stamp(attempt=attempt, phase="start")
    return _with_status(seen, suspended=False, settled=False, ready=True, stamp=stamp)


def stopped(seen: i.GangSeen, attempt: int) -> i.GangSeen:
    stamp = Stamp(attempt=attempt, phase="stop")
    return _with_status(seen, suspended=True, settled=True, ready=False, stamp=stamp)


def finished(seen: i.GangSeen) -> i.GangSeen:
    return _with_status(seen, outcome="Succeeded")


def passed() -> i.Passed:
    return i.Passed(source="Job", version=next(_versions))


def _with_status(seen: i.GangSeen, **changes: object) -> i.GangSeen:
    status = seen.status.model_copy(update=changes)
    return seen.model_copy(update={"version": next(_versions), "status": status})


def skip_versions(how_many: int) -> None:
    """For a process that goes on with another's log."""
    next(islice(_versions, how_many, None))
