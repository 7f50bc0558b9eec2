"""Gangs' whole lives under `gangline run`, played once on each log and then examined."""

from types import SimpleNamespace

import psutil
import pytest

from gangline_log.connect import open_log
from gangline_log.reading import read_range
from gangline_schemas.reasons import Stop, Wait
from gangline_schemas.topics import INPUTS, Topic
from gangline_stack.nodes import default_nodes
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import delete_jobs_and_expect_all_quota_back, job, pod_phases, queue
from tests.support.kafka import fresh_url
from tests.support.monitoring import unknown_names
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

CARD = {"nvidia.com/gpualloc": 1, "nvidia.com/gpucores": 80, "nvidia.com/gpumem": 4096}
CARD_QUOTA = {
    "nvidia.com/gpualloc": 10,
    "nvidia.com/total-gpucores": 1000,
    "nvidia.com/total-gpumem": 20000,
}
PATIENT = {"timeout": "10m", "recoveryTimeout": "10m", "blockAdmission": False}
HASTY = {
    "timeout": "2s",
    "recoveryTimeout": "1s",
    "blockAdmission": False,
    "requeuingStrategy": {"backoffBaseSeconds": 1},
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add_nodes(default_nodes())
        gangline = Gangline(plane, tmp_path_factory.mktemp("install")).install()
        gangline.kubectl.apply(queue("card", **CARD_QUOTA))
        gangline.kubectl.apply(queue("gpus", gpus={"nominalQuota": 16}))
        yield plane


@pytest.fixture(scope="module", params=["sqlite", "kafka"])
def story(request, plane, tmp_path_factory):
    on_kafka = request.param == "kafka"
    url = fresh_url(request.getfixturevalue("kafka_address")) if on_kafka else None
    with Gangline(plane, tmp_path_factory.mktemp("life"), url) as gangline, gangline.explaining():
        seen = SimpleNamespace(gangline=gangline, on_kafka=on_kafka)
        gangline.configure(waitForPodsReady=PATIENT)
        seen.run = gangline.start("run")
        _bring_up_gangs(gangline, seen)
        _let_them_time_out(gangline, seen)
        delete_jobs_and_expect_all_quota_back(gangline)
        seen.children = psutil.Process(seen.run.pid).children()
        seen.run.kill()
        yield seen


def _bring_up_gangs(gangline, seen):
    kubectl = gangline.kubectl
    seen.created = kubectl.create(
        [
            job("one-card", "card", 3, **CARD),
            job("healthy", "gpus", 2, gpus=4),
            job("flaky", "gpus", 2, gpus=2),
            job("too-late", "gpus", 2, gpus=8),
        ]
    )
    gangline.wait_for("GangReady", "healthy")
    gangline.wait_for("GangReady", "flaky")
    eventually(lambda: pod_phases(kubectl, "one-card") == ["Pending", "Pending", "Running"])
    seen.gpus_in_use = seen.run.metric("kueue_cluster_queue_resource_usage", cluster_queue="gpus")
    seen.pending = seen.run.metric("kueue_pending_workloads", status="inadmissible")
    seen.first_pods = _pods(kubectl, "one-card")
    broken = min(_pods(kubectl, "flaky"))
    kubectl.run("annotate", "pod", broken, "sim.gangline.io/unready-after=0s")
    gangline.wait_for("GangUnready", "flaky")


def _let_them_time_out(gangline, seen):
    gangline.configure(waitForPodsReady=HASTY)
    gangline.wait_for("GangReleased", "one-card", attempt=1)
    gangline.configure(waitForPodsReady=HASTY | {"timeout": "soon"})
    gangline.wait_for("PolicyRefused")
    gangline.wait_for("GangStarted", "one-card", attempt=3)
    gangline.wait_for("GangStarted", "flaky", attempt=2)
    seen.later_pods = _pods(gangline.kubectl, "one-card")
    seen.metrics = seen.run.get("/metrics")[1]
    seen.timeouts = seen.run.metric(
        "kueue_evicted_workloads_total", cluster_queue="card", reason="PodsReadyTimeout"
    )


def _pods(kubectl, name):
    return {pod["metadata"]["name"] for pod in kubectl.list("pods", labels=f"job-name={name}")}


def test_a_gang_that_comes_up_in_part_loses_all_its_pods(story):
    assert all(created["spec"]["suspend"] for created in story.created)
    stopped = story.gangline.wait_for("GangStopped", "one-card", attempt=1)
    assert stopped.fact.cause.type is Stop.READY_TIMEOUT
    assert len(story.first_pods) == 3
    assert not story.first_pods & story.later_pods


def test_it_returns_after_a_backoff_that_doubles(story):
    for attempt, backoff_ms in ((1, 1000), (2, 2000)):
        stopped = story.gangline.wait_for("GangStopped", "one-card", attempt)
        again = story.gangline.wait_for("GangAdmitted", "one-card", attempt + 1)
        assert stopped.fact.cause.backoff_ms == pytest.approx(backoff_ms, rel=0.001)
        assert again.time_ms >= stopped.time_ms + backoff_ms


def test_a_gang_that_loses_a_pod_is_evicted_by_the_recovery_timeout(story):
    stopped = story.gangline.wait_for("GangStopped", "flaky", attempt=1)
    assert stopped.fact.cause.type is Stop.RECOVERY_TIMEOUT


def test_a_healthy_gang_is_left_alone_and_another_waits_for_its_quota(story):
    assert story.gangline.facts("GangStopped", "healthy") == []
    assert story.gangline.wait_for("GangDeferred", "too-late").fact.reason.type is Wait.QUOTA


def test_the_config_map_applies_with_no_restart_and_a_bad_one_changes_nothing(story):
    refused = story.gangline.wait_for("PolicyRefused")
    assert "waitForPodsReady.timeout" in refused.fact.problem
    stops = story.gangline.facts("GangStopped", "one-card")
    assert {stop.fact.cause.timeout_ms for stop in stops} == {2000}
    assert story.gangline.ledger().policies.settings.readiness.timeout_ms == 2000


def test_the_metrics_count_what_happened_and_serve_the_dashboard_and_alerts(story):
    assert (story.gpus_in_use, story.pending) == (12, 1)
    assert story.timeouts >= 2
    assert unknown_names(story.metrics) == set()


def test_each_fact_is_a_json_line_with_gang_and_attempt(story):
    told = [line for line in story.run.lines() if line.get("fact") == "GangStopped"]
    assert any("one-card" in line["gang"] and line["attempt"] == 2 for line in told)


def test_the_tables_run_beside_it_on_kafka_and_die_with_it(story):
    assert len(story.children) == story.on_kafka
    eventually(lambda: not any(map(_is_alive, story.children)))


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_replay_verifies_the_log_and_catches_one_altered_decision(story, tmp_path):
    story.gangline.cli("replay", "--verify")
    altered = f"sqlite:///{tmp_path / 'altered.db'}"

    async def copy_with_another_reason(log):
        async with open_log(altered, create=True) as copy:
            for topic in (*INPUTS, Topic.JOURNAL):
                batches = read_range(log, topic, 0, (await log.bounds(topic)).end)
                records = [record async for batch in batches for record in batch]
                values = _alter(records) if topic is Topic.JOURNAL else [r.value for r in records]
                await copy.append(topic, values)

    story.gangline.read(copy_with_another_reason)
    done = story.gangline.cli("replay", "--verify", "--log", altered, check=False)
    assert done.returncode == 1
    assert "GangDeferred" in done.stderr


def _alter(records):
    values = [record.value for record in records]
    first = next(n for n, value in enumerate(values) if b'"type":"Quota"' in value)
    values[first] = values[first].replace(b'"type":"Quota"', b'"type":"Nodes"', 1)
    return values
