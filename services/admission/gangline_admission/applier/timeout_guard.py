"""Whether a timeout is the gang's own fault.

It is not after an outage or a jump of a clock, nor while its pods may be waiting for us. Only the
process that writes the stop can know these things, so they are not in the scheduler.
"""

import asyncio
from collections.abc import Iterable
from math import inf

from gangline_admission.applier.contact import Contact
from gangline_admission.applier.pinning import pods_of
from gangline_admission.committed import CommittedState
from gangline_kube.cluster import Cluster, Object
from gangline_kube.objects import dig
from gangline_kube.outages import Outages
from gangline_ledger.gang import Gang, Phase
from gangline_schemas.facts import GangAdopted, GangReshaped, GangStarted, GangUnready, GatesLifted
from gangline_schemas.inputs import GangSeen, PodSeen
from gangline_schemas.journal import Step
from gangline_workloads.pod_health import health_of
from gangline_workloads.pods import is_finished, project_pod

_LONGEST_CONTACT_MS = 60_000
# How early a timeout may seem without being put off, since we learn of its start a little late.
_SKEW_MS = 1000
# How far behind ours the clock of an earlier leader may have been.
_LEADERS_SKEW_S = 300


class TimeoutGuard:
    """Holds back a timeout's stop when an outage, and not the gang, may be the cause."""

    def __init__(self, cluster: Cluster, committed: CommittedState, outages: Outages) -> None:
        self._cluster, self._committed = cluster, committed
        self.contact = Contact(cluster, outages)
        # Readiness clocks on monotonic time, so that no other clock's jump can run them out.
        self._unready_since_s: dict[str, float] = {}
        self._leading_since_s = _now_s()
        self._reprieved: set[str] = set()
        self._lifted: set[str] = set()

    def start_clocks(self, step: Step) -> None:
        gangs = self._committed.gangs
        for fact in step.facts:
            match fact:
                case GangStarted() | GangAdopted():
                    self._unready_since_s[fact.gang] = _now_s()
                case GangUnready():
                    self._unready_since_s[fact.gang] = _now_s() - (fact.unready_ms or 0) / 1000
                case GangReshaped() if fact.added and fact.gang in gangs:
                    if not gangs[fact.gang].elastic:
                        self._unready_since_s[fact.gang] = _now_s()
                case GatesLifted() if gang := gangs.get(fact.gang):
                    by_log_s = max(self._journalled_since_s(gang), self._first_lift_since_s(gang))
                    self._unready_since_s[gang.uid] = max(self._since_s(gang), by_log_s)

    def _since_s(self, gang: Gang) -> float:
        """A clock that an earlier leader started is known only by that machine's time."""
        if (known_s := self._unready_since_s.get(gang.uid)) is not None:
            return known_s
        by_log_s = self._journalled_since_s(gang)
        return max(by_log_s, min(by_log_s + _LEADERS_SKEW_S, self._leading_since_s))

    def _first_lift_since_s(self, gang: Gang) -> float:
        """It has used only the time in which its pods were made, whatever our own clock says."""
        if gang.phase is not Phase.STARTING or gang.uid in self._lifted:
            return -inf
        self._lifted.add(gang.uid)
        pods = self._committed.reports.members.get(gang.uid, {}).values()
        made_ms = [pod.created_ms for pod in pods if gang.owns(pod)]
        return _now_s() - (max(made_ms) - min(made_ms)) / 1000 if made_ms else -inf

    def _journalled_since_s(self, gang: Gang) -> float:
        """By the journal's clock, which leaves out the time that pods waited behind our gate."""
        return _now_s() - max(0, self._committed.scheduler.now_ms - gang.clock_ms) / 1000

    def follow(self, uid: str, gang: Gang | None) -> None:
        if gang and gang.phase in (Phase.STARTING, Phase.RECOVERING):
            timed = self._committed.reports.policies.settings.readiness.enabled
            self.contact.watch(uid, timed or gang.proposed)
            return
        self.contact.watch(uid, False)
        self._unready_since_s.pop(uid, None)
        self._reprieved.discard(uid)
        self._lifted.discard(uid)

    def reprieve(self, gang: Gang) -> bool:
        """One whose pods still waited for our start at its deadline gets its time again, once."""
        if gang.uid in self._reprieved:
            return False
        self._reprieved.add(gang.uid)
        self._unready_since_s[gang.uid] = _now_s()
        return True

    def is_due(self, gang: Gang) -> bool:
        assert gang.cause
        timeout_ms = gang.cause.timeout_ms or 0
        since_s = self._unready_since_s.setdefault(gang.uid, self._since_s(gang))
        if (_now_s() - since_s) * 1000 + _SKEW_MS < timeout_ms:
            return False
        return self.contact.unbroken_ms() >= min(timeout_ms / 4, _LONGEST_CONTACT_MS)

    async def was_judged_as_it_is(self, gang: Gang, live: GangSeen) -> bool:
        """A workload's status counts a pod as unready that is gated, or has just exited well."""
        pods = await pods_of(self._cluster, gang)
        if self._committed.in_flight or not self._committed.scheduler.has_reviewed(gang.uid):
            return False
        known = self._committed.reports.workloads.get(live.uid, live)
        if sum(live.status.needed.values()) < sum(known.status.needed.values()):
            return False
        if _has_uncounted_success(live, pods):
            return False
        members = self._committed.reports.members.get(gang.uid, {}).values()
        # A pod that has gone unseen counts too, since a gated one may be owed its slot.
        return _states(gang, members) == _states(gang, map(project_pod, pods))


def _has_uncounted_success(live: GangSeen, pods: list[Object]) -> bool:
    """Its controller is behind, and the pods that have yet to finish are all well."""
    healths = [health_of(pod) for pod in pods if not is_finished(pod)]
    succeeded = any(dig(pod, "status", "phase") == "Succeeded" for pod in pods)
    well = all(health and health.ready for health in healths)
    return succeeded and well and live.status.active > len(healths)


def _states(gang: Gang, pods: Iterable[object]) -> dict[str, object]:
    return {
        pod.uid: (pod.node, pod.gated, bool(pod.health and pod.health.ready))
        for pod in pods
        if isinstance(pod, PodSeen) and pod.member and pod.member.attempt == gang.attempt
        if gang.owns(pod)
    }


def _now_s() -> float:
    return asyncio.get_running_loop().time()
