"""Starts and stops: seeing our own on the workload, and the reasons to order a stop."""

from gangline_admission.core.books import Books
from gangline_admission.core.eligibility import local_queue
from gangline_admission.core.nodes.views import CORDON
from gangline_admission.core.rules import release
from gangline_admission.core.rules.case import Case
from gangline_ledger.deadlines import backoff_ms
from gangline_ledger.gang import Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.inputs import GangStatus, NodeSeen
from gangline_schemas.matching import Taint, untolerated
from gangline_schemas.policy import ClusterQueue, Settings
from gangline_schemas.reasons import Cause, Stop


def start_seen(case: Case) -> f.Fact | None:
    stamp, gang = case.status.stamp, case.gang
    if stamp is None or stamp.order != (gang.attempt, False):
        return None
    return f.GangStarted(**case.about, started_ms=_started_ms(case))


def _started_ms(case: Case) -> int:
    """Kubernetes' own start time, which is in whole seconds, unless it is an earlier attempt's."""
    theirs = case.status.started_ms
    if theirs is None or theirs + 1000 <= case.gang.admitted_ms:
        return case.now_ms
    return min(theirs, case.now_ms)


def started_by_another(case: Case) -> f.Fact | None:
    return case.stop(Stop.NOT_ADMITTED) if jumped_the_start(case.status, case.books) else None


def jumped_the_start(status: GangStatus, books: Books) -> bool:
    """Unsuspended before our start, it has neither its flavor nor its gate, so it starts over."""
    return not status.suspended and status.evictable and not books.pause()


def stop_seen(case: Case) -> f.Fact | None:
    stamp = case.status.stamp
    stamped = stamp is not None and stamp.order == (case.gang.attempt, True)
    if not (stamped or (case.settings.observe and case.status.suspended)):
        return None
    return f.GangStopped(**case.about, cause=case.gang.cause or Cause(type=Stop.SUSPENDED))


def suspended_by_another(case: Case) -> f.Fact | None:
    if not case.status.suspended:
        return None
    # A pod group looks suspended once it has lost the only pods that its start had reached.
    if (obstacle := case.seen.spec.obstacle) and obstacle.type == "Incomplete":
        return case.stop(Stop.SPEC_CHANGED, obstacle.message)
    return case.stop(Stop.SUSPENDED)


def deactivated(case: Case) -> f.Fact | None:
    return case.stop(Stop.DEACTIVATED) if case.gang.inactive else None


def queue_drains(case: Case) -> f.Fact | None:
    gang, policies = case.gang, case.books.policies
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    if queue and queue.stop_policy == "HoldAndDrain":
        return case.stop(Stop.CLUSTER_QUEUE_STOPPED)
    local = local_queue(gang.ref.namespace, gang.request.spec, policies)
    if local and local.stop_policy == "HoldAndDrain":
        return case.stop(Stop.LOCAL_QUEUE_STOPPED)
    return None


def write_refused(case: Case) -> f.Fact | None:
    refusal, gang = case.notes.refusal, case.gang
    # Once the start or the pins have gone through after all, an old refusal means nothing.
    if refusal is None or refusal.attempt != gang.attempt or not _awaits_a_write(gang):
        return None
    return case.stop(
        Stop.FAILED_TO_START, refusal.message, backoff_ms(gang, case.settings.readiness)
    )


def _awaits_a_write(gang: Gang) -> bool:
    return gang.started_ms is None or bool(gang.pins)


def no_longer_evictable(case: Case) -> f.Fact | None:
    harmful = not (case.status.evictable or case.status.suspended)
    if harmful and case.gang.grant is None:
        return release.released(case)  # It waits again, and so is adopted.
    return f.StopWithdrawn(**case.about) if harmful and case.gang.phase is Phase.STOPPING else None


def drain_taints(node: NodeSeen, settings: Settings) -> list[Taint]:
    taints = [taint for taint in node.taints if taint.key in settings.drain_taints]
    return [*taints, CORDON] if node.cordoned and settings.drain_on_cordon else taints


def node_drains(case: Case) -> f.Fact | None:
    """Stop the whole gang before it loses a pod, unless its pods could come straight back."""
    settings, gang = case.settings, case.gang
    if not (settings.drain_on_cordon or settings.drain_taints):
        return None
    constraints = {pod_set.name: pod_set.constraints for pod_set in gang.request.spec.pod_sets}
    added = tuple(toleration for piece in gang.slices for toleration in piece.tolerations)
    for pod in case.pods:
        node = case.books.cache.nodes.get(pod.node or "")
        own = constraints.get(pod.member.pod_set) if pod.member else None
        if node is None or own is None or own.node_name:
            continue
        if taint := untolerated(drain_taints(node, settings), own.tolerations + added):
            return case.stop(Stop.NODE_DRAINING, f"{node.name} has {taint.key}")
    return None
