"""kill -9 of each service while one gang's timeout runs and another's backoff does."""

import pytest

from gangline_log.reading import read_range
from gangline_schemas import keys
from gangline_schemas.inputs import INPUT, Due, Timer
from gangline_schemas.topics import Topic
from gangline_stack.nodes import default_nodes
from tests.support.cluster import running_control_plane
from tests.support.gangline import SERVICES, Gangline
from tests.support.gangs import delete_jobs_and_expect_all_quota_back, job, queue
from tests.support.kafka import fresh_url

pytestmark = pytest.mark.real

TIMEOUT_S = BACKOFF_S = 4


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add_nodes(default_nodes())
        gangline = Gangline(plane, tmp_path_factory.mktemp("install")).install()
        gangline.kubectl.apply(queue("team", gpus=16))
        requeuing = {"backoffBaseSeconds": BACKOFF_S}
        gangline.configure(
            waitForPodsReady={
                "timeout": "10m",
                "blockAdmission": False,
                "requeuingStrategy": requeuing,
            }
        )
        yield plane


@pytest.fixture(scope="module", params=["sqlite", pytest.param("kafka", marks=pytest.mark.soak)])
def gangline(request, plane, tmp_path_factory):
    on_kafka = request.param == "kafka"
    url = fresh_url(request.getfixturevalue("kafka_address")) if on_kafka else None
    with Gangline(plane, tmp_path_factory.mktemp("crashes"), url) as gangline:
        gangline.kubectl.run("delete", "jobs", "--all")
        gangline.start_services()
        gangline.kubectl.create(job("healthy", "team", 2, gpus=1))
        gangline.wait_for("GangReady", "healthy")
        yield gangline


def _never_ready(name, timeout):
    return job(name, "team", 2, gpus=1, ready_after="never", ready_timeout=timeout)


@pytest.mark.parametrize("victim", SERVICES)
def test_deadlines_survive_the_kill(gangline, victim):
    timing_out, backing_off = f"{victim}-timeout", f"{victim}-backoff"
    gangline.kubectl.create(
        [_never_ready(backing_off, "1s"), _never_ready(timing_out, f"{TIMEOUT_S + 1}s")]
    )
    started = gangline.wait_for("GangStarted", timing_out)
    stopped = gangline.wait_for("GangStopped", backing_off)
    _kill_and_restart(gangline, victim)

    timeout_ms = started.time_ms + (TIMEOUT_S + 1) * 1000
    backoff_ms = stopped.time_ms + stopped.fact.cause.backoff_ms
    assert gangline.wait_for("GangStopped", timing_out, attempt=1).time_ms >= timeout_ms
    assert gangline.wait_for("GangAdmitted", backing_off, attempt=2).time_ms >= backoff_ms
    assert _reported(gangline, started.fact.gang, Timer.READY) == {timeout_ms}
    assert _reported(gangline, stopped.fact.gang, Timer.BACKOFF) == {backoff_ms}
    gangline.kubectl.run("delete", "job", timing_out, backing_off)


def _kill_and_restart(gangline, victim):
    service = gangline.services[victim]
    service.kill()
    service.start()
    # Spares the test the ten seconds in which a dead leader's Lease expires.
    lease = ("lease", f"gangline-{victim}", "-n", keys.SYSTEM_NAMESPACE)
    gangline.kubectl.run("delete", *lease, "--ignore-not-found")
    service.wait_ready()


def _reported(gangline, uid, timer):
    """The deadlines that the evictor reported for the gang's first attempt."""

    async def timers(log):
        batches = read_range(log, Topic.TIMERS, 0, (await log.bounds(Topic.TIMERS)).end)
        return [INPUT.validate_json(record.value) async for batch in batches for record in batch]

    dues = [due for due in gangline.read(timers) if isinstance(due, Due)]
    return {due.at_ms for due in dues if (due.gang, due.attempt, due.timer) == (uid, 1, timer)}


def test_afterwards_no_quota_is_lost_and_the_log_verifies(gangline):
    assert gangline.facts("GangStopped", "healthy") == []
    delete_jobs_and_expect_all_quota_back(gangline)
    gangline.kubectl.create(job("everything", "team", 2, gpus=8))
    gangline.wait_for("GangAdmitted", "everything")
    gangline.verify()
    for service in gangline.services.values():
        service.stop()
        assert (service.wait_exit(), service.lines()[-1]["event"]) == (0, "stopped")
