"""Machine pools through kubectl, with the real scheduler and Job controller."""

from collections import Counter

import pytest

from gangline_schemas import keys
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import delete_jobs_and_expect_all_quota_back, job
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

PARTITIONS = {
    "prod": ["75%", ["workload-type in (job,service)", 100]],
    "dev": ["25%", ["workload-type=workspace", 100], ["workload-type", 10]],
}
SPOT_TAINT = {"key": "spot", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("pools")) as gangline,
    ):
        gangline.install().kubectl.create(
            [
                *build.pool("reserved", 4, **PARTITIONS),
                *(build.node(f"spot-{n}", {"tier": "spot"}, [SPOT_TAINT], gpus=8) for n in (1, 2)),
                build.flavor("spot", nodeLabels={"tier": "spot"}, tolerations=[SPOT_TAINT]),
                build.cluster_queue("pool", flavors={"reserved": {"gpus": 32}}),
                build.cluster_queue(
                    "both", flavors={"reserved": {"gpus": 32}, "spot": {"gpus": 16}}
                ),
                *(
                    build.manifest("LocalQueue", q, spec={"clusterQueue": q})
                    for q in ("pool", "both")
                ),
            ]
        )
        gangline.start("run")
        yield gangline


@pytest.fixture
def gangline(running):
    with running.explaining():
        yield running
    delete_jobs_and_expect_all_quota_back(running)
    running.verify()


def run(gangline, *args, **fields):
    gangline.kubectl.create(job(*args, gpus=8, **fields))
    gangline.wait_for("GangReady", args[0])


def tiers(gangline, name):
    pods = gangline.kubectl.list("pods", labels=f"job-name={name}")
    return Counter(pod["spec"].get("nodeName", "").split("-")[0] for pod in pods)


def test_development_takes_back_its_quarter_and_both_timeouts_retry(gangline):
    retry = {keys.MAX_RETRIES: "1"}
    run(gangline, "train", "pool", 3)
    run(gangline, "extra", "pool", annotations={keys.REQUEUE_TIMEOUT: "2s", **retry})
    gangline.kubectl.create(
        job("late", "pool", gpus=8, annotations={keys.STARTING_TIMEOUT: "2s", **retry})
    )
    run(gangline, "notebook", "pool", type="workspace")

    def notice():
        events = gangline.kubectl.list("events")
        stopped = (e for e in events if e["reason"] == "Stopped")
        return next((e for e in stopped if e["involvedObject"]["name"] == "extra"), None)

    user = gangline.kubectl.get("job", "notebook")["metadata"]["annotations"][keys.USER]
    told = eventually(notice)["message"]
    for words in ("default/notebook", "cloud default", "project default", f"user {user}"):
        assert words in told
    assert not gangline.facts("StopOrdered", "train")

    for name, why in (("late", "StartingTimeout"), ("extra", "RequeueTimeout")):
        assert gangline.wait_for("GangDeactivated", name).fact.why == why
        assert [told.fact.after for told in gangline.facts("GangRequeued", name)] == [why]
        assert gangline.kubectl.get("job", name)["spec"]["suspend"]
    columns = ("get", "machinepools", "--no-headers")
    eventually(lambda: gangline.kubectl.run(*columns).split()[:4] == ["reserved", "4", "4", "0"])
    machines = gangline.json("pool", "describe", "reserved")["machines"]
    assert Counter(machine["partition"] for machine in machines) == {"prod": 3, "dev": 1}


def test_a_gang_spans_pool_and_spot_and_moves_once_the_pool_is_free(gangline):
    run(gangline, "first", "pool", 3)
    order = {keys.FLAVOR_ORDER: "reserved,spot", keys.REPLACE_AFTER: "1s"}
    run(gangline, "spans", "both", 3, annotations=order)
    assert tiers(gangline, "spans") == {"reserved": 1, "spot": 2}

    gangline.kubectl.run("delete", "job", "first")
    gangline.wait_for("GangReady", "spans", attempt=2)
    assert tiers(gangline, "spans") == {"reserved": 3}
    assert [told.fact.cause.type for told in gangline.facts("GangStopped", "spans")] == ["Replaced"]
