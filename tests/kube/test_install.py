"""`gangline install` and `uninstall`, on a new cluster and on one that Kueue has left."""

import gzip
import json
from base64 import b64decode, b64encode

import pytest
import yaml

from gangline_cli.commands.install import install, uninstall
from gangline_install.uninstall import in_v1beta2_spelling
from gangline_schemas import keys
from gangline_schemas.api.configuration import DEFAULT_DOCUMENT
from gangline_schemas.errors import GanglineError
from tests.support.cluster import Kubectl, KubectlFailed
from tests.support.kueue import (
    KUEUES_DOCUMENT,
    kueues_crd,
    kueues_installation,
    kueues_roles,
    thing,
)

JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: train, labels: {kueue.x-k8s.io/queue-name: team}}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}
"""


def helms_record():
    generated = {"annotations": {"controller-gen.kubebuilder.io/version": "v0.20.1"}}
    crd = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd", generated)
    manifest = yaml.safe_dump_all([crd, *kueues_roles()])
    packed = b64encode(gzip.compress(json.dumps({"manifest": manifest}).encode())).decode()
    labels = {"labels": {"owner": "helm", "name": "kueue", "status": "deployed"}}
    return thing("v1", "Secret", "release", labels, stringData={"release": packed})


def kept_by_helm(kubectl):
    record = b64decode(b64decode(kubectl.get("secret", "release")["data"]["release"]))
    return [
        each["metadata"]["name"]
        for each in yaml.safe_load_all(json.loads(gzip.decompress(record))["manifest"])
        if each["metadata"].get("annotations", {}).get("helm.sh/resource-policy") == "keep"
    ]


def is_held(kubectl):
    return kubectl.create(JOB, "--dry-run=server", "--validate=false")[0]["spec"]["suspend"]


def configuration(kubectl):
    config_map = kubectl.get("configmap", keys.CONFIG_MAP, keys.SYSTEM_NAMESPACE)
    return config_map["data"][keys.CONFIG_KEY]


@pytest.mark.real
def test_a_cluster_switches_from_kueue_and_can_go_back(plane, capsys):
    kubectl, there = Kubectl(plane), {"kubeconfig": str(plane.kubeconfig)}
    kubectl.apply(kueues_crd(), "--validate=false")
    kubectl.run("wait", "--for=condition=Established", "crd", "--all")
    pinned = {"finalizers": ["kueue.x-k8s.io/resource-in-use", "example.com/other"]}
    team = thing(
        "kueue.x-k8s.io/v1beta2", "ClusterQueue", "team", pinned, spec={"cohortName": "all"}
    )
    kubectl.apply([helms_record(), team, *kueues_installation()], "--validate=false")
    kubectl.apply(kueues_roles(), "--validate=false")

    with pytest.raises(GanglineError, match="scale deployment kueue-controller-manager"):
        install(**there)
    install(dry_run=True, **there)
    plan = capsys.readouterr().out
    assert "would take over CustomResourceDefinition clusterqueues" in plan
    assert "not honoured: multiKueue" in plan
    assert "outside any quota: A.v1.io" in plan
    assert keys.SYSTEM_NAMESPACE not in kubectl.run("get", "namespaces")

    kubectl.run("scale", "deployment/kueue-controller-manager", "-nkueue-system", "--replicas=0")
    install(**there)
    assert is_held(kubectl)
    assert configuration(kubectl) == KUEUES_DOCUMENT
    queue = kubectl.get("clusterqueues.v1beta1.kueue.x-k8s.io", "team")
    assert queue["spec"] == {"cohortName": "all"}
    assert queue["metadata"]["finalizers"] == ["example.com/other"]
    remaining = kubectl.run("get", "mutatingwebhookconfigurations,apiservices", "-oname")
    assert "another-products" in remaining
    assert "kueue-hooks" not in remaining
    assert "visibility" not in remaining
    assert kept_by_helm(kubectl) == ["crd", "kueue-batch-user-role", "kueue-job-editor-role"]
    with pytest.raises(KubectlFailed, match="Gangline uses this CRD"):
        kubectl.run("delete", "crd", "clusterqueues.kueue.x-k8s.io")
    for role in ("kueue-batch-user-role", "kueue-job-editor-role"):
        with pytest.raises(KubectlFailed, match="would lose their access"):
            kubectl.run("delete", "clusterrole", role)
    kubectl.run("delete", "clusterrole", "kueue-manager-role")

    capsys.readouterr()
    install(**there)
    assert "Nothing to change." in capsys.readouterr().out
    kubectl.run("annotate", "clusterrole", "kueue-job-editor-role", "helm.sh/resource-policy-")
    kubectl.run("delete", "clusterrole", "kueue-job-editor-role")

    older = thing("kueue.x-k8s.io/v1beta1", "ClusterQueue", "older", spec={"cohort": "all"})
    gates = [{"name": "example.com/own"}, {"name": keys.PLACEMENT_GATE}]
    unplaced = {"containers": [{"name": "main", "image": "busybox"}], "schedulingGates": gates}
    kubectl.apply([older, thing("v1", "Pod", "unplaced", spec=unplaced)], "--validate=false")
    uninstall(**there)
    assert kubectl.get("pod", "unplaced")["spec"]["schedulingGates"] == gates[:1]
    assert not is_held(kubectl)
    assert kubectl.list("validatingadmissionpolicies") == []
    assert [queue["spec"]["cohortName"] for queue in kubectl.list("clusterqueues")] == ["all"] * 2


@pytest.mark.real
def test_without_mutating_policies_install_needs_the_webhooks_address(make_control_plane, capsys):
    bare = {"controllers": (), "scheduler": False, "kubelet": False}
    plane = make_control_plane(admission_policies=False, **bare)
    kubectl, there = Kubectl(plane), {"kubeconfig": str(plane.kubeconfig)}
    with pytest.raises(GanglineError, match="pass --webhook-url"):
        install(**there)
    with pytest.raises(GanglineError, match="https://HOST:PORT"):
        install(webhook_url="http://127.0.0.1:9443", **there)

    # The API server's own port: something listens there, and it is not the webhook.
    install(webhook_url=f"https://127.0.0.1:{plane.port}", **there)
    assert "refused until Gangline runs" in capsys.readouterr().out
    assert configuration(kubectl) == DEFAULT_DOCUMENT
    install(**there)
    assert "Nothing to change." in capsys.readouterr().out
    uninstall(**there)
    assert kubectl.list("mutatingwebhookconfigurations,validatingadmissionpolicies") == []

    install(for_chart=True, **there)
    hook = kubectl.get("mutatingwebhookconfiguration", "gangline-hold")["webhooks"][0]
    assert hook["clientConfig"]["service"]["name"] == "gangline-webhook"


def test_older_field_names_are_given_their_newer_ones():
    spec = {"admissionChecks": ["a"], "flavorFungibility": {"whenCanBorrow": "Borrow"}}
    assert in_v1beta2_spelling(spec) == {
        "admissionChecks": None,
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch"},
    }
    assert in_v1beta2_spelling({"cohortName": "all"}) == {}
