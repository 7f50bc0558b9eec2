"""doctor, hold, release, and answers from Workloads, on the real control plane."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gangline_install.doctor import log as log_checks
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.kinds import examples
from tests.support.scenario_manifests import configuration, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.real
CHART = Path(__file__).parents[2] / "deploy/manifests/gangline.yaml"


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("gangline")) as gangline,
    ):
        plane.add_nodes([node("gpu", gpus=8)])
        gangline.install().kubectl.apply(queue("q", gpus=8))
        gangline.start("run")
        gangline.kubectl.create([job("first", "q", gpus=8)])
        gangline.wait_for("GangReady", "first")
        gangline.kubectl.create([job("second", "q", gpus=8)])
        gangline.wait_for("GangDeferred", "second")
        yield gangline


def user(gangline, name, verbs, resource):
    """The flag for someone who has these rights in `default`, and no other."""
    gangline.kubectl.run("create", "role", name, f"--verb={verbs}", f"--resource={resource}")
    gangline.kubectl.run("create", "rolebinding", name, f"--role={name}", f"--user={name}")
    return f"--kubeconfig={gangline.plane.kubeconfig_for_user(name, 'people')}"


def examine(cli, gangline, *flags):
    where = "--kubeconfig", gangline.plane.kubeconfig, "--log", gangline.log_url
    done = cli("doctor", *where, *flags, "-o", "json")
    checks = {check["name"]: check for check in json.loads(done.out)["checks"]}
    failed = {name for name, check in checks.items() if check["result"] == "failed"}
    assert done.code == bool(failed)
    assert all(checks[name]["fix"] for name in failed)
    return failed, checks


def test_someone_who_may_only_read_workloads_gets_status_and_why(cli, gangline):
    reader = user(gangline, "reader", "list", "workloads.kueue.x-k8s.io")

    def explained():
        assert "needs 8 nvidia.com/gpu, 0 available" in cli.text("why", "job/second", reader)
        status = cli.json("status", reader)
        rows = [*status["running"]["items"], *status["waiting"]["items"]]
        assert [(r["ref"]["name"], r["state"]) for r in rows] == [
            ("first", "Running"),
            ("second", "Waiting"),
        ]
        return True

    eventually(explained)
    assert "did you mean default/second?" in cli.error("why", "secnod", reader)
    assert "viewer role" in cli.error("history", "second", reader)


def test_it_runs_as_a_kubectl_plugin(gangline, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    words = [gangline.plane.kubectl, "gangline", "why", "second"]
    printed = subprocess.check_output(words, env=os.environ | gangline.env, text=True)
    assert "default/second: Waiting" in printed


def test_with_no_log_it_asks_the_charts_pod_through_kubectl(cli, gangline, tmp_path, monkeypatch):
    """Simulated nodes cannot forward ports, so a script says what kubectl would."""
    server = gangline.start("queries", wait=False)
    script = tmp_path / "kubectl"
    said = f"Forwarding from 127.0.0.1:{server.port} -> 8471"
    script.write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/words\necho "{said}"\nexec /bin/sleep 60\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    labels = "--labels=app.kubernetes.io/name=gangline,gangline.io/queries=true"
    gangline.kubectl.run("run", "serving", "--image=gangline", labels, "-n", keys.SYSTEM_NAMESPACE)
    flag = f"--kubeconfig={gangline.plane.kubeconfig}"
    assert "GangDeferred" in eventually(lambda: cli.text("history", "second", flag))
    words = (tmp_path / "words").read_text().split()
    assert (words[0], words[-2:]) == (flag, ["pod/serving", ":8471"])
    script.write_text("#!/bin/sh\necho 'error: pods/portforward is forbidden' >&2\nexit 1\n")
    assert "pods/portforward is forbidden" in cli.error("history", "second", flag)
    assert cli.json("why", "second", flag)["fromWorkloads"]


def test_doctor_passes_a_sound_installation(cli, gangline):
    failed, checks = examine(cli, gangline)
    assert failed == set()
    skipped = {name for name, check in checks.items() if check["result"] == "skipped"}
    assert skipped == {"Pods", "Leaders", "Topics"}
    assert checks["Kinds"]["result"] == "ok"


def test_rights_on_the_job_are_enough_to_hold_and_release_it(cli, gangline):
    owner = user(gangline, "owner", "get,list,patch", "jobs")
    assert "is held" in eventually(lambda: cli.text("hold", "first", owner))
    gangline.wait_for("GangDeactivated", "first")
    gangline.wait_for("GangReady", "second")
    cli.text("release", "job/first", owner)
    gangline.wait_for("GangReactivated", "first")
    assert keys.HOLD not in gangline.kubectl.get("job", "first")["metadata"]["annotations"]
    assert "did you mean first?" in cli.error("hold", "frist", owner)
    assert "forbidden" in cli.error("hold", "first", "-n", "kube-public", owner)


def test_hold_refuses_a_started_pod_which_it_would_delete(cli, gangline):
    admin = f"--kubeconfig={gangline.plane.kubeconfig}"
    [pod] = examples("Pod")
    pod["metadata"]["labels"][keys.QUEUE] = "q"
    pod["spec"]["containers"][0]["resources"] = {}
    gangline.kubectl.create(pod)
    gangline.wait_for("GangReady", "probe")
    assert "would delete it" in cli.error("hold", "pod/probe", admin)
    assert keys.HOLD not in gangline.kubectl.get("pod", "probe")["metadata"]["annotations"]
    assert "not one gang" in cli.error("hold", "deployment/serve", admin)
    gangline.kubectl.run("delete", "pod", "probe")


def test_why_finds_a_waiting_pod_group_by_its_pod(cli, gangline):
    leader = examples("PodGroup")[0]
    leader["metadata"]["labels"][keys.QUEUE] = "q"
    gangline.kubectl.create(leader)
    gangline.wait_for("GangDeferred", "ring")
    where = "--kubeconfig", gangline.plane.kubeconfig, "--log", gangline.log_url
    assert "default/podgroup/ring: Waiting" in cli.text("why", "pod/ring-leader", *where)
    gangline.kubectl.run("delete", "pod", "ring-leader")


def test_release_reactivates_a_gang_that_gangline_gave_up_on(cli, gangline):
    impatient = job("impatient", "q", gpus=8)
    impatient["metadata"]["annotations"][keys.STARTING_TIMEOUT] = "1s"
    gangline.kubectl.create(impatient)
    gangline.wait_for("GangDeactivated", "impatient")
    cli.text("release", "impatient", "--kubeconfig", gangline.plane.kubeconfig)
    gangline.wait_for("GangReactivated", "impatient")


def test_doctor_warns_of_kinds_that_run_outside_any_quota(cli, gangline):
    listed = {"frameworks": ["pod", "kubeflow.org/tfjob"], "externalFrameworks": ["A.v1.b.io"]}
    gangline.configure(integrations=listed)
    failed, checks = examine(cli, gangline)
    assert (failed, checks["Kinds"]["result"]) == (set(), "warning")
    assert "leaves out batch/job" in checks["Kinds"]["message"]
    assert "quota: A.v1.b.io" in checks["Kinds"]["message"]
    events = "get", "events", "-n", keys.SYSTEM_NAMESPACE
    eventually(lambda: "A.v1.b.io (it runs outside any quota)" in gangline.kubectl.run(*events))
    gangline.configure()


def test_doctor_judges_the_configuration_file_when_one_is_in_force(cli, gangline, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(configuration()))
    gangline.stop()
    gangline.configure(waitForPodsReady={"timeout": "soon"})
    gangline.start("run", "--config", config, name="from-file")

    def verdict():
        return examine(cli, gangline)[1]["Configuration"]

    eventually(lambda: verdict()["message"] == f"From {config}.")
    config.write_text(yaml.safe_dump(configuration(waitForPodsReady={"timeout": "never"})))
    eventually(lambda: "--config" in verdict().get("fix", ""))


def test_doctor_names_each_fault_with_its_fix(cli, gangline, monkeypatch):
    """Last, since it breaks the installation."""
    monkeypatch.setattr(log_checks, "PATIENCE_S", 0)
    kubectl = gangline.kubectl
    gangline.stop()
    kubectl.create(job("unseen", "q", gpus=1))
    gangline.read(lambda log: log.append(Topic.TIMERS, [b"{}"]))
    chart = list(filter(None, yaml.safe_load_all(CHART.read_text())))
    kubectl.apply([each for each in chart if each["kind"] == "ServiceAccount"])
    kubectl.apply(
        [
            each | {"spec": each["spec"] | {"replicas": 0}}
            for each in chart
            if each["kind"] == "Deployment"
        ]
    )
    kubectl.run("create", "deployment", "kueue", "--image=kueue:v1")
    kubectl.run("label", "deployment/kueue", "control-plane=controller-manager")
    lease = {"name": "gangline-admission", "namespace": keys.SYSTEM_NAMESPACE}
    kubectl.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease})
    gangline.cli("uninstall")
    kubectl.run("delete", "crd", "machinepools.gangline.io")
    broken = {
        "CRDs",
        "Configuration",
        "Hold",
        "Permissions",
        "Kueue",
        "Pods",
        "Leaders",
        "Lag",
        "Watcher",
    }

    def all_found():
        assert examine(cli, gangline)[0] == broken
        return True

    eventually(all_found, 10)
    kubectl.apply([each for each in chart if "Role" in each["kind"]])
    eventually(lambda: "Permissions" not in examine(cli, gangline)[0], 10)
