"""A kind that only the configuration describes, and kinds that it turns off."""

import json

import pytest
import yaml

from gangline_schemas import keys
from gangline_stack.nodes import default_nodes
from gangline_stack.processes import free_port
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.kinds import DECLARING, EVERY_KIND, EXAMPLES, REPORTS, examples, minimal_crd
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(params=["policy", pytest.param("webhook", marks=pytest.mark.soak)])
def gangline(request, tmp_path):
    url = ("--webhook-url", f"https://127.0.0.1:{free_port()}") * (request.param == "webhook")
    with running_control_plane(tmp_path / "plane") as plane, Gangline(plane, tmp_path) as gangline:
        plane.add_nodes(default_nodes())
        gangline.kubectl.apply([minimal_crd(EVERY_KIND["Sweep"].resource)])
        gangline.install(*url).start("run")
        gangline.kubectl.apply(queue("team", gpus=2, cpu=4))
        yield gangline
        gangline.verify()


def sweep(name):
    [manifest] = examples("Sweep")
    manifest["metadata"]["name"] = name
    return manifest


def paused(gangline, name):
    return gangline.kubectl.get("sweeps", name)["spec"].get("control", {}).get("paused")


def patch(gangline, name, body, *options):
    gangline.kubectl.run("patch", "sweep", name, "--type=merge", "-p", json.dumps(body), *options)


def report(gangline, name, stage):
    patch(gangline, name, {"status": REPORTS["Sweep"][stage]}, "--subresource=status")


def test_a_kind_is_declared_queued_stopped_and_withdrawn_while_gangline_runs(gangline):
    kubectl, example = gangline.kubectl, str(EXAMPLES / "sweep.yaml")
    assert "declare it in gangline.kinds" in gangline.cli("check", example, check=False).stdout
    gangline.configure(DECLARING)
    assert "gangline.kinds differ on Sweep" in gangline.cli("doctor", check=False).stdout
    gangline.install().cli("check", example)
    trial = ("create", "--dry-run=server", "-f", example, "-o", "json")
    eventually(lambda: "paused" in kubectl.run(*trial))

    kubectl.run("apply", "-f", example)
    gangline.wait_for("GangStarted", "tune")
    report(gangline, "tune", "ready")
    gangline.wait_for("GangReady", "tune")
    kubectl.run("apply", "-f", example)
    assert paused(gangline, "tune") is False
    with pytest.raises(Exception, match="gangline hold sweeps/tune"):
        kubectl.run("label", "sweep", "tune", f"{keys.QUEUE}=other", "--overwrite")

    # What it makes is admitted with it, though that has inherited its label.
    child, meta = job("child", "team"), kubectl.get("sweeps", "tune")["metadata"]
    owner = {"apiVersion": "example.com/v1", "kind": "Sweep", "name": "tune", "controller": True}
    child["metadata"]["ownerReferences"] = [owner | {"uid": meta["uid"]}]
    kubectl.create(child)
    assert not kubectl.get("jobs", "child")["spec"]["suspend"]

    broken = sweep("broken")
    del broken["spec"]["trials"]["count"]
    kubectl.apply([sweep("second"), broken])
    gangline.wait_for("GangQueued", "broken")
    patch(gangline, "second", {"spec": {"control": {"paused": False}}})
    assert paused(gangline, "second") is True
    assert "spec.trials.count finds no whole number" in gangline.cli("why", "broken").stdout

    gangline.cli("hold", "sweep/tune")
    gangline.wait_for("GangStopped", "tune")
    report(gangline, "tune", "halted")
    gangline.wait_for("GangStarted", "second")
    assert paused(gangline, "tune") is True and not gangline.facts(name="child")

    # A corrected path restarts nothing, and a kind that is no longer declared is let go.
    gangline.configure(DECLARING.replace("phase=Running", "phase=Running|Starting"))
    report(gangline, "second", "partial")
    gangline.wait_for("GangReady", "second", attempt=1)
    config = yaml.safe_load(DECLARING) | {"gangline": {}}
    gangline.configure(yaml.safe_dump(config | {"integrations": {"frameworks": ["pod"]}}))
    gangline.wait_for("GangReleased", "second")
    assert paused(gangline, "second") is False

    # Jobs and Deployments are now off.
    dry_run = ("create", "--dry-run=server", "-f", str(EXAMPLES / "job.yaml"), "-o", "json")
    eventually(lambda: not json.loads(kubectl.run(*dry_run))["spec"]["suspend"])
    # Each scope of the hold is narrowed by a write of its own.
    dry_run = ("create", "--dry-run=server", "-f", str(EXAMPLES / "deployment.yaml"), "-o", "json")
    eventually(lambda: keys.QUEUE not in str(json.loads(kubectl.run(*dry_run))["spec"]))
    kubectl.apply([job("loose", "team"), *examples("Deployment")])

    def outside():
        return {each["ref"]["name"] for each in gangline.json("status")["unqueued"]["items"]}

    eventually(lambda: {"loose", "serve"} <= outside())
    assert "default/loose names a queue and runs outside any quota" in gangline.cli("status").stdout
    kubectl.run("delete", "job", "loose")
    eventually(lambda: "loose" not in outside())
