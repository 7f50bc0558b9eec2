"""Real processes, brokers and disks fail while gangs arrive. `Trial.arrivals` checks the rest."""

import os
import resource
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from gangline_kube.lease import LEASE_S
from gangline_stack.nodes import default_nodes
from tests.soak.trial import QUEUES, Trial
from tests.support.cluster import running_control_plane
from tests.support.gangline import SERVICES, Gangline
from tests.support.kafka import fresh_url, running_broker
from tests.support.replay import state_at

pytestmark = [pytest.mark.real, pytest.mark.soak, pytest.mark.timeout(900)]

READY_TIMEOUT_S = 40


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add_nodes(default_nodes())
        gangline = Gangline(plane, tmp_path_factory.mktemp("install")).install()
        gangline.kubectl.apply(QUEUES)
        gangline.configure(waitForPodsReady={"timeout": "5m", "blockAdmission": False})
        yield plane


@pytest.fixture
def disk(tmp_path):
    """A small file system of its own, where we may mount one."""
    folder = tmp_path / "disk"
    folder.mkdir()
    with suppress(FileNotFoundError):
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
        subprocess.run(mount, capture_output=True, check=False)
    yield folder
    if folder.is_mount():
        subprocess.run(["umount", folder], check=True)


@contextmanager
def full(disk, service):
    if disk.is_mount():
        room = os.statvfs(disk)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(room.f_blocks * room.f_frsize))
        yield
        (disk / "filler").unlink()
    else:
        soft, hard = resource.prlimit(service.pid, resource.RLIMIT_FSIZE)
        size = (disk / "log.db-wal").stat().st_size
        resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (size, hard))
        yield
        resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (soft, hard))


def test_a_full_disk_under_sqlite_pauses_admission_until_there_is_room(plane, disk, tmp_path):
    with Gangline(plane, tmp_path, f"sqlite:///{disk}/log.db") as gangline:
        gangline.kubectl.run("delete", "jobs", "--all")
        service, trial = gangline.start("run"), Trial(gangline)
        with trial.arrivals():
            with full(disk, service):
                held = trial.submit("held")
                trial.until(lambda: "Cannot use the log" in service.output())
                time.sleep(8)
                assert gangline.kubectl.get("job", held)["spec"]["suspend"]
            trial.wait_for("GangReady", held)


class TestTwoOfEachOnThreeBrokers:
    @pytest.fixture(scope="class")
    @classmethod
    def broker(cls, tmp_path_factory):
        with running_broker(tmp_path_factory.mktemp("kafka"), nodes=3) as broker:
            yield broker

    @pytest.fixture(scope="class")
    @classmethod
    def trial(cls, plane, broker, tmp_path_factory):
        folder, url = tmp_path_factory.mktemp("services"), fresh_url(broker.address)
        with Gangline(plane, folder, url) as gangline:
            gangline.kubectl.run("delete", "jobs", "--all")
            for replica in "ab":
                for role in (*SERVICES, "tables"):
                    gangline.start(role, name=f"{role}-{replica}", wait=False)
                for service in gangline.services.values():
                    service.wait_ready()
            yield Trial(gangline)

    @pytest.mark.parametrize("role", ["watcher", "admission"])
    def test_a_standby_takes_over_from_a_killed_leader_and_from_a_paused_one(self, trial, role):
        replicas = [trial.gangline.services[f"{role}-{replica}"] for replica in "ab"]
        first, second = sorted(replicas, key=lambda replica: not replica.leads)
        with trial.arrivals():
            first.kill()
            expect_takeover(trial, second)
            first.start().wait_ready()
            second.pause()
            expect_takeover(trial, first)
            epoch = trial.gangline.read(state_at)[1].epoch
            second.resume()
            trial.until(lambda: not second.leads and second.get("/readyz")[0] == 200)
            trial.expect_service()
            assert first.leads
            assert trial.gangline.read(state_at)[1].epoch == epoch

    @pytest.mark.parametrize("role", ["evictor", "tables"])
    def test_either_replica_is_enough_while_the_other_is_killed_or_paused(self, trial, role):
        first, second = (trial.gangline.services[f"{role}-{replica}"] for replica in "ab")
        with trial.arrivals():
            first.kill()
            trial.expect_service()
            trial.expect_audit()
            first.start().wait_ready()
            second.pause()
            trial.expect_service()
            trial.expect_audit()
            second.resume()

    def test_work_goes_on_without_one_of_three_brokers(self, trial, broker):
        with trial.arrivals():
            broker.kill(0)
            trial.expect_service()
        broker.start()

    def test_work_resumes_after_a_restart_of_kafka(self, trial, broker):
        with trial.arrivals():
            broker.kill()
            held = trial.submit("held")
            time.sleep(10)
            assert trial.kubectl.get("job", held)["spec"]["suspend"]
            broker.start()
            trial.wait_for("GangReady", held)

    def test_a_starting_gang_outlives_an_api_outage_longer_than_its_timeout(self, trial, plane):
        with trial.arrivals():
            name = trial.submit("starting", ready_after="10s", ready_timeout=f"{READY_TIMEOUT_S}s")
            trial.wait_for("GangStarted", name)
            plane.stop_api_server()
            trial.wait_for("StopProposed", name)
            plane.start_api_server()
            assert trial.wait_for("GangReady", name).fact.attempt == 1


def expect_takeover(trial, standby):
    began = time.monotonic()
    trial.until(lambda: standby.leads)
    print(f"{standby.name} led after {time.monotonic() - began:.1f} s; a Lease lasts {LEASE_S} s")
    trial.expect_service()
