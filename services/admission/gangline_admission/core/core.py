"""One step: observe the inputs, and return the facts that follow from them.

The core remembers what it has yet to look at, so that a step costs what changed. A new core has
everything to look at, which is why a journal can be decided again from any step marked `fresh`.
"""

from collections.abc import Sequence

from gangline_admission.core import policy_changes
from gangline_admission.core.admit.cycle import Cycle
from gangline_admission.core.admit.replacement import replace_if_better
from gangline_admission.core.books import Books
from gangline_admission.core.cache import Change
from gangline_admission.core.eligibility import is_managed, resolve
from gangline_admission.core.rules import adoption, timeouts
from gangline_admission.core.rules.case import STRAY_PREFIX, Case
from gangline_admission.core.rules.stops import drain_taints
from gangline_admission.core.rules.table import next_fact
from gangline_admission.core.state import Input, State, set_aside
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas import inputs as i

# Raised when the same inputs may give other facts, since only its own steps can be verified.
VERSION = 1
_MAX_REVIEWS = 2000
# Deadlines after which a preemption that was not allowed may be.
_OPENINGS = (i.Timer.SHIELD, i.Timer.ROLLOUT)
_MAY_BE_LARGE = (f.GangChanged, f.GangAdopted, f.GangReshaped, f.PodsPinned)


