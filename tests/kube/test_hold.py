"""One suite for both forms of the hold, against a real API server."""

import asyncio
import shlex
from base64 import b64decode
from dataclasses import replace

import pytest

from gangline_install.definitions import CRDS
from gangline_kube.cluster import ClusterError, Refused, Unreachable
from gangline_kube.lookup import find
from gangline_kube.resources import JOBS, PODS
from gangline_schemas import keys
from gangline_schemas.kinds import LEADER_WORKER_SET
from gangline_schemas.matching import Requirement
from gangline_workloads.hold import HoldSettings, manifests, sync_hold
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.hold.manifests import SECRETS
from gangline_workloads.kueue import DEPLOYMENTS
from tests.kube.world import (
    CUSTOM,
    POD_SPEC,
    custom,
    gates_of,
    job,
    maker,
    metadata,
    open_definition,
    owned_by,
    pod,
)
from tests.support.waiting import eventually_async

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]


async def test_a_labelled_job_is_born_suspended_and_names_its_user(world):
    forged = {keys.USER: "bob", keys.STAMP: "s", keys.GRANT: "g", keys.UNDO: "u", "note": "mine"}
    created = await world.alice.create(JOBS, job(annotations=forged))
    assert created["spec"]["suspend"] is True
    expected = {keys.USER: "alice", keys.UNDO: "u", "note": "mine"}
    assert created["metadata"]["annotations"] == expected


