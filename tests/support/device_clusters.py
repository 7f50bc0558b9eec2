"""Seeded clusters with devices, and Jobs that claim them. Each has its own flavor and queue."""

from gangline_stack.devices import DRIVER, device_class, slice_manifest
from gangline_stack.nodes import node_manifest
from tests.support import scenario_manifests as build
from tests.support.devices import card_counters, claiming, device, request, template
from tests.support.gangs import job

NIC, FABRIC, EXTENDED = "nic.example.com", "fabric.example.com", "example.com/gpu"
NUMA = "example.com/numa"
SELECTORS = [
    *[None] * 4,
    'gpu.model == "a100"',
    'gpu.model.lowerAscii() in ["h100", "t4"]',
    'has.memory.compareTo(quantity("40Gi")) >= 0',
    'gpu.firmware.isGreaterThan(semver("1.9.0"))',
    f'cel.bind(g, device.attributes["{DRIVER}"], g.index % 2 == 0 || g.model == "t4")',
    "gpu.?fast.orValue(false)",
    "gpu.fast",
]
MAPPINGS = {
    "deviceClassMappings": [{"name": "example.com/links", "deviceClassNames": [NIC, FABRIC]}]
}


def classes():
    return [
        device_class(extendedResourceName=EXTENDED),
        *(device_class(n, n) for n in (NIC, FABRIC)),
    ]


def queue(name):
    quotas = dict.fromkeys((EXTENDED, "example.com/links"), 100_000)
    return [
        build.flavor(name, fixed=True, nodeLabels={"world": name}),
        build.cluster_queue(name, flavors={name: quotas}),
        build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def random_cluster(world, rng):
    for number in range(rng.randint(1, 3)):
        name, plugin = f"{world}-{number}", rng.random() < 0.1
        yield node_manifest(
            name, 0, labels={"world": world}, allocatable={EXTENDED: 2} if plugin else {}
        )
        if not plugin:
            yield random_gpus(name, rng)
        nics = [device(f"nic-{n}", **{NUMA: n % 2}) for n in range(rng.choice([0, 2, 4]))]
        yield slice_manifest(f"{name}-nics", nics, driver=NIC, nodeName=name)
    here = {"matchExpressions": [{"key": "world", "operator": "In", "values": [world]}]}
    links = [device(f"link-{n}") for n in range(rng.randint(1, 4))]
    yield slice_manifest(world, links, driver=FABRIC, nodeSelector={"nodeSelectorTerms": [here]})
    yield from queue(world)


def random_gpus(node, rng):
    style, devices = rng.choice(["whole", "whole", "partitioned", "shared"]), []
    for index in range(rng.choice([2, 4, 6, 8]) if style != "shared" else 2):
        fields = {
            "model": rng.choice(["a100", "a100", "H100", "t4"]),
            "firmware": {"version": rng.choice(["1.2.0", "1.10.0"])},
            "memory": rng.choice(["16Gi", "40Gi", "80Gi"]),
            "taint": "ecc" if rng.random() < 0.1 else None,
            NUMA: rng.randrange(2),
        }
        if rng.random() < 0.8:
            fields["fast"] = rng.random() < 0.7
        if style == "partitioned":
            fields["draws"] = {"slices": rng.choice([1, 2, 4])}
        if style == "shared":
            fields["shared"] = {"default": "8Gi", "validRange": {"min": "4Gi", "step": "4Gi"}}
        devices.append(device(f"gpu-{index}", index=index, **fields))
    counters = {"sharedCounters": card_counters(slices=7)} if style == "partitioned" else {}
    return slice_manifest(node, devices, nodeName=node, **counters)


def random_job(world, number, rng, tie="same"):
    """A Job, and then its templates. Some have the constraint `tie`."""
    name, pods = f"{world}-{number}", rng.randint(1, 3)
    if rng.random() < 0.15:
        return [job(name, world, pods, **{EXTENDED: rng.choice([1, 2])})]
    requests = [
        request(
            rng.choice([1, 1, 2]),
            rng.choice(SELECTORS),
            tolerates=rng.choice([None, "ecc"]),
            memory=rng.choice([None, None, "10Gi", "30Gi"]),
        )
        for _ in range(rng.choice([1, 1, 2]))
    ]
    requests += [request(of=NIC)] * (rng.random() < 0.25)
    templates = [template(name, *requests, **{tie: NUMA if rng.random() < 0.3 else None})]
    if rng.random() < 0.2:
        templates.append(template(f"{name}-link", request(of=FABRIC)))
    names = (each["metadata"]["name"] for each in templates)
    return claiming(job(name, world, pods), *names), *templates
