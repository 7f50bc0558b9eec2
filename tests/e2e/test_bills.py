"""Bills and endings with the real Job controller, through an outage, on both logs."""

import json
from datetime import datetime

import pytest

from gangline_stack.nodes import default_nodes
from tests.e2e.test_pod_kinds import example
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.kafka import fresh_url
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add_nodes(default_nodes())
        gangline = Gangline(plane, tmp_path_factory.mktemp("install")).install()
        gangline.kubectl.apply(queue("team", gpus=16, cpu=16))
        yield plane


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.soak)])
def gangline(request, plane, tmp_path):
    on_kafka = request.param == "kafka"
    url = fresh_url(request.getfixturevalue("kafka_address")) if on_kafka else None
    with Gangline(plane, tmp_path, url) as gangline:
        gangline.kubectl.run("delete", "jobs,pods", "--all")
        gangline.start("run")
        yield gangline


def test_each_gang_ends_once_and_is_billed_for_known_time_only(gangline):
    kubectl = gangline.kubectl
    crashes, tidy = (
        job("crashes", "team", 2, gpus=4, terminate_after="2s"),
        job("tidy", "team", 1, gpus=1),
    )
    crashes["spec"]["backoffLimit"] = 0
    tidy["spec"]["ttlSecondsAfterFinished"] = 0
    kubectl.create([crashes, tidy, *example("podgroup")])
    for name in ("crashes", "tidy", "ring"):
        gangline.wait_for("GangReady", name)

    def pods(name):
        names = (pod["metadata"]["name"] for pod in kubectl.list("pods", "default"))
        return [each for each in names if each.startswith(name)]

    kubectl.run("annotate", "pod", pods("crashes")[0], "sim.gangline.io/fail-after=0s")
    kubectl.run("wait", "job/crashes", "--for=condition=Failed")
    gangline.wait_for("GangReleased", "crashes")

    service = gangline.services["run"]
    service.stop()
    stopped_ms = datetime.now().timestamp() * 1000
    kubectl.run("annotate", "pod", *pods("tidy"), "sim.gangline.io/run-for=0s")
    kubectl.run("delete", "pod", "ring-leader")
    eventually(lambda: not pods("tidy"))
    service.start().wait_ready()
    bill = gangline.wait_for("GangReleased", "tidy").fact.billing
    assert bill.at_ms <= stopped_ms < bill.unknown_until_ms
    kubectl.run("annotate", "pod", *pods("ring"), "sim.gangline.io/run-for=0s")
    gangline.wait_for("GangReleased", "ring")

    endings = [(told.fact.ref.name, told.fact.outcome) for told in gangline.facts("GangEnded")]
    assert endings == [("crashes", "Failed"), ("tidy", "Deleted"), ("ring", "Unknown")]
    rows = gangline.json("usage", "--by", "gang")["rows"]
    gpus = {row["group"]["gang"]: row for row in rows if row["resource"] == "nvidia.com/gpu"}
    status = json.loads(kubectl.run("get", "job", "crashes", "-o", "json"))["status"]
    times = status["startTime"], status["conditions"][-1]["lastTransitionTime"]
    began, ended = map(datetime.fromisoformat, times)
    gpu_seconds = float(gpus["default/crashes"]["hours"]) * 3600
    assert 0 < round(gpu_seconds) <= 8 * (ended - began).total_seconds()
    assert float(gpus["default/tidy"]["unknownHours"]) > 0
    assert "UNKNOWN" in gangline.cli("usage").stdout
    assert "cut short" in gangline.cli("history", "tidy").stdout
    assert "Succeeded" not in gangline.cli("why", "podgroup/ring").stdout
    gangline.verify()
