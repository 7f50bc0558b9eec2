"""The pending-workloads API as the chart installs it, through the real API server."""

import json
import ssl
from http.client import HTTPSConnection

import pytest

from gangline_schemas import keys
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_stack.credentials import Authority
from gangline_stack.processes import free_port
from tests.support import scenario_manifests as build
from tests.support.chart import of_kind, render, start_deployments
from tests.support.cluster import Kubectl, KubectlFailed
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.scenario_checks import provisioning
from tests.support.waiting import eventually

API = "/apis/visibility.kueue.x-k8s.io"
POLICIES = ("--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy",)


@pytest.mark.real
def test_it_is_off_unless_it_is_asked_for():
    assert not of_kind(render(), "APIService")


@pytest.mark.real
@pytest.mark.soak
def test_positions_are_served_by_namespace_and_only_through_the_api_server(
    make_control_plane, tmp_path
):
    plane, port = make_control_plane(autoscaler=True), free_port()
    objects = render(*POLICIES, visibility={"enabled": True})
    # No pod network exists here.
    service = of_kind(objects, "Service")["gangline-visibility"]
    service["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    for api in of_kind(objects, "APIService").values():
        api["spec"]["service"]["port"] = port
    with Gangline(plane, tmp_path) as gangline:
        kubectl = gangline.kubectl
        kubectl.apply(objects, "--server-side", "--validate=false")
        start_deployments(gangline)
        account = plane.kubeconfig_for_service_account(SYSTEM_NAMESPACE, "gangline")
        env = {"KUBECONFIG": str(account)}
        gangline.start("visibility", f"--api-listen=127.0.0.1:{port}", env=env)
        kubectl.run("wait", "apiservice", "--all", "--for=condition=Available", "--timeout=90s")
        gangline.cli("install")
        _submit(gangline)

        def listed(path, asker=kubectl, version="v1beta2"):
            items = json.loads(asker.run("get", "--raw", f"{API}/{version}/{path}"))["items"]
            fields = ("priority", "positionInClusterQueue", "positionInLocalQueue")
            owners = (item["metadata"]["ownerReferences"][0]["name"] for item in items)
            return [(name, *map(i.get, fields)) for name, i in zip(owners, items, strict=True)]

        whole = "clusterqueues/team/pendingworkloads"
        ours, theirs = (
            f"namespaces/{n}/localqueues/team/pendingworkloads" for n in ("default", "b")
        )
        order = [("urgent", 9, 0, 0), ("early", 0, 1, 0), ("late", 0, 2, 1)]
        eventually(lambda: listed(whole) == order)
        assert listed(f"{whole}?offset=1&limit=1", version="v1beta1") == order[1:2]
        assert listed(f"{whole}?limit={10**30}") == order

        kubectl.run(
            "create", "rolebinding", "ann", "--clusterrole=gangline-submitter", "--user=ann"
        )
        ann = Kubectl(plane, plane.kubeconfig_for_user("ann", "people"))
        assert listed(ours, ann) == order[1:]
        for path, asker, says in (
            (theirs, ann, "Forbidden"),
            (whole, ann, "Forbidden"),
            ("clusterqueues/nope/pendingworkloads", kubectl, "NotFound"),
            ("namespaces/kube-system/localqueues/team/pendingworkloads", kubectl, "NotFound"),
            (f"{whole}?limit=-1", kubectl, "whole number"),
        ):
            with pytest.raises(KubectlFailed, match=says):
                listed(path, asker)

        with pytest.raises(OSError):
            _ask_directly(port, None)
        impostor = Authority(plane.folder / "pki" / "front-proxy").client_certificate("other")
        assert _ask_directly(port, impostor) == 403
        kubectl.run("delete", "namespace", "b", "--timeout=90s")


def _submit(gangline):
    """One gang holds the quota, by way of a provisioning check under the chart's own rights."""
    kubectl = gangline.kubectl
    kubectl.run("create", "namespace", "b")
    *_, local = objects = queue("team", gpus=8, admissionChecks=["nodes"])
    kubectl.apply([*provisioning("nodes", parameters={"delay": "0s"}), *objects])
    kubectl.apply(local, "-n", "b")
    kubectl.apply(build.manifest("WorkloadPriorityClass", "high", value=9))
    kubectl.create(job("runs", "team", gpus=8))
    gangline.wait_for("GangReady", "runs")
    kubectl.create([job(name, "team", gpus=8) for name in ("early", "late")])
    urgent = job("urgent", "team", gpus=8)
    urgent["metadata"]["labels"][keys.PRIORITY_CLASS] = "high"
    kubectl.create(urgent, "-n", "b")


def _ask_directly(port, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate)
    connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=10)
    try:
        connection.request("GET", f"{API}/v1beta2/clusterqueues/team/pendingworkloads")
        return connection.getresponse().status
    finally:
        connection.close()
