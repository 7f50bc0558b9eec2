"""One step: observe the inputs, and return the facts that follow from them.

Each stage returns whether it finished. One that did not has filled the step, and the next step
goes on from there.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from gangline_ledger.gang import ORPHAN_PREFIX, Phase
from gangline_scheduler import policy_changes
from gangline_scheduler.allowances.limits import TimedLimits
from gangline_scheduler.capacity.limits import check_admission
from gangline_scheduler.cycle.checked import admit_checked
from gangline_scheduler.cycle.cycle import Cycle
from gangline_scheduler.cycle.replacement import replace_if_better
from gangline_scheduler.lifecycle import adoption, checks, growth, timeouts
from gangline_scheduler.lifecycle.arrival import queued
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.handover import hand_over
from gangline_scheduler.lifecycle.stops import drain_taints
from gangline_scheduler.lifecycle.table import next_fact
from gangline_scheduler.pieces import Costs, at_once, in_pieces
from gangline_scheduler.reports import Reports
from gangline_scheduler.state.attributes import AttributesRead
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.cache import Change
from gangline_scheduler.state.gpus import GpuCount
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.stored import Input, StoredState, set_aside
from gangline_scheduler.todo import Todo
from gangline_schemas import facts as f
from gangline_schemas import inputs as i

# Raised when the same inputs may give other facts, since only its own steps can be verified.
VERSION = 3
_MAX_REVIEWS = 300
# Deadlines after which a preemption that was not allowed may be.
_OPENINGS = (i.Timer.MIN_RUNTIME, i.Timer.ROLLOUT)
# What the cycle can do to a gang that runs on, whose own rules must then follow.
_RESIZES = (f.GangReshaped, f.ShrinkOrdered, f.ReservationDropped)
_MAY_BE_LARGE = (f.GangChanged, f.GangAdopted, f.GangReshaped, f.PodsPinned, f.CheckAnswered)


class Scheduler:
    """Decides from the stored state, which it changes as it goes. It does no I/O."""

    def __init__(self, stored: StoredState, *, load: bool = True) -> None:
        """Without `load`, it cannot be used until the caller has gone through `loading`."""
        self._gangs, self._cache, self._todo = stored.ledger.gangs, stored.cache, Todo(stored)
        self._state = SchedulerState(stored, on_room=self._todo.review_unplaced)
        self._step = StepBuffer(self._state, 0)
        self._limits, self._gpus = TimedLimits(self._state), GpuCount(self._state)
        self.reports = Reports(self._state)
        self._attributes = AttributesRead(stored.cache, self._state.capacity.nodes.inventory)
        self._finished = False
        if load:
            at_once(self._load())

    def loading(self) -> Iterator[None]:
        """Builds its indexes piece by piece. The stored state must not change meanwhile."""
        return in_pieces(self._load())

    def _load(self) -> Costs:
        yield from self._todo.load()
        for seen in (*self._cache.policies.values(), *self._cache.gangs.values()):
            self._attributes.notice(None, seen)
            yield 2
        yield from self._state.load()
        yield from self._gpus.load()

    @property
    def busy(self) -> bool:
        """Whether it has more to decide, even with no new input."""
        return not self._finished and not self._cache.unlisted()

    @property
    def now_ms(self) -> int:
        """The time of its latest step."""
        return self._step.now_ms

    @property
    def work(self) -> int:
        """Its counted work so far, of which a unit takes about a microsecond."""
        return self._state.capacity.all_work

    def notice_room(self) -> bool:
        """Reconsider the gangs that wait for room on nodes. Returns whether any is awake."""
        self._state.pending.announce("room")
        return bool(self._state.pending.awake)

    def trust_the_ledger(self) -> None:
        """For a forecast: take what waiting gangs ask for as the leader has worked it out."""
        self._todo.keep_requests()

    def has_reviewed(self, uid: str) -> bool:
        """Whether it has acted on all that it has observed of a gang."""
        return uid not in self._todo.gangs

    def step(self, inputs: Sequence[Input], now_ms: int) -> list[f.Fact]:
        self._step = StepBuffer(self._state, now_ms)
        self._observe(inputs)
        return self.decide()

    def preparing(self, inputs: Sequence[Input], now_ms: int) -> Iterator[None]:
        """With `decide`, the same as `step`. It fills caches first, piece by piece.

        Between pieces it stands as after a step that was full before it had reviewed anything.
        """
        self._step = StepBuffer(self._state, now_ms)
        self._observe(inputs)
        if not self._cache.unlisted():
            yield from in_pieces(chain(self._gpus.warm(), self._state.capacity.warm()))

    def decide(self) -> list[f.Fact]:
        self._finished = (
            not self._cache.unlisted()
            and self._follow_policy()
            and self._review_gangs()
            and self._charge_orphans()
            and self._follow_limits()
            and self._admit_checked()
            and self._admit()
            and self._expire_waits()
        )
        return self._step.facts

    def _observe(self, inputs: Sequence[Input]) -> None:
        gangs = self._gangs
        if inputs:
            self._state.pending.announce("anything")
        for _, offset, record in inputs:
            if isinstance(record, str):
                continue
            for change in self._cache.observe(record, offset):
                self._notice(change)
                self._gpus.notice(change)
                self._attributes.notice(*change)
            if isinstance(record, i.Due) and record.timer is i.Timer.ALLOWANCE:
                self._limits.notice_due(record.at_ms)
            elif isinstance(record, i.Due | i.WriteRefused):
                self._todo.review(record.gang)
            if isinstance(record, i.Due) and record.timer in _OPENINGS and record.gang in gangs:
                self._state.wake_for(gangs[record.gang])
        if self._state.capacity.nodes.inventory.set_release(self._cache.kubernetes_minor):
            self._state.announce_room()
        for fact in set_aside(inputs):
            self._step.record(fact)

    def _notice(self, change: Change) -> None:
        nodes, todo, room = self._state.capacity.nodes, self._todo, False
        match seen := change.new or change.old:
            case i.GangSeen() | i.UnqueuedSeen():
                todo.gangs[seen.uid] = True
                self._state.notice_scheduling(seen.uid)
            case i.SpecActiveSeen():
                todo.review(seen.uid)
                if seen.gang:
                    todo.review_gangs_of(seen.uid)
            case i.WorkloadSeen():
                todo.gangs[seen.gang] = True
                if seen.uid in self._gangs:
                    todo.review(seen.uid)
            case i.PolicySeen():
                todo.policies.add((seen.source, seen.uid))
            case i.PodSeen():
                room = nodes.set_pod(seen) if change.new else nodes.drop_pod(seen.uid)
                todo.review_pod(seen)
                if seen.member and seen.node:
                    self._state.notice_scheduling(seen.member.gang)
                if isinstance(change.old, i.PodSeen):
                    todo.review_pod(change.old)
            case i.ResourceSliceSeen() | i.ResourceClaimSeen() | i.DeviceTaintRuleSeen():
                room = nodes.inventory.set(seen) if change.new else nodes.inventory.drop(seen.uid)
                todo.hardware_changed |= room and isinstance(seen, i.ResourceSliceSeen)
            case i.NodeSeen():
                node = self._cache.nodes.get(seen.name)
                room = nodes.set_node(node) if node else nodes.drop_node(seen.name)
                todo.hardware_changed |= room and any(getattr(n, "cards", None) for n in change)
                if node and drain_taints(node, self._state.policies.settings):
                    todo.review_node(node.name)
        self._announce(change, room=room)

    def _announce(self, change: Change, *, room: bool) -> None:
        if room:
            nodes = self._state.capacity.nodes
            pod = change.old if isinstance(change.old, i.PodSeen) else None
            self._state.announce_room(only_compute=bool(pod and nodes.held_only_compute(pod)))
        elif _may_take_room(change):
            self._state.pending.announce("taken")

    def _follow_policy(self) -> bool:
        state, todo = self._state, self._todo
        todo.policies |= policy_changes.dependants(todo.policies, self._cache.policies)
        for key in sorted(todo.policies, key=policy_changes.order):
            if self._step.full:
                return False
            todo.policies.discard(key)
            for fact in policy_changes.policy_facts(state, key):
                self._step.record(fact)
                todo.changed_policies.append(key)
        if todo.changed_policies:
            todo.reread(policy_changes.take_effect(state, todo.changed_policies))
            self._limits.follow_policy(kind for kind, _ in todo.changed_policies)
            self._gpus.follow_policy()
            todo.changed_policies.clear()
        todo.follow_hardware()
        if counted := self._gpus.news(state.ledger.tally):
            self._step.record(counted)
        return True

    def _review_gangs(self) -> bool:
        for count, uid in enumerate(self._todo.in_turn()):
            if self._step.full or count >= _MAX_REVIEWS:
                return False
            reread = self._todo.gangs.pop(uid)
            if uid in self._gangs and (heir := self._cache.heir_of(uid)):
                self._hand_over(uid, heir)
            elif uid in self._gangs:
                self._review(GangContext(self._step, self._gangs[uid], reread))
            elif fact := queued(self._state, uid):
                self._step.record(fact)
                self._review(GangContext(self._step, self._gangs[uid], latest=fact))
        return True

    def _hand_over(self, uid: str, heir: str) -> None:
        self._todo.reviewed(uid)
        for fact in hand_over(self._step, self._gangs[uid], heir):
            self._step.record(fact)
        if heir in self._gangs:
            self._review(GangContext(self._step, self._gangs[heir], reread=True))

    def _review(self, ctx: GangContext) -> None:
        """Follow a gang's rules until none has more to say."""
        todo, uid = self._todo, ctx.gang.uid
        todo.reviewed(uid)
        while fact := next_fact(ctx):
            before = self._state.ledger.backoffs.of(ctx.gang)
            self._step.record(fact)
            if self._state.ledger.backoffs.of(ctx.gang) not in (None, before):
                todo.review_siblings(ctx.gang)
            if uid not in self._gangs:
                return
            ctx.follow(fact)
            if self._step.full and isinstance(fact, _MAY_BE_LARGE):
                todo.gangs[uid] = ctx.reread
                return
        if ctx.gang.phase is Phase.WAITING or ctx.gang.growth:
            self._state.enqueue(ctx.gang)
        elif checks.all_ready(ctx):
            todo.checked.add(uid)
        if ctx.unplaced:
            todo.unplaced.add(uid)
        if ctx.due(i.Timer.STARTING, i.Timer.REQUEUE) or (ctx.gang.growth and not ctx.gang.elastic):
            todo.overdue.add(uid)
        if ctx.due(i.Timer.REPLACE):
            todo.replaceable.add(uid)

    def _charge_orphans(self) -> bool:
        for uid in sorted(self._todo.pods):
            if self._step.full:
                return False
            self._todo.pods.discard(uid)
            if pod := self._cache.pods.get(uid):
                for fact in adoption.orphan_facts(self._step, pod):
                    self._step.record(fact)
                if orphan := self._gangs.get(ORPHAN_PREFIX + uid):
                    self._review(GangContext(self._step, orphan))
        return True

    def _follow_limits(self) -> bool:
        for uid in self._todo.by_arrival(self._limits.run(self._step)):
            self._todo.review(uid)
        return not self._step.full and self._review_gangs()

    def _admit_checked(self) -> bool:
        """Those that still lack nodes are asked again in every step, as they are few."""
        state, todo, step = self._state, self._todo, self._step
        for uid in todo.by_arrival(todo.checked) if todo.checked and not state.pause() else ():
            if step.full:
                return False
            if self._gangs[uid].phase is Phase.RESERVED:
                with state.snapshot(step.now_ms) as snapshot:
                    admit_checked(step, snapshot, self._gangs[uid])
            if self._gangs[uid].phase is not Phase.RESERVED:
                todo.checked.discard(uid)
        return True

    def _admit(self) -> bool:
        state, todo = self._state, self._todo
        pending, step = state.pending, self._step
        state.rerank(step.now_ms)
        if not (pending.awake or pending.unexplained or todo.replaceable or state.reservations()):
            return True
        before = len(step.facts)
        with state.snapshot(step.now_ms) as snapshot:
            finished = Cycle(step, snapshot).run()
            for uid in todo.by_arrival(todo.replaceable) if finished else ():
                if not (self._step.full or state.pause()):
                    replace_if_better(step, snapshot, self._gangs[uid])
        for fact in step.facts[before:]:
            if isinstance(fact, f.GangAdmitted | f.GangReshaped):
                check_admission(state.capacity, fact)
            if isinstance(fact, _RESIZES) and self._gangs[fact.gang].grant:
                todo.review(fact.gang)
            elif isinstance(fact, f.GangAdmitted) and fact.checks:
                todo.review(fact.gang)  # They may have answered while it waited.
        return finished and not pending.awake

    def _expire_waits(self) -> bool:
        todo = self._todo
        for uid in todo.by_arrival(todo.overdue):
            if self._step.full:
                return False
            todo.overdue.discard(uid)
            ctx = GangContext(self._step, self._gangs[uid])
            if fact := timeouts.waited_too_long(ctx) or growth.refused(ctx):
                self._step.record(fact)
                todo.review(uid)
        return not todo.gangs


def _may_take_room(change: Change) -> bool:
    """A gang's own pods take only what was planned for them."""
    old, new = change
    if isinstance(new, i.PodSeen):
        return bool(new.node) and not new.member and getattr(old, "node", None) != new.node
    return isinstance(new or old, i.NodeSeen | i.ResourceSliceSeen | i.DeviceTaintRuleSeen)
