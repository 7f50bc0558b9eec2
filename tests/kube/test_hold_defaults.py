"""Both forms of the hold on disruptions, re-applied manifests, users and stray labels."""

import json
from copy import deepcopy

import pytest

from gangline_kube.managed_fields import disown
from gangline_kube.objects import annotations_of, dig, section
from gangline_kube.resources import JOBS, PODS
from gangline_schemas import keys
from gangline_schemas.gangs import Grant
from gangline_schemas.kinds import JOB, JOB_SET, RAY_SERVICE
from gangline_workloads.kinds import KINDS
from tests.kube.world import CUSTOM, POD_SPEC, custom, job, maker, metadata, owned_by, pod
from tests.support.kinds import grant_for

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]

ON_DISRUPTION = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
IGNORE, FAIL = {"action": "Ignore"} | ON_DISRUPTION, {"action": "FailJob"} | ON_DISRUPTION
ON_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
TRACKING = "batch.kubernetes.io/job-tracking"
CLIENT, SERVER = ("apply",), ("apply", "--server-side")
EITHER_SIDE = pytest.mark.parametrize("verb", [CLIENT, SERVER], ids=["client", "server"])
CONTROLLER = "system:kube-controller-manager"


def job_spec(restart, rules):
    policy = {"podFailurePolicy": {"rules": rules}} if rules else {}
    return {"template": {"spec": POD_SPEC | {"restartPolicy": restart}}} | policy


def of_kind(kind, spec):
    head = {"apiVersion": f"{kind.group}/v1", "kind": kind.kind}
    return head | {"metadata": metadata(), "spec": deepcopy(spec)}


POLICIES = [
    ("Never", None, [IGNORE]),
    ("Never", [ON_EXIT], [IGNORE, ON_EXIT]),
    ("Never", [ON_EXIT, FAIL], [ON_EXIT, FAIL]),
    ("Never", [ON_EXIT] * 20, [ON_EXIT] * 20),
    ("OnFailure", None, None),
]


@EITHER_SIDE
@pytest.mark.parametrize(("restart", "own", "rules"), POLICIES)
async def test_a_job_ignores_disruptions_even_if_written_again(world, restart, own, rules, verb):
    body = job(spec=job_spec(restart, own))
    for _ in range(2):
        live = await world.written(*verb, body=body)
        assert dig(live, "spec", "podFailurePolicy", "rules") == rules
        assert live["spec"]["podReplacementPolicy"] == "Failed"
    spec = {k: v for k, v in live["spec"].items() if not k.startswith("pod")}
    spec |= {"podFailurePolicy": body["spec"].get("podFailurePolicy")}
    assert (await world.alice.replace(JOBS, live | {"spec": spec}))["spec"] == live["spec"]


@EITHER_SIDE
async def test_so_do_the_jobs_of_a_job_set(world, verb):
    jobs = [
        {"name": f"j{index}", "template": {"spec": job_spec(restart, own)}}
        for index, (restart, own, _) in enumerate(POLICIES)
    ]
    body = of_kind(JOB_SET, {"replicatedJobs": jobs})
    await world.tried(custom(JOB_SET), body)
    for command in (verb, verb, ("replace",)):
        live = await world.written(*command, body=body)
        specs = [each["template"]["spec"] for each in live["spec"]["replicatedJobs"]]
        assert [dig(s, "podFailurePolicy", "rules") for s in specs] == [p[2] for p in POLICIES]
        assert {spec["podReplacementPolicy"] for spec in specs} == {"Failed"}


async def test_a_job_from_before_it_had_a_queue_can_still_be_applied(world):
    body = job(queue="", spec={"suspend": True})
    await world.run(*CLIENT, body=body)
    body["metadata"]["labels"] = {keys.QUEUE: "team"}
    for verb in (CLIENT, SERVER):
        assert "podFailurePolicy" not in (await world.written(*verb, body=body))["spec"]


@pytest.mark.parametrize(
    ("restart", "marked", "disrupted", "counted"),
    [
        ("OnFailure", False, True, False),
        ("Never", True, True, False),
        ("Never", False, True, True),
        ("OnFailure", False, False, True),
    ],
)
async def test_a_disrupted_pod_with_no_rule_is_not_counted(
    world, restart, marked, disrupted, counted
):
    annotations = {keys.IGNORE_DISRUPTIONS: "true"} if marked else {}
    body = pod("", labels={keys.GANG: "g"}, finalizers=[TRACKING], annotations=annotations)
    body["spec"]["restartPolicy"] = restart
    name = (await world.alice.create(PODS, body))["metadata"]["name"]
    status = {"phase": "Failed", "conditions": ON_DISRUPTION["onPodConditions"] * disrupted}
    ended = await world.alice.patch(PODS, "default", name, {"status": status}, status=True)
    assert ended["metadata"].get("finalizers", []) == [TRACKING] * counted


