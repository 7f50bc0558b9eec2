"""A cluster in mid-work goes from a stand-in for Kueue to a running Gangline.

The stand-in is what Kueue leaves in the API server. Its Deployment's replicas say whether it runs.
"""

import json
import time

import pytest

from gangline_schemas import keys
from gangline_schemas.gangs import Ref
from gangline_stack.nodes import default_nodes
from gangline_workloads.kinds import workload_name
from gangline_workloads.kinds.pod_members import GROUP_NAME, GROUP_SIZE
from tests.support.cluster import KubectlFailed, running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, pod_phases, queue
from tests.support.kueue import KUEUES_DOCUMENT, kueues_crd, kueues_installation, thing
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

MANAGED, IN_USE = "kueue.x-k8s.io/managed", "kueue.x-k8s.io/resource-in-use"
TOPOLOGY_GATE = {"name": "kueue.x-k8s.io/topology"}
CONTROLLER = ("deployment", "kueue-controller-manager", "kueue-system")
# In order of creation, which is not that of their names.
WAITING = ("zebra", "mole", "ant")


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("switch")) as gangline,
    ):
        plane.add_nodes(default_nodes(2))
        kubectl = gangline.kubectl
        leave_work_in_progress(kubectl)
        gangline.first_pods = pod_uids(kubectl, "running")
        gangline.stored = store_pods(kubectl)
        kubectl.apply(kueues_installation(), "--validate=false")
        scale_kueue(kubectl, 0)
        eventually(lambda: new_jobs_are_refused(kubectl))
        eventually(lambda: not kubectl.get(*CONTROLLER)["status"].get("replicas"))
        gangline.cli("install")
        gangline.start("run")
        yield gangline


def leave_work_in_progress(kubectl):
    kinds = {"ClusterQueue": "Cluster", "ResourceFlavor": "Cluster"}
    kinds |= {"LocalQueue": "Namespaced", "Workload": "Namespaced"}
    kubectl.apply([kueues_crd(*each) for each in kinds.items()], "--validate=false")
    kubectl.run("wait", "--for=condition=Established", "crd", "--all")
    queues = queue("team", gpus={"nominalQuota": 8}) + queue("pods", gpus={"nominalQuota": 2})[1:]
    kubectl.apply(queues, "--validate=false")

    running = job("running", "team", 2, gpus=4)
    running["spec"]["completions"] = 3
    template = running["spec"]["template"]
    injected = {keys.POD_SET: "main", keys.LOCAL_QUEUE: "team", keys.CLUSTER_QUEUE: "team"}
    template.setdefault("metadata", {})["labels"] = injected
    template["spec"]["schedulingGates"] = [TOPOLOGY_GATE]
    kubectl.create(workload_of(*kubectl.create(running)), "--validate=false")
    [parked] = kubectl.create(suspended(job("parked", "team", gpus=8)))
    kubectl.create(workload_of(parked, active=False), "--validate=false")
    kubectl.create(group_member("pair-1"))
    for name in WAITING:
        kubectl.create(suspended(job(name, "team", gpus=8, run_for="1s")))
        time.sleep(1)  # A creation time is in whole seconds.
    kubectl.create([stateful_set(), *map(gated_pod, ("gated-1", "gated-2", "unwanted"))])
    kubectl.create(group_member("pair-0"))
    eventually(lambda: len(pod_uids(kubectl, "running")) == 2)
    for pod in kubectl.list("pods", labels="job-name=running"):
        lift = json.dumps({"spec": {"schedulingGates": None}})
        kubectl.run("patch", "pod", pod["metadata"]["name"], "--type=merge", "-p", lift)
    eventually(lambda: pod_phases(kubectl, "running") == ["Running"] * 2)
    kubectl.run("delete", "pod", "unwanted", "--wait=false")
    eventually(lambda: kubectl.get("statefulset", "store")["status"].get("readyReplicas") == 2)
    kubectl.run("label", "pods", "-lapp=store", f"{keys.QUEUE}=pods", f"{GROUP_NAME}=store")
    kubectl.run("annotate", "pods", "-lapp=store", f"{GROUP_SIZE}=2")


def suspended(body):
    body["spec"]["suspend"] = True
    return body


