"""A full cluster with a backlog, in which gangs and nodes all differ. Only the scheduler runs."""

import gc
import time
from itertools import count, pairwise
from random import Random

from gangline_ledger.gang import Phase
from gangline_scheduler import Input, Scheduler, StoredState
from gangline_scheduler.pieces import at_once
from gangline_schemas import facts as f
from gangline_schemas import policy as p
from gangline_schemas.inputs import AnyInput
from tests.support import differing as build
from tests.support.differing import GI, GPU, PRIORITIES, Driver, admitted

QUEUES, _LOCAL_QUEUES = 10, 4
_HOUR_MS = 3_600_000
_PREEMPTS = {"preempt_within": "LowerPriority", "reclaim": "Any"}
POLICIES = {
    "plain quota": {},
    "preemption": _PREEMPTS,
    "fair sharing": _PREEMPTS,
    "backfill": {"strategy": "Backfill"},
    "shortest first": {"strategy": "ShortestFirst", "max_wait_ms": 22 * _HOUR_MS},
    "admission fair sharing": {"by_usage": True},
    "budgets": {},
}
# Every queue has a budget. What these do now that theirs is spent:
_SPENT = {"q0": "IdleOnly", "q1": "IdleOnly", "q2": "Wait"}
# As many records as a leader takes from the log for one step.
_BATCH = 500
_NODES_AT_ONCE = 20
# Any more would empty the cluster.
_FINISHES = 20
_OPENING_STARTS = 200


class Backlog(Driver):
    """One cohort of ten queues, each with four LocalQueues. Its GPU quota is exactly the nodes'."""

    def __init__(self, policy: str, capacity: str, nodes: int, waiting: int) -> None:
        self._stored = StoredState()
        super().__init__(Scheduler(self._stored))
        self._rng, self._numbers, self._waiting, self._nodes = Random(0), count(), waiting, nodes
        self._capacity = capacity
        # The processor time of each step since it was last cleared.
        self.steps_s: list[float] = []
        self.fed: list[list[Input]] = []
        gc.disable()  # Only while building, where collecting would be most of the time.
        self.feed(_policy(policy, capacity, nodes))
        # Lower priorities would all be preempted at once, so those that run are of the highest.
        for first in range(0, nodes, _NODES_AT_ONCE):
            some = [build.node(n) for n in range(first, first + _NODES_AT_ONCE)]
            sizes = [([1, 1, 2], [1, 1, 2, 4], PRIORITIES - 1)] * (3 * len(some))
            self.feed([*some, *(self._new_gang(*size) for size in sizes)])
        self.top_up()
        gc.enable()
        gc.collect(1)

    def step(self, inputs: list[Input]) -> list[f.Fact]:
        self.fed.append(inputs)
        began = time.process_time()
        facts = super().step(inputs)
        self.steps_s.append(time.process_time() - began)
        return facts

    def top_up(self) -> None:
        while (missing := self._waiting - len(self.in_phase(Phase.WAITING))) > 0:
            self.feed([self._new_gang() for _ in range(min(missing, _BATCH))])

    def switch_s(self, policy: str) -> float:
        """The step that takes in another policy. Acting on it is left to the next leader."""
        self.step(self.inputs(_policy(policy, self._capacity, self._nodes)))
        return self.steps_s[-1]

    def opening_s(self, policy: str, nodes: int) -> tuple[float, float]:
        """A new leader's longest step with this many nodes and their quota, and a start's cost."""
        for first in range(self._nodes, nodes, _BATCH):
            self.feed([build.node(n) for n in range(first, min(nodes, first + _BATCH))])
        self._nodes = nodes
        self.switch_s(policy)
        self.scheduler = Scheduler(self._stored)
        at_once(self.scheduler.preparing((), self.now_ms))
        self.steps_s.clear()
        starts = 0
        while starts < _OPENING_STARTS:
            starts += len(admitted(self.step(())))
        return max(self.steps_s), sum(self.steps_s) / starts

    def arrival_s(self) -> float:
        return self._cost_s(self._new_gang())

    def finish_s(self) -> float:
        """With the starts and preemptions that follow from it."""
        return self._cost_s(self.finished(self._rng.choice(self.in_phase())))

    def unrelated_pod_s(self) -> float:
        pod = build.stranger(next(self._numbers), f"n{self._rng.randrange(self._nodes)}")
        return self._cost_s(pod) + self._cost_s(build.gone(pod))

    def fitting_gang_s(self) -> float:
        """Until a short gang with no GPU is admitted, when every step also brings churn."""
        last = self._new_gang([1], [0], 0, limit_s=1)
        records, running, facts = [last], self.in_phase(), []
        self._rng.shuffle(running)
        self.steps_s.clear()
        while not any(isinstance(x, f.GangAdmitted) and x.gang == last.uid for x in facts):
            pod = build.stranger(next(self._numbers), f"n{self._rng.randrange(self._nodes)}")
            records += [pod, build.gone(pod)]
            if len(self.steps_s) < _FINISHES:
                records.append(self.finished(running.pop()))
            facts += self.step(self.inputs(records))
            records = []
        spent_s = sum(self.steps_s)
        self.feed([*self.effects(facts), build.gone(last)])
        return spent_s

    def restart_s(self) -> float:
        """The longest piece of a new leader's indexes. Its first steps are then in `steps_s`."""
        del self.scheduler
        gc.collect()  # The old leader's indexes would be in another process.
        pauses = [time.process_time()]
        self.scheduler = Scheduler(self._stored, load=False)
        for pieces in (self.scheduler.loading(), self.scheduler.preparing((), self.now_ms)):
            pauses += [*(time.process_time() for _ in pieces), time.process_time()]
        spent_s = max(after - before for before, after in pairwise(pauses))
        self._cost_s(build.stranger(next(self._numbers), None))
        return spent_s

    def _cost_s(self, record: AnyInput) -> float:
        self.now_ms += 1000
        self.steps_s.clear()
        self.feed([record])
        return sum(self.steps_s)

    def _new_gang(self, pods=(1, 2, 4, 8), gpus=(1, 2, 4, 8), priority=None, limit_s=0) -> AnyInput:
        rng, number = self._rng, next(self._numbers)
        return build.gang(
            number,
            f"q{number % QUEUES}-{number // QUEUES % _LOCAL_QUEUES}",
            (build.pod_set(rng, rng.choice(pods), rng.choice(gpus)),),
            rng.randrange(PRIORITIES) if priority is None else priority,
            active_deadline_ms=(limit_s or rng.randrange(600, 8 * 3600)) * 1000,
        )


