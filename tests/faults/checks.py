"""A check's controller and an autoscaler that are slow, repeat themselves and answer late.

Each Ready annotates the pods with the attempt that it was read in, so a start shows whose answer
let it through.
"""

import asyncio
import re
from collections import Counter

from gangline_kube.resources import (
    ADMISSION_CHECKS,
    JOBS,
    POD_TEMPLATES,
    PROVISIONING_REQUESTS,
    WORKLOADS,
)
from gangline_schemas import keys
from gangline_sim.objects import condition_holds
from tests.faults import truth as real
from tests.faults.users import view_of
from tests.faults.violation import require
from tests.support import scenario_checks as build

_READ_IN = "example.com/read-in"
_MOST_REFUSALS = 2


def manifests():
    yield build.check("slow")
    yield from build.provisioning("nodes", retryStrategy={"backoffBaseSeconds": 2})


def strategy(flavors):
    rules = [{"name": "slow"}, {"name": "nodes", "onFlavors": flavors[:1]}]
    return {"admissionChecksStrategy": {"admissionChecks": rules}}


class CheckControllers:
    def __init__(self, world, random):
        self._world, self._store, self._random = world, world.store, random
        self._refusals, self._reading = Counter(), set()
        check = self._store.get(ADMISSION_CHECKS, "", "slow")
        self._store.patch(check, build.activity(), status=True)
        self._store.observe(WORKLOADS, self._workload_written)
        self._store.observe(PROVISIONING_REQUESTS, self._request_written)
        self._store.observe(JOBS, self._job_written)

    def check_nothing_is_left(self):
        left = [*self._store.all(PROVISIONING_REQUESTS), *self._store.all(POD_TEMPLATES)]
        require(not left, f"outlives its attempt: {[each['metadata']['name'] for each in left]}")

    def _later(self, action, *arguments):
        delay_s = self._random.uniform(0, self._random.choice((0.01, 1, 20, 90)))
        delay_s += self._world.weather.outage_s("api")
        asyncio.get_running_loop().call_later(delay_s, action, *arguments)

    def _refuses(self, name):
        """Only so often, or no gang would ever run."""
        if self._random.random() > 0.2 or self._refusals[name] >= _MOST_REFUSALS:
            return False
        self._refusals[name] += 1
        self._world.truth.excuses[name].add("AdmissionCheck")
        return True

    def _workload_written(self, old, new):
        entries = new.get("status", {}).get("admissionChecks", ()) if new else ()
        asked = any((each["name"], each["state"]) == ("slow", "Pending") for each in entries)
        if asked and condition_holds(new, "QuotaReserved") and _attempt_of(new):
            key = new["metadata"]["uid"]
            if key not in self._reading:
                self._reading.add(key)
                self._later(self._answer, new, self._random.random() < 0.5)

    def _answer(self, read, carefully):
        """Carefully is with the resourceVersion that it read. Otherwise it overwrites, twice."""
        self._reading.discard(read["metadata"]["uid"])
        live = self._store.find(WORKLOADS, "default", read["metadata"]["name"])
        if live is None:
            return
        if carefully and live is not read:
            self._workload_written(None, live)
            return
        if self._refuses(view_of(read)):
            status = build.answered(read, "slow", "Retry", requeueAfterSeconds=3)
        else:
            marks = {"annotations": {_READ_IN: _attempt_of(read)}}
            updates = [{"name": each["name"]} | marks for each in read["spec"]["podSets"]]
            status = build.answered(read, "slow", "Ready", podSetUpdates=updates)
        self._write(read, status)
        if not carefully:
            self._later(self._write, read, status)

    def _write(self, read, status):
        live = self._store.find(WORKLOADS, "default", read["metadata"]["name"])
        if live and live["metadata"]["uid"] == read["metadata"]["uid"]:
            [entry] = (each for each in status["admissionChecks"] if each["name"] == "slow")
            self._world.note(f"check: {view_of(read)} {entry['state']} for {_attempt_of(read)}")
            self._store.put(live, live | {"status": status})

    def _request_written(self, old, new):
        if old is None:
            self._later(self._provision, new)

    def _provision(self, request):
        live = self._store.find(PROVISIONING_REQUESTS, "default", request["metadata"]["name"])
        if live and live["metadata"]["uid"] == request["metadata"]["uid"]:
            name = view_of({"metadata": live["metadata"]["ownerReferences"][0]})
            outcome = "Failed" if self._refuses(name) else "Provisioned"
            status = {"conditions": [{"type": outcome, "status": "True"}]}
            self._store.patch(live, {"status": status}, status=True)

    def _job_written(self, old, new):
        if not (old and new and real.is_suspended(old)) or real.stamp(old) == real.stamp(new):
            return
        attempt, stopped = real.stamp(new)
        if not stopped and real.annotation(new, keys.GRANT):
            read_in = real.annotation(new["spec"]["template"], _READ_IN)
            name = real.gang_of(new)
            require(read_in == str(attempt), f"started {name} {attempt} on an answer to {read_in}")


def _attempt_of(workload):
    """The attempt that its entries are open for, as text. Empty if there is none."""
    words = [each.get("message", "") for each in workload["status"]["conditions"]]
    found = re.search(r"Answers count for attempt ([1-9][0-9]*)-", " ".join(words))
    return found[1] if found else ""
