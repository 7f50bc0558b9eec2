"""What 40,000 claimed devices cost: a finish, and the placement that follows it.

5,000 nodes have eight GPUs each, and every GPU has a claim and a pod. A gang of 64 pods ends, and
another is placed on what it leaves. The same is done with GPUs that are plain counts.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.figures import Figure
from gangline_scheduler.capacity.devices.asks import ask_of
from gangline_scheduler.capacity.nodes import Need, Nodes
from gangline_schemas.devices import AllocatedDevice, Claim, DeviceDemand, DeviceRequest
from gangline_schemas.gangs import Constraints, Container, PodShape
from gangline_schemas.inputs import NodeSeen, PodSeen, ResourceClaimSeen
from gangline_schemas.policy import Packing
from gangline_stack.devices import DRIVER, gpu_slices
from gangline_watcher.devices import project_slice

NODES, GPUS, GANG = 5_000, 8, 64
LIMIT = 5
_GPU = "nvidia.com/gpu"
_SELECTOR = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'


def _need(claimed: bool) -> Need:
    amounts = {"cpu": 1_000} | ({} if claimed else {_GPU: 1})
    shape = PodShape(containers=(Container(requests=amounts),), claims=("t",) if claimed else None)
    need = Need(amounts, shape, Constraints())
    request = DeviceRequest(name="gpu", device_class=DRIVER, selectors=(_SELECTOR,))
    demand = DeviceDemand(claims=(Claim(requests=(request,)),))
    return replace(need, devices=ask_of(demand)) if claimed else need


def finish(claimed: bool) -> Callable[[], float]:
    """Returns what plays one finish, and says how many seconds it took."""
    nodes, need = Nodes(), _need(claimed)
    size = {"cpu": 96_000, "pods": 110} | ({} if claimed else {_GPU: GPUS})

    def run(number: int) -> None:
        name, node = f"pod-{number}", f"node-{number % NODES}"
        seen = {"source": "", "version": 1, "namespace": "bench", "name": name}
        nodes.set_pod(PodSeen(**seen, uid=name, created_ms=0, shape=need.shape, node=node))
        if claimed:
            device = AllocatedDevice(DRIVER, node, f"gpu-{number // NODES}")
            nodes.inventory.set(ResourceClaimSeen(**seen, uid=name, pod=name, devices=(device,)))

    def play() -> float:
        began = time.process_time()
        for number in range(GANG):
            nodes.drop_pod(f"pod-{number}")
            nodes.inventory.drop(f"pod-{number}")
        assert isinstance(nodes.place("next", need, GANG, Packing()), dict)
        seconds = time.process_time() - began
        for number in range(GANG):
            run(number)
        return seconds

    for name in (f"node-{number}" for number in range(NODES)):
        nodes.set_node(NodeSeen(source="", uid=name, version=1, name=name, allocatable=size))
        for each in gpu_slices(name, GPUS) if claimed else ():
            nodes.inventory.set(project_slice(each))
    for number in range(NODES * GPUS):
        run(number)
    return play


def figures(runs: int) -> Iterator[Figure]:
    claimed, counted = finish(True), finish(False)
    for _ in range(runs):
        ratio = min(claimed() for _ in range(5)) / min(counted() for _ in range(5))
        yield Figure("A finish among 40,000 GPUs, claimed / counted", ratio, LIMIT)
