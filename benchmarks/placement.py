"""How the cost of a pod event, and of placing a 64-pod gang, grows from 500 to 5,000 nodes.

Each node has eight GPUs and up to four pods of three sizes, in racks of twenty. Costs are
processor time, the best of several rounds that alternate between the two sizes.

Placing costs in proportion to the number of distinct node states, so a cluster where no two nodes
are alike scales linearly instead. So does the first placement under new constraints.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from random import Random

from benchmarks.figures import Figure
from gangline_scheduler.capacity.nodes import Need, Nodes, Role, Slots
from gangline_schemas.gangs import Constraints, Container, PodShape
from gangline_schemas.inputs import NodeSeen, PodSeen
from gangline_schemas.policy import Packing

SMALL, LARGE = 500, 5_000
POD_EVENT_LIMIT, PLACEMENT_LIMIT = 2, 10
_GPU = "nvidia.com/gpu"
_ROUNDS = 7
_EVENTS = 1_000
_GANGS = 10

Work = Callable[[], None]


def pod_event_ratio() -> float:
    return _ratio(_pod_events)


def placement_ratio(topology: str | None = None) -> float:
    return _ratio(partial(_placements, topology=topology))


def _need(gpus: int, millicores: int, topology: str | None = None) -> Need:
    amounts = {_GPU: gpus, "cpu": millicores}
    shape = PodShape(containers=(Container(requests=amounts, limits=amounts),))
    return Need(amounts, shape, Constraints(required_topology=topology))


def _pod(name: str, node: int, need: Need) -> PodSeen:
    return PodSeen(
        source="pods",
        uid=name,
        version=1,
        namespace="bench",
        name=name,
        created_ms=0,
        shape=need.shape,
        node=f"node-{node}",
    )


def _cluster(size: int) -> Nodes:
    rng, nodes = Random(1), Nodes()
    kinds = [_need(0, 2_000), _need(1, 6_000), _need(2, 10_000)]
    for i in range(size):
        nodes.set_node(
            NodeSeen(
                source="nodes",
                uid=f"node-{i}",
                version=1,
                name=f"node-{i}",
                labels={"rack": f"rack-{i // 20}"},
                allocatable={_GPU: 8, "cpu": 96_000, "pods": 110},
            )
        )
        for j in range(rng.randrange(5)):
            nodes.set_pod(_pod(f"pod-{i}-{j}", i, rng.choice(kinds)))
    return nodes


def _pod_events(size: int) -> Work:
    """Pods come and go, and a placement after each batch pays for the sums that they put off."""
    nodes, need = _cluster(size), _need(1, 1_000)
    pods = [_pod(f"new-{i}", i * size // SMALL, need) for i in range(_EVENTS // 2)]

    def work() -> None:
        for pod in pods:
            nodes.set_pod(pod)
        nodes.place("gang", need, 1, Packing())
        for pod in pods:
            nodes.drop_pod(pod.uid)
        nodes.place("gang", need, 1, Packing())

    return work


def _placements(size: int, topology: str | None) -> Work:
    """Each gang has requests of its own, and is placed on top of the plans before it."""
    nodes, millicores = _cluster(size), count(1_000)

    def work() -> None:
        for gang in range(_GANGS):
            need = _need(1, next(millicores), topology)
            chosen = nodes.place(f"gang-{gang}", need, 64, Packing())
            assert isinstance(chosen, dict), chosen
            nodes.set_plan(f"gang-{gang}", [Slots(Role("main"), need, chosen)])
        for gang in range(_GANGS):
            nodes.set_plan(f"gang-{gang}", [])

    return work


def _ratio(prepare: Callable[[int], Work]) -> float:
    small, large = prepare(SMALL), prepare(LARGE)
    rounds = [(_seconds(small), _seconds(large)) for _ in range(_ROUNDS)]
    return min(seconds for _, seconds in rounds) / min(seconds for seconds, _ in rounds)


def _seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def figures(runs: int) -> Iterator[Figure]:
    for _ in range(runs):
        yield Figure("A pod event, 5,000 nodes / 500", pod_event_ratio(), POD_EVENT_LIMIT)
        yield Figure("Placing 64 pods, 5,000 nodes / 500", placement_ratio(), PLACEMENT_LIMIT)
        in_one_rack = placement_ratio("rack")
        yield Figure("Placing 64 pods in one rack, 5,000 nodes / 500", in_one_rack, PLACEMENT_LIMIT)