@EITHER_SIDE
@pytest.mark.parametrize(
    "kind", [JOB, *{k.suspend_path: k for k in CUSTOM}.values()], ids=lambda kind: kind.kind
)
async def test_a_manifest_that_says_suspend_leaves_a_running_workload_alone(world, kind, verb):
    body = job() if kind is JOB else of_kind(kind, {"replicas": 2})
    *parents, field = path = ("spec", *kind.suspend_path)
    section(body, *parents)[field] = True
    resource, name = custom(kind), body["metadata"]["name"]
    await world.tried(resource, body)
    await world.run(*verb, body=body)
    start = {"metadata": {"annotations": {keys.STAMP: "stamp"}}}
    section(start, *parents)[field] = False
    started = await world.gangline.patch(resource, "default", name, start)
    await disown(world.gangline, resource, started, [path])

    assert (await world.written(*verb, body=body))["spec"] == started["spec"]
    body["metadata"]["labels"]["note"] = "edited"
    edited = await world.written(*verb, body=body)
    assert (edited["spec"], edited["metadata"]["labels"]["note"]) == (started["spec"], "edited")
    if kind is not JOB:  # Kubernetes refuses to replace a Job with its manifest.
        assert (await world.written("replace", body=body))["spec"] == started["spec"]

    stop = {}
    section(stop, *parents)[field] = True
    patch = ("patch", kind.plural, name, "--type=merge", "-p", json.dumps(stop))
    assert dig(await world.written(*patch), *path) is True


@EITHER_SIDE
async def test_nor_does_it_undo_a_partial_admission(world, verb):
    body = job(spec={"suspend": True, "parallelism": 4, "completions": 4})
    live = await world.written(*verb, "--show-managed-fields", body=body)
    grant = Grant(cluster_queue="team", slices=(), reduced={"main": 2})
    await KINDS["Job"].start(world.gangline, live, 1, grant)
    for note in ({}, {"note": "edited"}):
        body["metadata"]["labels"] |= note
        spec = (await world.written(*verb, body=body))["spec"]
        assert (spec["suspend"], spec["parallelism"]) == (False, 2)
    body["spec"]["parallelism"] = 3
    assert (await world.written(*verb, body=body))["spec"]["suspend"] is True


@EITHER_SIDE
async def test_nor_does_it_drop_what_a_flavor_added_to_the_pods(world, verb):
    own = {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "own", "operator": "Exists"}]}
    body = job(spec={"suspend": True, "template": {"spec": POD_SPEC | own}})
    live = await world.written(*verb, "--show-managed-fields", body=body)
    await KINDS["Job"].start(world.gangline, live, 1, grant_for(KINDS["Job"].project(live)))
    body["metadata"]["labels"]["note"] = "edited"
    spec = (await world.written(*verb, body=body))["spec"]
    pods = spec["template"]["spec"]
    assert (spec["suspend"], len(pods["tolerations"])) == (False, 2)
    assert pods["nodeSelector"] == {"disk": "ssd", "pool": "a"}


async def test_an_apply_of_suspend_alone_stops_a_job(world):
    name = (await world.started_job())["metadata"]["name"]
    body = job() | {"metadata": {"name": name}, "spec": {"suspend": True}}
    stopped = await world.written(*SERVER, "--force-conflicts", body=body)
    assert stopped["spec"]["suspend"] is True


POD_TEMPLATE, JOB_TEMPLATE = ("spec", "template"), ("spec", "jobTemplate")


@pytest.mark.parametrize(
    ("kind", "on", "path"),
    [
        ("Deployment", "itself", POD_TEMPLATE),
        ("Deployment", "template", POD_TEMPLATE),
        ("StatefulSet", "itself", POD_TEMPLATE),
        ("ReplicaSet", "template", POD_TEMPLATE),
        ("Job", "template", POD_TEMPLATE),
        ("CronJob", "jobTemplate", JOB_TEMPLATE),
        ("CronJob", "template", JOB_TEMPLATE + POD_TEMPLATE),
    ],
)
async def test_a_template_names_its_maker_whoever_writes_it_later(world, kind, on, path):
    body = maker(kind, on=on)
    forged = deepcopy(body)
    section(forged, *path, "metadata")["annotations"] = {keys.USER: "carol"}
    made = await world.written(*CLIENT, body=forged)
    assert annotations_of(dig(made, *path)) == {keys.USER: "alice"}
    again = [(CLIENT, forged), (CLIENT, body), (SERVER, body), (("replace",), body)]
    for verb, manifest in again[: 3 if kind == "Job" else 4]:
        assert (await world.written(*verb, body=manifest, user="bob"))["spec"] == made["spec"]


