"""An observer with a read-only account, beside another controller, which this test plays."""

import json

import pytest
import yaml

from gangline_schemas.api.crds import crds
from gangline_schemas.reasons import Wait
from gangline_stack.nodes import node_manifest
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue

pytestmark = [pytest.mark.real, pytest.mark.soak]

RUN_S = 3
READER = """
apiVersion: v1
kind: ServiceAccount
metadata: {name: observer, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: observer}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: observer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: observer}
subjects: [{kind: ServiceAccount, name: observer, namespace: default}]
"""


def held(name, **fields):
    body = job(name, "team", gpus=8, terminate_after="0s", **fields)
    body["spec"]["suspend"] = True
    return body


def suspend(kubectl, name, value):
    kubectl.run("patch", "job", name, "-p", json.dumps({"spec": {"suspend": value}}))


@pytest.fixture(scope="module")
def observer(tmp_path_factory):
    """`first` is stopped once and then finishes. `second` follows it, and `third` still waits."""
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("observer")) as gangline,
    ):
        kubectl = gangline.kubectl
        plane.add_nodes([node_manifest(f"n{n}", gpus=8) for n in range(2)])
        kubectl.create([crd for crd in crds() if crd["spec"]["group"] == "kueue.x-k8s.io"])
        kubectl.run("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        kubectl.apply(READER)
        kubectl.apply(queue("team", gpus=8))
        gangline.env["KUBECONFIG"] = str(
            plane.kubeconfig_for_service_account("default", "observer")
        )
        gangline.start("run", "--observe")

        kubectl.create([held("first", run_for="10m"), held("second", run_for=f"{RUN_S}s")])
        gangline.wait_for("GangDeferred", "second")
        suspend(kubectl, "first", False)
        gangline.wait_for("GangReady", "first")
        suspend(kubectl, "first", True)
        gangline.wait_for("GangReleased", "first")
        suspend(kubectl, "second", False)
        gangline.wait_for("GangReleased", "second")
        suspend(kubectl, "first", False)
        gangline.wait_for("GangReady", "first", attempt=2)
        kubectl.create(held("third"))
        gangline.wait_for("GangDeferred", "third")
        yield gangline


def test_it_records_the_starts_and_stops_and_decides_none(observer):
    kinds = ("GangAdmitted", "GangAdopted", "StopOrdered", "GangStopped", "GangEnded")
    told = [(fact.ref.name, fact.type) for _, fact in observer.facts() if fact.type in kinds]
    assert told == [
        ("first", "GangAdopted"),
        ("first", "GangStopped"),
        ("second", "GangAdopted"),
        ("second", "GangEnded"),
        ("first", "GangAdopted"),
    ]
    observer.verify()


def test_it_does_not_even_try_to_write(observer):
    assert observer.kubectl.list("workloads") == []
    metadata = observer.kubectl.get("job", "first")["metadata"]
    assert metadata["labels"] == held("first")["metadata"]["labels"]
    assert "gangline.io/" not in json.dumps(metadata.get("annotations"))
    output = observer.services["run"].output()
    assert "forbidden" not in output.lower()
    assert [line for line in observer.services["run"].lines() if line["level"] != "info"] == []


def test_the_reading_commands_work_on_its_log(observer):
    status = observer.cli("status").stdout
    assert "first" in status
    assert "third" in status
    assert Wait.QUOTA in json.dumps(observer.json("why", "third"))
    assert "succeeded" in observer.cli("history", "second").stdout
    assert "nvidia.com/gpu" in json.dumps(observer.json("usage"))


def test_what_if_shows_what_gangline_would_have_done(observer, tmp_path):
    (tmp_path / "more.yaml").write_text(yaml.safe_dump_all(queue("team", gpus=24)))
    same, more = (
        observer.json("what-if", *f)["total"] for f in ([], ["-f", tmp_path / "more.yaml"])
    )
    assert (same["actual"]["stops"], same["actual"]["stillWaiting"]) == (1, 1)
    # Gangline would not have stopped `first`, so both of the others would wait for it.
    assert (same["whatIf"]["stops"], same["whatIf"]["stillWaiting"]) == (0, 2)
    assert more["whatIf"]["stillWaiting"] == 0
