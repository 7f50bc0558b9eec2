"""Device claims against the real kube-scheduler, which allocates them.

Each seed has its own nodes, flavor and queue, so that many are played on one control plane. A gang
that was held is judged by creating its pods bare: not all of them may bind.
`GANGLINE_TEST_SEEDS=11,23` plays only those seeds.
"""

import json
import os
import re
from copy import deepcopy
from random import Random
from time import monotonic, sleep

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

BATCH, QUIET_S, STUCK_S = 40, 2, 20
# Below this seed a constraint is `matchAttribute`.
DISTINCT_FROM = 200
CHOSEN = os.environ.get("GANGLINE_TEST_SEEDS")
ONCE_FAILED = (11, 23, 27, 31, 34, 37, 40, 42, 43, 151)
LACKS_DEVICES = re.compile("cannot allocate all claims|Insufficient|CEL runtime error")


@pytest.fixture
def gangline(tmp_path_factory):
    """On a control plane of its own, since each node and slice slows the scheduler down."""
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


def batches():
    if CHOSEN:
        return [pytest.param([*map(int, CHOSEN.split(","))], id="chosen")]
    soaked = (range(first, first + BATCH) for first in range(0, DISTINCT_FROM + BATCH, BATCH))
    return [
        pytest.param([0, 1, 2, 3, *ONCE_FAILED], id="few"),
        *(pytest.param(seeds, marks=pytest.mark.soak, id=str(seeds)) for seeds in soaked),
    ]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seeds", batches())
def test_what_is_admitted_gets_its_devices_and_what_is_held_would_not(gangline, seeds):
    kubectl, worlds = gangline.kubectl, [(f"w{seed}", Random(seed)) for seed in seeds]
    clusters = [item for name, rng in worlds for item in random_cluster(name, rng)]
    ties = {f"w{seed}": "same" if seed < DISTINCT_FROM else "distinct" for seed in seeds}
    made = [random_job(name, n, rng, ties[name]) for name, rng in worlds for n in range(3)]
    jobs = {each["metadata"]["name"]: each for each, *_ in made}
    kubectl.create([*clusters, *(each for _, *templates in made for each in templates)])
    others = [
        bare_pod(f"other-{name}", name, "other") for name, rng in worlds if rng.random() < 0.5
    ]
    kubectl.apply(template("other", request()))
    judged(kubectl, others, "other")
    kubectl.create(list(jobs.values()))

    gangs = at_rest(gangline, jobs)
    if not all(map(is_settled, gangs.values())):
        # The scheduler counts a share twice while it writes the claim, and is slow to try again.
        kubectl.run("label", "nodes", "--all", "tried=again")
        gangs = at_rest(gangline, jobs)
    stuck = [name for name, gang in gangs.items() if gang.grant and not is_settled(gang)]
    assert not stuck, f"admitted and not bound in full: {stuck}\n{refusals(kubectl)}"
    held = {name: gang.reason for name, gang in gangs.items() if not gang.grant}
    assert gangs.keys() == jobs.keys() and (CHOSEN or 0 < len(held) < len(jobs))
    assert {reason.type for reason in held.values()} <= {"Nodes"}
    print(f"{len(jobs) - len(held)} admitted and {len(held)} held")
    # Nothing else may take devices now. One gang of each cluster is tried at a time.
    gangline.stop()
    for number in range(3):
        trial = {name: jobs[name] for name in held if name.endswith(f"-{number}")}
        pods = judged(kubectl, [pod for each in trial.values() for pod in bare_pods(each)], "trial")
        unbound = {p["metadata"]["labels"]["trial"] for p in pods if "nodeName" not in p["spec"]}
        assert not {name: held[name] for name in trial.keys() - unbound}
        remove_trial(kubectl)


def is_settled(gang):
    return gang.phase is Phase.RUNNING or (gang.reason and not gang.grant)


def at_rest(gangline, names):
    """The gangs, once nothing happens to them. One may be admitted once another has its devices."""
    told, since = None, monotonic()
    while True:
        sleep(1)
        if told != (told := len(gangline.facts())):
            since = monotonic()
        elif monotonic() - since > QUIET_S:
            gangs = {gang.ref.name: gang for gang in gangline.ledger().gangs.values()}
            done = gangs.keys() == names.keys() and all(map(is_settled, gangs.values()))
            if done or monotonic() - since > STUCK_S:
                return gangs


def refusal(pod):
    conditions = pod["status"].get("conditions", ())
    return next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")


def refusals(kubectl):
    unbound = (pod for pod in kubectl.list("pods") if "nodeName" not in pod["spec"])
    return "\n".join(f"{pod['metadata']['name']}: {refusal(pod)}" for pod in unbound)


def judged(kubectl, pods, label):
    """The pods with this label, once the scheduler has bound or refused each for its devices."""

    def all_judged():
        found = kubectl.list("pods", labels=label)
        unbound = {p["metadata"]["name"]: refusal(p) for p in found if "nodeName" not in p["spec"]}
        assert not {name: why for name, why in unbound.items() if not LACKS_DEVICES.search(why)}
        return found

    if not pods:
        return []
    kubectl.create(pods)
    return eventually(all_judged)


def remove_trial(kubectl):
    path = "/api/v1/namespaces/default/pods?labelSelector=trial&gracePeriodSeconds=0"
    kubectl.run("delete", "--raw", path)
    eventually(lambda: "trial-" not in kubectl.run("get", "resourceclaims", "-o", "name"))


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
