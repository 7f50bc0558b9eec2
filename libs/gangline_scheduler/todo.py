"""What the scheduler has yet to look at, so that a step costs what changed.

A new scheduler has everything to look at, which is why a journal can be decided again from any step
marked `fresh`.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from gangline_ledger.gang import ORPHAN_PREFIX, Gang, Phase
from gangline_scheduler.pieces import Costs
from gangline_scheduler.policy_changes import Key
from gangline_scheduler.state.stored import StoredState
from gangline_schemas.inputs import PodSeen


class Todo:
    """The policies, gangs and pods that a step has to review."""

    def __init__(self, state: StoredState) -> None:
        self._ledger, self._cache = state.ledger, state.cache
        cache, policies = state.cache, state.ledger.policies
        self.policies: set[Key] = {*cache.policies, *policies.refused}
        self.policies.update((policy.kind, policy.name) for policy in policies)
        # Those that have been journalled, and whose effect on gangs is still to come.
        self.changed_policies: list[Key] = []
        # Gangs to review, in order, each with whether to read its spec again.
        self.gangs: dict[str, bool] = {}
        # Whether the devices that some charges go by have changed.
        self.hardware_changed = False
        # Pods that may have lost their gang.
        self.pods: set[str] = set()
        # Gangs whose gated pods found no room, that have waited too long, and that may be moved.
        self.unplaced: set[str] = set()
        self.overdue: set[str] = set()
        self.replaceable: set[str] = set()
        # Reserved gangs whose admission checks are all Ready.
        self.checked: set[str] = set()

    def load(self) -> Costs:
        """Takes in every gang and pod. Call it once, before anything else."""
        arrivals = {}
        for uid in chain(self._cache.gangs, self._ledger.gangs):
            arrivals[uid] = self._arrival(uid)
            yield 1
        self.gangs.update((uid, True) for _, uid in sorted(arrivals.values()))
        yield len(self.gangs)
        for pods in self._cache.members.values():
            self.pods.update(pods)
            yield 1 + len(pods) // 4

    def by_arrival(self, uids: Iterable[str]) -> list[str]:
        return sorted(uids, key=self._arrival)

    def _arrival(self, uid: str) -> tuple[int, str]:
        return self._cache.first_offsets.get(uid, -1), uid

    def in_turn(self) -> Iterator[str]:
        """The gangs to review, and then those that their reviews add. The caller takes each out."""
        while self.gangs:
            yield from list(self.gangs)

    def review(self, uid: str) -> None:
        self.gangs.setdefault(uid, False)

    def reviewed(self, uid: str) -> None:
        """Take back what the last review of a gang left to do."""
        for uids in (self.unplaced, self.overdue, self.replaceable, self.checked):
            uids.discard(uid)

    def reread(self, uids: Iterable[str]) -> None:
        self.gangs.update(dict.fromkeys(self.by_arrival(uids), True))

    def keep_requests(self) -> None:
        """Read no waiting gang's spec again unless it differs from what was journalled."""
        for uid, gang in self._ledger.gangs.items():
            seen = self._cache.gangs.get(uid)
            if gang.phase is Phase.WAITING and seen and seen.spec == gang.request.spec:
                self.gangs[uid] = False

    def follow_hardware(self) -> None:
        if self.hardware_changed:
            self.hardware_changed = False
            waiting = (g for g in self._ledger.gangs.values() if g.phase is Phase.WAITING)
            mappings = self._ledger.policies.settings.device_class_mappings or ()
            measured = any(mapping.sources for mapping in mappings)
            self.reread(g.uid for g in waiting if _goes_by_hardware(g, claims=measured))

    def review_unplaced(self) -> None:
        for uid in sorted(self.unplaced):
            self.review(uid)

    def review_siblings(self, gang: Gang) -> None:
        """Review the waiting pods of the same owner."""
        owner, gangs = gang.request.spec.owner, self._ledger.gangs.values()
        for uid in self.by_arrival(g.uid for g in gangs if g.request.spec.owner == owner):
            if self._ledger.gangs[uid].phase is Phase.WAITING:
                self.review(uid)

    def review_gangs_of(self, job_uid: str) -> None:
        gangs = self._ledger.gangs.values()
        for uid in self.by_arrival(gang.uid for gang in gangs if gang.job_uid == job_uid):
            self.review(uid)

    def review_pod(self, pod: PodSeen) -> None:
        if pod.member:
            self.review(pod.member.gang)
            self.pods.add(pod.uid)
        if ORPHAN_PREFIX + pod.uid in self._ledger.gangs:
            self.review(ORPHAN_PREFIX + pod.uid)

    def review_node(self, name: str) -> None:
        members = (pod.member for pod in self._cache.pods.values() if pod.node == name)
        for uid in sorted({member.gang for member in members if member}):
            self.review(uid)


def _goes_by_hardware(gang: Gang, *, claims: bool) -> bool:
    return any(d.by_flavor is not None or (claims and d.devices) for d in gang.request.demands)
