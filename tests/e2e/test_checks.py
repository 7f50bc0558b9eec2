"""Admission checks, provisioning and others' Workloads, through kubectl.

Each story runs plainly, and under `make soak` on both logs with kill -9 between its steps.
"""

import json
import os
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import pytest

from gangline_schemas import keys
from gangline_stack.nodes import default_nodes
from tests.support import scenario_manifests as build
from tests.support.cluster import Kubectl, KubectlFailed, running_control_plane
from tests.support.gangline import SERVICES, Gangline
from tests.support.gangs import job, queue
from tests.support.kafka import fresh_url
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

EXAMPLES = Path(__file__).parents[2] / "examples"
CRASHING = [pytest.param(log, marks=pytest.mark.soak) for log in ("sqlite", "kafka")]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane"), autoscaler=True) as plane:
        plane.add_nodes(default_nodes())
        kubectl = Gangline(plane, tmp_path_factory.mktemp("install")).install().kubectl
        kubectl.apply(queue("team", gpus=8))
        for example in ("approval/queue.yaml", "provisioning.yaml"):
            kubectl.apply((EXAMPLES / example).read_text())
        yield plane


class Run(Gangline):
    crashes = False

    def between_steps(self):
        """Kill every service, and start each again a little after the one before."""
        if self.crashes:
            first = next(self.order)
            names = SERVICES[first:] + SERVICES[:first]
            for name in names:
                self.services[name].kill()
            for name in names:
                self.start(name, wait=False)

    def approve(self, *args):
        path = f"{self.plane.kubectl.parent}{os.pathsep}{os.environ['PATH']}"
        command = [sys.executable, EXAMPLES / "approval/approve.py", *args]
        env = os.environ | self.env | {"PATH": path}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def workload(self, name):
        """Of the Job of this name."""
        uid = self.kubectl.get("job", name)["metadata"]["uid"]
        return eventually(lambda: self.kubectl.list("kwl", labels=f"{keys.JOB_UID}={uid}"))[0]

    def wait_until(self, workload, condition, status="True"):
        wanted = f"--for=condition={condition}={status}"
        self.kubectl.run("wait", f"kwl/{workload}", wanted, "--timeout=90s")

    def patch(self, workload, patch, *args, kubectl=None):
        words = ("patch", "kwl", workload, "--type=merge", "-p", json.dumps(patch), *args)
        return (kubectl or self.kubectl).run(*words)


@pytest.fixture(scope="module", params=["plain", *CRASHING])
def gangline(request, plane, tmp_path_factory):
    on_kafka = request.param == "kafka"
    url = fresh_url(request.getfixturevalue("kafka_address")) if on_kafka else None
    with Run(plane, tmp_path_factory.mktemp("checks"), url) as run:
        run.crashes, run.order = request.param != "plain", cycle(range(len(SERVICES)))
        run.start_services() if run.crashes else run.start("run")
        yield run
        run.kubectl.run("delete", "jobs,workloads", "--all")
        eventually(lambda: not run.ledger().gangs)
        run.verify()


def test_a_person_approves_and_rejects_and_a_submitter_can_do_neither(gangline):
    kubectl = gangline.kubectl
    gangline.approve("open")
    kubectl.create(job("asks", "approved", 2, gpus=1))
    name = gangline.workload("asks")["metadata"]["name"]
    gangline.wait_until(name, "QuotaReserved")
    gangline.between_steps()
    assert gangline.approve("list").split() == [f"default/{name}"]
    assert "approval is Pending for" in gangline.cli("why", "asks").stdout
    [row] = gangline.json("status")["waiting"]["items"]
    assert (row["state"], row["reason"]["type"]) == ("Reserved", "AdmissionCheck")

    kubectl.apply(_job_editor("ann"))
    ann = Kubectl(gangline.plane, gangline.plane.kubeconfig_for_user("ann", "people"))
    ready = {"status": {"admissionChecks": [{"name": "approval", "state": "Ready"}]}}
    with pytest.raises(KubectlFailed, match="cannot patch"):
        gangline.patch(name, ready, "--subresource=status", kubectl=ann)
    numbered = {"name": "main", "labels": {"approved": 1}}
    bad = {
        "admissionChecks": [ready["status"]["admissionChecks"][0] | {"podSetUpdates": [numbered]}]
    }
    with pytest.raises(KubectlFailed, match=r"podSetUpdates.*approved.*must be of type string"):
        gangline.patch(name, {"status": bad}, "--subresource=status")
    # A forged admission does not start it, whoever writes that.
    forged = [{"type": "Admitted", "status": "True"}, {"type": "QuotaReserved", "status": "True"}]
    gangline.patch(name, {"status": {"conditions": forged}}, "--subresource=status")
    gangline.wait_until(name, "Admitted", "False")
    assert kubectl.get("job", "asks")["spec"]["suspend"]

    gangline.approve("yes", f"default/{name}")
    gangline.between_steps()
    gangline.wait_for("GangReady", "asks")
    gangline.wait_until(name, "PodsReady")
    gangline.between_steps()
    eventually(lambda: _succeeds(gangline.approve, "no", f"default/{name}", "over budget"))
    gangline.between_steps()
    gangline.wait_for("GangReleased", "asks")
    assert "approval is Rejected (over budget)" in gangline.cli("why", "asks").stdout
    assert len(gangline.facts("GangAdmitted", "asks")) == 1