def workload_of(live, active=True):
    name, uid = live["metadata"]["name"], live["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    metadata = {"labels": {keys.JOB_UID: uid}, "ownerReferences": [owner], "finalizers": [IN_USE]}
    count, template = live["spec"]["parallelism"], live["spec"]["template"]
    pod_sets = [{"name": "main", "count": count, "template": template}]
    spec = {"active": active, "queueName": "team", "podSets": pod_sets}
    own_name = workload_name(Ref(kind="Job", namespace="default", name=name), uid)
    return thing("kueue.x-k8s.io/v1beta2", "Workload", own_name, metadata, spec=spec)


def gated_pod(name):
    spec = job(name, "pods", gpus=2)["spec"]["template"]["spec"]
    spec["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}, TOPOLOGY_GATE]
    metadata = {"labels": {keys.QUEUE: "pods", MANAGED: "true"}, "finalizers": [MANAGED]}
    return thing("v1", "Pod", name, metadata, spec=spec)


def group_member(name):
    labels = {keys.QUEUE: "pods", GROUP_NAME: "pair"}
    spec = {"containers": [{"name": "main", "image": "busybox"}]}
    return thing("v1", "Pod", name, {"labels": labels, "annotations": {GROUP_SIZE: "2"}}, spec=spec)


def stateful_set():
    labels, containers = {"app": "store"}, [{"name": "main", "image": "busybox"}]
    marks = {"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}
    metadata = {"labels": labels, "annotations": marks}
    template = {"metadata": metadata, "spec": {"containers": containers}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    return thing("apps/v1", "StatefulSet", "store", {"labels": {keys.QUEUE: "pods"}}, spec=spec)


def scale_kueue(kubectl, replicas):
    kind, name, namespace = CONTROLLER
    kubectl.run("scale", kind, name, f"--namespace={namespace}", f"--replicas={replicas}")


def new_jobs_are_refused(kubectl):
    try:
        kubectl.create(job("trial", "team"), "--dry-run=server")
    except KubectlFailed as error:
        return "mjob.kb.io" in str(error)
    return False


def pod_uids(kubectl, name):
    return {pod["metadata"]["uid"] for pod in kubectl.list("pods", labels=f"job-name={name}")}


def store_pods(kubectl):
    return [pod["metadata"]["uid"] for pod in kubectl.list("pods", labels="app=store")]


def phase(kubectl, name):
    return kubectl.get("pod", name)["status"]["phase"]


def test_a_running_job_is_adopted_and_charged_without_a_restart(gangline):
    kubectl = gangline.kubectl
    gangline.wait_for("GangAdopted", "running")
    gangline.wait_for("GangDeferred", WAITING[0])
    assert not any(gangline.facts("GangAdmitted", name) for name in WAITING)
    assert pod_uids(kubectl, "running") == gangline.first_pods
    config_map = kubectl.get("configmap", keys.CONFIG_MAP, keys.SYSTEM_NAMESPACE)
    assert config_map["data"][keys.CONFIG_KEY] == KUEUES_DOCUMENT


def test_a_stateful_set_is_adopted_as_one_gang_that_takes_its_new_pods(gangline):
    kubectl = gangline.kubectl
    adopted = gangline.wait_for("GangAdopted", "store").fact
    assert [piece.count for piece in adopted.grant.slices] == [2]
    store = kubectl.get("statefulset", "store")
    assert store["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert store["status"]["currentRevision"] == store["status"]["updateRevision"]
    assert store_pods(kubectl) == gangline.stored
    kubectl.run("delete", "pod", "store-1", "--wait=false")
    gangline.wait_for("PodsPinned", "store")
    assert store_pods(kubectl)[0] == gangline.stored[0]


def test_an_adopted_group_takes_a_replacement_and_its_deletion_is_no_stop(gangline):
    kubectl = gangline.kubectl
    pods = ("pair-0", "pair-1")
    eventually(lambda: all(keys.GANG in kubectl.get("pod", n)["metadata"]["labels"] for n in pods))
    kubectl.run("delete", "pod", "pair-1")
    kubectl.create(group_member("pair-1"))
    with gangline.explaining():
        eventually(lambda: phase(kubectl, "pair-1") == "Running")
    kubectl.run("delete", "pods", *pods)
    gangline.wait_for("GangReleased", "pair")
    assert len(gangline.facts("GangAdopted", "pair")) == 1
    assert not gangline.facts("StopOrdered", "pair")


def test_a_later_pod_of_an_adopted_job_does_not_stay_behind_kueues_topology_gate(gangline):
    kubectl = gangline.kubectl
    first = kubectl.list("pods", labels="job-name=running")[0]["metadata"]["name"]
    kubectl.run("annotate", "pod", first, "sim.gangline.io/run-for=0s", "--overwrite")
    with gangline.explaining():
        eventually(lambda: pod_phases(kubectl, "running") == ["Running", "Running", "Succeeded"])


def test_pods_behind_kueues_gates_and_finalizer_run_in_turn_and_can_be_deleted(gangline):
    kubectl = gangline.kubectl
    with gangline.explaining():
        eventually(lambda: phase(kubectl, "gated-1") == "Running")
        assert phase(kubectl, "gated-2") == "Pending"
        kubectl.run("delete", "pod", "gated-1", "--timeout=60s")
        eventually(lambda: phase(kubectl, "gated-2") == "Running")
    assert "unwanted" not in kubectl.run("get", "pods", "-oname")


def test_admission_pauses_while_kueue_is_back_and_waiting_jobs_then_keep_their_order(gangline):
    kubectl = gangline.kubectl
    scale_kueue(kubectl, 1)
    with gangline.explaining():
        eventually(lambda: gangline.services["run"].metric("gangline_admission_paused"))
    kubectl.run("delete", "job", "running")
    gangline.wait_for("GangReleased", "running")
    with gangline.explaining():
        eventually(lambda: "paused while kueue" in gangline.cli("why", WAITING[0]).stdout)
    assert not any(gangline.facts("GangAdmitted", name) for name in WAITING)

    scale_kueue(kubectl, 0)
    gangline.wait_for("GangStarted", WAITING[-1])
    admitted = [fact.ref.name for _, fact in gangline.facts("GangAdmitted")]
    assert [name for name in admitted if name in WAITING] == list(WAITING)
    assert kubectl.get("job", "parked")["spec"]["suspend"]
    assert not gangline.facts("StopOrdered")
    gangline.verify()
