"""Node objects that the real scheduler accepts, with no machine behind them."""

import json
from collections.abc import Mapping, Sequence

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_stack.devices import device_class, gpu_slices

ONE_CARD_NODE = "hami-node"


def node_manifest(
    name: str,
    gpus: int = 8,
    *,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Object] = (),
    allocatable: Mapping[str, str | int] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Object:
    """A Ready node. `allocatable` adds to the default resources, or replaces some."""
    amounts: dict[str, str | int] = {"cpu": 96, "memory": "1Ti", "ephemeral-storage": "4Ti"}
    amounts["pods"] = 110
    if gpus:
        amounts["nvidia.com/gpu"] = gpus
    amounts.update(allocatable or {})
    resources = {resource: str(amount) for resource, amount in amounts.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                **(labels or {}),
            },
            "annotations": dict(annotations or {}),
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": dict(resources),
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def one_card_node(name: str = ONE_CARD_NODE) -> Object:
    """One 16 GiB card that HAMi shares among up to ten pods."""
    card = {"nvidia.com/gpualloc": 10, "nvidia.com/gpucores": 100, "nvidia.com/gpumem": 16384}
    listed = {"id": "GPU-0", "count": 10, "devmem": 16384, "devcore": 100, "health": True}
    cards = {keys.HAMI_CARDS: json.dumps([listed])}
    return node_manifest(name, gpus=0, allocatable=card, annotations=cards)


def default_nodes(count: int = 4, gpus: int = 8, *, dra: bool = False) -> list[Object]:
    """With `dra`, their GPUs are in ResourceSlices, whose class also serves `nvidia.com/gpu`."""
    names = [f"gpu-node-{number}" for number in range(1, count + 1)]
    nodes = [*(node_manifest(name, 0 if dra else gpus) for name in names), one_card_node()]
    if not dra:
        return nodes
    slices = (each for name in names for each in gpu_slices(name, gpus))
    return [*nodes, device_class(extendedResourceName="nvidia.com/gpu"), *slices]