def test_nodes_are_provisioned_and_nothing_outlives_the_attempt(gangline):
    kubectl = gangline.kubectl
    retries = {"spec": {"retryStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 1}}}
    kubectl.run("patch", "prc", "all-at-once", "--type=merge", "-p", json.dumps(retries))
    for name, outcome in (("gets", "Provisioned"), ("fails", "Failed")):
        manifest = job(name, "cloud", 2, gpus=8)
        asked = {"delay": "2s", "outcome": outcome}
        marks = {keys.REQUEST_PARAMETERS + key: value for key, value in asked.items()}
        manifest["metadata"]["annotations"] = marks
        kubectl.create(manifest)
    for step in ("GangAdmitted", "CheckAnswered", "ChecksPassed", "GangReady"):
        gangline.wait_for(step, "gets")
        gangline.between_steps()
    assert gangline.wait_for("GangDeactivated", "fails", attempt=2).fact.why == "AdmissionCheck"
    eventually(lambda: len(kubectl.list("provreq")) == len(kubectl.list("podtemplates")) == 1)
    [request] = kubectl.list("provreq")
    assert request["spec"]["podSets"][0]["count"] == 2
    for pod in kubectl.list("pods", labels="job-name=gets"):
        consumed = pod["metadata"]["annotations"][
            "autoscaling.x-k8s.io/consume-provisioning-request"
        ]
        assert consumed == request["metadata"]["name"]
        assert pod["spec"]["nodeName"].startswith("provisioned-")

    kubectl.run("annotate", "job", "gets", f"{keys.HOLD}=true")
    gangline.between_steps()
    eventually(lambda: not kubectl.list("provreq") + kubectl.list("podtemplates"))
    eventually(lambda: len(kubectl.list("nodes")) == len(default_nodes()))


def test_a_job_takes_over_a_prebuilt_workload_and_an_edited_priority_counts(gangline):
    kubectl, heir = gangline.kubectl, job("heir", "team", 2, gpus=4)
    pod_set = {"name": "main", "count": 2, "template": heir["spec"]["template"]}
    spec = {"queueName": "team", "priority": 1, "podSets": [pod_set]}
    kubectl.create(build.manifest("Workload", "built", spec=spec))
    gangline.wait_until("built", "Admitted")
    gangline.between_steps()
    kubectl.create([job(name, "team", 1, gpus=8) for name in ("first", "second")])
    heir["metadata"]["labels"][keys.PREBUILT_WORKLOAD] = "built"
    kubectl.create(heir)
    gangline.between_steps()
    gangline.wait_for("GangReady", "heir")
    built = kubectl.get("kwl", "built")
    assert (built["spec"], built["metadata"]["ownerReferences"][0]["name"]) == (spec, "heir")

    second = gangline.workload("second")["metadata"]["name"]
    for edit, says in (
        ({"spec": {"queueName": "cloud"}}, "Change the job's label"),
        ({"spec": {"podSets": [{"name": "main", "count": 9}]}}, "Edit the job"),
        ({"spec": {"priorityClassName": "high"}}, "Patch spec.priority"),
        ({"metadata": {"annotations": {keys.PRIORITY_BOOST: "much"}}}, "whole number"),
        ({"metadata": {"annotations": {keys.STAMP: "x/1/start"}}}, "Only Gangline"),
    ):
        with pytest.raises(KubectlFailed, match=says):
            gangline.patch(second, edit)
    # A client with Kueue's types writes the whole object back, with its own empty fields.
    whole = kubectl.get("kwl", second)
    whole["spec"]["priority"] = 1
    whole["spec"]["podSets"][0]["template"]["metadata"]["creationTimestamp"] = None
    whole["spec"]["podSets"][0]["template"]["spec"]["securityContext"] = {"runAsGroup": None}
    gangline.patch(second, {"spec": whole["spec"]}, "--field-manager=typed")
    gangline.between_steps()
    gangline.wait_for("GangChanged", "second")
    kubectl.run("delete", "job", "heir")
    gangline.wait_for("GangAdmitted", "second")
    assert not gangline.facts("GangAdmitted", "first")
    assert kubectl.get("kwl", second)["spec"]["priority"] == 1


def _succeeds(command, *args):
    try:
        return command(*args) is not None
    except subprocess.CalledProcessError:
        return False


def _job_editor(user):
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "job-editor"}}
    rules = [
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"]},
        {"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["get"]},
    ]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "job-editor"}
    subjects = [{"kind": "User", "name": user}]
    return [
        head | {"kind": "Role", "rules": rules},
        head | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects},
    ]
