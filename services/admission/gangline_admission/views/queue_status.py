"""The statuses of queues, cohorts and pools. Pure."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import ceil

from gangline_admission.views.conditions import Conditions
from gangline_admission.views.notices import policy_notice
from gangline_kube.cluster import Object
from gangline_ledger.charges import FlavorResource, usage_of
from gangline_ledger.checks import provisions, why_inactive
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.policy_wording import describe_boost, describe_spent
from gangline_ledger.shares import Account
from gangline_ledger.wording import timestamp
from gangline_scheduler import QueueReport, Reports
from gangline_schemas import keys
from gangline_schemas.policy import (
    AdmissionCheck,
    Boost,
    Budget,
    ClusterQueue,
    Cohort,
    LocalQueue,
    Policy,
    Pool,
)
from gangline_schemas.quantities import format_amount

# A policy object's kind and name.
PolicyKey = tuple[str, str]
# The status, reason and message of the Active condition.
_Active = tuple[bool, str, str]
_LARGEST_SHARE = 2**63 - 1


@dataclass(slots=True)
class Tally:
    """A queue's counts of gangs, and its usage."""

    pending: int = 0
    admitted: int = 0
    usage: Counter[FlavorResource] = field(default_factory=Counter)
    # The part of those two that still waits for admission checks.
    unchecked: int = 0
    unchecked_usage: Counter[FlavorResource] = field(default_factory=Counter)


class Tallies:
    """What each queue's gangs add up to."""

    def __init__(self) -> None:
        self._by_queue: defaultdict[PolicyKey, Tally] = defaultdict(Tally)

    def of(self, kind: str, name: str) -> Tally:
        return self._by_queue.get((kind, name)) or Tally()

    def count(self, gang: Gang, sign: int) -> list[PolicyKey]:
        """Returns the queues that it is counted in."""
        queues = [
            ("ClusterQueue", gang.cluster_queue or ""),
            ("LocalQueue", f"{gang.ref.namespace}/{gang.request.spec.queue}"),
        ]
        usage = {pair: sign * amount for pair, amount in usage_of(gang.slices).items()}
        for key in queues:
            tally = self._by_queue[key]
            tally.pending += sign * (gang.phase is Phase.WAITING and not gang.inactive)
            tally.admitted += sign * (gang.grant is not None and gang.outcome is None)
            tally.usage.update(usage)
            if gang.awaits_checks and gang.grant:
                tally.unchecked += sign * (gang.outcome is None)
                tally.unchecked_usage.update(usage)
            if not (tally.pending or tally.admitted or any(tally.usage.values())):
                del self._by_queue[key]
        return queues


def status_of(
    key: PolicyKey, reports: Reports, tallies: Tallies, previous: Object, at_ms: int
) -> Object | None:
    """None for an object that the scheduler has yet to read."""
    policy, problem = reports.policies.named(*key), reports.policies.refused.get(key)
    if policy is None and problem is None:
        return None
    conditions = Conditions(previous, at_ms)
    fields: Object = {}
    if isinstance(policy, LocalQueue):
        queue = reports.queue(policy.cluster_queue)
        conditions.put("Active", *_local_queue_active(policy, queue))
        fields = _counts(tallies.of(*key), queue, borrowed=False)
        fields["flavorUsage"] = fields["flavorsUsage"]
        fields |= _consumed(reports.account(policy.name))
    elif isinstance(policy, AdmissionCheck):
        if not provisions(policy):
            return None  # Its status is its own controller's.
        why = why_inactive(policy, reports.policies)
        conditions.put("Active", not why, "BadParametersRef" if why else "Active", why or "Ready")
    elif isinstance(policy, Pool):
        fields = _pool(policy, reports, tallies)
    elif isinstance(policy, Budget):
        spent = reports.policies.allowances.spent.get(policy.name)
        words = describe_spent(spent) if spent else "`gangline status` shows what has been used"
        conditions.put("Spent", bool(spent), "Spent" if spent else "Open", words)
    elif isinstance(policy, Boost):
        boost = reports.policies.allowances.boosts.get(policy.name)
        active, words = bool(boost and not boost.ended), describe_boost(boost) if boost else "Ended"
        conditions.put("Active", active, "InForce" if active else "Ended", words)
    elif isinstance(policy, Cohort):
        fields = _share(reports.cohort_share(policy.name), reports)
    elif policy and (queue := reports.queue(policy.name)):
        conditions.put("Active", *_cluster_queue_active(queue))
        fields = _counts(tallies.of(*key), queue, borrowed=True) | _share(queue.share, reports)
        fields["queueingStrategy"] = queue.policy.strategy
    elif problem and key[0] in ("ClusterQueue", "LocalQueue"):
        conditions.put("Active", False, "Refused", problem)
    if notice := policy_notice(problem, _without_effect(policy, reports) if policy else ()):
        conditions.put("Accepted", not problem, notice.reason, notice.message)
    elif isinstance(policy, ClusterQueue) and policy.unsupported:
        conditions.put("Accepted", False, "Unsupported", f"{policy.unsupported} is not supported")
    else:
        conditions.put("Accepted", True, "Accepted", "Every field is in force")
    return fields | {"conditions": conditions.listed()}


