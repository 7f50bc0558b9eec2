"""One step: observe the inputs, and return the facts that follow from them.

Each stage returns whether it finished. One that did not has filled the step, and the next step
goes on from there.
"""

from collections.abc import Sequence

from gangline_admission.core import policy_changes
from gangline_admission.core.admit.cycle import Cycle
from gangline_admission.core.admit.replacement import replace_if_better
from gangline_admission.core.books import Books
from gangline_admission.core.cache import Change
from gangline_admission.core.limits import check_admission
from gangline_admission.core.rules import adoption, timeouts
from gangline_admission.core.rules.arrival import queued
from gangline_admission.core.rules.case import STRAY_PREFIX, Case
from gangline_admission.core.rules.stops import drain_taints
from gangline_admission.core.rules.table import next_fact
from gangline_admission.core.state import Input, State, set_aside
from gangline_admission.core.todo import Todo
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas import inputs as i

# Raised when the same inputs may give other facts, since only its own steps can be verified.
VERSION = 2
_MAX_REVIEWS = 2000
# Deadlines after which a preemption that was not allowed may be.
_OPENINGS = (i.Timer.SHIELD, i.Timer.ROLLOUT)
_MAY_BE_LARGE = (f.GangChanged, f.GangAdopted, f.GangReshaped, f.PodsPinned)


class Core:
    def __init__(self, state: State) -> None:
        self.state = state
        self._gangs, self._cache, self._todo = state.ledger.gangs, state.cache, Todo(state)
        self.books = Books(state, on_room=self._todo.review_unplaced)
        self._finished = False

    @property
    def busy(self) -> bool:
        """Whether it has more to decide, even with no new input."""
        return not self._finished and not self._cache.unlisted()

    def has_reviewed(self, uid: str) -> bool:
        """Whether it has acted on all that it has observed of a gang."""
        return uid not in self._todo.gangs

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

    def _observe(self, inputs: Sequence[Input]) -> None:
        gangs = self._gangs
        for _, offset, record in inputs:
            if isinstance(record, str):
                continue
            for change in self._cache.observe(record, offset):
                self._notice(change)
            if isinstance(record, i.Due | i.WriteRefused):
                self._todo.review(record.gang)
            if isinstance(record, i.Due) and record.timer in _OPENINGS and record.gang in gangs:
                self.books.wake_for(gangs[record.gang])
        for fact in set_aside(inputs):
            self.books.record(fact)

    def _notice(self, change: Change) -> None:
        nodes, todo, room = self.books.capacity.nodes, self._todo, False
        match seen := change.new or change.old:
            case i.GangSeen():
                todo.gangs[seen.uid] = True
                self._notice_scheduling(seen.uid)
            case i.SwitchSeen():
                todo.review(seen.uid)
            case i.PolicySeen():
                todo.policies.add((seen.source, seen.uid))
            case i.PodSeen():
                room = nodes.set_pod(seen) if change.new else nodes.drop_pod(seen.uid)
                todo.review_pod(seen)
                if seen.member and seen.node:
                    self._notice_scheduling(seen.member.gang)
                if isinstance(change.old, i.PodSeen):
                    todo.review_pod(change.old)
            case i.NodeSeen():
                node = self._cache.nodes.get(seen.name)
                room = nodes.set_node(node) if node else nodes.drop_node(seen.name)
                if node and drain_taints(node, self.books.policies.settings):
                    todo.review_node(node.name)
        if room:
            self.books.announce_room()

    def _notice_scheduling(self, uid: str) -> None:
        if uid in self.books.unready:
            self.books.lines.announce("scheduling")

    def _follow_policy(self) -> bool:
        books, todo = self.books, self._todo
        todo.policies |= policy_changes.dependants(todo.policies, self._cache.policies)
        for key in sorted(todo.policies, key=policy_changes.order):
            if books.full:
                return False
            todo.policies.discard(key)
            for fact in policy_changes.policy_facts(books, key):
                books.record(fact)
                todo.changed_policies.append(key)
        if todo.changed_policies:
            todo.reread(policy_changes.take_effect(books, todo.changed_policies))
            todo.changed_policies.clear()
        return True

    def _review_gangs(self) -> bool:
        for count, uid in enumerate(list(self._todo.gangs)):
            if self.books.full or count >= _MAX_REVIEWS:
                return False
            reread = self._todo.gangs.pop(uid)
            if uid in self._gangs:
                self._review(Case(self.books, self._gangs[uid], reread))
            elif fact := queued(self.books, uid):
                self.books.record(fact)
                self._review(Case(self.books, self._gangs[uid], latest=fact))
        return not self._todo.gangs

    def _review(self, case: Case) -> None:
        """Follow a gang's rules until none has more to say."""
        todo, uid = self._todo, case.gang.uid
        for pending in (todo.unplaced, todo.overdue, todo.replaceable):
            pending.discard(uid)
        while fact := next_fact(case):
            before = self.books.ledger.backoffs.of(case.gang)
            self.books.record(fact)
            if self.books.ledger.backoffs.of(case.gang) not in (None, before):
                todo.review_siblings(case.gang)
            if uid not in self._gangs:
                return
            case.follow(fact)
            if self.books.full and isinstance(fact, _MAY_BE_LARGE):
                todo.gangs[uid] = case.reread
                return
        if case.gang.phase is Phase.WAITING:
            self.books.line_up(case.gang)
        if case.unplaced:
            todo.unplaced.add(uid)
        if case.due(i.Timer.STARTING, i.Timer.REQUEUE):
            todo.overdue.add(uid)
        if case.due(i.Timer.REPLACE):
            todo.replaceable.add(uid)

    def _charge_strays(self) -> bool:
        for uid in sorted(self._todo.pods):
            if self.books.full:
                return False
            self._todo.pods.discard(uid)
            if pod := self._cache.pods.get(uid):
                for fact in adoption.stray_facts(self.books, pod):
                    self.books.record(fact)
                if stray := self._gangs.get(STRAY_PREFIX + uid):
                    self._review(Case(self.books, stray))
        return True

    def _admit(self) -> bool:
        books, todo = self.books, self._todo
        if not (books.lines.awake or books.reserved or books.unexplained or todo.replaceable):
            return True
        with books.planning() as scene:
            finished = Cycle(books, scene).run()
            for uid in todo.by_arrival(todo.replaceable) if finished else ():
                if not (books.full or books.pause()):
                    replace_if_better(books, scene, self._gangs[uid])
        for fact in books.facts:
            if isinstance(fact, f.GangAdmitted):
                check_admission(books.capacity, fact)
        return finished and not books.lines.awake

    def _expire_waits(self) -> bool:
        todo = self._todo
        for uid in todo.by_arrival(todo.overdue):
            if self.books.full:
                return False
            todo.overdue.discard(uid)
            if fact := timeouts.waited_too_long(Case(self.books, self._gangs[uid])):
                self.books.record(fact)
                todo.review(uid)
        return not todo.gangs
