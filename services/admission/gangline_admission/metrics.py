"""Prometheus metrics under Kueue's names, labels and buckets, and a few of our own.

Counters follow accepted steps. Gauges are worked out at each scrape, and only on the leader, so
that a sum over replicas counts nothing twice.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.registry import Collector

from gangline_admission.gauges import gauges
from gangline_admission.service import Admission
from gangline_admission.views.workload_status import kueue_names
from gangline_ledger.gang import Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.journal import Step
from gangline_schemas.reasons import Cause, Stop

_BY_QUEUE = ("cluster_queue", "priority_class")
_BY_EVICTION = ("reason", "underlying_cause", "priority_class")
_STEP_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

# A fact, and its gang before and after the step.
_Change = tuple[f.GangFact, Gang | None, Gang | None]


class Metrics(Collector):
    """One for a process. `admission` is set to the Admission that runs in it now."""

    def __init__(self, registry: CollectorRegistry, role: str) -> None:
        self.admission: Admission | None = None
        self._registry, self._role = registry, role
        self._attempts = self._counter("admission_attempts", "Steps that tried a gang.", ["result"])
        self._attempt_time = self._histogram(
            "admission_attempt_duration", "How long those steps took.", ["result"],
            Histogram.DEFAULT_BUCKETS,
        )  # fmt: skip
        self._reserved = self._twins("quota_reserved_workloads", "Gangs given quota.")
        self._admitted = self._twins("admitted_workloads", "Gangs admitted.")
        self._finished = self._twins("finished_workloads", "Gangs that succeeded or failed.")
        self._evicted = self._twins("evicted_workloads", "Evictions.", _BY_EVICTION)
        self._evicted_once = self._counter(
            "evicted_workloads_once", "Gangs ever evicted.", ["cluster_queue", *_BY_EVICTION]
        )
        self._preempted = self._counter(
            "preempted_workloads", "Preemptions.", ["preempting_cluster_queue", "reason"]
        )
        self._reserved_wait = self._wait("quota_reserved", "From queueing to quota.")
        self._admission_wait = self._wait("admission", "From queueing to admission.", doublings=14)
        self._checks_wait = self._wait("admission_checks", "From quota to admission.")
        self._ready_wait = self._wait("ready", "From queueing until all pods are ready.")
        self._start_wait = self._wait("admitted_until_ready", "From admission until ready.")
        self._step_time = Histogram(
            "gangline_step_duration_seconds", "How long the scheduler took to decide a step.",
            buckets=_STEP_BUCKETS, registry=registry,
        )  # fmt: skip
        registry.register(self)

    def observe(self, step: Step) -> Callable[[], None]:
        """Call it before the step is published. What it returns does the counting, at leisure."""
        admission = self.admission
        if admission is None or admission.committed is None:
            return lambda: None
        before, after = admission.committed.gangs, admission.ledger.gangs
        changes = [
            (fact, before.get(fact.gang), after.get(fact.gang))
            for fact in step.facts
            if isinstance(fact, f.GangFact)
        ]
        return partial(self._count_step, step, admission.committed.step_seconds, changes)

    def _count_step(self, step: Step, seconds: float, changes: Sequence[_Change]) -> None:
        self._step_time.observe(seconds)
        types = {type(fact) for fact in step.facts}
        if types & {f.GangAdmitted, f.GangDeferred}:
            result = "success" if f.GangAdmitted in types else "inadmissible"
            self._attempts.labels(result, self._role).inc()
            self._attempt_time.labels(result, self._role).observe(seconds)
        for fact, before, after in changes:
            if gang := before or after:
                self._count(fact, gang, after or gang, step.time_ms)

    def collect(self) -> Iterator[Metric]:
        if self.admission and self.admission.committed:
            yield from gauges(self.admission.committed.reports, self._role)

    def _count(self, fact: f.GangFact, before: Gang, after: Gang, now_ms: int) -> None:
        priority = after.request.spec.priority_class or after.request.spec.pod_priority_class or ""
        labels = (after.cluster_queue or "", priority, self._role)
        queued_ms = before.created_ms if before.stopped_ms is None else before.waiting_since_ms
        waited_s = max(0, now_ms - queued_ms) / 1000
        match fact:
            case f.GangAdmitted():
                self._add(self._reserved, after, priority)
                self._reserved_wait.labels(*labels).observe(waited_s)
                if not fact.checks:
                    self._add(self._admitted, after, priority)
                    self._admission_wait.labels(*labels).observe(waited_s)
            case f.ChecksPassed():
                self._add(self._admitted, after, priority)
                self._admission_wait.labels(*labels).observe(waited_s)
                reserved_ms = before.admitted_ms if before.grant else now_ms
                self._checks_wait.labels(*labels).observe((now_ms - reserved_ms) / 1000)
            case f.GangReady() if before.phase in (Phase.ADMITTED, Phase.STARTING):
                self._ready_wait.labels(*labels).observe(waited_s)
                self._start_wait.labels(*labels).observe((now_ms - before.admitted_ms) / 1000)
            case f.GangEnded(outcome="Succeeded" | "Failed"):
                self._add(self._finished, before, priority)
            case f.GangStopped(cause=cause) if before.grant:
                why = (*_eviction_reason(cause, after), priority)
                self._add(self._evicted, before, *why)
                if cause.type not in dict(before.stops):
                    self._evicted_once.labels(before.grant.cluster_queue, *why, self._role).inc()
                if cause.by:
                    self._preempted.labels(cause.by.cluster_queue, cause.by.basis, self._role).inc()

    def _add(self, twins: tuple[Counter, Counter], gang: Gang, *labels: str) -> None:
        twins[0].labels(gang.cluster_queue or "", *labels, self._role).inc()
        twins[1].labels(gang.request.spec.queue, gang.ref.namespace, *labels, self._role).inc()

    def _twins(
        self, name: str, text: str, labels: Sequence[str] = ("priority_class",)
    ) -> tuple[Counter, Counter]:
        return (
            self._counter(name, text, ["cluster_queue", *labels]),
            self._counter(f"local_queue_{name}", text, ["name", "namespace", *labels]),
        )

    def _counter(self, name: str, text: str, labels: Sequence[str]) -> Counter:
        return Counter(f"kueue_{name}", text, [*labels, "replica_role"], registry=self._registry)

    def _wait(self, name: str, text: str, doublings: int = 12) -> Histogram:
        buckets = [1, *(2.5 * 2**power for power in range(doublings + 1))]
        return self._histogram(f"{name}_wait_time", text, _BY_QUEUE, buckets)

    def _histogram(
        self, name: str, text: str, labels: Sequence[str], buckets: Sequence[float]
    ) -> Histogram:
        names = [*labels, "replica_role"]
        return Histogram(
            f"kueue_{name}_seconds", text, names, buckets=buckets, registry=self._registry
        )


def _eviction_reason(cause: Cause, gang: Gang) -> tuple[str, str]:
    if cause.type is Stop.DEACTIVATED and gang.inactive and gang.inactive != "User":
        return cause.type.value, gang.inactive
    return kueue_names(cause.type)
