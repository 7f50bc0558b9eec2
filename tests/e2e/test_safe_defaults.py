"""Drains, re-applied manifests and controllers' pods, under either form of the hold."""

import json

import pytest

from gangline_schemas import keys
from gangline_stack.nodes import node_manifest
from gangline_stack.processes import free_port
from tests.kube.world import maker
from tests.support.cluster import Kubectl, KubectlFailed, running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

ON_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


@pytest.fixture(scope="module", params=["policy", pytest.param("webhook", marks=pytest.mark.soak)])
def gangline(request, tmp_path_factory):
    folder, policies = tmp_path_factory.mktemp("safe-defaults"), request.param == "policy"
    with (
        running_control_plane(folder / "plane", admission_policies=policies) as plane,
        Gangline(plane, folder) as gangline,
    ):
        plane.add_nodes([node_manifest("spare", gpus=32)])
        url = () if policies else ("--webhook-url", f"https://127.0.0.1:{free_port()}")
        gangline.install(*url).kubectl.apply([*queue("team", gpus=32), *queue("two", gpus=2)])
        gangline.start("run")
        eventually(lambda: is_served(gangline.kubectl))
        yield gangline
        gangline.verify()


def is_served(kubectl):
    try:
        return kubectl.create(job("trial", "team"), "--dry-run=server", "--validate=false")
    except KubectlFailed as error:
        raise AssertionError("the webhook is not served yet") from error


def running(kubectl, labels):
    """The names of the pods that run and are not being deleted."""
    return {
        pod["metadata"]["name"]
        for pod in kubectl.list("pods", labels=labels)
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    }


def fragile(name, restart="Never", rules=(), **fields):
    """A gang of two with no retries, which prefers any node to `spare`."""
    other = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["spare"]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [other]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    policy = {"podFailurePolicy": {"rules": list(rules)}} if rules else {}
    pod = {"restartPolicy": restart, "affinity": affinity}
    return job(name, "team", 2, gpus=1, pod=pod, job={"backoffLimit": 0} | policy, **fields)


def test_no_disruption_fails_a_gang_that_has_no_retries(gangline):
    kubectl = gangline.kubectl
    gangline.plane.add_nodes(node_manifest(name) for name in ("drained", "lost", "reclaimed"))
    kinds = {
        "plain": {},
        "restarting": {"restart": "OnFailure"},
        "strict": {"rules": [ON_EXIT]},
        # With no room for our rule, a FailJob rule would match the killed container.
        "full": {"rules": [ON_EXIT | {"action": "Count"}] * 20},
    }
    names = [f"{kind}-{number}" for kind in kinds for number in range(3)]
    kubectl.apply([fragile(name, **kinds[name[:-2]]) for name in names], "--validate=false")
    ours = f"job-name in ({','.join(names)})"
    before = eventually(lambda: len(pods := running(kubectl, ours)) == 24 and pods)

    kubectl.run("cordon", "drained", "reclaimed")
    assert running(kubectl, ours) == before
    kubectl.run("delete", "node", "lost")
    shutdown = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    status = json.dumps({"status": {"phase": "Failed", "conditions": [shutdown]}})
    reclaimed = kubectl.run("get", "pods", "--field-selector=spec.nodeName=reclaimed", "-oname")
    kubectl.run("patch", *reclaimed.split(), "--subresource=status", "-p", status)
    kubectl.run("drain", "drained")

    def replaced():
        jobs = kubectl.list("jobs")
        assert [each["metadata"]["name"] for each in jobs if each["status"].get("failed")] == []
        return len(running(kubectl, ours) - before) == 24

    with gangline.explaining():
        eventually(replaced, 120)
    kubectl.run("delete", "jobs", *names)


def test_a_drain_of_many_pods_costs_no_backoff_of_the_job_controller(gangline):
    kubectl, manifest = gangline.kubectl, fragile("wide")
    manifest["spec"] |= {"parallelism": 8, "completions": 8}
    gangline.plane.add_nodes([node_manifest("emptied")])
    kubectl.apply(manifest, "--validate=false")
    before = eventually(lambda: len(pods := running(kubectl, "job-name=wide")) == 8 and pods)
    drained = kubectl.run("get", "pods", "--field-selector=spec.nodeName=emptied", "-oname")
    assert len(drained.split()) == 8
    kubectl.run("drain", "emptied")
    # Eight counted failures would make the controller wait ten minutes.
    eventually(lambda: len(running(kubectl, "job-name=wide") - before) == 8, 120)
    kubectl.run("delete", "job", "wide")


