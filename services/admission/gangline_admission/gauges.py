"""The metrics that are worked out from the scheduler's reports at each scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from gangline_ledger.charges import FlavorResource, usage_of
from gangline_ledger.gang import Gang
from gangline_scheduler import Reports
from gangline_schemas.policy import LocalQueue
from gangline_schemas.reasons import Wait
from gangline_schemas.topics import INPUTS

# Kueue calls a workload active until it has been tried and found not to fit.
_ONLY_ITS_TURN = (Wait.BEHIND_HEAD, Wait.OTHERS_NOT_READY, Wait.VICTIMS_STOPPING, Wait.PAUSED)
_RESOURCE_GAUGES = {
    "nominal_quota": "A queue's own quota.",
    "borrowing_limit": "The most that a queue may borrow.",
    "lending_limit": "The most that a queue lends.",
    "resource_reservation": "What a queue's gangs hold.",
    "resource_usage": "What a queue's admitted gangs hold.",
}


def gauges(reports: Reports, role: str) -> Iterator[Metric]:
    yield from _gang_gauges(reports, role)
    yield from _queue_gauges(reports, role)
    yield from _problems(reports)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"kueue_{name}", text, labels=[*labels, "replica_role"])


def _standing(gang: Gang) -> str | None:
    if gang.grant:
        return "reserving" if gang.awaits_checks else "holding"
    if gang.inactive:
        return None
    untried = gang.reason is None or gang.reason.type in _ONLY_ITS_TURN
    return "active" if gang.queued and untried else "inadmissible"


def _gang_gauges(reports: Reports, role: str) -> Iterator[Metric]:
    tally: Counter[tuple[str | None, ...]] = Counter()
    for gang in reports.gangs.values():
        standing = _standing(gang)
        tally[gang.cluster_queue, standing] += 1
        tally[gang.request.spec.queue, gang.ref.namespace, standing] += 1
    cluster_queues = [(name,) for name in reports.queues()]
    local_queues = [tuple(q.name.split("/")[::-1]) for q in reports.policies.all(LocalQueue)]
    for prefix, labels, queues in (
        ("", ["cluster_queue"], cluster_queues),
        ("local_queue_", ["name", "namespace"], local_queues),
    ):
        pending = _gauge(f"{prefix}pending_workloads", "Gangs that wait.", *labels, "status")
        reserving = _gauge(f"{prefix}reserving_active_workloads", "Gangs with quota.", *labels)
        admitted = _gauge(f"{prefix}admitted_active_workloads", "Admitted gangs.", *labels)
        for queue in queues:
            for status in ("active", "inadmissible"):
                pending.add_metric([*queue, status, role], tally[*queue, status])
            holding = tally[*queue, "holding"]
            reserving.add_metric([*queue, role], holding + tally[*queue, "reserving"])
            admitted.add_metric([*queue, role], holding)
        yield from (pending, reserving, admitted)


def _queue_gauges(reports: Reports, role: str) -> Iterator[Metric]:
    status = _gauge("cluster_queue_status", "1 for a queue's status.", "cluster_queue", "status")
    share = _gauge("cluster_queue_weighted_share", "Its fair share.", "cluster_queue", "cohort")
    labels = ("cohort", "cluster_queue", "flavor", "resource")
    resources = [_gauge(f"cluster_queue_{n}", t, *labels) for n, t in _RESOURCE_GAUGES.items()]
    unchecked: defaultdict[str | None, Counter[FlavorResource]] = defaultdict(Counter)
    for gang in reports.gangs.values():
        if gang.awaits_checks:
            unchecked[gang.cluster_queue].update(usage_of(gang.slices))
    for queue in reports.queues().values():
        cohort = queue.policy.cohort or ""
        live = "pending" if queue.inactive else "active"
        current = "terminating" if queue.policy.terminating else live
        for each in ("pending", "active", "terminating"):
            status.add_metric([queue.policy.name, each, role], each == current)
        share.add_metric([queue.policy.name, cohort, role], queue.share)
        for (flavor, resource), quota in queue.quotas.items():
            used = queue.used.get((flavor, resource), 0)
            admitted = used - unchecked[queue.policy.name][flavor, resource]
            amounts = (quota.nominal, quota.borrowing_limit, quota.lending_limit, used, admitted)
            for gauge, amount in zip(resources, amounts, strict=True):
                if amount is not None:
                    value = amount / 1000 if resource == "cpu" else amount
                    gauge.add_metric([cohort, queue.policy.name, flavor, resource, role], value)
    yield from (status, share, *resources)


def _problems(reports: Reports) -> Iterator[Metric]:
    set_aside = CounterMetricFamily(
        "gangline_records_set_aside", "Input records that could not be read.", labels=["topic"]
    )
    for topic in INPUTS:
        set_aside.add_metric([topic], reports.set_aside().get(topic, 0))
    yield set_aside
    yield GaugeMetricFamily(
        "gangline_policies_refused",
        "Queues and configurations whose latest version is bad, so that an older one applies.",
        len(reports.policies.refused),
    )
    yield GaugeMetricFamily(
        "gangline_admission_paused",
        "1 while another controller is live, or Gangline only observes.",
        reports.pause() is not None,
    )
