"""Reading Workloads, Events and queue statuses from a simulated cluster."""

from datetime import datetime

from gangline_kube.resources import EVENTS, WORKLOADS
from gangline_sim.cluster import MemoryCluster
from gangline_sim.loop import START_MS
from gangline_sim.world import World
from tests.support import scenario_manifests as m


class _Counted(MemoryCluster):
    """Admission's connection. `failure` may give an error to raise for a write."""

    def __init__(self, world):
        super().__init__(world.store)
        self._world = world

    async def create(self, resource, body):
        self._note(resource, "create")
        return await super().create(resource, body)

    async def patch(self, resource, namespace, name, patch, *, status=False):
        self._note(resource, "status" if status else "patch")
        return await super().patch(resource, namespace, name, patch, status=status)

    def _note(self, resource, verb):
        self._world.writes.append((resource.kind, verb))
        if error := self._world.failure(resource.kind):
            raise error


class Viewed(World):
    def __init__(self, **options):
        super().__init__(**options)
        self.writes = []
        self.failure = lambda kind: None

    def handles(self, service, replica):
        handles = super().handles(service, replica)
        return handles._replace(cluster=_Counted(self)) if service == "admission" else handles

    async def set_up(self, *more, ready=None, **queues):
        """A ClusterQueue and a LocalQueue for each keyword, and a node that holds everything."""
        readiness = {"timeout": "10h", "blockAdmission": False} | (ready or {})
        objects = [m.configuration(waitForPodsReady=readiness), m.flavor("default")]
        objects += [m.node("n", cpu=100, memory="1Ti")]
        objects += [m.manifest("WorkloadPriorityClass", "p5", value=5)]
        for name, fields in queues.items():
            local = m.manifest("LocalQueue", name, spec={"clusterQueue": name})
            objects += [m.cluster_queue(name, **fields), local]
        await self.apply([*objects, *more])
        await self.advance(0)

    async def until(self, second):
        await self.advance(round(second * 1000) - self.elapsed_ms)

    async def edit(self, kind, name, patch):
        resource = m.resource_named(kind)
        name = self.workload(name)["metadata"]["name"] if kind == "Workload" else name
        await self.cluster.patch(resource, "default" * resource.namespaced, name, patch)

    def workload(self, job):
        owned = self.store.all(WORKLOADS)
        return next((w for w in owned if w["metadata"]["ownerReferences"][0]["name"] == job), None)

    def status(self, kind, name):
        resource = m.resource_named(kind)
        return self.store.get(resource, "default" * resource.namespaced, name)["status"]

    def shows(self, job, name):
        return shown(self.workload(job)["status"], name)

    def events(self, name):
        return [e for e in self.store.all(EVENTS) if e["involvedObject"]["name"] == name]


def condition(status, name):
    return next((each for each in status["conditions"] if each["type"] == name), None)


def shown(status, name):
    """Such as "False/Pending"."""
    found = condition(status, name)
    return found and f"{found['status']}/{found['reason']}"


def second_of(timestamp):
    return datetime.fromisoformat(timestamp).timestamp() - START_MS // 1000