@pytest.mark.soak
def test_a_gang_starts_whole_again_beside_a_pod_that_never_ends(gangline):
    kubectl = gangline.kubectl
    patience = {keys.RECOVERY_TIMEOUT: "1s"}
    manifest = fragile("stranded", annotations=patience)
    manifest["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    kubectl.apply(manifest, "--validate=false")
    gangline.wait_for("GangReady", "stranded")
    stuck = min(running(kubectl, "job-name=stranded"))
    kubectl.run("annotate", "pod", stuck, "sim.gangline.io/terminate-after=never")
    kubectl.run("delete", "pod", stuck, "--wait=false")
    gangline.wait_for("GangReady", "stranded", attempt=2, timeout=200)
    assert len(running(kubectl, "job-name=stranded")) == 2
    assert not kubectl.get("job", "stranded")["status"].get("failed")


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_job_runs_on_when_it_is_applied_again_and_stops_when_it_is_told_to(gangline, side):
    kubectl, flags = gangline.kubectl, ("--validate=false", f"--server-side={side == 'server'}")
    manifest = job(side, "team", gpus=1, job={"suspend": True, "backoffLimit": 0})
    kubectl.apply(manifest, *flags)
    gangline.wait_for("GangReady", side)
    pods = running(kubectl, f"job-name={side}")
    assert json.loads(kubectl.apply(manifest, *flags, "-ojson"))["spec"]["suspend"] is False
    assert running(kubectl, f"job-name={side}") == pods

    kubectl.run("patch", "job", side, "-p", '{"spec": {"suspend": true}}')
    gangline.wait_for("GangReleased", side, attempt=1)
    assert not kubectl.get("job", side)["status"].get("failed")


def test_the_labelled_pods_of_a_job_with_no_queue_wait_one_by_one(gangline):
    kubectl, sweep = gangline.kubectl, job("sweep", "two", 4, gpus=1)
    sweep["spec"]["template"]["metadata"]["labels"] = sweep["metadata"]["labels"]
    sweep["metadata"]["labels"] = {"app": "sweep"}  # With none, it would take its template's.
    kubectl.apply(sweep, "--validate=false")

    def phases():
        gangs = gangline.ledger().gangs.values()
        return sorted(gang.phase for gang in gangs if gang.ref.name.startswith("sweep-"))

    with gangline.explaining():
        eventually(lambda: phases() == ["Running"] * 2 + ["Waiting"] * 2)
    first = running(kubectl, "job-name=sweep")
    assert len(first) == 2
    kubectl.run("annotate", "pods", *first, "sim.gangline.io/run-for=1s")
    eventually(lambda: len(running(kubectl, "job-name=sweep") - first) == 2)


def test_usage_goes_to_whoever_made_a_deployment_a_stateful_set_or_a_cron_job(gangline):
    makers = {
        "dana": maker("Deployment", on="itself"),
        "sam": maker("StatefulSet", on="itself"),
        "cora": maker("CronJob", on="jobTemplate"),
    }
    makers["cora"]["spec"]["schedule"] = "* * * * *"
    for user, body in makers.items():
        body["metadata"]["name"], spec = user, body["spec"]
        if "selector" in spec:
            spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"a": user}
        pod = spec.get("jobTemplate", body)["spec"]["template"]["spec"]
        pod["containers"] = job("", "", gpus=1)["spec"]["template"]["spec"]["containers"]
        theirs = Kubectl(gangline.plane, gangline.plane.kubeconfig_for_user(user))
        theirs.apply(body, "--validate=false")
    # As if a run had been missed, so that its controller makes one at once.
    missed = json.dumps({"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}})
    gangline.kubectl.run("patch", "cronjob/cora", "--subresource=status", "-p", missed)

    def users():
        gangs = [g for g in gangline.ledger().gangs.values() if g.phase == "Running"]
        return {(g.ref.name.partition("-")[0], g.request.spec.user) for g in gangs}

    with gangline.explaining():
        eventually(lambda: users() >= {(user, user) for user in makers}, 90)
    usage = gangline.cli("usage", "--by", "user").stdout
    assert [user for user in makers if user not in usage] == []
    assert "controller" not in usage
