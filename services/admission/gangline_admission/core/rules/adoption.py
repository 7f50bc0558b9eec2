"""The cluster is the truth: what runs without the log's knowledge is charged, never stopped.

The exception is a workload that we saw waiting, or that bears another's stamp, and that someone
started by hand.
"""

from collections.abc import Iterator

from gangline_admission.core.books import Books
from gangline_admission.core.eligibility import resolve
from gangline_admission.core.rules import release
from gangline_admission.core.rules.case import STRAY_PREFIX, Case, belongs, is_stuck
from gangline_admission.core.rules.found_grant import found_grant
from gangline_ledger.charges import usage_of
from gangline_schemas import facts as f
from gangline_schemas.gangs import (
    Constraints,
    GangSpec,
    PodSet,
    Ref,
)
from gangline_schemas.inputs import PodSeen
from gangline_schemas.reasons import Cause, Stop


def found_running(case: Case) -> f.Fact | None:
    gang, status, stamp = case.gang, case.status, case.status.stamp
    if stamp and stamp.attempt > gang.attempt and (stamp.phase == "start" or not status.settled):
        return _adopt(case, stamp.attempt)
    if status.suspended:
        return None
    if stamp and stamp.order == (gang.attempt, False) and isinstance(case.latest, f.GangReleased):
        return _adopt(case, stamp.attempt)
    attempt = case.books.next_attempt(gang)
    trusted = isinstance(case.latest, f.GangQueued) and not status.copied and stamp is None
    if trusted or not status.evictable or case.books.pause():
        return _adopt(case, attempt)
    cause = Cause(type=Stop.NOT_ADMITTED)
    return f.StopOrdered(gang=gang.uid, ref=gang.ref, attempt=attempt, cause=cause)


def overtaken(case: Case) -> f.Fact | None:
    """The workload shows a later attempt than the log, which must have been restored."""
    stamp = case.status.stamp
    if stamp is None or stamp.attempt <= case.gang.attempt:
        return None
    # The later attempt is billed from its own start, so this one must not run on past it.
    return release.released(case, latest_ms=case.status.started_ms)


def started_by_another_log(case: Case) -> f.Fact | None:
    """A start that was on its way when the last log was lost. It is adopted with its own grant."""
    gang, status = case.gang, case.status
    started = status.stamp and status.stamp.order == (gang.attempt, False) and not status.suspended
    if started and status.grant and usage_of(status.grant.slices) != usage_of(gang.slices):
        return release.released(case)
    return None


def stray_facts(books: Books, pod: PodSeen) -> Iterator[f.Fact]:
    """Charge a pod that appeared late or outlived its gang, as a gang that has already ended."""
    member, uid = pod.member, STRAY_PREFIX + pod.uid
    if member is None or member.attempt is None or not member.queue or uid in books.ledger.gangs:
        return
    owner = books.ledger.gangs.get(member.gang)
    if (owner and owner.grant and belongs(pod, owner)) or is_stuck(pod, books.now_ms):
        return
    constraints = Constraints(node_selector=member.node_selector)
    pod_set = PodSet(name=member.pod_set, count=1, shape=pod.shape, constraints=constraints)
    request = resolve(
        pod.namespace, GangSpec(queue=member.queue, pod_sets=(pod_set,)), {}, books.policies
    )
    if request.cluster_queue is None:
        return
    about: f.About = {
        "gang": uid,
        "ref": Ref(kind="Pod", namespace=pod.namespace, name=pod.name),
        "attempt": member.attempt,
    }
    yield f.GangQueued(**about, created_ms=pod.created_ms, position=0, request=request)
    gang = books.ledger.gangs[uid]
    grant = found_grant(books, gang, None, [pod])
    yield f.GangAdopted(**about, grant=grant, billing=books.billing(gang, grant.slices))
    yield f.GangEnded(**about, outcome="Stray")


def _adopt(case: Case, attempt: int) -> f.Fact:
    books, gang, status = case.books, case.gang, case.status
    pods = [pod for pod in case.all_pods if pod.member and pod.member.attempt in (None, attempt)]
    left = status.grant if status.stamp and status.stamp.attempt == attempt else None
    grant = found_grant(books, gang, left, pods)
    since_ms = min(status.started_ms or case.now_ms, case.now_ms)
    billing = books.billing(gang, grant.slices, grant.cluster_queue, since_ms)
    return f.GangAdopted(gang=gang.uid, ref=gang.ref, attempt=attempt, grant=grant, billing=billing)