@pytest.mark.parametrize(
    "body",
    [
        job(queue=""),
        job(namespace="kube-system"),
        job(namespace=keys.SYSTEM_NAMESPACE),
        job(ownerReferences=owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")),
    ],
)
async def test_other_jobs_are_left_alone(world, body):
    created = await world.alice.create(JOBS, body, dry_run=True)
    assert created["spec"]["suspend"] is False
    assert "annotations" not in created["metadata"]


async def test_a_cron_jobs_job_is_held(world):
    body = job(ownerReferences=owned_by("batch/v1", "CronJob"))
    assert (await world.alice.create(JOBS, body))["spec"]["suspend"] is True


@pytest.mark.parametrize("kind", CUSTOM, ids=lambda kind: kind.kind)
async def test_every_custom_kind_is_held_and_stays_held(world, kind):
    held = True
    for field in reversed(kind.suspend_path):
        held = {field: held}
    body = {"metadata": metadata(), "spec": {"replicas": 2}}
    await world.tried(custom(kind), body)
    assert (await world.alice.create(custom(kind), body))["spec"] == {"replicas": 2} | held
    erase = {"spec": {kind.suspend_path[0]: None}}
    edited = await world.alice.patch(custom(kind), "default", body["metadata"]["name"], erase)
    assert edited["spec"] == {"replicas": 2} | held


async def test_a_plain_pod_is_gated_and_loses_what_it_copied(world):
    body = pod(gates=["example.com/own", keys.PLACEMENT_GATE], labels={keys.GANG: "g"})
    created = await world.alice.create(PODS, body)
    assert gates_of(created) == ["example.com/own", keys.ADMISSION_GATE]
    assert created["metadata"]["labels"] == {keys.QUEUE: "team"}
    with pytest.raises(Refused, match="Only Gangline starts"):
        await world.edit(created, {"spec": {"schedulingGates": None}})
    lifted = await world.edit(created, {"spec": {"schedulingGates": None}}, world.gangline)
    assert gates_of(lifted) == []


@pytest.mark.parametrize(
    ("owner", "labels", "gated"),
    [
        ("batch/v1 Job", {keys.GANG: "g"}, False),
        ("batch/v1 Job", {keys.POD_SET: "main"}, False),
        ("ray.io/v1 RayCluster", {keys.GANG: "g"}, False),
        ("apps/v1 DaemonSet", {}, False),
        ("batch/v1 Job", {}, True),
        ("ray.io/v1 RayCluster", {}, True),
        ("apps/v1 ReplicaSet", {}, True),
    ],
)
async def test_a_pod_is_gated_unless_its_owner_was_admitted(world, owner, labels, gated):
    body = pod(labels=labels, ownerReferences=owned_by(*owner.split()))
    created = await world.alice.create(PODS, body)
    assert gates_of(created) == [keys.ADMISSION_GATE] * gated
    assert has_exempt_owner(created) != gated
    if gated:
        with pytest.raises(Refused, match="Only Gangline starts"):
            await world.edit(created, {"spec": {"schedulingGates": None}})


async def test_whoever_installed_the_hold_is_bound_by_it(world):
    name = (await world.gangline.create(JOBS, job()))["metadata"]["name"]
    start = ("patch", "job", name, "-p", '{"spec": {"suspend": false}}')
    assert (await world.written(*start, user="admin"))["spec"]["suspend"] is True
    with pytest.raises(AssertionError, match="cannot be removed"):
        await world.run("label", "job", name, f"{keys.QUEUE}-", user="admin")


async def test_a_deployments_queue_reaches_its_pod_template(world):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": POD_SPEC["containers"]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    created = await world.alice.create(DEPLOYMENTS, {"metadata": metadata(), "spec": spec})
    assert created["spec"]["template"]["metadata"]["labels"] == {"a": "b", keys.QUEUE: "team"}
    name = created["metadata"]["name"]
    for priority in ("high", None):
        patch = {"metadata": {"labels": {keys.PRIORITY_CLASS: priority}}}
        edited = await world.alice.patch(DEPLOYMENTS, "default", name, patch)
        assert edited["spec"]["template"]["metadata"]["labels"].get(keys.PRIORITY_CLASS) == priority


@pytest.mark.parametrize("style", ["--server-side=false", "--server-side"])
async def test_applying_a_manifest_again_succeeds_and_starts_nothing(world, style):
    body = job(spec={"suspend": False})
    for _ in range(2):
        await asyncio.to_thread(world.kubectl.apply, body, "--validate=false", style)
    live = await world.alice.get(JOBS, "default", body["metadata"]["name"])
    assert live["spec"]["suspend"] is True


async def test_stamps_survive_an_edit_or_a_replacement(world):
    started = await world.started_job()
    assert started["spec"]["suspend"] is False
    forged = {keys.STAMP: "mine", keys.USER: "bob", keys.GRANT: None}
    edited = await world.edit(started, {"metadata": {"annotations": forged}})
    assert edited["metadata"]["annotations"] == started["metadata"]["annotations"]
    del edited["metadata"]["annotations"]
    replaced = await world.alice.replace(JOBS, edited)
    assert replaced["metadata"]["annotations"] == started["metadata"]["annotations"]
    assert replaced["spec"]["suspend"] is False


@pytest.mark.parametrize(
    ("spec", "status", "parallelism", "suspended"),
    [
        ({"completions": 9}, {}, 3, True),
        ({}, {}, 3, True),
        ({"completions": 9}, {}, 1, False),
        ({"completions": 2}, {}, 3, False),
        ({}, {"succeeded": 1}, 3, False),
    ],
)
async def test_a_running_job_is_suspended_by_the_write_that_would_add_pods(
    world, spec, status, parallelism, suspended
):
    created = await world.alice.create(JOBS, job(spec={"parallelism": 2} | spec))
    await world.edit(created, {"spec": {"suspend": False}}, world.gangline)
    name = created["metadata"]["name"]
    await world.gangline.patch(JOBS, "default", name, {"status": status}, status=True)
    edited = await world.edit(created, {"spec": {"parallelism": parallelism}})
    assert (edited["spec"]["parallelism"], edited["spec"]["suspend"]) == (parallelism, suspended)


async def test_a_waiting_job_cannot_be_stamped_by_its_user(world):
    waiting = await world.alice.create(JOBS, job())
    edited = await world.edit(waiting, {"metadata": {"annotations": {keys.STAMP: "mine"}}})
    assert edited["metadata"]["annotations"] == {keys.USER: "alice"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": {keys.QUEUE: None}}, "cannot be removed"),
        ({"labels": {keys.QUEUE: ""}}, "cannot be removed"),
        ({"labels": {keys.QUEUE: "other"}}, r"Run `gangline hold jobs/w\d+ -n default`"),
        ({"labels": {keys.MAX_EXEC_SECONDS: "9"}}, "on a running workload"),
        ({"ownerReferences": owned_by("ray.io/v1", "RayJob")}, "out of its queue"),
    ],
)
async def test_a_running_job_cannot_leave_its_terms(world, change, message):
    with pytest.raises(Refused, match=message):
        await world.edit(await world.started_job(), {"metadata": change})