async def test_a_template_with_no_name_gets_one_only_when_its_pods_roll_anyway(world):
    body = maker("Deployment")
    await world.run(*CLIENT, body=body, user=CONTROLLER)  # The hold names no controller.
    body["spec"]["replicas"] = 3
    body["spec"]["template"]["metadata"]["annotations"] = {keys.USER: "carol"}
    assert annotations_of((await world.written(*CLIENT, body=body))["spec"]["template"]) == {}
    rolled = await world.written("rollout", "restart", f"deployment/{body['metadata']['name']}")
    assert annotations_of(rolled["spec"]["template"])[keys.USER] == "alice"


@pytest.mark.parametrize(("creator", "user"), [(CONTROLLER, "carol"), ("alice", "alice")])
async def test_only_a_controller_may_pass_a_name_on(world, creator, user):
    named = {"annotations": {keys.USER: "carol"}}
    replica = pod(ownerReferences=owned_by("apps/v1", "ReplicaSet"), **named)
    nightly = job(ownerReferences=owned_by("batch/v1", "CronJob"), **named)
    for body in ({"apiVersion": "v1", "kind": "Pod"} | replica, nightly):
        made = await world.written("create", body=body, user=creator)
        assert annotations_of(made)[keys.USER] == user


def misspelt(key):
    return job(queue="", labels={key: "team"}), f"The label {key} has no effect"


def with_option(body):
    body["metadata"]["annotations"] = {keys.READY_TIMEOUT: "1m"}
    return body, keys.READY_TIMEOUT


IN_CHILD = {"name": "j", "template": {"metadata": {"labels": {keys.QUEUE: "team"}}}}


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (maker("CronJob", on="itself"), "Put it in spec.jobTemplate.metadata.labels"),
        (maker("ReplicaSet", on="itself"), "Put it in spec.template.metadata.labels"),
        (maker("DaemonSet"), "which Gangline does not queue"),
        (
            of_kind(JOB_SET, {"replicatedJobs": [IN_CHILD]}) | {"metadata": metadata("")},
            "JobSet's own metadata.labels",
        ),
        (job(namespace="kube-system"), "leaves out this namespace or kind"),
        (maker("Deployment", on="itself", namespace="kube-system"), "leaves out this namespace"),
        (job(queue="", labels={keys.QUEUE: ""}), "is empty"),
        (job(queue="", annotations={keys.QUEUE: "team"}), "as an annotation"),
        misspelt("kueue.x-k8s.io/queue"),
        misspelt("kueue.x-k8s.io/queuename"),
        misspelt("kueue.x-k8s.io/queue_name"),
        misspelt("kueue.x-k8s.io/queue-nmae"),
        misspelt("kueue.k8s.io/queue-name"),
        misspelt("queue.x-k8s.io/queue-name"),
        misspelt("gangline.io/queue-name"),
        misspelt("queue-name"),
        with_option(maker("Deployment", on="itself")),
        with_option(maker("CronJob", on="jobTemplate")),
        (job(), None),
        (job(queue="", labels={"scheduling.volcano.sh/queue-name": "a", "queue": "b"}), None),
        (job(labels={keys.PRIORITY_CLASS: "high", keys.LOCAL_QUEUE: "team"}), None),
        (maker("Job"), None),
        (maker("Deployment", on="itself"), None),
        (maker("CronJob", on="jobTemplate"), None),
        (maker("CronJob"), None),
    ],
)
async def test_a_label_with_no_effect_gets_a_warning(world, body, warning):
    printed = (await world.run(*CLIENT, "--dry-run=server", body=body)).stderr.splitlines()
    assert [warning in line for line in printed] == ([True] if warning else [])


async def test_new_applications_for_a_ray_service_leave_its_started_cluster_as_it_is(world):
    body = of_kind(RAY_SERVICE, {"rayClusterConfig": {"groups": [1]}, "serveConfigV2": "one"})
    resource, name = custom(RAY_SERVICE), body["metadata"]["name"]
    await world.run("apply", body=body)
    started = {"groups": [1, "ours"], "suspend": False}
    await world.gangline.patch(resource, "default", name, {"spec": {"rayClusterConfig": started}})
    body["spec"]["serveConfigV2"] = "two"
    spec = (await world.written("apply", body=body))["spec"]
    assert spec == {"rayClusterConfig": started, "serveConfigV2": "two"}
    body["spec"]["rayClusterConfig"]["groups"] = [2]
    assert (await world.written("apply", body=body))["spec"]["rayClusterConfig"]["groups"] == [2]
