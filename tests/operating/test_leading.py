"""Who leads, on a real API server."""

import pytest

from gangline_stack.processes import free_port
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The control plane, and what `gangline run` said before Gangline was installed."""
    folder = tmp_path_factory.mktemp("plane")
    with running_control_plane(folder, controllers=(), scheduler=False, kubelet=False) as plane:
        gangline = Gangline(plane, folder / "early")
        too_early = gangline.cli("run", "--listen", ":0", check=False)
        gangline.install().kubectl.apply(queue("default", cpu=8))
        gangline.configure(waitForPodsReady={"timeout": "10m", "blockAdmission": False})
        yield plane, too_early


@pytest.fixture
def gangline(installed, tmp_path):
    with Gangline(installed[0], tmp_path) as gangline:
        yield gangline


def test_not_being_installed_is_said_plainly(installed):
    _, too_early = installed
    assert too_early.returncode == 1
    assert too_early.stderr.endswith("Run `gangline install`.\n")


def test_a_later_run_takes_over_and_keeps_the_hold_in_step(gangline):
    first = gangline.start("run", name="first")
    port = free_port()
    second = gangline.start("run", "--queries-listen", f":{port}", name="second")
    assert first.wait_exit() == 1
    assert "Another Gangline has claimed the log" in first.output().splitlines()[-1]

    unlabelled = job("plain", "", cpu=1)
    unlabelled["metadata"]["labels"] = {}
    eventually(
        lambda: gangline.kubectl.create(unlabelled, "--dry-run=server")[0]["spec"]["suspend"]
    )
    asking = ("status", "--server", f"http://127.0.0.1:{port}")
    eventually(lambda: "default" in gangline.cli(*asking, check=False).stdout)
    assert second.metric("process_resident_memory_bytes") < 150 * 2**20

    gangline.plane.stop_api_server()
    eventually(lambda: "waiting for the API server" in second.get("/readyz")[1])
    gangline.plane.start_api_server()
    second.wait_ready()


def test_a_standby_is_ready_and_leads_when_the_leader_is_paused_which_then_stands_by(gangline):
    _, leader = gangline.start_services(["watcher", "admission"])
    eventually(lambda: leader.leads)
    standby = gangline.start("admission", name="standby")
    assert not standby.leads
    leader.pause()
    gangline.kubectl.create(job("train", "default", cpu=1))
    gangline.wait_for("GangStarted", "train")
    leader.resume()
    eventually(lambda: "standing by" in leader.output() and leader.get("/readyz")[0] == 200)
    assert (leader.leads, standby.leads) == (False, True)

    standby.stop()
    eventually(lambda: leader.leads)
    assert len(gangline.facts("GangAdmitted", "train")) == 1
    gangline.verify()
