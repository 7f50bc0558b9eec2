"""Device claims against the real kube-scheduler, which allocates them.

Each seed has its own nodes, flavor and queue, so that many are played on one control plane. A gang
that was held is judged by creating its pods bare: not all of them may bind.
"""

import json
from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_stack.devices import DRIVER, FEATURE_GATES, device_class, gpu_slices
from gangline_stack.nodes import node_manifest
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.device_clusters import (
    EXTENDED,
    MAPPINGS,
    classes,
    queue,
    random_cluster,
    random_job,
)
from tests.support.devices import claiming, request, template
from tests.support.gangline import Gangline
from tests.support.gangs import job
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(
            tmp_path_factory.mktemp("plane"), feature_gates=FEATURE_GATES
        ) as plane,
        Gangline(plane, tmp_path_factory.mktemp("devices")) as gangline,
    ):
        gangline.install().configure(waitForPodsReady={"timeout": "1h"}, resources=MAPPINGS)
        gangline.kubectl.create(classes())
        gangline.start("run")
        yield gangline
        gangline.verify()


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
    assert f"1 of 8 {EXTENDED} free" in shown and "default/first (6)" in shown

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


_SOAKED = [
    pytest.param(range(a, b), marks=pytest.mark.soak) for a, b in pairwise((4, 50, 100, 150, 200))
]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(4), *_SOAKED], ids=str)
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
