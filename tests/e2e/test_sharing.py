"""Budgets, boosts, orders and the audit of changes, through kubectl."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from gangline_stack.nodes import default_nodes
from tests.support import scenario_manifests as make
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("plane")) as plane:
        plane.add_nodes(default_nodes())
        with Gangline(plane, tmp_path_factory.mktemp("gangline")).install() as gangline:
            gangline.start("run")
            yield gangline
            gangline.verify()


def condition(gangline, name, type):
    status = json.loads(gangline.kubectl.run("get", name, "-o", "json")).get("status", {})
    return next((each for each in status.get("conditions", ()) if each["type"] == type), {})


def test_a_budget_and_a_boost_hold_for_their_time_and_the_audit_says_who_changed_them(gangline):
    kubectl = gangline.kubectl
    kubectl.apply(objects := queue("team", gpus=1, cpu=16))
    flavor = next(each for each in objects if each["kind"] == "ResourceFlavor")["metadata"]["name"]
    spec = {"clusterQueue": "team", "period": "Month", "hours": {make.GPU: 0}}
    kubectl.apply([make.manifest("Budget", "monthly", spec=spec)])
    gangline.wait_for("BudgetSpent")
    kubectl.create([job("train", "team", 2, gpus=2)])
    gangline.wait_for("GangDeferred", "train")
    why = gangline.cli("why", "train").stdout
    assert "Budget monthly is spent" in why
    assert "0 of its 0 hours of nvidia.com/gpu this month" in why
    eventually(lambda: condition(gangline, "budget/monthly", "Spent").get("status") == "True")

    def patch(name, manager, spec):
        patch = ("--type=merge", "-p", json.dumps({"spec": spec}))
        kubectl.run("patch", name, f"--field-manager={manager}", *patch)

    patch("budget/monthly", "intern", {"hours": {make.GPU: "lots"}})
    problem = gangline.wait_for("PolicyRefused", "monthly").fact.problem
    assert "spec.hours" in problem
    assert "write a plain number" in problem
    until = (datetime.now(UTC) + timedelta(seconds=15)).isoformat()
    extra = [{"flavor": flavor, "resource": make.GPU, "amount": 3}]
    spec = {"clusterQueue": "team", "until": until, "quotas": extra}
    kubectl.apply([make.manifest("QuotaBoost", "deadline", spec=spec)])
    eventually(lambda: condition(gangline, "boost/deadline", "Active").get("status") == "True")
    assert not gangline.facts("GangAdmitted", "train")
    patch("budget/monthly", "finance", {"hours": {make.GPU: 500}})
    gangline.wait_for("GangReady", "train")
    eventually(lambda: condition(gangline, "boost/deadline", "Active").get("status") == "False")
    assert not gangline.facts("StopOrdered")

    patch("clusterqueue/team", "argocd", {"queueingStrategy": "StrictFIFO"})
    kubectl.run("annotate", "job/train", "gangline.io/hold=true", "--field-manager=on-call")
    assert gangline.wait_for("GangDeactivated", "train").fact.by == "on-call"
    gangline.wait_for("GangReleased", "train")
    eventually(lambda: not gangline.facts("BoostChanged")[-1].fact.extra)
    history = gangline.cli("history", "clusterqueue/team").stdout
    assert "changed (by argocd): strategy BestEffortFIFO -> StrictFIFO" in history
    assert "hours[nvidia.com/gpu] 0 -> 500" in history
    assert "keeps 3 nvidia.com/gpu" in history
    kubectl.apply([make.manifest("WorkloadPriorityClass", "urgent", value=9)])
    kubectl.run("label", "job/train", "kueue.x-k8s.io/priority-class=urgent", "--field-manager=me")
    eventually(lambda: any(told.fact.by == "me" for told in gangline.facts("GangChanged")))
    print(history, gangline.cli("status").stdout, usage := gangline.cli("usage").stdout)
    assert "IDLE" in usage


def test_the_least_used_queue_goes_first_and_then_its_shortest_gang(gangline):
    kubectl = gangline.kubectl
    gangline.configure(admissionFairSharing={"usageHalfLifeTime": "1h"})
    order = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
    shortest = {"gangline.io/shortest-first": "true"}
    kubectl.apply(queue("busy", gpus=1, annotations=shortest, **order))
    kubectl.apply([make.manifest("LocalQueue", "quiet", spec={"clusterQueue": "busy"})])
    kubectl.create([job("first", "busy", gpus=1)])
    gangline.wait_for("GangReady", "first")
    for name, local, limit in (
        ("again", "busy", 60),
        ("long", "quiet", 7200),
        ("short", "quiet", 600),
    ):
        waiting = job(name, local, gpus=1)
        waiting["spec"]["activeDeadlineSeconds"] = limit
        kubectl.create([waiting])
        gangline.wait_for("GangDeferred", name)
    print(why := gangline.cli("why", "again").stdout)
    assert "position 3" in why
    assert "usage 0, limit 10m" in why
    status = eventually(
        lambda: kubectl.get("localqueue", "busy").get("status", {}).get("fairSharing")
    )
    assert 0.056 < float(status["admissionFairSharingStatus"]["consumedResources"][make.GPU]) < 0.06
    kubectl.run("delete", "job", "first")
    gangline.wait_for("GangAdmitted", "short")
    assert not gangline.facts("GangAdmitted", "again")
