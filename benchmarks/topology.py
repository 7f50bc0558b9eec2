"""The longest step in the life of 512 ranked pods, among 5,000 nodes that all differ.

The nodes are in five blocks, in racks of twenty. The gang is admitted, its pods are pinned, and
eight of its nodes then fail. Only the scheduler runs, and costs are processor time. What is
already in memory is frozen, so a full collection of garbage is not in the figures.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import TypeVar

from benchmarks.figures import Figure
from benchmarks.speed import measure_floor
from gangline_scheduler import Input, Scheduler, StoredState
from gangline_schemas import facts as f
from gangline_schemas import inputs as i
from gangline_schemas import policy as p
from gangline_schemas.gangs import Constraints, SliceLayer
from gangline_schemas.topology import HOSTNAME
from tests.support import differing as build

T = TypeVar("T")
NODES, PODS, FAILURES, LIMIT = 5_000, 512, 8, 40
_LAYERS = (SliceLayer(level="block", size=128), SliceLayer(level="rack", size=16))
REQUESTS = {
    "in one block": Constraints(required_topology="block"),
    "preferring a rack": Constraints(preferred_topology="rack"),
    "in two layers of slices": Constraints(slice_layers=_LAYERS),
}


class TimedDriver(build.Driver):
    def __init__(self) -> None:
        super().__init__()
        self._stored = StoredState()
        self._steps_s: list[float] = []
        self.restart()

    def restart(self) -> None:
        """A new scheduler on the same state, as a new leader has."""
        self.scheduler = self._timed(partial(Scheduler, self._stored, load=False))
        self._in_turns(self.scheduler.loading())

    @contextmanager
    def timing(self) -> Iterator[list[float]]:
        """Gives a list that gains the cost of each hold of the event loop."""
        gc.collect()
        gc.freeze()
        self._steps_s = []
        try:
            yield self._steps_s
        finally:
            self._steps_s = []
            gc.unfreeze()

    def step(self, inputs: list[Input]) -> list[f.Fact]:
        """As a leader does, which lets the event loop run between pieces."""
        gc.freeze()
        self._in_turns(self.scheduler.preparing(inputs, self.now_ms))
        facts = self._timed(self.scheduler.decide)
        self._steps_s[-2:] = [sum(self._steps_s[-2:])]  # No pause follows the last piece.
        return facts

    def _in_turns(self, pieces: Iterator[None]) -> None:
        while self._timed(partial(next, pieces, "end")) is None:
            pass

    def _timed(self, work: Callable[[], T]) -> T:
        began = time.process_time()
        result = work()
        self._steps_s.append(time.process_time() - began)
        return result

    def bound(self, gated: list[i.PodSeen]) -> list[i.PodSeen]:
        """Shows these pods, and returns them on the nodes that they are pinned to."""
        pods, facts = {pod.uid: pod for pod in gated}, self.feed(gated)
        pins = [pin for fact in facts if isinstance(fact, f.PodsPinned) for pin in fact.pins]
        assert len(pins) == len(pods)
        bound = [pods[pin.uid].evolve(gated=False, node=pin.node) for pin in pins]
        self.feed(bound)
        return bound


class Cluster(TimedDriver):
    def __init__(self) -> None:
        super().__init__()
        quotas = {name: p.Quota(nominal=2**60) for name in (build.GPU, "cpu", "memory")}
        groups = (build.group(gpu=quotas),)
        queue = p.ClusterQueue(
            name="q", groups=groups, namespaces=(), preempt_within="LowerPriority"
        )
        topology = p.Topology(name="dc", levels=("block", "rack", HOSTNAME))
        flavor = p.Flavor(name="gpu", capacity="fixed", topology="dc")
        settings = p.Settings(readiness=p.Readiness(enabled=False))
        self.feed(build.policy(settings, topology, flavor, queues=[queue]))
        self.feed([_node(number) for number in range(NODES)])

    def pinned(self, gang: i.GangSeen, ranks: range, life: str) -> list[i.PodSeen]:
        """Makes the pods of these ranks, and returns them on their nodes."""
        return self.bound([gated_pod(gang, rank, life) for rank in ranks])


def _node(number: int) -> i.NodeSeen:
    path = {"block": f"b{number // 1000}", "rack": f"r{number // 20}", HOSTNAME: f"n{number}"}
    return build.node(number, labels=path)


def _gang(number: int, pods: int, wanted: Constraints, priority: int = 0) -> i.GangSeen:
    pod_set = build.pod_set(Random(number), pods, 8, constraints=wanted)
    return build.gang(number, "q", (pod_set,), priority)


def gated_pod(gang: i.GangSeen, rank: int, life: str) -> i.PodSeen:
    member = i.Membership(gang=gang.uid, attempt=1, pod_set="main", rank=i.Rank(index=rank))
    names = {"uid": f"p{rank}-{life}", "name": f"p{rank}-{life}", "namespace": "default"}
    shape = gang.spec.pod_sets[0].shape
    return i.PodSeen(
        source="Pod", version=0, created_ms=0, shape=shape, member=member, gated=True, **names
    )


def longest_step_s(wanted: Constraints) -> float:
    cluster, gang = Cluster(), _gang(0, PODS, wanted)
    every = PODS // FAILURES
    with cluster.timing() as steps_s:
        cluster.feed([gang])
        lost = cluster.pinned(gang, range(PODS), "first")[::every]
        nodes = (i.Gone(source="Node", uid=pod.node, version=0) for pod in lost)
        cluster.feed([*nodes, *map(build.gone, lost)])
        cluster.pinned(gang, range(0, PODS, every), "second")
    return max(steps_s)


def preempting_s(wanted: Constraints) -> float:
    """The same gang, when gangs of forty pods fill the cluster."""
    cluster = Cluster()
    cluster.feed([_gang(number, 40, Constraints()) for number in range(1, NODES // 40 + 1)])
    with cluster.timing() as steps_s:
        facts = cluster.feed([_gang(0, PODS, wanted, priority=1)])
    assert any(isinstance(fact, f.GangAdmitted) for fact in facts)
    return max(steps_s)


def figures(runs: int) -> Iterator[Figure]:
    for _ in range(runs):
        floor_s = measure_floor().delay_s
        for name, wanted in REQUESTS.items():
            yield Figure(f"Placing 512 pods {name}", longest_step_s(wanted) / floor_s, LIMIT)
        cost_s = preempting_s(REQUESTS["in one block"])
        yield Figure("Preempting for 512 pods in one block", cost_s / floor_s, LIMIT)
