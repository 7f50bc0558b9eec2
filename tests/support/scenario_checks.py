"""The verbs of a scenario that play a check's controller, the autoscaler and a Workload's maker."""

import asyncio

from gangline_kube.resources import JOBS, PROVISIONING_REQUESTS, WORKLOADS
from gangline_ledger.wording import timestamp
from gangline_schemas import keys
from gangline_schemas.checks import PROVISIONING_CONTROLLER
from gangline_sim.cluster import MemoryCluster
from gangline_stack.autoscaler import Autoscaler
from tests.support import scenario_manifests as build


def check(name, controller="example.com/test", timeout=None, **spec):
    metadata = {"annotations": {keys.CHECK_TIMEOUT: timeout} if timeout else {}}
    spec = {"controllerName": controller, **spec}
    return build.manifest("AdmissionCheck", name, metadata=metadata, spec=spec)


def provisioning(name, timeout=None, **spec):
    """A check with its config."""
    kind = "ProvisioningRequestConfig"
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": kind, "name": name}
    return [
        build.manifest(kind, name, spec={"provisioningClassName": "stand-in", **spec}),
        check(name, PROVISIONING_CONTROLLER, timeout, parameters=parameters),
    ]


def activity(active=True, message=""):
    condition = {"type": "Active", "status": str(active), "reason": "Test", "message": message}
    return {"status": {"conditions": [condition | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]}}


def answered(workload, name, state, **fields):
    """Its whole status, with one entry changed."""
    entries = workload["status"]["admissionChecks"]
    assert name in [entry["name"] for entry in entries], f"{name} is not among {entries}."
    entries = [e | {"state": state, **fields} if e["name"] == name else e for e in entries]
    return workload["status"] | {"admissionChecks": entries}


class CheckVerbs:
    async def check(self, name, active=True, message="", **fields):
        [made] = await self.world.apply([check(name, **fields)])
        self.world.store.patch(made, activity(active, message), status=True)

    async def provision(self, name, **spec):
        await self.world.apply(provisioning(name, **spec))

    async def autoscaler(self):
        autoscaler = Autoscaler(MemoryCluster(self.world.store), self.world.clock)
        self.autoscaling = asyncio.create_task(autoscaler.run())

    async def request(self, job, *conditions):
        """The autoscaler sets these conditions on a Job's request."""
        requests = self.world.store.all(PROVISIONING_REQUESTS)
        workload = self.workload_of(job)["metadata"]["name"]
        [request] = (r for r in requests if r["metadata"]["name"].startswith(f"{workload}-"))
        status = {"conditions": [{"type": name, "status": "True"} for name in conditions]}
        self.world.store.patch(request, {"status": status}, status=True)

    async def answer(self, job, name, state, **fields):
        workload = self.workload_of(job)
        status = answered(workload, name, state, **fields)
        self.world.store.patch(workload, {"status": status}, status=True)

    async def read(self, job):
        """A slow controller reads a Workload."""
        self.long_ago = self.workload_of(job)

    async def late(self, job, name, state):
        """It writes back the status that it read, with its answer and with no precondition."""
        status = answered(self.long_ago, name, state)
        self.world.store.patch(self.workload_of(job), {"status": status}, status=True)

    async def shows(self, job, entries=None, **conditions):
        """Expect these conditions, each as "Status Reason", and these fields of check entries."""
        status = self.workload_of(job)["status"]
        shown = {c["type"]: f"{c['status']} {c['reason']}" for c in status["conditions"]}
        assert {name: shown.get(name) for name in conditions} == conditions, shown
        if entries is not None:
            listed = {entry["name"]: entry for entry in status.get("admissionChecks", ())}
            assert listed.keys() == entries.keys(), listed
            for name, fields in entries.items():
                assert {field: listed[name].get(field) for field in fields} == fields, listed

    async def count(self, **kinds):
        """Expect so many objects of each kind."""
        found = {kind: len(self.world.store.all(build.resource_named(kind))) for kind in kinds}
        assert found == kinds, f"@{self.world.elapsed_ms // 1000}: {found}"

    def workload_of(self, name):
        """The Workload of this name, or else the one that a Job of this name has."""
        store = self.world.store
        if found := store.find(WORKLOADS, "default", name):
            return found
        uid = self.world.job(name)["metadata"]["uid"]
        labelled = (w for w in store.all(WORKLOADS) if w["metadata"].get("labels"))
        return next(w for w in labelled if w["metadata"]["labels"].get(keys.JOB_UID) == uid)

    async def workload(self, name, spec=None, metadata=None, pod_set="main", **fields):
        """A Workload as another would make it, for the Job that `submit` makes of these fields."""
        job = build.job(name, fields.pop("queue", next(iter(self.queues))), **fields)
        pod_set = {"name": pod_set, "count": job["spec"]["parallelism"]}
        pod_set["template"] = job["spec"]["template"]
        spec = {"queueName": job["metadata"]["labels"][keys.QUEUE], "podSets": [pod_set]} | (
            spec or {}
        )
        await self.apply(f"Workload/{name}", metadata=metadata or {}, spec=spec)

    async def patch(self, name, **patch):
        """Edit a Workload."""
        self.world.store.patch(self.workload_of(name), patch)

    async def condition(self, name, type, status, reason="Test"):
        """Set a condition of a Workload, as its maker would."""
        workload = self.workload_of(name)
        others = [each for each in workload["status"]["conditions"] if each["type"] != type]
        at = timestamp(self.world.clock.now_ms())
        new = {"type": type, "status": status, "reason": reason, "lastTransitionTime": at}
        self.world.store.patch(workload, {"status": {"conditions": [*others, new]}}, status=True)

    async def relabel(self, name, **labels):
        await self.world.cluster.patch(JOBS, "default", name, {"metadata": {"labels": labels}})
