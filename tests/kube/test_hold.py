"""One suite for both forms of the hold, against a real API server."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest
import pytest_asyncio

from gangline_kube.client import connect
from gangline_kube.cluster import ClusterError, Refused, Resource, Unreachable
from gangline_kube.hold import HoldSettings, manifests, sync_hold
from gangline_kube.hold.kinds import HELD_KINDS
from gangline_kube.hold.manifests import SECRETS
from gangline_kube.hold.webhook import serve_webhook
from gangline_kube.installation import holding
from gangline_kube.installation.changes import Changes
from gangline_kube.installation.definitions import CRDS
from gangline_kube.installation.kueue import DEPLOYMENTS
from gangline_kube.lookup import find
from gangline_kube.resources import JOBS, NAMESPACES, PODS
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.matching import Requirement
from gangline_stack.processes import free_port
from tests.support.cluster import Kubectl
from tests.support.waiting import eventually_async

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]

CUSTOM = [kind for kind in HELD_KINDS if "." in kind.group]
POD_SPEC = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}
names = (f"w{number}" for number in count())


def metadata(queue="team", namespace="default", labels=None, **more):
    labels = ({keys.QUEUE: queue} if queue else {}) | (labels or {})
    return {"name": next(names), "namespace": namespace, "labels": labels, **more}


def job(*args, spec=None, **options):
    spec = {"template": {"spec": POD_SPEC}} | (spec or {})
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(*args, **options),
        "spec": spec,
    }


def pod(*args, gates=(), **options):
    spec = POD_SPEC | {"schedulingGates": [{"name": gate} for gate in gates]}
    return {"metadata": metadata(*args, **options), "spec": spec}


def owned_by(api_version, kind):
    return [{"apiVersion": api_version, "kind": kind, "name": "o", "uid": "1", "controller": True}]


def gates_of(body):
    return [gate["name"] for gate in body["spec"].get("schedulingGates", [])]


def custom(kind):
    return Resource(f"{kind.group}/v1", kind.kind, kind.plural)


def open_definition(kind):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [version],
        },
    }


class MovableClock(SystemClock):
    ahead_ms = 0

    def now_ms(self):
        return super().now_ms() + self.ahead_ms


class World:
    def __init__(self, form, gangline, alice, kubectl):
        self.form, self.gangline, self.alice, self.kubectl = form, gangline, alice, kubectl
        self.clock = MovableClock()
        self.server = None

    def start_server(self, **options):
        serving = serve_webhook(self.gangline, self.clock, check_s=0.3, **options)
        self.server = asyncio.create_task(serving)

    async def stop_server(self):
        self.server.cancel()
        with suppress(asyncio.CancelledError):
            await self.server

    async def tried(self, resource, body):
        """The object as it would be created, once the API server is ready to say."""

        async def attempt():
            with suppress(ClusterError):
                return await self.alice.create(resource, body, dry_run=True)

        return await eventually_async(attempt)

    async def until_job(self, body, *, held):
        async def agrees():
            return (await self.tried(JOBS, body))["spec"]["suspend"] == held

        await eventually_async(agrees)

    async def edit(self, body, patch, by=None):
        resource = PODS if body["kind"] == "Pod" else JOBS
        where = body["metadata"]["namespace"], body["metadata"]["name"]
        return await (by or self.alice).patch(resource, *where, patch)

    async def started_job(self):
        stamps = {keys.STAMP: "stamp", keys.GRANT: "grant", keys.UNDO: "undo"}
        start = {"metadata": {"annotations": stamps}, "spec": {"suspend": False}}
        return await self.edit(await self.alice.create(JOBS, job()), start, self.gangline)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["policy", "webhook"])
async def world(request, plane):
    alices = plane.kubeconfig_for_user("alice")
    async with connect(str(plane.kubeconfig)) as gangline, connect(str(alices)) as alice:
        for name in (keys.SYSTEM_NAMESPACE, "research"):
            await gangline.apply(NAMESPACES, manifests.manifest(NAMESPACES, name))
        for kind in CUSTOM:
            await gangline.apply(CRDS, open_definition(kind))
        world = World(request.param, gangline, alice, Kubectl(plane, alices))
        world.start_server()
        url = f"https://127.0.0.1:{free_port()}" if request.param == "webhook" else ""
        changes = Changes(gangline, print, dry_run=False)
        await holding.install_hold(changes, await holding.choose_hold(gangline, url))
        if url:
            await asyncio.sleep(1.2)  # Until the API server has dropped the policies.
        await world.until_job(job(), held=True)
        yield world
        await world.stop_server()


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
    ("owner", "gated"),
    [("batch/v1 Job", False), ("ray.io/v1 RayCluster", False), ("apps/v1 ReplicaSet", True)],
)
async def test_a_pod_is_gated_unless_its_owner_is_held(world, owner, gated):
    created = await world.alice.create(PODS, pod(ownerReferences=owned_by(*owner.split())))
    assert gates_of(created) == [keys.ADMISSION_GATE] * gated


async def test_a_deployments_queue_reaches_its_pod_template(world):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": POD_SPEC["containers"]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    created = await world.alice.create(DEPLOYMENTS, {"metadata": metadata(), "spec": spec})
    assert created["spec"]["template"]["metadata"]["labels"] == {"a": "b", keys.QUEUE: "team"}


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
        ({"labels": {keys.QUEUE: "other"}}, "on a running workload"),
        ({"labels": {keys.MAX_EXEC_SECONDS: "9"}}, "on a running workload"),
        ({"ownerReferences": owned_by("ray.io/v1", "RayJob")}, "out of its queue"),
    ],
)
async def test_a_running_job_cannot_leave_its_terms(world, change, message):
    with pytest.raises(Refused, match=message):
        await world.edit(await world.started_job(), {"metadata": change})


async def test_a_user_may_suspend_a_job_and_then_move_it(world):
    stopped = await world.edit(await world.started_job(), {"spec": {"suspend": True}})
    moved = await world.edit(stopped, {"metadata": {"labels": {keys.QUEUE: "other"}}})
    assert moved["metadata"]["labels"][keys.QUEUE] == "other"


async def test_a_late_queue_label_never_passes_for_an_admission(world):
    join = {"metadata": {"labels": {keys.QUEUE: "team"}}, "spec": {"suspend": False}}
    forged = {keys.STAMP: "s", keys.GRANT: "g"}
    running = await world.alice.create(JOBS, job(queue="", annotations=forged))
    with pytest.raises(Refused, match="on a running workload"):
        await world.edit(running, join)
    joined = await world.edit(await world.edit(running, {"spec": {"suspend": True}}), join)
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
        await world.alice.create(PODS, pod(ownerReferences=owned_by("batch/v1", "Job")))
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
