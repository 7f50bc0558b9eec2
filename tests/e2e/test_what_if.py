"""`what-if` on the log of a real cluster, in which a Deployment was deleted."""

import json

import pytest
import yaml

from gangline_schemas import keys
from gangline_sim.what_if.history import read_history
from gangline_sim.what_if.play import play
from gangline_stack.nodes import node_manifest
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

pytestmark = [pytest.mark.real, pytest.mark.soak]

REPLICAS = 6


def deployment(name):
    template = job(name, "team", gpus=4, terminate_after="0s")["spec"]["template"]
    template["spec"]["restartPolicy"], template["metadata"]["labels"] = "Always", {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": {keys.QUEUE: "team"}},
        "spec": {
            "replicas": REPLICAS,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        },
    }


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    """Two replicas run and four wait, with `train` behind them, until the Deployment is deleted."""
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("gangline")) as gangline,
    ):
        kubectl = gangline.install().kubectl
        plane.add_nodes([node_manifest("only", gpus=8)])
        kubectl.apply([*queue("team", gpus=8), *queue("clock", gpus=8)])
        gangline.start("run")
        kubectl.create(deployment("serve"))
        eventually(lambda: len(gangline.facts("GangQueued")) == REPLICAS)
        eventually(lambda: len(gangline.facts("GangReady")) == 2)
        kubectl.create(job("train", "team", gpus=8, run_for="2s"))
        gangline.wait_for("GangDeferred", "train")
        # It lets `train` wait long enough for a report to notice.
        kubectl.create(job("clock", "clock", gpus=0, run_for="3s"))
        gangline.wait_for("GangReleased", "clock")
        kubectl.run("delete", "deployment", "serve")
        gangline.wait_for("GangReleased", "train")
        yield gangline


def what_if(gangline, *objects):
    change = ("-f", "-") if objects else ()
    done = gangline.cli("what-if", *change, "-o", "json", stdin=yaml.safe_dump_all(objects))
    return json.loads(done.stdout)


@pytest.mark.parametrize("objects", [[], queue("unused", gpus=0)[1:], queue("team", gpus=8)])
def test_a_change_that_cannot_matter_makes_no_difference(gangline, objects):
    report = what_if(gangline, *objects)
    assert (report["affected"], report["total"]["actual"]["gangs"]) == (0, REPLICAS + 2)
    assert all(row["actual"] == row["whatIf"] for row in report["queues"])


def test_the_replay_itself_follows_the_history(gangline):
    history = gangline.read(read_history)
    again = play(history, {}).gangs
    assert all(fate.ended_ms for fate in again.values() if fate.ref.kind == "Pod")
    assert [f.ref for uid, f in history.actual.gangs.items() if f.differs_from(again[uid])] == []


def test_with_quota_for_all_nobody_would_have_waited(gangline):
    report = what_if(gangline, *queue("team", gpus=4 * REPLICAS + 8))
    assert report["affected"] == REPLICAS - 2 + 1
    waits = [report["total"][side]["maxWaitSeconds"] for side in ("actual", "whatIf")]
    assert waits[1] < 1 < waits[0]
