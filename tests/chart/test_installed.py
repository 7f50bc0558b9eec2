"""The chart on a real control plane, with each service running under its own account."""

import json
import re
import subprocess

import pytest
import yaml

from gangline_cli.demo import SCENARIO
from gangline_schemas import keys
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_stack.nodes import default_nodes
from gangline_stack.processes import free_port
from gangline_stack.programs import conda_bin
from gangline_workloads.kinds import KINDS
from tests.support.chart import (
    CHART,
    ROOT,
    helm,
    of_kind,
    render,
    start_deployments,
    with_webhook_on_loopback,
)
from tests.support.cluster import Kubectl, KubectlFailed
from tests.support.gangline import Gangline
from tests.support.gangs import job, pod_phases
from tests.support.kafka import running_broker
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

VALUES = {
    "config": {
        "waitForPodsReady": {"timeout": "10m", "requeuingStrategy": {"backoffBaseSeconds": 1}}
    },
    "access": {
        "queueAdmins": [{"kind": "User", "name": "admins"}],
        "viewers": [{"kind": "User", "name": "viewers"}],
    },
    "ui": {"enabled": True},
}
HOLD = "validatingadmissionpolicies,validatingadmissionpolicybindings,mutatingwebhookconfigurations"
POLICIES = "mutatingadmissionpolicies,mutatingadmissionpolicybindings"
APPLY = ("--server-side", "--validate=false")


def test_the_rendered_chart_alone_installs_one_pod_that_holds_by_webhook(
    make_control_plane, tmp_path
):
    plane, port = make_control_plane(admission_policies=False), free_port()
    objects = with_webhook_on_loopback(render(**VALUES), port)
    with Gangline(plane, tmp_path) as gangline:
        gangline.kubectl.apply(objects, *APPLY)
        play_demo_within_rights(gangline, port)
        hooks = gangline.kubectl.get("mutatingwebhookconfiguration", "gangline-hold")["webhooks"]
        assert {bool(hook["clientConfig"]["caBundle"]) for hook in hooks} == {True}
        assert_applying_changes_nothing(gangline.kubectl, objects)
        assert "left as it is.\nNothing to change." in gangline.cli("install").stdout
    assert_pods_are_restricted(gangline.kubectl, objects)
    assert_rights(gangline.kubectl, watcher="gangline", admission="gangline")
    assert_peoples_rights(gangline.kubectl)


@pytest.mark.soak
def test_helm_installs_policies_where_it_can_and_uninstalling_keeps_the_queues(
    make_control_plane, tmp_path
):
    plane = make_control_plane()
    release = ("gangline", f"--kubeconfig={plane.kubeconfig}", f"--namespace={SYSTEM_NAMESPACE}")
    with Gangline(plane, tmp_path) as gangline:
        kubectl = gangline.kubectl
        helm("install", *release, CHART, "--create-namespace", values=VALUES)
        assert not kubectl.list("mutatingwebhookconfigurations")
        play_demo_within_rights(gangline)
        before = contents(kubectl.list(f"{HOLD},{POLICIES}"))
        helm("upgrade", *release, CHART, values=VALUES)
        assert contents(kubectl.list(f"{HOLD},{POLICIES}")) == before

    helm("uninstall", *release)
    eventually(lambda: not kubectl.list(f"{HOLD},{POLICIES}"), 120)
    eventually(lambda: not is_held(kubectl, job("free", "training")))
    assert len(kubectl.list("clusterqueues")) == 2
    assert kubectl.list("persistentvolumeclaims", SYSTEM_NAMESPACE)
    helm("install", *release, CHART)
    eventually(lambda: is_held(kubectl, job("held", "training")))


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_helm_3_installs_into_a_namespace_that_it_creates(make_control_plane):
    plane, helm_3 = make_control_plane(), conda_bin("kubernetes-helm 3.*") / "helm"
    where = (f"--kubeconfig={plane.kubeconfig}", f"--namespace={SYSTEM_NAMESPACE}")
    subprocess.run([helm_3, "install", "gangline", CHART, "--create-namespace", *where], check=True)
    assert "gangline" in plane.run_kubectl("get", "deployments", "-n", SYSTEM_NAMESPACE)