def _without_effect(policy: Policy, reports: Reports) -> tuple[str, ...]:
    """The fields that are ignored, with an order by usage that lacks another setting."""
    measured = reports.policies.settings.usage_sharing is not None
    if isinstance(policy, ClusterQueue) and policy.by_usage and not measured:
        return *policy.ignored, "spec.admissionScope until admissionFairSharing is configured"
    if isinstance(policy, LocalQueue) and policy.by_user:
        queue = reports.policies.get(ClusterQueue, policy.cluster_queue)
        if not (queue and queue.by_usage and measured):
            return *policy.ignored, f"{keys.SHARE_AMONG_USERS} until its ClusterQueue goes by usage"
    return policy.ignored


def _cluster_queue_active(queue: QueueReport) -> _Active:
    if queue.inactive is None:
        return True, "Ready", "Can admit new workloads"
    reason, words = queue.inactive
    return False, reason, f"Can't admit new workloads: it {words}"


def _local_queue_active(local: LocalQueue, queue: QueueReport | None) -> _Active:
    if local.stop_policy != "None":
        return False, "Stopped", "LocalQueue is stopped"
    if queue and not queue.inactive:
        return True, "Ready", "Can submit new workloads to localQueue"
    reason = "ClusterQueueIsInactive" if queue else "ClusterQueueDoesNotExist"
    words = queue.inactive[1] if queue and queue.inactive else "does not exist"
    return False, reason, f"ClusterQueue {local.cluster_queue} {words}"


def _counts(tally: Tally, queue: QueueReport | None, *, borrowed: bool) -> Object:
    return {
        "pendingWorkloads": tally.pending,
        "reservingWorkloads": tally.admitted,
        "admittedWorkloads": tally.admitted - tally.unchecked,
        "flavorsReservation": _usage(tally.usage, queue, borrowed),
        "flavorsUsage": _usage(tally.usage - tally.unchecked_usage, queue, borrowed),
    }


def _usage(
    usage: Counter[FlavorResource], queue: QueueReport | None, borrowed: bool
) -> list[Object]:
    flavors: dict[str, list[Object]] = {}
    for (flavor, resource), quota in queue.quotas.items() if queue else ():
        used = usage[flavor, resource]
        entry = {"name": resource, "total": format_amount(resource, used)}
        if borrowed:
            excess = max(0, used - quota.nominal) if queue and queue.cohorts else 0
            entry["borrowed"] = format_amount(resource, excess)
        flavors.setdefault(flavor, []).append(entry)
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


def _consumed(account: Account | None) -> Object:
    """As of its latest start or end, so that nothing is written while the cluster is at rest."""
    if account is None:
        return {}
    consumed = {
        name: f"{amount / 1000 if name == 'cpu' else amount:.6f}".rstrip("0").rstrip(".")
        for name, amount in account.usage.items()
    }
    status = {"consumedResources": consumed, "lastUpdate": timestamp(account.at_ms)}
    return {"fairSharing": {"admissionFairSharingStatus": status}}


def _share(share: float | None, reports: Reports) -> Object:
    if share is None or not reports.policies.settings.fair_strategies:
        return {}
    return {"fairSharing": {"weightedShare": ceil(min(share, _LARGEST_SHARE))}}


def _pool(pool: Pool, reports: Reports, tallies: Tallies) -> Object:
    flavors = {kind.flavor for kind in pool.machine_types}
    partitions: list[Object] = [
        {"machineType": each.machine_type, "name": each.name, "size": each.size, "used": each.used}
        for each in reports.partitions(pool)
    ]
    waiting = (
        tallies.of("ClusterQueue", queue.policy.name).pending
        for queue in reports.queues().values()
        if any(flavor in flavors for flavor, _ in queue.quotas)
    )
    return {
        "size": sum(partition["size"] for partition in partitions),
        "used": sum(partition["used"] for partition in partitions),
        "waiting": sum(waiting),
        "partitions": partitions,
    }