async def test_a_priority_class_may_be_changed_or_removed_but_not_emptied(world):
    def classed(name):
        return {"metadata": {"labels": {keys.PRIORITY_CLASS: name}}}

    job = await world.edit(await world.started_job(), classed("high"))
    with pytest.raises(Refused, match="cannot be emptied"):
        await world.edit(job, classed(""))
    assert keys.PRIORITY_CLASS not in (await world.edit(job, classed(None)))["metadata"]["labels"]


async def test_a_user_may_suspend_a_job_and_then_move_it(world):
    stopped = await world.edit(await world.started_job(), {"spec": {"suspend": True}})
    moved = await world.edit(stopped, {"metadata": {"labels": {keys.QUEUE: "other"}}})
    assert moved["metadata"]["labels"][keys.QUEUE] == "other"


async def test_a_late_queue_label_never_passes_for_an_admission(world):
    join = {"metadata": {"labels": {keys.QUEUE: "team"}}, "spec": {"suspend": False}}
    forged = {keys.STAMP: "s", keys.GRANT: "g"}
    running = await world.alice.create(JOBS, job(queue="", annotations=forged))
    with pytest.raises(Refused, match="on a running workload") as refusal:
        await world.edit(running, join)
    program, *advice = shlex.split(str(refusal.value).split("`")[1])
    assert program == "kubectl"
    joined = await world.edit(await world.written(*advice), join)
    assert joined["spec"]["suspend"] is True
    assert joined["metadata"]["annotations"] == {keys.USER: "alice"}


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"labels": {keys.GANG: None}}},
        {"metadata": {"labels": {keys.ATTEMPT: "2"}}},
        {"spec": {"schedulingGates": None}},
    ],
)
async def test_an_attempts_pod_keeps_its_labels_and_its_gate(world, change):
    body = pod(
        queue="",
        gates=[keys.PLACEMENT_GATE],
        labels={keys.GANG: "g", keys.ATTEMPT: "1"},
        ownerReferences=owned_by("batch/v1", "Job"),
    )
    created = await world.alice.create(PODS, body)
    with pytest.raises(Refused, match="Only Gangline"):
        await world.edit(created, change)
    await world.edit(created, {"metadata": {"ownerReferences": None}})


async def test_the_hold_follows_its_settings(world, monkeypatch):
    settings = HoldSettings(default_queue_namespaces=frozenset({"research"}))
    await sync_hold(world.gangline, settings)
    await world.until_job(job(queue="", namespace="research"), held=True)
    defaulted = await world.tried(JOBS, job(queue="", namespace="research"))
    assert defaulted["metadata"]["labels"][keys.QUEUE] == "default"
    await world.until_job(job(queue=""), held=False)
    unlabelled = maker("CronJob", queue="", namespace="research")

    async def names_its_user():
        made = await world.written("create", "--dry-run=server", body=unlabelled)
        return made["spec"]["jobTemplate"]["metadata"].get("annotations")

    # Its binding is written after the Job's, so the API server may load it a second later.
    assert await eventually_async(names_its_user) == {keys.USER: "alice"}

    only = Requirement(key="kubernetes.io/metadata.name", operator="NotIn", values=("research",))
    settings = replace(settings, manage_all=True, selector=(only,), frameworks=("batch/job",))
    await sync_hold(world.gangline, settings)
    await world.until_job(job(queue=""), held=True)
    await world.until_job(job(namespace="research"), held=False)
    await world.until_job(job(queue="", namespace="kube-system"), held=False)
    with monkeypatch.context() as read_only:
        read_only.setattr(world.gangline, "patch", lambda *write: pytest.fail(f"wrote {write}"))
        await sync_hold(world.gangline, settings)
    assert gates_of(await world.tried(PODS, pod())) == []
    unlabelled = await world.alice.create(JOBS, job(queue=""))
    assert (await world.edit(unlabelled, {"spec": {"suspend": False}}))["spec"]["suspend"] is True

    await sync_hold(world.gangline, HoldSettings())
    await world.until_job(job(queue=""), held=False)
    await world.until_job(job(namespace="research"), held=True)


