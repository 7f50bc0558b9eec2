"""A small controller for PyTorchJobs, so that gangs of several pod sets have pods."""

import asyncio

from gangline_kube.resources import PODS
from gangline_ledger.wording import timestamp
from gangline_sim.objects import condition_holds, merged
from gangline_workloads.kinds import KINDS

PYTORCH_JOBS = KINDS["PyTorchJob"].resource


class TrainingOperator:
    def __init__(self, store, lag_ms):
        self._store, self._lag_s, self._queued = store, lag_ms / 1000, set()
        store.observe(PYTORCH_JOBS, lambda old, new: self._enqueue((new or old)["metadata"]))
        store.observe(PODS, self._pod_changed)

    def _pod_changed(self, old, new):
        for owner in (new or old)["metadata"].get("ownerReferences", ()):
            if owner["kind"] == "PyTorchJob":
                self._enqueue(owner)

    def _enqueue(self, named):
        if named["name"] not in self._queued:
            self._queued.add(named["name"])
            asyncio.get_running_loop().call_later(self._lag_s, self.sync, named["name"])

    def sync(self, name):
        self._queued.discard(name)
        job = self._store.find(PYTORCH_JOBS, "default", name)
        if job is None or condition_holds(job, "Succeeded") or condition_holds(job, "Failed"):
            return
        suspended = job["spec"]["runPolicy"].get("suspend")
        roles, phases = {}, []
        for role, replicas in job["spec"]["pytorchReplicaSpecs"].items():
            own = [self._phase(job, role, n, suspended) for n in range(replicas["replicas"])]
            roles[role] = {"active": own.count("Running"), "succeeded": own.count("Succeeded")}
            phases += own
        state = "Suspended" if suspended else "Running" if "Running" in phases else "Created"
        if "Failed" in phases or set(phases) == {"Succeeded"}:
            state = "Failed" if "Failed" in phases else "Succeeded"
            for role, replicas in job["spec"]["pytorchReplicaSpecs"].items():
                for index in range(replicas["replicas"]):
                    self._phase(job, role, index, unwanted=True)
        conditions = job.get("status", {}).get("conditions")
        now = timestamp(self._store.clock.now_ms())
        if not condition_holds(job, state):
            conditions = [{"type": state, "status": "True", "lastTransitionTime": now}]
        status = {"conditions": conditions, "replicaStatuses": roles}
        if not suspended:
            status["startTime"] = job.get("status", {}).get("startTime", now)
        self._store.put(job, job | {"status": status})

    def _phase(self, job, role, index, unwanted):
        """Make or delete one replica's pod. Only a ready one counts as running."""
        metadata = job["metadata"]
        prefix = f"{metadata['name']}-{role.lower()}-{index}-"
        staying = (p for p in self._store.all(PODS) if "deletionTimestamp" not in p["metadata"])
        pod = next((p for p in staying if p["metadata"]["name"].startswith(prefix)), None)
        if pod and unwanted:
            self._store.delete(pod)
        elif pod:
            phase = pod["status"]["phase"]
            return None if phase == "Running" and not condition_holds(pod, "Ready") else phase
        elif not unwanted:
            owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "controller": True}
            owner |= {"name": metadata["name"], "uid": metadata["uid"]}
            template = job["spec"]["pytorchReplicaSpecs"][role]["template"]
            marks = {"metadata": {"generateName": prefix, "ownerReferences": [owner]}}
            self._store.create(PODS, merged(template, marks))
        return None
