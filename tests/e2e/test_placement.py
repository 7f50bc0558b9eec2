"""Fixed flavors against the real kube-scheduler, on seeded random clusters.

Each seed has its own nodes, flavor and queue, so that many are played on one control plane. The
scheduler itself is the judge of a gang that was held: its pods are created bare, and not all of
them may bind.
"""

from collections import Counter
from copy import deepcopy
from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_stack.nodes import node_manifest, one_card_node
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

MIG = "nvidia.com/mig-1g.10gb"
TAINT = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}
EXPRESSIONS = [
    {"key": "product", "operator": "In", "values": ["a100", "h100"]},
    {"key": "product", "operator": "NotIn", "values": ["t4"]},
    {"key": "fast", "operator": "Exists"},
    {"key": "fast", "operator": "DoesNotExist"},
    {"key": "memory", "operator": "Gt", "values": ["30"]},
    {"key": "memory", "operator": "Lt", "values": ["50"]},
]
SOAK = [pytest.param(range(n, n + 50), marks=pytest.mark.soak) for n in range(10, 210, 50)]


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("placement")) as gangline,
    ):
        gangline.install().configure(waitForPodsReady={"timeout": "1h"})
        gangline.start("run")
        yield gangline
        gangline.verify()


def queue(name, *resources):
    return [
        build.flavor(name, fixed=True, nodeLabels={"world": name}),
        build.cluster_queue(name, flavors={name: dict.fromkeys(resources, 100_000)}),
        build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def test_four_small_pods_share_one_node(gangline):
    nodes = [node_manifest(f"pack-{n}", labels={"world": "pack"}) for n in range(4)]
    gangline.kubectl.create([*nodes, *queue("pack", "gpus"), job("four", "pack", 4, gpus=1)])
    gangline.wait_for("GangReady", "four")
    pods = gangline.kubectl.list("pods", labels="job-name=four")
    assert Counter(pod["spec"]["nodeName"] for pod in pods) == {"pack-0": 4}


def test_three_pods_that_each_need_most_of_the_one_card_never_start(gangline):
    node = one_card_node()
    node["metadata"]["labels"]["world"] = "card"
    card = {"nvidia.com/gpualloc": 1, "nvidia.com/gpucores": 80, "nvidia.com/gpumem": 4096}
    totals = ("nvidia.com/gpualloc", "nvidia.com/total-gpucores", "nvidia.com/total-gpumem")
    gangline.kubectl.create([node, *queue("card", *totals), job("three", "card", 3, **card)])
    eventually(lambda: "card GPU-0 holds 1 of" in gangline.cli("why", "three", check=False).stdout)
    assert not gangline.facts("GangAdmitted", "three")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(10), *SOAK], ids=str)
def test_what_is_admitted_binds_and_what_is_held_would_not(gangline, seeds):
    kubectl, worlds = gangline.kubectl, [(f"w{seed}", Random(seed)) for seed in seeds]
    kubectl.create([item for name, rng in worlds for item in random_cluster(name, rng)])
    known = {f"default/{name}" for name, _ in worlds}
    eventually(lambda: known <= {told.fact.name for told in gangline.facts("PolicyChanged")})
    jobs = {f"{name}-{n}": random_job(name, n, rng) for name, rng in worlds for n in range(3)}
    kubectl.create(list(jobs.values()))

    def settled():
        gangs = [gang for gang in gangline.ledger().gangs.values() if gang.ref.name in jobs]
        done = all(gang.phase is Phase.RUNNING or gang.reason for gang in gangs)
        return len(gangs) == len(jobs) and done and gangs

    with gangline.explaining("an admitted gang was not bound in full"):
        held = [gang for gang in eventually(settled, 300) if gang.phase is Phase.WAITING]
    assert {gang.reason.type for gang in held} == {"Nodes"} and len(held) < len(jobs)
    # One gang of each cluster at a time, so that they do not take each other's room.
    for number in range(3):
        trial = [jobs[gang.ref.name] for gang in held if gang.ref.name.endswith(f"-{number}")]
        assert not (trial and bound_in_full(kubectl, trial))


def bound_in_full(kubectl, jobs):
    kubectl.create([pod for each in jobs for pod in bare_pods(each)])

    def judged():
        pods = kubectl.list("pods", labels="trial")
        return all(pod["status"].get("conditions") for pod in pods) and pods

    pods = eventually(judged, 300)
    kubectl.run(
        "delete",
        "--raw",
        "/api/v1/namespaces/default/pods?labelSelector=trial&gracePeriodSeconds=0",
    )
    unbound = {pod["metadata"]["labels"]["trial"] for pod in pods if "nodeName" not in pod["spec"]}
    return {each["metadata"]["name"] for each in jobs} - unbound


def bare_pods(held):
    name, spec = held["metadata"]["name"], deepcopy(held["spec"]["template"]["spec"])
    spec.setdefault("nodeSelector", {})["world"] = name.split("-")[0]
    for number in range(held["spec"]["parallelism"]):
        yield build.manifest(
            "Pod", f"{name}-{number}", metadata={"labels": {"trial": name}}, spec=spec
        )


def random_cluster(name, rng):
    for number in range(rng.randint(2, 5)):
        labels = {"world": name, "product": rng.choice(["a100", "h100", "t4"])}
        labels |= {"memory": rng.choice(["16", "40", "80"])} | rng.choice([{}, {"fast": "yes"}])
        room = {
            "cpu": rng.choice([8, 16, 32]),
            "pods": rng.choice([2, 4, 110]),
            MIG: rng.choice([0, 7]),
        }
        taints = [TAINT] * (rng.random() < 0.2)
        node = node_manifest(
            f"{name}-{number}",
            rng.choice([0, 4, 8, 8]),
            labels=labels,
            taints=taints,
            allocatable=room,
        )
        node["spec"]["unschedulable"] = rng.random() < 0.1
        yield node
        if rng.random() < 0.3:
            container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": 3}}}
            spec = {"nodeName": node["metadata"]["name"], "containers": [container]}
            yield build.manifest("Pod", f"foreign-{name}-{number}", spec=spec)
    yield from queue(name, "gpus", "cpu", MIG)


def random_job(name, number, rng):
    devices = rng.choice([{"gpus": 1}, {"gpus": 2}, {"gpus": 4}, {MIG: 2}, {}])
    body = job(f"{name}-{number}", name, rng.randint(1, 5), cpu=rng.choice([1, 2, 6]), **devices)
    pod = body["spec"]["template"]["spec"]
    if rng.random() < 0.4:
        pod["tolerations"] = [TAINT]
    if rng.random() < 0.15:
        pod["nodeSelector"] = {"product": "a100"}
    if rng.random() < 0.5:
        terms = [
            {"matchExpressions": rng.sample(EXPRESSIONS, rng.randint(1, 2))}
            for _ in range(rng.randint(1, 2))
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
    if rng.random() < 0.2:
        pod["initContainers"] = [
            {"name": "init", "image": "pause", "resources": {"requests": {"cpu": 5}}}
        ]
    return body
