"""Either form of the hold on a real API server, and manifests to try it with."""

import asyncio
import json
import subprocess
from contextlib import suppress
from itertools import count

import pytest_asyncio

from gangline_install import holding
from gangline_install.changes import Changes
from gangline_install.definitions import CRDS
from gangline_kube.client import connect
from gangline_kube.cluster import ClusterError, Resource
from gangline_kube.resources import JOBS, NAMESPACES, PODS
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.kinds import REGISTRY
from gangline_stack.processes import free_port
from gangline_workloads.hold import manifests
from gangline_workloads.hold.webhook import serve_webhook
from tests.support.cluster import Kubectl
from tests.support.waiting import eventually_async

CUSTOM = [kind for kind in REGISTRY if "." in kind.group]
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


def maker(kind, queue="team", on="template", namespace="default"):
    """A workload whose pods or Jobs a controller makes, labelled on `itself` or a template."""
    labels = {keys.QUEUE: queue} if queue else {}
    template = {"metadata": {"labels": {"a": "b"} | (labels if on == "template" else {})}}
    spec = {"template": template | {"spec": POD_SPEC}}
    if kind == "CronJob":
        job_labels = labels if on == "jobTemplate" else {}
        job_template = {"metadata": {"labels": job_labels}, "spec": spec}
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": job_template}
    elif kind != "Job":
        spec["template"]["spec"] = {"containers": POD_SPEC["containers"]}
        spec["selector"] = {"matchLabels": {"a": "b"}}
    return {
        "apiVersion": "batch/v1" if kind.endswith("Job") else "apps/v1",
        "kind": kind,
        "metadata": metadata(queue if on == "itself" else "", namespace),
        "spec": spec,
    }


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
        "metadata": {
            "name": f"{kind.plural}.{kind.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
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
    def __init__(self, form, gangline, alice, kubectl, plane):
        self.form, self.gangline, self.alice, self.kubectl = form, gangline, alice, kubectl
        self.clock = MovableClock()
        self.plane = plane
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

    async def run(self, *args, body=None, user="alice"):
        """What kubectl printed to its two streams. In a thread, as the webhook is served here."""
        command = [self.plane.kubectl, f"--kubeconfig={self.plane.kubeconfig_for_user(user)}"]
        command += [f"--cache-dir={self.plane.folder / 'kubectl-cache'}", *args]
        command += ["--validate=false", "-f", "-"] if body else []
        done = await asyncio.to_thread(
            subprocess.run, command, input=json.dumps(body), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    async def written(self, *args, **options):
        """The object as kubectl stored it."""
        return json.loads((await self.run(*args, "-ojson", **options)).stdout)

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
        world = World(request.param, gangline, alice, Kubectl(plane, alices), plane)
        world.start_server()
        url = f"https://127.0.0.1:{free_port()}" if request.param == "webhook" else ""
        changes = Changes(gangline, print, dry_run=False)
        await holding.install_hold(changes, await holding.choose_hold(gangline, url))
        if url:
            await asyncio.sleep(1.2)  # Until the API server has dropped the policies.
        await world.until_job(job(), held=True)
        yield world
        await world.stop_server()
