"""Pod groups, services and CronJobs with their real controllers, through both kinds of hold."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from gangline_schemas import keys
from gangline_sim.objects import merged
from gangline_stack.control_plane import KubectlFailed
from gangline_stack.nodes import node_manifest
from gangline_stack.processes import free_port
from gangline_workloads.kinds import KINDS
from tests.support import scenario_manifests as build
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.kinds import minimal_crd, stateful_sets_of
from tests.support.scenario_checks import activity, answered, check
from tests.support.views import shown
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

EXAMPLES = Path(__file__).parents[2] / "examples" / "kinds"
GPUS = 2


@pytest.fixture(scope="module", params=["policy", pytest.param("webhook", marks=pytest.mark.soak)])
def gangline(request, tmp_path_factory):
    policies = request.param == "policy"
    with (
        running_control_plane(
            tmp_path_factory.mktemp("plane"), admission_policies=policies
        ) as plane,
        Gangline(plane, tmp_path_factory.mktemp("kinds")) as gangline,
    ):
        plane.add_nodes([node_manifest("big", gpus=16)])
        gangline.install(
            *(() if policies else ("--webhook-url", f"https://127.0.0.1:{free_port()}"))
        )
        gangline.start("run")
        # One hold is tried on a fixed flavor, and the other on an elastic one.
        gangline.kubectl.apply(build.flavor("default", fixed=policies))
        yield gangline
        gangline.verify()


def team(gangline, namespace):
    """A namespace whose queue has just enough for each example."""
    gangline.kubectl.apply(
        [
            build.manifest("Namespace", namespace),
            build.cluster_queue(namespace, gpus=GPUS, cpu=4),
            build.manifest(
                "LocalQueue",
                "team",
                metadata={"namespace": namespace},
                spec={"clusterQueue": namespace},
            ),
        ]
    )
    return lambda *args, **options: gangline.kubectl.run("-n", namespace, *args, **options)


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def phases(gangline, namespace):
    return sorted(pod["status"]["phase"] for pod in gangline.kubectl.list("pods", namespace))


def peak_gpus(gangline, queue):
    held = peak = 0
    for _, fact in gangline.facts():
        if hasattr(fact, "billing") and fact.billing.cluster_queue == queue:
            held += sum(c.amount for c in fact.billing.charges if c.resource == build.GPU)
            peak = max(peak, held)
    return peak


def test_a_pod_group_waits_for_its_last_pod_and_then_runs_whole(gangline):
    kubectl, (*first, last) = team(gangline, "group"), example("podgroup")
    gangline.kubectl.create(first, "-n", "group")

    def said():
        return [told.fact.reason.detail or "" for told in gangline.facts("GangDeferred", "ring")]

    eventually(lambda: any("1 missing" in detail for detail in said()))
    assert phases(gangline, "group") == ["Pending"] * 2
    gangline.kubectl.create(last, "-n", "group")
    gangline.wait_for("GangReady", "ring")
    assert "ring" in gangline.cli("why", "podgroup/ring", "-n", "group").stdout

    kubectl("annotate", "pods", "--all", "sim.gangline.io/run-for=0s")
    assert gangline.wait_for("GangEnded", "ring").fact.outcome == "Succeeded"
    kubectl("delete", "pods", "--all")
    assert peak_gpus(gangline, "group") == GPUS


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
def test_a_rolling_update_in_a_full_queue_ends_within_quota(gangline, kind):
    kubectl, [manifest] = team(gangline, kind), example(kind)
    name = f"{kind}/{manifest['metadata']['name']}"
    gangline.kubectl.create(manifest, "-n", kind)
    with gangline.explaining():
        kubectl("rollout", "status", name, "--timeout=60s")
        update = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}
        kubectl("patch", name, "-p", json.dumps(update))
        kubectl("rollout", "status", name, "--timeout=90s")
    assert peak_gpus(gangline, kind) == GPUS
    stops = [t.fact for t in gangline.facts("StopOrdered") if t.fact.ref.namespace == kind]
    # A StatefulSet removes each old pod itself.
    assert [stop.cause.by.basis for stop in stops] == ["InRollout"] * 2 * (kind == "deployment")


def test_a_cronjobs_job_is_queued_and_its_pod_is_not_charged_again(gangline):
    kubectl = team(gangline, "cron")
    paused = merged(*example("cronjob"), {"spec": {"suspend": True}})
    [cronjob] = gangline.kubectl.create(paused, "-n", "cron")
    # A missed run is made up at once, so the test need not wait for the schedule.
    missed = {"status": {"lastScheduleTime": "2020-01-01T02:00:00Z"}}
    kubectl(
        "patch", "cronjob/nightly", "--subresource=status", "--type=merge", "-p", json.dumps(missed)
    )
    kubectl("patch", "cronjob/nightly", "-p", json.dumps({"spec": {"suspend": False}}))
    eventually(lambda: phases(gangline, "cron") == ["Running"])
    [job] = gangline.kubectl.list("jobs", "cron")
    assert job["metadata"]["ownerReferences"][0]["uid"] == cronjob["metadata"]["uid"]
    gangline.wait_for("GangAdmitted", job["metadata"]["name"])
    assert peak_gpus(gangline, "cron") == 1


def test_new_pods_under_a_finished_groups_name_are_a_new_gang(gangline):
    kubectl = team(gangline, "again")

    def endings():
        return [t.fact for t in gangline.facts("GangEnded") if t.fact.ref.namespace == "again"]

    for number in (1, 2):
        pods = example("podgroup")
        for pod in pods:
            pod["metadata"]["name"] += f"-{number}"
            pod["metadata"]["annotations"]["sim.gangline.io/run-for"] = "2s"
        gangline.kubectl.create(pods, "-n", "again")
        with gangline.explaining():
            eventually(lambda: len(endings()) == number)  # noqa: B023
        # What is left of the first gang then no longer shows that it was whole.
        kubectl("delete", "pod", f"ring-leader-{number}")
    assert [fact.outcome for fact in endings()] == ["Succeeded"] * 2
    assert len({fact.gang for fact in endings()}) == 2
    assert phases(gangline, "again") == ["Succeeded"] * 4
    [workload] = gangline.kubectl.list("workloads", "again")
    assert workload["metadata"]["labels"][keys.JOB_UID] == endings()[1].gang


def test_correcting_a_services_queue_or_priority_moves_its_waiting_pods(gangline):
    kubectl = team(gangline, "typo")
    gangline.kubectl.apply(build.cluster_queue("typo", gpus=8, cpu=8))
    gangline.kubectl.apply(build.manifest("WorkloadPriorityClass", "high", value=9))
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    services = {
        "rolling": ("statefulset", keys.QUEUE, {}),
        "priority": ("statefulset", keys.PRIORITY_CLASS, {}),
        "on-delete": ("statefulset", keys.QUEUE, on_delete),
        "web": ("deployment", keys.QUEUE, {}),
        "paused": ("deployment", keys.PRIORITY_CLASS, {}),
    }
    for name, (kind, label, spec) in services.items():
        own = {"app": name}
        spec = spec | {"replicas": 1, "selector": {"matchLabels": own}}
        spec["template"] = {"metadata": {"labels": own}}
        metadata = {"name": name, "labels": {label: "misspelt"}}
        manifest = merged(*example(kind), {"metadata": metadata, "spec": spec})
        gangline.kubectl.create(manifest, "-n", "typo")
    eventually(lambda: phases(gangline, "typo") == ["Pending"] * 5)
    kubectl("rollout", "pause", "deployment/paused")
    for name, (kind, label, _) in services.items():
        value = "team" if label == keys.QUEUE else "high"
        kubectl("label", kind, name, f"{label}={value}", "--overwrite")
    with gangline.explaining():
        eventually(lambda: phases(gangline, "typo") == ["Running"] * 5)
    admitted = [t for t in gangline.facts("GangAdmitted") if t.fact.ref.namespace == "typo"]
    assert len(admitted) == 5


def test_a_stateful_sets_one_workload_outlasts_its_gangs(gangline):
    kubectl, [manifest] = team(gangline, "lasting"), example("statefulset")

    def workload():
        [only] = eventually(lambda: gangline.kubectl.list("workloads", "lasting"))
        return only

    def wait_for(name, reason):
        eventually(lambda: shown(workload().get("status", {"conditions": []}), name) == reason)

    def patch(**spec):
        kubectl("patch", "kwl", first["name"], "--type=merge", "-p", json.dumps({"spec": spec}))

    def starts():
        return [t for t in gangline.facts("GangAdmitted") if t.fact.ref.namespace == "lasting"]

    with gangline.explaining():
        [made] = gangline.kubectl.create(manifest, "-n", "lasting")
        wait_for("PodsReady", "True/Started")
        first, uid = workload()["metadata"], made["metadata"]["uid"]
        assert first["labels"][keys.JOB_UID] == first["ownerReferences"][0]["uid"] == uid
        pods = gangline.kubectl.list("pods", "lasting")
        assert {pod["metadata"]["annotations"][keys.WORKLOAD] for pod in pods} == {first["name"]}

        # The pod that replaces the stopped ones is a new gang, which must stay out too.
        patch(active=False, priority=7)
        eventually(
            lambda: workload()["metadata"]["annotations"][keys.GANG] != starts()[0].fact.gang
        )
        wait_for("QuotaReserved", "False/Pending")
        assert shown(workload()["status"], "Evicted") == "True/Deactivated"
        assert set(phases(gangline, "lasting")) == {"Pending"} and len(starts()) == 1
        patch(active=True)
        wait_for("PodsReady", "True/Started")
        assert gangline.ledger().gangs[starts()[1].fact.gang].request.priority == 7

        kubectl("scale", "sts/shards", "--replicas=0")
        wait_for("QuotaReserved", "False/OnHold")
        assert "admission" not in workload()["status"]
        kubectl("scale", "sts/shards", "--replicas=1")
        wait_for("Admitted", "True/Admitted")
        assert workload()["metadata"]["uid"] == first["uid"]
        kubectl("delete", "sts/shards")
        eventually(lambda: not gangline.kubectl.list("workloads", "lasting"), 120)


@pytest.mark.soak
def test_the_workload_of_a_leaders_group_outlasts_its_gangs(gangline):
    kubectl, [manifest] = team(gangline, "led"), example("leaderworkerset")
    gangline.kubectl.apply(minimal_crd(KINDS["LeaderWorkerSet"].parents))

    def create():
        # The API server's policies learn of a new kind some seconds after it is served.
        with suppress(KubectlFailed):
            return gangline.kubectl.create(manifest, "-n", "led")

    def facts(type):
        return [t.fact for t in gangline.facts(type) if t.fact.ref.namespace == "led"]

    def patch(name, **spec):
        kubectl("patch", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def workloads():
        return [each["metadata"] for each in gangline.kubectl.list("workloads", "led")]

    with gangline.explaining():
        [made] = eventually(create, 120)
        gangline.kubectl.create(stateful_sets_of(made), "-n", "led")
        eventually(lambda: facts("GangReady"), 120)
        [first] = eventually(workloads)
        pods = gangline.kubectl.list("pods", "led")
        assert {pod["metadata"]["annotations"][keys.WORKLOAD] for pod in pods} == {first["name"]}

        patch(f"kwl/{first['name']}", active=False)
        eventually(lambda: facts("GangDeactivated")[1:] or facts("GangAdmitted")[1:])
        assert len(facts("GangAdmitted")) == 1
        eventually(lambda: phases(gangline, "led") == ["Pending"] * 3)
        patch(f"kwl/{first['name']}", active=True)
        eventually(lambda: phases(gangline, "led") == ["Running"] * 3)
        assert [each["uid"] for each in workloads()] == [first["uid"]]

        # As its operator would scale it down.
        patch("leaderworkersets/model", replicas=0)
        kubectl("delete", "sts", "--all")
        eventually(lambda: not workloads(), 120)


def test_each_gang_of_a_stateful_set_needs_its_own_answer_to_a_check(gangline):
    kubectl, [manifest] = team(gangline, "asked"), example("statefulset")
    gangline.kubectl.apply(check("asked"))
    active = json.dumps(activity())
    kubectl("patch", "admissioncheck/asked", "--subresource=status", "--type=merge", "-p", active)
    gangline.kubectl.apply(build.cluster_queue("asked", gpus=8, cpu=8, admissionChecks=["asked"]))

    def facts(type):
        return [t.fact for t in gangline.facts(type) if t.fact.ref.namespace == "asked"]

    def asking(gang):
        for workload in gangline.kubectl.list("workloads", "asked"):
            status = workload.get("status", {"conditions": []})
            shows = workload["metadata"]["annotations"][keys.GANG] == gang
            if shows and shown(status, "Admitted") == "False/UnsatisfiedChecks":
                return workload
        return None

    def approve(number):
        admitted = eventually(lambda: facts("GangAdmitted")[number:])[0]
        workload = eventually(lambda: asking(admitted.gang))
        assert len(facts("ChecksPassed")) == number
        patch = json.dumps({"status": answered(workload, "asked", "Ready")})
        name = f"kwl/{workload['metadata']['name']}"
        kubectl("patch", name, "--subresource=status", "--type=merge", "-p", patch)
        eventually(lambda: admitted.gang in [fact.gang for fact in facts("GangReady")])
        return [pod_set["count"] for pod_set in workload["spec"]["podSets"]]

    with gangline.explaining():
        gangline.kubectl.create(manifest, "-n", "asked")
        approve(0)
        # The second gang needs the Workload while the first still runs.
        kubectl("set", "resources", "sts/shards", f"--limits={build.GPU}=2")
        asked_about = approve(1)
        kubectl("rollout", "status", "sts/shards", "--timeout=40s")
        assert asked_about == [2] and not facts("StopOrdered")
        # The fourth asks just what the third did.
        for number in (2, 3):
            gangline.cli("hold", "sts/shards", "-n", "asked")
            # If the last replica goes first, its successor is made before the others have gone.
            eventually(lambda: set(phases(gangline, "asked")) == {"Pending"})
            gangline.cli("release", "sts/shards", "-n", "asked")
            approve(number)
    kubectl("delete", "sts/shards")


def test_a_stateful_set_starts_whole_and_is_scaled_and_resized_with_no_restart(gangline):
    kubectl, [manifest] = team(gangline, "whole"), example("statefulset")

    def facts(type):
        return [t.fact for t in gangline.facts(type) if t.fact.ref.namespace == "whole"]

    def running():
        pods = gangline.kubectl.list("pods", "whole")
        return [pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] == "Running"]

    with gangline.explaining():
        gangline.kubectl.create(merged(manifest, {"spec": {"replicas": 3}}), "-n", "whole")
        eventually(lambda: any(f.reason.shortfalls for f in facts("GangDeferred")))
        assert not running() and not facts("GangAdmitted")
        kubectl("scale", "sts/shards", "--replicas=2")
        first = eventually(lambda: len(running()) == 2 and running())

        kubectl("scale", "sts/shards", "--replicas=3")
        eventually(lambda: phases(gangline, "whole") == ["Pending", "Running", "Running"])
        assert peak_gpus(gangline, "whole") == GPUS
        gangline.kubectl.apply(build.cluster_queue("whole", gpus=4, cpu=4))
        eventually(lambda: len(running()) == 3)
        kubectl("scale", "sts/shards", "--replicas=2")
        eventually(lambda: running() == first)
        assert len(facts("GangAdmitted")) == 1

        kubectl("set", "resources", "sts/shards", f"--limits={build.GPU}=2")
        kubectl("rollout", "status", "sts/shards", "--timeout=90s")
        eventually(lambda: len(facts("GangReleased")) == 1)
        assert peak_gpus(gangline, "whole") == 4 and not facts("StopOrdered")
        gangs = [g for g in gangline.ledger().gangs.values() if g.ref.namespace == "whole"]
        assert [sum(piece.count for piece in gang.slices) for gang in gangs] == [2]

        gangline.cli("hold", "sts/shards", "-n", "whole")
        eventually(lambda: {*phases(gangline, "whole")} == {"Pending"} and facts("GangStopped"))
        gangline.cli("release", "sts/shards", "-n", "whole")
        eventually(lambda: len(running()) == 2)
    kubectl("delete", "sts/shards")
