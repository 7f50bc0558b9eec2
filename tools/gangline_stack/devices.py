"""What a DRA driver would publish for simulated nodes."""

from collections.abc import Sequence

from gangline_kube.cluster import Object

DRIVER = "gpu.example.com"
# Off by default in the stack's Kubernetes.
FEATURE_GATES = (
    "DRAConsumableCapacity",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)
_VERSION = "resource.k8s.io/v1"
_MOST_PER_SLICE = 128


def device_class(name: str = DRIVER, driver: str = DRIVER, **spec: object) -> Object:
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    head = {"apiVersion": _VERSION, "kind": "DeviceClass", "metadata": {"name": name}}
    return head | {"spec": {"selectors": selectors, **spec}}


def slice_manifest(name: str, devices: Sequence[Object], **spec: object) -> Object:
    """Unless `spec` says otherwise, the only slice of a pool of the same name."""
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    head = {"apiVersion": _VERSION, "kind": "ResourceSlice", "metadata": {"name": name}}
    return head | {"spec": {"driver": DRIVER, "pool": pool, "devices": [*devices], **spec}}


def gpu_slices(node: str, gpus: int) -> list[Object]:
    """A node's GPUs, half of them on each of two NUMA nodes."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "model": {"string": "a100"},
                "index": {"int": index},
                "numa": {"int": 2 * index // gpus},
                "uuid": {"string": f"{node}-{index}"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(gpus)
    ]
    parts = [devices[at : at + _MOST_PER_SLICE] for at in range(0, gpus, _MOST_PER_SLICE)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": len(parts)}
    return [
        slice_manifest(f"{node}-{number}", part, nodeName=node, pool=pool)
        for number, part in enumerate(parts)
    ]