def _policy(name: str, capacity: str, nodes: int) -> list[AnyInput]:
    amounts = {GPU: 8, "cpu": 96_000, "memory": 1024 * GI}
    quotas = {resource: p.Quota(nominal=n * nodes // QUEUES) for resource, n in amounts.items()}
    fields = {"cohort": "all", "groups": (build.group(gpu=quotas),), "namespaces": ()}
    queues = [p.ClusterQueue(name=f"q{n}", **fields, **POLICIES[name]) for n in range(QUEUES)]
    fair = build.FAIR if name == "fair sharing" else ()
    settings = p.Settings(readiness=p.Readiness(enabled=False), fair_strategies=fair)
    if POLICIES[name].get("by_usage"):
        sharing = p.UsageSharing(half_life_ms=_HOUR_MS, interval_ms=60_000)
        settings = settings.evolve(usage_sharing=sharing)
    objects: list[p.Named] = [settings, p.Flavor(name="gpu", capacity=capacity)]
    for queue in (each.name for each in queues):
        names = (f"default/{queue}-{n}" for n in range(_LOCAL_QUEUES))
        objects += (p.LocalQueue(name=each, cluster_queue=queue) for each in names)
        objects += [_budget(queue)] if name == "budgets" else []
    return build.policy(*objects, queues=queues)


def _budget(queue: str) -> p.Budget:
    hours, then = {GPU: "0" if queue in _SPENT else "10000000"}, _SPENT.get(queue, "Wait")
    return p.Budget(name=queue, cluster_queue=queue, period="Month", hours=hours, when_spent=then)
