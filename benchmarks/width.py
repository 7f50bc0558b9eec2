"""How long a wide gang on a fixed flavor takes to be released, once its last pod exists."""

import time
from collections.abc import Iterator

import uvloop

from benchmarks.figures import Figure
from benchmarks.speed import installed
from gangline_kube.client import connect
from gangline_kube.cluster import Change
from gangline_kube.resources import JOBS, PODS
from gangline_kube.watching import Listed, follow
from gangline_stack.nodes import node_manifest
from tests.support.gangs import job
from tests.support.scenario_manifests import flavor

NARROW, WIDE = 100, 1000


def figures(runs: int) -> Iterator[Figure]:
    with installed(controllers=("job",)) as gangline:
        nodes = [node_manifest(f"n{n}") for n in range(runs * (NARROW + WIDE) // 8 + 2)]
        gangline.kubectl.create(nodes)
        gangline.kubectl.apply(flavor("default", fixed=True))
        gangline.start("run")
        kubeconfig = str(gangline.plane.kubeconfig)
        pairs = [
            [uvloop.run(_release_s(kubeconfig, f"g{run}-{pods}", pods)) for pods in (NARROW, WIDE)]
            for run in range(runs)
        ]
    for narrow_s, wide_s in pairs:
        yield Figure("Releasing 1,000 pods / 100", wide_s / narrow_s, 12)
        yield Figure("Releasing 1,000 pods, s", wide_s)


async def _release_s(kubeconfig: str, name: str, pods: int) -> float:
    released, last_created = set(), 0.0
    async with connect(kubeconfig) as cluster:
        async for event in follow(cluster, PODS, labels=f"job-name={name}"):
            if isinstance(event, Listed):
                manifest = job(name, "q0", pods, gpus=1)
                manifest["metadata"]["namespace"] = "default"
                await cluster.create(JOBS, manifest)
            elif isinstance(event, Change) and event.type == "ADDED":
                last_created = time.perf_counter()
            elif isinstance(event, Change) and event.type == "MODIFIED":
                if not event.object["spec"].get("schedulingGates"):
                    released.add(event.object["metadata"]["uid"])
                if len(released) == pods:
                    break
    return time.perf_counter() - last_created
