"""Device claims against the real kube-scheduler, which allocates them.

Each seed has its own nodes, flavor and queue, so that many are played on one control plane. A gang
that was held is judged by creating its pods bare: not all of them may bind.
"""

import json
from copy import deepcopy
from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_stack.devices import DRIVER, FEATURE_GATES, device_class, gpu_slices, slice_manifest
from gangline_stack.nodes import node_manifest
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.devices import card_counters, claiming, device, request, template
from tests.support.gangline import Gangline
from tests.support.gangs import job
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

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


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(
            tmp_path_factory.mktemp("plane"), feature_gates=FEATURE_GATES
        ) as plane,
        Gangline(plane, tmp_path_factory.mktemp("devices")) as gangline,
    ):
        mappings = [{"name": "example.com/links", "deviceClassNames": [NIC, FABRIC]}]
        gangline.install().configure(
            waitForPodsReady={"timeout": "1h"}, resources={"deviceClassMappings": mappings}
        )
        classes = [device_class(name, name) for name in (NIC, FABRIC)]
        gangline.kubectl.create([device_class(extendedResourceName=EXTENDED), *classes])
        gangline.start("run")
        yield gangline
        gangline.verify()


def queue(name):
    quotas = dict.fromkeys((EXTENDED, "example.com/links"), 100_000)
    return [
        build.flavor(name, fixed=True, nodeLabels={"world": name}),
        build.cluster_queue(name, flavors={name: quotas}),
        build.manifest("LocalQueue", name, spec={"clusterQueue": name}),
    ]


def test_a_claim_is_charged_placed_shown_and_freed(gangline, tmp_path):
    kubectl, node = gangline.kubectl, node_manifest("one", 0, labels={"world": "one"})
    templates = [
        template("three", request(3), same="numa"),
        template("beyond", request(where='gpu.model.find("[0-9]+") == "100"')),
    ]
    kubectl.create([node, *gpu_slices("one", 8), *queue("one"), *templates])
    kubectl.create(claiming(job("first", "one", 2), "three"))
    gangline.wait_for("GangReady", "first")
    kubectl.create([claiming(job("second", "one"), "three"), claiming(job("odd", "one"), "beyond")])
    gangline.wait_for("GangReady", "odd")

    why = gangline.cli("why", "second", check=False).stdout
    assert f"Insufficient {DRIVER} devices" in why and f"3 {DRIVER} for each pod" in why
    assert "gpu-4, gpu-5, gpu-6" in gangline.cli("why", "first").stdout
    assert "cannot evaluate (its function find)" in gangline.json("why", "odd")["unpinned"]
    shown = gangline.cli("nodes").stdout
    assert f"1 of 8 {EXTENDED} are free" in shown and "default/first (6)" in shown

    bad = [claiming(job("a", "one"), "absent"), claiming(job("b", "one", 3), "three")]
    bad += [template("garbled", request(where="gpu.model ==")), template("c", request(of="fpga"))]
    bad += [
        device_class("new"),
        template("new", request(of="new")),
        claiming(job("d", "one"), "new"),
    ]
    (tmp_path / "bad.yaml").write_text("\n---\n".join(map(json.dumps, bad)))
    done = gangline.cli("check", tmp_path / "bad.yaml", "-o", "json", check=False)
    expected = [
        "there is no ResourceClaimTemplate absent",
        "the nodes hold 2 of its 3 pods",
        "does not compile",
        "there is no DeviceClass fpga",
        "DeviceClass new, which has no quota",
    ]
    findings = json.loads(done.stdout)["findings"]
    assert len(findings) == len(expected), findings
    assert all(text in each["message"] for text, each in zip(expected, findings, strict=True))

    spec = {"deviceSelector": {"pool": "one"}, "taint": {"key": "repair", "effect": "NoSchedule"}}
    head = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule"}
    kubectl.create(head | {"metadata": {"name": "repair"}, "spec": spec})
    eventually(lambda: "taint repair" in gangline.cli("why", "second", check=False).stdout)
    kubectl.run("delete", "job", "first")
    kubectl.run("delete", "devicetaintrule", "repair")
    gangline.wait_for("GangReady", "second")
    assert EXTENDED in gangline.cli("usage").stdout


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in range(0, 200, 50)], ids=str)
def test_what_is_admitted_gets_its_devices_and_what_is_held_would_not(gangline, seeds):
    kubectl, worlds = gangline.kubectl, [(f"w{seed}", Random(seed)) for seed in seeds]
    clusters = [item for name, rng in worlds for item in random_cluster(name, rng)]
    made = [random_job(name, n, rng) for name, rng in worlds for n in range(3)]
    jobs = {each["metadata"]["name"]: each for each, *_ in made}
    kubectl.create([*clusters, *(each for _, *templates in made for each in templates)])
    others = [
        bare_pod(f"other-{name}", name, "other") for name, rng in worlds if rng.random() < 0.5
    ]
    kubectl.apply(template("other", request()))
    judged(kubectl, others, "other")
    kubectl.create(list(jobs.values()))

    def settled():
        gangs = [gang for gang in gangline.ledger().gangs.values() if gang.ref.name in jobs]
        done = all(g.phase is Phase.RUNNING or (g.reason and not g.grant) for g in gangs)
        return (
            len(gangs) == len(jobs)
            and done
            and {g.ref.name: g.reason for g in gangs if not g.grant}
        )

    with gangline.explaining("an admitted gang was not bound in full"):
        # A gang may be admitted once the claims of another show which devices it got.
        held = eventually(lambda: (found := settled()) == settled() and found, 300)
    assert {reason.type for reason in held.values()} == {"Nodes"} and len(held) < len(jobs)
    print(f"{len(jobs) - len(held)} admitted and {len(held)} held")
    # One gang of each cluster at a time, so that they do not take each other's devices.
    for number in range(3):
        trial = {name: jobs[name] for name in held if name.endswith(f"-{number}")}
        pods = judged(kubectl, [pod for each in trial.values() for pod in bare_pods(each)], "trial")
        unbound = {p["metadata"]["labels"]["trial"] for p in pods if "nodeName" not in p["spec"]}
        assert not {name: held[name] for name in trial.keys() - unbound}
        remove_trial(kubectl)


