"""The views as kubectl shows them, in both of Kueue's API versions."""

import json

import pytest

from gangline_schemas import keys
from tests.support import scenario_manifests as m
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

VERSIONS = pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])


def job(name, **fields):
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "3"}}}
    return m.job(name, "q", pod={"containers": [container]}, **fields)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """`high` has preempted `low`, and is ready."""
    folder = tmp_path_factory.mktemp("views")
    bare = running_control_plane(folder / "plane", controllers=(), scheduler=False, kubelet=False)
    with bare as plane, Gangline(plane, folder) as gangline:
        kubectl = gangline.install().kubectl
        local = m.manifest("LocalQueue", "q", spec={"clusterQueue": "q"})
        queue = m.cluster_queue("q", cpu=4, within="LowerPriority", cohortName="c")
        priority = m.manifest("WorkloadPriorityClass", "p5", value=5)
        kubectl.apply([m.flavor("default"), m.cohort("c"), queue, local, priority])
        gangline.start("run")
        kubectl.create(job("low"))
        gangline.wait_for("GangStarted", "low")
        kubectl.create(job("high", priority=5))
        gangline.wait_for("GangStarted", "high")
        set_status(kubectl, "high", active=1, ready=1)
        yield kubectl


def set_status(kubectl, name, **status):
    patch = json.dumps({"status": status})
    kubectl.run("patch", "job", name, "--subresource=status", "--type=merge", "-p", patch)


def workload(kubectl, name, version="v1beta2"):
    label = f"{keys.JOB_UID}={kubectl.get('job', name)['metadata']['uid']}"
    [found] = eventually(lambda: kubectl.list("workloads", labels=label))
    return f"workloads.{version}.kueue.x-k8s.io/{found['metadata']['name']}"


def wait(kubectl, target, *conditions):
    for condition in conditions:
        kubectl.run("wait", target, f"--for=condition={condition}", "--timeout=60s")


def row(kubectl, target):
    return kubectl.run("get", target, "--no-headers").split()[1:]


@VERSIONS
def test_kubectl_waits_for_a_workloads_conditions_and_fills_its_columns(kubectl, version):
    high, low = workload(kubectl, "high", version), workload(kubectl, "low", version)
    wait(kubectl, high, "QuotaReserved", "Admitted", "PodsReady")
    wait(kubectl, low, "Evicted", "Preempted", "Requeued", "Admitted=False")
    assert row(kubectl, high)[:3] == ["q", "q", "True"]
    spec = kubectl.get(*high.split("/"))["spec"]
    assert spec["priorityClassName"] == spec["priorityClassRef"]["name"] == "p5"
    assert spec["podSets"][0]["template"]["spec"]["containers"][0]["image"] == "pause"


@VERSIONS
def test_queues_are_active_and_fill_their_columns(kubectl, version):
    queue, local = (f"{kind}queues.{version}.kueue.x-k8s.io/q" for kind in ("cluster", "local"))
    wait(kubectl, queue, "Active")
    wait(kubectl, f"cohorts.{version}.kueue.x-k8s.io/c", "Accepted")
    eventually(lambda: row(kubectl, local) == ["q", "1", "1"])
    eventually(lambda: row(kubectl, queue) == ["c", "1"])


def test_describe_shows_the_eviction_notice_and_a_refusal(kubectl):
    eventually(lambda: "preempted by default/high" in kubectl.run("describe", "job", "low"))
    kubectl.run("annotate", "resourceflavor", "default", f"{keys.CAPACITY}=plenty")
    eventually(lambda: "Refused" in kubectl.run("describe", "resourceflavor", "default"))


def test_a_deleted_workload_comes_back_and_finishes_with_its_job(kubectl):
    kubectl.create(job("brief"))
    target = workload(kubectl, "brief")
    kubectl.run("delete", target, "--wait=false")
    assert workload(kubectl, "brief") == target
    failed = [{"type": kind, "status": "True"} for kind in ("FailureTarget", "Failed")]
    set_status(kubectl, "brief", startTime="2020-01-01T00:00:00Z", conditions=failed)
    wait(kubectl, target, "Finished")
