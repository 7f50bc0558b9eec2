"""The invariants, tested at each journal record and each write to the cluster.

It reads the journal as plain JSON, and shares no logic with the scheduler.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import orjson

from gangline_kube.resources import JOBS, PODS
from gangline_schemas import keys
from tests.faults import truth as real
from tests.faults.excuses import Excuses
from tests.faults.lives import Lives
from tests.faults.plan import NODE_GPUS
from tests.faults.processes import now_s
from tests.faults.reservations import Reservations
from tests.faults.training_operator import PYTORCH_JOBS
from tests.faults.violation import require
from tests.support.scenario_manifests import GPU

_TIMEOUTS = ("ReadyTimeout", "RecoveryTimeout", "UnscheduledTimeout")
_MOST_ATTEMPTS = 40


@dataclass
class Holding:
    name: str
    attempt: int
    queue: str
    slices: list
    adopted: bool
    billed: int = 0
    ended: bool = False
    loose: bool = False
    was_ready: bool = False
    granted_pods: int = 0
    fewest_pods: int = 0
    elastic: bool = False

    @property
    def pods(self):
        return sum(piece["count"] for piece in self.slices)

    @property
    def leaving(self):
        return any(piece.get("leaving") for piece in self.slices)

    def gpus(self, flavor=None):
        own = (piece for piece in self.slices if flavor in (None, piece["flavors"].get(GPU)))
        return sum(piece["count"] * piece["amounts"].get(GPU, 0) for piece in own)

    def places(self):
        # Pods that someone else let loose have no gate, so they are not where we planned them.
        for piece in () if self.loose else self.slices:
            for node, pods in piece.get("placement", {}).get("nodes", {}).items():
                yield node, pods * piece["amounts"][GPU], piece["placement"].get("machine")


class Checker:
    def __init__(self, plan, truth, latest_ms, note):
        """`latest_ms` gives the latest time that any process's clock has shown."""
        self._plan, self._truth, self._latest_ms, self._note = plan, truth, latest_ms, note
        # By gang and attempt. They outlast a log, as its delayed writes do.
        self._grants, self._causes = {}, {}
        self.admitted, self._timed_out = set(), defaultdict(set)
        self.counts = Counter()
        self.begin_log()
        for resource in (JOBS, PYTORCH_JOBS, PODS):
            truth.store.observe(resource, self._written)
        # After our own observers, so that a stop is judged before it closes its excuse.
        self.excuses, self.lives = Excuses(plan, truth), Lives(truth.store)

    def begin_log(self):
        self.holdings, self.inactive = {}, {}
        self._leader, self.steps = (0, ""), 0
        self._priorities, self._minimums, self._victims, self._reported = {}, {}, {}, {}
        self.log_began_s, self._endings = now_s(), Counter()
        self.reservations = Reservations(self._truth)
        self._inherited = set(self._grants)
        self._running_before = {
            real.gang_of(w): real.stamp(w) for w in self._truth.workloads() if self._runs(w)
        }

    def appended(self, topic, offset, value):
        if topic == "pods" and b'"PodSeen"' in value and b'"member"' in value:
            self._reported.setdefault(orjson.loads(value)["uid"], offset)
        if topic == "pods":
            self.reservations.pod_reported(offset, value)
        if topic != "journal":
            return
        entry = orjson.loads(value)
        writer = entry["epoch"], entry["nonce"]
        if entry["type"] == "Claim" and entry["epoch"] > self._leader[0]:
            self._leader = writer
            self._note(f"{entry['nonce']} leads")
        elif (writer, entry.get("number")) == (self._leader, self.steps + 1):
            self.steps += 1
            for fact in entry["facts"]:
                self.counts[fact["type"]] += 1
                if "gang" in fact:
                    self._note(fact)
                    self._take(fact, fact["ref"]["name"], entry["positions"]["pods"])
            self.reservations.follow(entry, self.holdings, self._latest_ms())
            self._check_gates()

    def _check_gates(self):
        """A pin may land after its log is lost or its Job deleted, and is charged when seen."""
        for uid, holding in self.holdings.items():
            if (
                holding.elastic
                and not (holding.adopted or holding.ended)
                and (holding.name, holding.attempt) not in self._inherited
            ):
                ungated = [
                    pod["metadata"]["name"]
                    for pod in self._truth.holders(None, self._latest_ms())
                    if (real.label(pod, keys.GANG), real.label(pod, keys.ATTEMPT))
                    == (uid, str(holding.attempt))
                    and not real.is_gated(pod)
                ]
                require(
                    len(ungated) <= holding.pods, f"ungated past the grant: {ungated} of {holding}"
                )

    def _take(self, fact, name, pods_read):
        uid, kind = fact["gang"], fact["type"]
        if "request" in fact:
            self._priorities[uid] = fact["request"]["priority"]
            self._minimums[uid] = sum(
                d.get("minCount", d["count"]) for d in fact["request"]["demands"]
            )
            if holding := self.holdings.get(uid):
                asked = sum(demand["count"] for demand in fact["request"]["demands"])
                holding.fewest_pods = min(holding.fewest_pods, asked)
        if kind in ("GangAdmitted", "GangAdopted"):
            self._charge(fact, name)
        elif kind == "CapacityReserved":
            self._victims[uid] = fact["victims"]
        elif kind in ("StopOrdered", "StopProposed"):
            self._causes[name, fact["attempt"]] = fact["cause"]["type"]
            if by := fact["cause"].get("by"):
                self._check_preemption(uid, name, by)
        elif kind == "ShrinkOrdered":
            self._check_preemption(uid, name, fact["cause"]["by"])
            kept = sum(piece["count"] for piece in fact["slices"] if not piece.get("leaving"))
            require(kept >= self._minimums[uid], f"shrunk below its minimum: {name}")
            self.holdings[uid].slices = fact["slices"]
        elif kind == "GangDeactivated":
            self.inactive[name] = fact["why"]
            asked = fact["why"] != "User" or "Deactivated" in self._truth.excuses[name]
            require(asked or self._inherited, f"deactivated unasked: {name}")
        elif kind in ("GangReactivated", "GangEnded"):
            self.inactive.pop(name, None)
        if kind == "GangEnded":
            self._endings[uid] += 1
            # A group is its pods, so each that is added may begin another gang of its name.
            require(self._endings[uid] <= 1 + self._truth.added[name], f"ended twice: {name}")
        if holding := self.holdings.get(uid):
            self._follow(holding, fact, pods_read)

    def _follow(self, holding, fact, pods_read):
        holding.ended |= fact["type"] == "GangEnded"
        holding.was_ready |= fact["type"] == "GangReady"
        holding.loose |= fact.get("cause", {}).get("type") == "NotAdmitted"
        if fact["type"] == "GangEnded":
            pods = filter(real.is_live, self._truth.pods(holding.name))
            holding.loose |= any(_runs_past_the_queue(pod) for pod in pods)
        if fact["type"] == "ChecksPassed":
            holding.slices = fact["grant"]["slices"]
            self._check_nodes(holding, holding)
        if "billing" not in fact:
            return
        holding.billed += sum(charge["amount"] for charge in fact["billing"]["charges"])
        if fact["type"] == "GangReshaped":
            holding.slices = fact["slices"]
            holding.fewest_pods = min(holding.fewest_pods, holding.pods)
            if "added" in fact:
                self._check_quota(replace(holding, slices=fact["added"]))
                self._check_nodes(holding, replace(holding, slices=fact["added"]))
        elif fact["type"] == "GangReleased":
            holding.slices = []
            del self.holdings[fact["gang"]]
            self._check_release(holding, pods_read)
        require(holding.billed == holding.gpus(), f"billed wrongly: {holding}")

    def _charge(self, fact, name):
        require(fact["gang"] not in self.holdings, f"charged twice: {name}")
        require(fact["attempt"] < _MOST_ATTEMPTS, f"never at rest: {name} starts for ever")
        grant, adopted = fact["grant"], fact["type"] == "GangAdopted"
        new = Holding(name, fact["attempt"], grant["clusterQueue"], grant["slices"], adopted)
        new.granted_pods = new.fewest_pods = new.pods
        new.elastic = any(piece.get("elastic") for piece in new.slices)
        self.holdings[fact["gang"]] = new
        self._grants[name, new.attempt] = max(new.gpus(), self._grants.get((name, new.attempt), 0))
        if adopted:
            return
        self.admitted.add(name)
        self._check_quota(new)
        self._check_nodes(new, new)
        charged = {holding.name for holding in self.holdings.values()}
        for other, stamp in self._running_before.items():
            live = self._truth.workload(other)
            if live and self._runs(live) and real.stamp(live) == stamp:
                require(other in charged, f"admitted before adopting: {name} before {other}")

    @staticmethod
    def _runs(workload):
        started = not real.stamp(workload)[1]
        return started and not real.is_suspended(workload) and not real.has_ended(workload)

    def _check_quota(self, new):
        queues = self._plan.queues
        for flavor in (flavor for flavor in self._plan.flavors if new.gpus(flavor)):
            used = Counter()
            for holding in self.holdings.values():
                used[holding.queue] += holding.gpus(flavor)
            own = queues[new.queue].quotas[flavor]
            complaint = f"a limit was passed: {new.name} makes {dict(used)} of {flavor}"
            if not queues[new.queue].cohort:
                require(used[new.queue] <= own.nominal, complaint)
                continue
            if own.borrowing is not None:
                require(used[new.queue] <= own.nominal + own.borrowing, complaint)
            lent, drawn = {}, {}
            for name, queue in queues.items():
                quota = queue.quotas[flavor]
                lent[name] = quota.nominal if quota.lending is None else quota.lending
                drawn[name] = max(0, used[name] - (quota.nominal - lent[name]))
            require(not drawn[new.queue] or sum(drawn.values()) <= sum(lent.values()), complaint)

    def _check_nodes(self, new, added):
        places = [(h, *place) for h in self.holdings.values() for place in h.places()]
        for node, _, machine in added.places():
            here = [(holding, gpus) for holding, at, gpus, _ in places if at == node]
            require(sum(gpus for _, gpus in here) <= NODE_GPUS, f"a node was overfilled: {node}")
            if machine:
                require(all(holder is new for holder, _ in here), f"a machine is shared: {node}")
                part = machine["partition"]
                taken = {at for _, at, _, m in places if m and m["partition"] == part}
                require(len(taken) <= self._plan.partitions[part], f"a partition overflows: {part}")

    def _check_release(self, holding, pods_read):
        """Only a Job that still exists vouches for pods that the watcher has yet to report."""
        job = self._truth.workload(holding.name)
        vouched = job and job["kind"] == "Job" and not holding.ended
        if job and not holding.ended and real.stamp(job)[0] > holding.attempt:
            return  # A write from the last log overtook it, and is adopted next.
        for pod in self._truth.holders(None, self._latest_ms()):
            name, known = pod["metadata"]["name"], self._reported.get(pod["metadata"]["uid"])
            # A copy that passed the hold gave its pods the original's uid, which hides them.
            copied = job and real.label(pod, keys.GANG) != job["metadata"]["uid"]
            own = holding.name in (name, real.gang_of(pod)) and not copied
            if own and real.label(pod, keys.ATTEMPT) == str(holding.attempt):
                seen = known is not None and known < pods_read
                require(not (vouched or seen), f"released under a pod: {name}")
        if job and not holding.ended:
            stopped = real.stamp(job) >= (holding.attempt, True)
            require(stopped, f"released before its stop: {holding.name}")

    def _check_preemption(self, uid, name, by):
        require(uid in self._victims.get(by["gang"], ()), f"evicted for no reservation: {name}")
        theirs, ours = self._plan.queues[by["clusterQueue"]], self.holdings[uid]
        outranked = self._priorities[by["gang"]] > self._priorities[uid]
        if by["basis"] == "InMachinePool":
            allowed = ours.gpus("pool") > 0
        else:
            policy = theirs.options["within" if theirs.name == ours.queue else "reclaim"]
            allowed = policy == "Any" or (policy == "LowerPriority" and outranked)
        require(allowed, f"evicted without the right: {name} by {by['ref']['name']}")

    def _written(self, old, new):
        if old is None:
            return
        name = real.gang_of(old)
        if new and new["kind"] == "Pod" and real.is_gated(old) and not real.is_gated(new):
            self._check_gates()
        if new is None or real.stamp(old) == real.stamp(new):
            return
        (attempt, stopped), before = real.stamp(new), real.stamp(old)
        self._note(
            f"{new['metadata']['name']} is stamped {'stop' if stopped else 'start'} {attempt}"
        )
        require((attempt, stopped) > before, f"a stamp went back: {name}")
        if stopped:
            self._check_stop(name, attempt, old)
            return
        require((name, attempt) in self._grants, f"started unadmitted: {name}")
        if new["kind"] != "Pod" and real.is_suspended(old) and not real.is_elastic(new):
            asked, granted = sum(real.wanted(new)), self._grants[name, attempt]
            require(asked <= granted, f"started beyond its grant: {name}, {asked} of {granted}")

    def _check_stop(self, name, attempt, old):
        cause = self._causes.get((name, attempt))
        require(cause, f"stopped with no order: {name}")
        excuses = self._truth.excuses[name]
        if cause in _TIMEOUTS:
            # A group's stop is a write to each pod, and the first of them is judged.
            fair = attempt in self._timed_out[name] or self.excuses.covers(name, attempt)
            self._timed_out[name].add(attempt)
            require(fair, f"a healthy gang timed out: {name}")
            ready = old["kind"] != "Pod" and not real.is_suspended(old) and real.is_ready(old)
            require(not ready, f"a ready gang timed out: {name}")
        elif cause == "Deactivated":
            require(cause in excuses or self._timed_out[name], f"stopped as inactive: {name}")
        elif cause == "SpecChanged" and cause not in excuses:
            idle = not any(
                real.is_staying(pod) and not real.is_gated(pod) for pod in self._truth.pods(name)
            )
            require(idle and real.is_elastic(old), f"stopped for no cause: {name} {cause}")
        elif cause == "AdmissionCheckTimeout":
            self._timed_out[name].add(attempt)
            require(real.stamp(old) < (attempt, False), f"a check's deadline stopped {name} late")
        elif cause == "Replaced":
            require(real.annotation(old, keys.REPLACE_AFTER), f"moved unasked: {name}")
        else:
            require(
                cause == "Preempted" or cause in excuses, f"stopped for no cause: {name} {cause}"
            )


def _runs_past_the_queue(pod):
    return bool(pod["spec"].get("nodeName")) and not real.label(pod, keys.ATTEMPT)