@pytest.mark.soak
def test_the_four_services_run_on_kafka_with_tls_and_scram_from_secrets(
    make_control_plane, tmp_path
):
    plane = make_control_plane()
    with (
        running_broker(tmp_path / "kafka", secure=True) as broker,
        Gangline(plane, tmp_path, f"kafka://{broker.address}/east") as gangline,
    ):
        security, kubectl = broker.security, gangline.kubectl
        kafka = {
            "brokers": [security.sasl_address],
            "prefix": "east",
            "tls": {"caSecret": "kafka-ca"},
            "sasl": {"mechanism": "SCRAM-SHA-512", "secret": "kafka-login"},
        }
        objects = render(kafka=kafka, hold={"form": "policy", "policyVersion": "v1beta1"}, **VALUES)
        kubectl.apply(objects, *APPLY)
        secret = ("create", "secret", "generic", f"--namespace={SYSTEM_NAMESPACE}")
        kubectl.run(*secret, "kafka-ca", f"--from-file=ca.crt={security.ca_file}")
        login = (f"username={security.username}", f"password={security.password}")
        kubectl.run(*secret, "kafka-login", *(f"--from-literal={each}" for each in login))
        play_demo_within_rights(gangline)
        assert set(gangline.services) == {"watcher", "admission", "evictor", "tables"}
        assert security.password not in gangline.outputs(100_000)
        assert_applying_changes_nothing(kubectl, objects)
    assert_pods_are_restricted(kubectl, objects)
    assert_rights(kubectl, watcher="gangline-watcher", admission="gangline-admission")
    writes = [(verb, "batch/jobs") for verb in ("create", "update", "patch", "delete")]
    for service in ("watcher", "evictor", "tables"):
        assert allowed(kubectl, account(f"gangline-{service}"), writes) == []


@pytest.mark.soak
def test_the_plain_manifests_install(make_control_plane):
    kubectl = Kubectl(make_control_plane(controllers=(), scheduler=False, kubelet=False))
    for _ in range(2):
        folders = ("-f", ROOT / "deploy/crds", "-f", ROOT / "deploy/manifests")
        kubectl.run("apply", "--server-side", *folders)
    assert len(kubectl.list("deployments", SYSTEM_NAMESPACE)) == 1
    assert kubectl.list("clusterqueues") == []


def play_demo_within_rights(gangline, webhook_port=None):
    """The demo's story in less time, then a plain pod that a `default` queue takes in."""
    kubectl = gangline.kubectl
    gangline.plane.add_nodes(default_nodes(2))
    kubectl.run("wait", "--for=condition=Established", "crd", "--all")
    text = re.sub(r"(ready-after|run-for): \d+s", r"\1: 1s", SCENARIO.read_text())
    demo = [each for each in yaml.safe_load_all(text) if "spec" in each or "Flavor" in each["kind"]]
    jobs = of_kind(demo, "Job")
    jobs["one-card"]["metadata"]["annotations"][keys.READY_TIMEOUT] = "3s"
    default = {"metadata": {"name": "default"}}
    queues = [each for each in demo if each["kind"] != "Job"]
    kubectl.create([*queues, of_kind(demo, "LocalQueue")["training"] | default])
    refused_before = refusals(kubectl)

    start_deployments(gangline, webhook_port)
    template = jobs["first"]["spec"]["template"]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "lone"},
        "spec": template["spec"],
    }
    with gangline.explaining():
        eventually(lambda: is_held(kubectl, jobs["first"]) and is_held(kubectl, pod))
    kubectl.create([jobs["first"], jobs["second"]])
    gangline.wait_for("GangDeferred", "second")
    gangline.wait_for("GangEnded", "second")
    kubectl.create([pod, jobs["one-card"]])
    gangline.wait_for("GangReady", "lone")
    gangline.wait_for("GangReleased", "one-card", attempt=1)
    gangline.wait_for("GangStarted", "one-card", attempt=2)
    kubectl.run("delete", "job", "one-card")
    assert pod_phases(kubectl, "first") == ["Succeeded"] * 2

    [workload] = (each for each in kubectl.list("workloads") if "lone" in each["metadata"]["name"])
    switch_off = ("--type=merge", "-p", json.dumps({"spec": {"active": False}}))
    kubectl.run("patch", "workload", workload["metadata"]["name"], *switch_off)
    with gangline.explaining():
        eventually(lambda: "pod/lone" not in kubectl.run("get", "pods", "-oname"))
        eventually(lambda: kubectl.get("clusterqueue", "training").get("status"))
        assert refusals(kubectl) == refused_before
    gangline.verify()


