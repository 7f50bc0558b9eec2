"""Gangs that arrive while something breaks, and what must be true afterwards."""

import json
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

from gangline_log import history
from gangline_log.log import LogUnavailable
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from tests.support.billing import values
from tests.support.cluster import KubectlFailed
from tests.support.gangs import job, queue
from tests.support.waiting import eventually

# One gang runs throughout, and three more fit beside it, so any backlog presses on the limit.
QUOTA_GPUS = 8
QUEUES = [*queue("team", gpus=QUOTA_GPUS), *queue("probes", gpus=8)]
PATIENCE_S = 180
_ARRIVAL_S = 4
_LIFE = {"GangQueued", "GangAdmitted", "GangReleased", "GangEnded"}


class Trial:
    """Every gang is healthy, unless its name begins with `broken`."""

    def __init__(self, gangline):
        self.gangline, self.kubectl = gangline, gangline.kubectl
        self._numbers = count()
        self.wait_for("GangReady", self.submit("steady", "team"))
        self._steady_pods = self._pods_of("steady-0")

    def submit(self, prefix, queue="probes", **fields):
        name = f"{prefix}-{next(self._numbers)}"
        self.kubectl.create(job(name, queue, 2, gpus=1, **fields))
        return name

    def wait_for(self, type, name):
        return self.until(lambda: self.gangline.facts(type, name))[0]

    def until(self, condition):
        def asked():
            with suppress(LogUnavailable):
                return condition()

        return eventually(asked, PATIENCE_S)

    def expect_service(self):
        """A start and a timeout need the watcher, admission and the evictor."""
        name = self.submit("broken", ready_after="never", ready_timeout="1s")
        self.wait_for("GangStopped", name)
        self.kubectl.run("delete", "job", name)

    def expect_audit(self):
        """Every fact in the journal so far reaches the audit."""

        async def journalled(log):
            return {event.id async for event in history.audit_trail(log)}

        ids = self.until(lambda: self.gangline.read(journalled))
        self.until(lambda: ids <= {event["id"] for event in self._audit()})

    @contextmanager
    def arrivals(self):
        over = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            arriving = pool.submit(self._arrive, over)
            try:
                yield
            finally:
                over.set()
            arriving.result()
        arrived = self.until(self._all_complete)
        self._check_health()
        self._check_charges()
        self._check_audit(arrived)
        self.gangline.cli("replay", "--verify")
        self.kubectl.run("delete", "jobs", *arrived)

    def _arrive(self, over):
        while not over.is_set():
            with suppress(KubectlFailed):  # The API server may be away.
                self.submit("arrival", "team", run_for="3s")
                self._unfinished()
            over.wait(_ARRIVAL_S)

    def _unfinished(self):
        """Also checks the limit by the cluster's own account, whatever the log says."""
        jobs = self.kubectl.list("jobs", labels=f"{keys.QUEUE}=team")
        unfinished = [each for each in jobs if not each["status"].get("succeeded")]
        started = sum(2 for each in unfinished if not each["spec"]["suspend"])
        if started > QUOTA_GPUS:
            raise OverflowError(f"{started} GPUs are in use")
        return unfinished

    def _all_complete(self):
        assert len(self._unfinished()) == 1
        names = [each["metadata"]["name"] for each in self.kubectl.list("jobs")]
        arrived = [name for name in names if name.startswith("arrival")]
        assert set(arrived) <= {fact.ref.name for _, fact in self.gangline.facts("GangReleased")}
        return arrived

    def _pods_of(self, name):
        pods = self.kubectl.list("pods", labels=f"job-name={name}")
        return {pod["metadata"]["uid"] for pod in pods}

    def _check_health(self):
        for type in ("StopOrdered", "GangStopped"):
            stops = [fact for _, fact in self.gangline.facts(type)]
            assert [fact for fact in stops if not fact.ref.name.startswith("broken")] == []
        assert self._pods_of("steady-0") == self._steady_pods
        assert [name for name, each in self.gangline.services.items() if not each.running] == []

    def _check_charges(self):
        used = Counter()
        for _, fact in self.gangline.facts():
            if billing := getattr(fact, "billing", None):
                used[billing.cluster_queue] += sum(charge.amount for charge in billing.charges)
                assert 0 <= used["team"] <= QUOTA_GPUS, fact
        assert used["team"] == 2

    def _check_audit(self, arrived):
        self.expect_audit()
        lives = defaultdict(set)
        for event in self._audit():
            lives[event["subject"]].add(event["data"]["fact"]["type"])
        assert [name for name in arrived if not lives[f"default/{name}"] >= _LIFE] == []

    def _audit(self):
        if self.gangline.log_url.startswith("kafka"):
            lines = self.gangline.read(lambda log: values(log, Topic.AUDIT))
        else:
            lines = self.gangline.cli("audit").stdout.splitlines()
        return [json.loads(line) for line in lines]