async def test_an_outage_blocks_at_most_the_creation_of_managed_objects(world):
    waiting = await world.alice.create(JOBS, job())
    await world.stop_server()
    try:
        await world.alice.create(JOBS, job(queue=""))
        await world.alice.create(JOBS, job(namespace="kube-system"))
        admitted = pod(labels={keys.GANG: "g"}, ownerReferences=owned_by("batch/v1", "Job"))
        await world.alice.create(PODS, admitted)
        await world.edit(waiting, {"metadata": {"labels": {"note": "x"}}})
        await world.edit(waiting, {"spec": {"suspend": False}}, world.gangline)
        if world.form == "policy":
            assert (await world.alice.create(JOBS, job()))["spec"]["suspend"] is True
        else:
            with pytest.raises(Unreachable, match="failed calling webhook"):
                await world.alice.create(JOBS, job())
    finally:
        world.start_server()
        await world.until_job(job(), held=True)


async def test_a_mounted_certificate_is_served_as_it_is(world, tmp_path):
    if world.form == "policy":
        assert not await find(world.gangline, manifests.MUTATING_WEBHOOKS, "gangline-hold")
        return
    secret = await world.gangline.get(SECRETS, keys.SYSTEM_NAMESPACE, manifests.WEBHOOK_SECRET)
    for name, content in secret["data"].items():
        (tmp_path / name).write_bytes(b64decode(content))
    await world.stop_server()
    world.start_server(certificate_folder=tmp_path)
    await world.until_job(job(), held=True)


async def test_only_the_webhook_needs_a_certificate_and_renews_it(world):
    async def trusted():
        hooks = await world.gangline.get(manifests.MUTATING_WEBHOOKS, "", "gangline-hold")
        return b64decode(hooks["webhooks"][0]["clientConfig"]["caBundle"])

    if world.form == "policy":
        with pytest.raises(ClusterError, match="not found"):
            await world.gangline.get(SECRETS, keys.SYSTEM_NAMESPACE, manifests.WEBHOOK_SECRET)
        return
    first = await trusted()
    await world.stop_server()
    world.start_server()
    await world.until_job(job(), held=True)
    assert await trusted() == first
    world.clock.ahead_ms = 300 * 86_400_000

    async def both_are_trusted():
        bundle = await trusted()
        return bundle != first and bundle.endswith(first)

    await eventually_async(both_are_trusted)


async def test_a_pod_that_its_parent_suspends_is_held_until_it_is_given_a_queue(world):
    marked = pod(queue="", annotations={keys.SUSPENDING_PARENT: "example.com/parent"})
    created = await world.alice.create(PODS, marked)
    assert gates_of(created) == [keys.ADMISSION_GATE]
    queued = await world.edit(created, {"metadata": {"labels": {keys.QUEUE: "team"}}})
    assert gates_of(queued) == [keys.ADMISSION_GATE]
    assert gates_of(await world.alice.create(PODS, pod(queue=""))) == []


@pytest.mark.parametrize("roles", [("worker",), ("leader", "worker")])
async def test_each_template_of_a_leader_worker_set_gets_its_queue_and_its_user(world, roles):
    await world.gangline.apply(CRDS, open_definition(LEADER_WORKER_SET))
    templates = {f"{role}Template": {"spec": POD_SPEC} for role in roles}
    body = {"metadata": metadata(), "spec": {"leaderWorkerTemplate": templates}}
    held = (await world.tried(custom(LEADER_WORKER_SET), body))["spec"]["leaderWorkerTemplate"]
    marks = {"labels": {keys.QUEUE: "team"}, "annotations": {keys.USER: "alice"}}
    assert held == {name: {"metadata": marks, "spec": POD_SPEC} for name in templates}
