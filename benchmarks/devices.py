"""The longest step among 40,000 claimed devices.

5,000 nodes that all differ have eight GPUs each. Gangs of 64 pods hold them all, with a claim for
each pod, and more gangs wait. Only the scheduler runs, and costs are processor time.
"""

from collections.abc import Iterator
from random import Random

from benchmarks.figures import Figure
from benchmarks.speed import measure_floor
from benchmarks.topology import LIMIT, TimedDriver, gated_pod
from gangline_schemas import facts as f
from gangline_schemas import inputs as i
from gangline_schemas import policy as p
from gangline_schemas.api.policies import to_policy
from gangline_schemas.devices import AllocatedDevice
from gangline_stack.devices import DRIVER, device_class, gpu_slices
from gangline_watcher.devices import project_slice
from tests.support import differing as build
from tests.support.devices import request, template

NODES, GPUS, PODS, EACH, WAITING, FINISHES = 5_000, 8, 64, 2, 200, 5
_TEMPLATES = (
    template("any", request(EACH)),
    template("large", request(EACH, 'has.memory.compareTo(quantity("40Gi")) >= 0')),
    template("near", request(EACH, 'gpu.model == "a100"'), same="numa"),
)
# It reads an attribute that no gang has read before, and in which a node's devices differ.
_NEW = template("new", request(EACH, "gpu.index < 8"))


class Cluster(TimedDriver):
    def __init__(self) -> None:
        super().__init__()
        self._submitted = 0
        self._free = {f"n{number}": list(range(GPUS)) for number in range(NODES)}
        self._held: dict[str, list[i.PodSeen | i.ResourceClaimSeen]] = {}
        quotas = {name: p.Quota(nominal=2**60) for name in (DRIVER, "cpu", "memory")}
        queue = p.ClusterQueue(name="q", groups=(build.group(gpu=quotas),), namespaces=())
        settings = p.Settings(readiness=p.Readiness(enabled=False))
        objects = map(to_policy, (device_class(), *_TEMPLATES, _NEW))
        flavor = p.Flavor(name="gpu", capacity="fixed")
        self.feed(build.policy(settings, flavor, *objects, queues=[queue]))
        self.feed([_node(number) for number in range(NODES)])
        self.feed([_slice(name) for name in self._free])
        for number in range(NODES * GPUS // (PODS * EACH) + WAITING):
            self.submit(_TEMPLATES[number % len(_TEMPLATES)]["metadata"]["name"])

    def submit(self, claim: str) -> None:
        self._submitted += 1
        pod_set = build.pod_set(Random(self._submitted), PODS, 0)
        pod_set = pod_set.evolve(shape=pod_set.shape.evolve(claims=(claim,)))
        self._run(self.feed([build.gang(self._submitted, "q", (pod_set,))]))

    def finish(self) -> None:
        uid = next(iter(self._held))
        held = self._held.pop(uid)
        for each in held:
            for device in each.devices if isinstance(each, i.ResourceClaimSeen) else ():
                self._free[device.pool].append(int(device.device.removeprefix("gpu-")))
        assert self._run(self.feed([self.finished(uid), *map(build.gone, held)])) == 1

    def _run(self, facts: list[f.Fact]) -> int:
        """Gives each admitted gang its pods and their claims, and says how many there were."""
        admitted = [fact.gang for fact in facts if isinstance(fact, f.GangAdmitted)]
        for uid in admitted:
            gang = self.scheduler.reports.workloads[uid]
            pods = self.bound([gated_pod(gang, rank, uid) for rank in range(PODS)])
            claims = [*map(self._claim, pods)]
            self._held[uid] = [*pods, *claims]
            self.feed(claims)
        return len(admitted)

    def _claim(self, pod: i.PodSeen) -> i.ResourceClaimSeen:
        assert pod.node
        free = self._free[pod.node]
        free.sort()
        devices = tuple(
            AllocatedDevice(DRIVER, pod.node, f"gpu-{free.pop(0)}") for _ in range(EACH)
        )
        names = {"uid": f"claim-{pod.uid}", "name": pod.name, "namespace": pod.namespace}
        return i.ResourceClaimSeen(
            source="ResourceClaim", version=0, pod=pod.uid, devices=devices, **names
        )


def _node(number: int) -> i.NodeSeen:
    node = build.node(number)
    return node.evolve(allocatable={r: n for r, n in node.allocatable.items() if r != build.GPU})


def _slice(node: str) -> i.ResourceSliceSeen:
    return project_slice(*gpu_slices(node, GPUS))


def longest_steps_s(cluster: Cluster) -> Iterator[tuple[str, float]]:
    with cluster.timing() as steps_s:
        for _ in range(FINISHES):
            cluster.finish()
    yield "A finish", max(steps_s)
    with cluster.timing() as steps_s:
        cluster.submit("new")
    yield "A selector on a new attribute", max(steps_s)
    with cluster.timing() as steps_s:
        cluster.restart()
        cluster.finish()
    yield "A restart and the first finish", max(steps_s)


def figures(runs: int) -> Iterator[Figure]:
    for _ in range(runs):
        floor_s = measure_floor().delay_s
        for name, step_s in longest_steps_s(Cluster()):
            yield Figure(f"{name} among 40,000 devices", step_s / floor_s, LIMIT)