def is_held(kubectl, workload):
    try:
        [created] = kubectl.create(workload, "--dry-run=server", "--validate=false")
    except KubectlFailed as error:
        raise AssertionError("the webhook is not served yet") from error
    return created["spec"].get("suspend") or created["spec"].get("schedulingGates")


def refusals(kubectl):
    """How many requests RBAC has turned down, including those that a service kept quiet about."""
    metrics = kubectl.run("get", "--raw=/metrics")
    counts = dict(re.findall(r'^authorization_attempts_total{result="(.+)"} (\S+)', metrics, re.M))
    assert counts.pop("allowed")
    return counts


def contents(objects):
    """Without status, which controllers go on writing, and the version that it moves."""
    moving = {"resourceVersion": None, "managedFields": None}
    return [each | {"status": None, "metadata": each["metadata"] | moving} for each in objects]


def assert_applying_changes_nothing(kubectl, objects):
    stream = "\n".join(map(json.dumps, objects))
    before = json.loads(kubectl.run("get", "-f", "-", "-ojson", stdin=stream))["items"]
    after = json.loads(kubectl.apply(objects, *APPLY, "-ojson"))["items"]
    assert contents(after) == contents(before)


def assert_pods_are_restricted(kubectl, objects):
    trial = ("--dry-run=server", "--validate=false", f"--namespace={SYSTEM_NAMESPACE}")
    for name, deployment in of_kind(objects, "Deployment").items():
        spec = deployment["spec"]["template"]["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        assert kubectl.create(pod, *trial)
    with pytest.raises(KubectlFailed, match='violates PodSecurity "restricted'):
        kubectl.create(pod | {"spec": spec | {"securityContext": {}}}, *trial)


def account(name):
    return f"system:serviceaccount:{SYSTEM_NAMESPACE}:{name}"


def allowed(kubectl, user, requests, namespace="default"):
    """Those of the requests, each a verb and GROUP/RESOURCE[/PART], that RBAC would let through."""
    head = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    reviews = []
    for verb, path in requests:
        fields = dict(zip(("group", "resource", "subresource"), path.split("/"), strict=False))
        asked = fields | {"verb": verb, "namespace": namespace}
        reviews.append(head | {"spec": {"user": user, "resourceAttributes": asked}})
    answers = kubectl.create(reviews, "--validate=false")
    return [r for r, answer in zip(requests, answers, strict=True) if answer["status"]["allowed"]]


def for_every_kind(*verbs):
    resources = dict.fromkeys(kind.resource for kind in KINDS.values())
    paths = [f"{each.api_version.rpartition('/')[0]}/{each.plural}" for each in resources]
    return [(verb, path) for verb in verbs for path in paths]


def assert_rights(kubectl, watcher, admission):
    assert_pods_are_only_tried(kubectl, watcher)
    secrets = [(verb, "/secrets") for verb in ("get", "list", "watch")]
    for name, needs in ((watcher, ("list", "watch")), (admission, ("get", "patch"))):
        asked = [*for_every_kind(*needs, "create"), *secrets]
        creates = [("create", "/pods")] * (name == watcher)
        creates += [("create", "kueue.x-k8s.io/workloads")] * (name == admission)
        assert {*allowed(kubectl, account(name), asked)} == {*for_every_kind(*needs), *creates}
        assert allowed(kubectl, account(name), secrets, SYSTEM_NAMESPACE) == []


def assert_pods_are_only_tried(kubectl, name):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tried"}}
    pod["spec"] = {"containers": [{"name": "main", "image": "busybox"}]}
    flags = (f"--as={account(name)}", "--validate=false", "--namespace=kube-system")
    assert kubectl.create(pod, *flags, "--dry-run=server")
    with pytest.raises(KubectlFailed, match="only as a dry run"):
        kubectl.create(pod, *flags)


def assert_peoples_rights(kubectl):
    kubectl.run("create", "rolebinding", "team", "--clusterrole=gangline-submitter", "--user=team")
    submit, see = ("create", "batch/jobs"), ("list", "kueue.x-k8s.io/workloads")
    administer = ("patch", "kueue.x-k8s.io/clusterqueues")
    asked, forward = (
        [submit, see, administer, ("get", "/secrets")],
        [("create", "/pods/portforward")],
    )
    assert allowed(kubectl, "team", asked) == [submit, see]
    assert allowed(kubectl, "admins", asked) == [see, administer]
    assert allowed(kubectl, "viewers", asked + forward) == [see]
    assert allowed(kubectl, "viewers", forward, SYSTEM_NAMESPACE) == forward