class Core:
    def __init__(self, state: State) -> None:
        self.state = state
        self.books = Books(state)
        self._ledger, self._cache = state.ledger, state.cache
        cache, policies = state.cache, state.ledger.policies
        self._policies = {*cache.policies, *policies.refused, *((p.kind, p.name) for p in policies)}
        self._changed_policies: list[policy_changes.Key] = []
        # Gangs to review, in order, each with whether to read its spec again.
        uids = cache.gangs.keys() | state.ledger.gangs.keys()
        self._gangs = dict.fromkeys(sorted(uids, key=self._arrival), True)
        self._pods = {uid for pods in cache.members.values() for uid in pods}
        self._unplaced: set[str] = set()
        self._overdue: set[str] = set()
        self._replaceable: set[str] = set()
        self._finished = False

    @property
    def busy(self) -> bool:
        """Whether it has more to decide, even with no new input."""
        return not self._finished and not self._cache.unlisted()

    def step(self, inputs: Sequence[Input], now_ms: int) -> list[f.Fact]:
        self.books.begin(now_ms)
        self._observe(inputs)
        self._finished = (
            not self._cache.unlisted()
            and self._follow_policy()
            and self._review_gangs()
            and self._charge_strays()
            and self._admit()
            and self._expire_waits()
        )
        return self.books.facts

    def _arrival(self, uid: str) -> tuple[int, str]:
        return self._cache.first_offsets.get(uid, -1), uid

    def _observe(self, inputs: Sequence[Input]) -> None:
        for _, offset, record in inputs:
            if isinstance(record, str):
                continue
            for change in self._cache.observe(record, offset):
                self._notice(change)
            if isinstance(record, i.Due | i.WriteRefused):
                self._gangs.setdefault(record.gang, False)
            if isinstance(record, i.Due) and record.timer in _OPENINGS:
                self._wake_for(record.gang)
        for fact in set_aside(inputs):
            self.books.record(fact)

    def _wake_for(self, uid: str) -> None:
        if gang := self._ledger.gangs.get(uid):
            self.books.wake_for(gang)

    def _notice(self, change: Change) -> None:
        nodes, room = self.books.capacity.nodes, False
        match seen := change.new or change.old:
            case i.GangSeen():
                self._gangs[seen.uid] = True
            case i.SwitchSeen():
                self._gangs.setdefault(seen.uid, False)
            case i.PolicySeen():
                self._policies.add((seen.source, seen.uid))
            case i.PodSeen():
                room = nodes.set_pod(seen) if change.new else nodes.drop_pod(seen.uid)
                self._notice_pod(seen, change.old)
            case i.NodeSeen():
                node = self._cache.nodes.get(seen.name)
                room = nodes.set_node(node) if node else nodes.drop_node(seen.name)
                if node and drain_taints(node, self._ledger.policies.settings):
                    on_it = (pod for pod in self._cache.pods.values() if pod.node == node.name)
                    for uid in sorted({pod.member.gang for pod in on_it if pod.member}):
                        self._gangs.setdefault(uid, False)
        if room:
            self.books.lines.announce("room")
            for uid in sorted(self._unplaced):
                self._gangs.setdefault(uid, False)

    def _notice_pod(self, pod: i.PodSeen, old: i.Observation | None) -> None:
        for member in (pod.member, old.member if isinstance(old, i.PodSeen) else None):
            if member:
                self._gangs.setdefault(member.gang, False)
                self._pods.add(pod.uid)
        if STRAY_PREFIX + pod.uid in self._ledger.gangs:
            self._gangs.setdefault(STRAY_PREFIX + pod.uid, False)

    def _follow_policy(self) -> bool:
        books = self.books
        if any(kind in ("ResourceFlavor", "MachinePool") for kind, _ in self._policies):
            self._policies |= {key for key in self._cache.policies if key[0] == "MachinePool"}
        # Pools go last, since they are checked against the flavors.
        for key in sorted(self._policies, key=lambda key: (key[0] == "MachinePool", key)):
            if books.full:
                return False
            self._policies.discard(key)
            for fact in policy_changes.policy_facts(books, key):
                books.record(fact)
                self._changed_policies.append(key)
        changed, self._changed_policies = self._changed_policies, []
        if changed:
            self._reread_after(changed)
        return True

    def _reread_after(self, changed: list[policy_changes.Key]) -> None:
        books, toggled = self.books, set[str]()
        if any(kind in policy_changes.STRUCTURAL or kind == "Rival" for kind, _ in changed):
            before = {name: queue.inactive for name, queue in books.capacity.forest.queues.items()}
            books.capacity.rebuild()
            books.lines.follow(books.capacity.forest)
            queues = books.capacity.forest.queues
            toggled = {name for name, queue in queues.items() if queue.inactive != before.get(name)}
        affected = policy_changes.affected_by(changed, toggled)
        uids = [uid for uid, gang in self._ledger.gangs.items() if affected(gang)]
        if any(kind in ("Namespace", "Configuration") for kind, _ in changed):
            uids += self._cache.gangs.keys() - self._ledger.gangs.keys()
        self._gangs.update(dict.fromkeys(sorted(uids, key=self._arrival), True))

    def _review_gangs(self) -> bool:
        for count, uid in enumerate(list(self._gangs)):
            if self.books.full or count >= _MAX_REVIEWS:
                return False
            reread = self._gangs.pop(uid)
            if uid not in self._ledger.gangs:
                reread = not self._enqueue(uid)
            self._review(uid, reread)
        return not self._gangs

    def _enqueue(self, uid: str) -> bool:
        seen, policies = self._cache.gangs.get(uid), self._ledger.policies
        if seen is None or not is_managed(seen.ref.namespace, policies):
            return False
        # With no queue, only one that the hold has suspended is ours.
        if not (seen.spec.queue or seen.status.suspended or seen.status.stamp):
            return False
        self.books.record(
            f.GangQueued(
                gang=uid,
                ref=seen.ref,
                attempt=0,
                created_ms=seen.created_ms,
                position=self._cache.first_offsets[uid],
                request=resolve(seen.ref.namespace, seen.spec, seen.status.needed, policies),
            )
        )
        return True

    def _review(self, uid: str, reread: bool) -> None:
        for pending in (self._unplaced, self._overdue, self._replaceable):
            pending.discard(uid)
        if uid not in self._ledger.gangs:
            return
        case = Case(self.books, self._ledger.gangs[uid], reread)
        while fact := next_fact(case):
            self.books.record(fact)
            if uid not in self._ledger.gangs:
                return
            case.gang = self._ledger.gangs[uid]
            # Whatever was edited while it held quota counts now.
            case.reread |= isinstance(fact, f.GangReleased | f.GangAdopted)
            if self.books.full and isinstance(fact, _MAY_BE_LARGE):
                self._gangs[uid] = case.reread
                return
        if case.gang.phase is Phase.WAITING:
            self.books.line_up(case.gang)
        if case.unplaced:
            self._unplaced.add(uid)
        if case.due(i.Timer.STARTING, i.Timer.REQUEUE):
            self._overdue.add(uid)
        if case.due(i.Timer.REPLACE):
            self._replaceable.add(uid)

    def _charge_strays(self) -> bool:
        for uid in sorted(self._pods):
            if self.books.full:
                return False
            self._pods.discard(uid)
            if pod := self._cache.pods.get(uid):
                for fact in adoption.stray_facts(self.books, pod):
                    self.books.record(fact)
                self._review(STRAY_PREFIX + uid, reread=False)
        return True

    def _admit(self) -> bool:
        books = self.books
        if not (books.lines.awake or books.reserved or books.unexplained or self._replaceable):
            return True
        with books.planning() as (scene, reservations):
            if not Cycle(books, scene, reservations).run():
                return False
            for uid in sorted(self._replaceable, key=self._arrival):
                if not (books.full or books.blocked or books.pause()):
                    replace_if_better(books, scene, self._ledger.gangs[uid])
        return not books.lines.awake

    def _expire_waits(self) -> bool:
        for uid in sorted(self._overdue, key=self._arrival):
            if self.books.full:
                return False
            self._overdue.discard(uid)
            if fact := timeouts.waited_too_long(Case(self.books, self._ledger.gangs[uid], False)):
                self.books.record(fact)
                self._gangs[uid] = False
        return not self._gangs
