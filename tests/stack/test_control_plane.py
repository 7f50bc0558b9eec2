"""The simulated kubelet and the credentials, on the shared control plane."""

import json
import uuid

import pytest

from gangline_stack.nodes import node_manifest, one_card_node
from gangline_stack.pod_behaviour import PREFIX
from tests.support.cluster import Kubectl, KubectlFailed
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture
def name(kubectl):
    """Of a namespace and a node that only this test uses."""
    name = f"stack-{uuid.uuid4().hex[:8]}"
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    card = one_card_node()["status"]["allocatable"]
    taint = {"key": name, "effect": "NoSchedule"}
    kubectl.create([namespace, node_manifest(name, allocatable=card, taints=[taint])])
    yield name
    kubectl.run("delete", f"namespace/{name}", f"node/{name}", "--wait=false", "--ignore-not-found")


def template(node, limits=None, **annotations):
    return {
        "metadata": {
            "annotations": {PREFIX + k.replace("_", "-"): v for k, v in annotations.items()}
        },
        "spec": {
            "restartPolicy": "Never",
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"key": node, "operator": "Exists"}],
            "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
        },
    }


def pod(pod_name, name, **annotations):
    body = template(name, **annotations)
    body["metadata"] |= {"name": pod_name, "namespace": name}
    return {"apiVersion": "v1", "kind": "Pod", **body}


def job(name, **options):
    spec = {"parallelism": 3, "completions": 3, "template": template(name, **options)}
    metadata = {"name": "train", "namespace": name}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def states(kubectl, namespace):
    def state(status):
        held = {c["type"] for c in status.get("conditions", []) if c["status"] == "True"}
        return status.get("reason") or ("Ready" if "Ready" in held else status["phase"])

    return {p["metadata"]["name"]: state(p["status"]) for p in kubectl.list("pods", namespace)}


def test_a_job_completes_when_its_pods_have_run(kubectl, name):
    kubectl.create(job(name, run_for="200ms"))
    status = eventually(
        lambda: (s := kubectl.get("job", "train", name)["status"]).get("completionTime") and s
    )
    assert status["succeeded"] == 3


def test_one_card_runs_one_pod_of_three(kubectl, name):
    share = {"nvidia.com/gpualloc": 1, "nvidia.com/gpucores": 80, "nvidia.com/gpumem": 4096}
    kubectl.create(job(name, limits=share))
    eventually(lambda: "Insufficient nvidia.com/gpucores" in kubectl.run("get", "ev", "-n", name))
    eventually(lambda: sorted(states(kubectl, name).values()) == ["Pending", "Pending", "Ready"])


def test_annotations_act_at_the_start_and_when_edited(kubectl, name):
    kubectl.create(
        [
            pod("late", name, ready_after="300ms"),
            pod("hung", name, ready_after="never"),
            pod("flaky", name, unready_after="300ms"),
            pod("broken", name, fail_after="300ms"),
            pod("typo", name, run_for="soon"),
        ]
    )
    expected = {
        "late": "Ready",
        "hung": "Running",
        "flaky": "Running",
        "broken": "Failed",
        "typo": "BadAnnotation",
    }
    eventually(lambda: states(kubectl, name) == expected)

    edits = (f"{PREFIX}ready-after-", f"{PREFIX}unready-after-", f"{PREFIX}run-for=1h")
    kubectl.run("annotate", "pods", "--all", "--overwrite", "-n", name, *edits)
    expected = dict.fromkeys(expected, "Ready") | {"broken": "Failed"}
    eventually(lambda: states(kubectl, name) == expected)


def test_a_stuck_pod_outlasts_its_deletion_but_not_its_node(kubectl, name):
    kubectl.create(
        [
            pod("stuck", name, terminate_after="never"),
            pod("slow", name, terminate_after="500ms"),
            pod("kept", name),
        ]
    )
    eventually(lambda: set(states(kubectl, name).values()) == {"Ready"})
    kubectl.run("delete", "pods", "stuck", "slow", "-n", name, "--wait=false")
    eventually(lambda: set(states(kubectl, name)) == {"stuck", "kept"})
    kubectl.run("delete", "node", name)
    eventually(lambda: not states(kubectl, name))


def test_the_pods_of_a_node_with_a_real_kubelet_are_left_to_it(kubectl, name):
    real = node_manifest(f"{name}-real", taints=[{"key": name, "effect": "NoSchedule"}])
    real["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": 10250}}
    theirs = pod("theirs", name)
    theirs["spec"]["nodeName"] = f"{name}-real"
    kubectl.create([real, theirs, pod("ours", name, ready_after="500ms")])
    eventually(lambda: states(kubectl, name) == {"theirs": "Pending", "ours": "Ready"})
    kubectl.run("delete", "node", f"{name}-real")


def test_other_users_have_their_own_names_and_rights(control_plane, kubectl, name):
    admin = Kubectl(control_plane, control_plane.kubeconfig_for_user("second-admin"))
    assert "second-admin" in admin.run("auth", "whoami")
    admin.run("create", "serviceaccount", "robot", "-n", name)
    robot = Kubectl(control_plane, control_plane.kubeconfig_for_service_account(name, "robot"))
    with pytest.raises(KubectlFailed, match=f'"system:serviceaccount:{name}:robot" cannot list'):
        robot.list("pods", name)


def test_a_watch_from_no_version_works_on_a_kind_that_has_not_changed(kubectl, name):
    """MultiKueue's manager watches so. The namespace `name` is newer than any PriorityClass."""
    path = "/apis/scheduling.k8s.io/v1/priorityclasses?watch=true&timeoutSeconds=1"
    events = kubectl.run("get", "--raw", path).splitlines()
    assert {json.loads(line)["type"] for line in events} == {"ADDED"}
