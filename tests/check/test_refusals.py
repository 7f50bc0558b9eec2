"""Gangs whose pods would be refused: foretold by `check`, and held on the real control plane."""

import json

import pytest
import yaml

from gangline_schemas import keys
from tests.check.manifests import job
from tests.check.refused_pods import CASES, gang, limit_range, quota
from tests.check.test_offline import findings
from tests.support import scenario_manifests as build
from tests.support.cluster import KubectlFailed
from tests.support.gangline import Gangline
from tests.support.gangs import queue
from tests.support.waiting import eventually


@pytest.mark.parametrize(("rule", "workload", "words"), CASES)
def test_check_foretells_a_refusal_from_the_files(rule, workload, words):
    found = [(each.severity, words in each.message) for each, _ in findings(rule, workload)]
    assert found == ([("error", True)] if words else [])


def test_what_may_yet_be_accepted_passes():
    least = gang(2, pods=3, annotations={keys.MIN_PARALLELISM: "2"})
    assert findings(quota({"cpu": 4}), least) == []
    defaults = [limit_range(name=name, default={"cpu": n}) for name, n in (("a", 1), ("b", 4))]
    assert findings(*defaults, gang(2)) == []
    assert findings(*defaults, gang(5)) != []


def within(namespace, obj, name=None):
    metadata = obj["metadata"] | {"namespace": namespace} | ({"name": name} if name else {})
    return obj | {"metadata": metadata}


def team(name, **labels):
    namespace = {"apiVersion": "v1", "kind": "Namespace"}
    local = build.manifest("LocalQueue", "team", spec={"clusterQueue": "team"})
    metadata = {"name": name, "labels": labels}
    return [namespace | {"metadata": metadata}, within(name, local)]


def policy(namespace, expression):
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    match = {
        "resourceRules": [pods | {"resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    }
    rules = {"matchConstraints": match, "validations": [{"expression": expression}]}
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": rules},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def is_refused(kubectl, namespace, workload=None):
    pod = {"apiVersion": "v1", "kind": "Pod", **(workload or job())["spec"]["template"]}
    try:
        kubectl.create(
            pod | {"metadata": {"name": "p", "namespace": namespace}}, "--dry-run=server"
        )
    except KubectlFailed:
        return True
    return False


@pytest.fixture
def gangline(make_control_plane, tmp_path):
    """On an API server that requires service accounts, as the local stack's does not."""
    plane = make_control_plane()
    command = plane.api_server.command
    command[:] = [word.replace("plugins=ServiceAccount,", "plugins=") for word in command]
    plane.restart_api_server()
    with Gangline(plane, tmp_path) as running:
        running.install().kubectl.create(
            [
                build.node("large", cpu=1000, gpus=100),
                *queue("team", cpu=1000, gpus=100),
            ]
        )
        running.start("run")
        with running.explaining():
            yield running
        running.verify()


def reasons(gangline):
    """The last reason of each gang that has never been admitted."""
    admitted = {fact.ref.name for _, fact in gangline.facts("GangAdmitted")}
    deferred = (fact for _, fact in gangline.facts("GangDeferred"))
    return {each.ref.name: each.reason for each in deferred if each.ref.name not in admitted}


@pytest.mark.real
def test_a_gang_waits_exactly_while_the_api_server_would_refuse_its_pods(gangline):
    kubectl = gangline.kubectl
    tabled = {f"case-{n}": case for n, case in enumerate(CASES)}
    others = {
        "security": (job(), "violates PodSecurity"),
        "account": (job(serviceAccountName="robot"), 'serviceaccount "robot" not found'),
        "runtime": (job(runtimeClassName="kata"), 'RuntimeClass "kata" not found'),
        "priority": (job(priorityClassName="urgent"), "no PriorityClass"),
        "policy": (job(), "ValidatingAdmissionPolicy 'policy'"),
    }
    enforce = "pod-security.kubernetes.io/enforce"
    kubectl.apply(
        [
            *(each for name in (*tabled, *others, "identity", "labels") for each in team(name)),
            *(within(name, rule) for name, (rule, _, _) in tabled.items()),
            *policy("policy", "object.spec.containers.all(c, c.image.startsWith('ours/'))"),
            # These two refuse a dry run, and accept the real pods.
            *policy("identity", "request.userInfo.username == 'x' || !request.dryRun"),
            *policy("labels", f"'{keys.CLUSTER_QUEUE}' in object.metadata.?labels.orValue({{}})"),
        ]
    )
    kubectl.run("label", "namespace", "security", f"{enforce}=restricted")
    # The controller makes each namespace's account, and this namespace is the last.
    eventually(lambda: kubectl.list("serviceaccounts", "labels"))
    eventually(lambda: all(is_refused(kubectl, name) for name in ("policy", "identity", "labels")))
    eventually(
        lambda: all(
            q.get("status")
            for q in json.loads(kubectl.run("get", "quota", "-A", "-ojson"))["items"]
        )
    )

    # Those that only a dry run refuses come first, while the watch may still wait for one.
    jobs = others | {name: case[1:] for name, case in tabled.items()}
    jobs |= {"identity": (job(), None), "labels": (job(), None)}
    manifests = [within(name, workload, name) for name, (workload, _) in jobs.items()]
    refused = {name for name, (_, words) in jobs.items() if words}
    lone = (
        name for name in tabled if name in refused and jobs[name][0]["spec"]["parallelism"] == 1
    )
    assert [name for name in lone if not is_refused(kubectl, name, jobs[name][0])] == []
    checked = gangline.cli("check", "-", "-ojson", stdin=yaml.safe_dump_all(manifests), check=False)
    errors = [
        each for each in json.loads(checked.stdout)["findings"] if each["severity"] == "error"
    ]
    assert sorted(each["object"].split()[1] for each in errors) == sorted(refused)

    kubectl.create(manifests)
    for name in jobs.keys() - refused:
        if jobs[name][0]["spec"].get("parallelism") != 0:
            gangline.wait_for("GangReady", name)
    eventually(lambda: reasons(gangline).keys() >= refused)
    waiting = reasons(gangline)
    assert {waiting[name].type for name in refused} == {"Invalid"}
    for name, (_, words) in others.items():
        assert words in waiting[name].detail
    assert "violates PodSecurity" in gangline.cli("why", "-n", "security", "security").stdout

    kubectl.run("label", "namespace", "security", f"{enforce}-")
    kubectl.run("create", "serviceaccount", "robot", "-n", "account")
    kubectl.run("create", "priorityclass", "urgent", "--value=1")
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "kata"}
    kubectl.create(runtime | {"metadata": {"name": "kata"}})
    kubectl.run("delete", "validatingadmissionpolicybinding", "policy")
    kubectl.run("delete", "limitranges,resourcequotas", "--all", "-A")
    for name in refused:
        gangline.wait_for("GangReady", name, attempt=1)