def judged(kubectl, pods, label):
    """The pods with this label, once the scheduler has bound or refused each for its devices."""

    def is_judged(pod):
        return any(
            "waiting for" not in c.get("message", "") for c in pod["status"].get("conditions", ())
        )

    if not pods:
        return []
    kubectl.create(pods)
    return eventually(
        lambda: all(map(is_judged, found := kubectl.list("pods", labels=label))) and found, 300
    )


def remove_trial(kubectl):
    path = "/api/v1/namespaces/default/pods?labelSelector=trial&gracePeriodSeconds=0"
    kubectl.run("delete", "--raw", path)
    eventually(lambda: "trial-" not in kubectl.run("get", "resourceclaims", "-o", "name"), 300)


def bare_pod(name, world, claim):
    spec = claiming(job(name, world), claim)["spec"]["template"]["spec"]
    spec["nodeSelector"] = {"world": world}
    return build.manifest("Pod", name, metadata={"labels": {claim: name}}, spec=spec)


def bare_pods(held):
    name, spec = held["metadata"]["name"], deepcopy(held["spec"]["template"]["spec"])
    spec["nodeSelector"] = {"world": name.split("-")[0]}
    for number in range(held["spec"]["parallelism"]):
        metadata = {"labels": {"trial": name}}
        yield build.manifest("Pod", f"trial-{name}-{number}", metadata=metadata, spec=spec)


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


def random_job(world, number, rng):
    """A Job, and then its templates."""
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
    templates = [template(name, *requests, same=NUMA if rng.random() < 0.3 else None)]
    if rng.random() < 0.2:
        templates.append(template(f"{name}-link", request(of=FABRIC)))
    names = (each["metadata"]["name"] for each in templates)
    return claiming(job(name, world, pods), *names), *templates
