"""Neither an ordinary user nor the loss of the log gets a Job more than it was admitted for."""

import json

import pytest

from gangline_log.connect import open_log
from gangline_schemas import keys
from gangline_schemas.journal import Claim
from gangline_schemas.topics import Topic
from gangline_stack.nodes import default_nodes
from tests.support.cluster import Kubectl, KubectlFailed, running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, pod_phases, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    """The queue `full` is filled by the Job `running`."""
    folder = tmp_path_factory.mktemp("no-way-round")
    with running_control_plane(folder / "plane") as plane, Gangline(plane, folder) as gangline:
        plane.add_nodes(default_nodes())
        kubectl = gangline.install().kubectl
        gangline.configure(waitForPodsReady={"timeout": "10m", "blockAdmission": False})
        kubectl.apply([*queue("full", gpus=2), *queue("small", gpus=1)])
        kubectl.run("create", "role", "jobs", "--verb=*", "--resource=jobs")
        kubectl.run("create", "rolebinding", "jobs", "--role=jobs", "--group=researchers")
        gangline.start("run")
        kubectl.create(job("running", "full", 2, gpus=1))
        gangline.wait_for("GangReady", "running")
        yield gangline


@pytest.fixture(scope="module")
def user(gangline):
    return Kubectl(gangline.plane, gangline.plane.kubeconfig_for_user("user", "researchers"))


def set_spec(user, name, **fields):
    patch = json.dumps({"spec": fields})
    return json.loads(user.run("patch", "job", name, "--type=merge", "-ojson", "-p", patch))["spec"]


def assert_waits(gangline, name):
    gangline.wait_for("GangDeferred", name)
    assert gangline.kubectl.get("job", name)["spec"]["suspend"]
    assert pod_phases(gangline.kubectl, name) == []


def test_a_job_unsuspended_by_hand_still_waits(gangline, user):
    user.create(job("eager", "full", gpus=1))
    set_spec(user, "eager", suspend=False)
    assert_waits(gangline, "eager")


def test_a_running_job_cannot_drop_its_queue_label(user):
    with pytest.raises(KubectlFailed, match="cannot be removed"):
        user.run("label", "job", "running", f"{keys.QUEUE}-")


def test_a_copy_of_a_running_job_waits_despite_its_stamps(gangline, user):
    copy = user.get("job", "running")
    marks, template = copy["metadata"]["annotations"], copy["spec"]["template"]["metadata"]
    assert keys.STAMP in marks
    copy["metadata"] = {"name": "copy", "labels": {keys.QUEUE: "full"}, "annotations": marks}
    # Kubernetes itself refuses the labels that tie pods to the original.
    template["labels"] = {
        key: value
        for key, value in template["labels"].items()
        if not key.endswith(("controller-uid", "job-name"))
    }
    del copy["spec"]["selector"], copy["status"]
    user.create(copy)
    assert_waits(gangline, "copy")


def test_a_job_that_is_scaled_up_is_stopped_and_queued_at_its_new_size(gangline, user):
    manifest = job("growing", "small", gpus=1)
    manifest["spec"]["completions"] = 4
    user.create(manifest)
    gangline.wait_for("GangReady", "growing")
    assert set_spec(user, "growing", parallelism=4)["suspend"]
    assert gangline.wait_for("GangStopped", "growing").fact.cause.type == "SpecChanged"
    assert_waits(gangline, "growing")


def test_without_its_log_a_running_gang_goes_on_and_is_charged_first(gangline, user, tmp_path):
    def pod_uids():
        pods = gangline.kubectl.list("pods", labels="job-name=running")
        return {pod["metadata"]["uid"] for pod in pods}

    before = pod_uids()
    gangline.verify()
    gangline.stop()
    user.create([job("tempted", "full", gpus=1), job("fits", "small", gpus=1)])
    with Gangline(gangline.plane, tmp_path) as afresh:
        afresh.start("run")
        afresh.wait_for("GangAdmitted", "fits")
        assert_waits(afresh, "tempted")
        charged = [(f.type, f.ref.name) for _, f in afresh.facts() if hasattr(f, "billing")]
        assert charged == [("GangAdopted", "running"), ("GangAdmitted", "fits")]
        eventually(lambda: afresh.gang("running").phase == "Running")
        assert pod_uids() == before


async def test_the_log_of_another_cluster_is_refused_and_left_alone(gangline, tmp_path):
    url = f"sqlite:///{tmp_path}/theirs.db"
    claim = Claim(cluster="another", log="theirs", epoch=1, nonce="theirs", time_ms=0)
    async with open_log(url, create=True) as log:
        await log.append(Topic.JOURNAL, [claim.encode()])
        for command in ("run", "watcher", "admission"):
            done = gangline.cli(command, "--log", url, "--listen", ":0", check=False)
            assert done.returncode == 1
            assert "has uid another, and this cluster's is" in done.stderr
        assert sum([(await log.bounds(topic)).end for topic in Topic]) == 1
