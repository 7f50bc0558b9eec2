"""Reads from a log what the world did to admission, apart from what admission did in return."""

from contextlib import aclosing
from typing import NamedTuple

from gangline_ledger.gang import ORPHAN_PREFIX
from gangline_log import snapshots
from gangline_log.log import Log
from gangline_log.replay import Replica, replica
from gangline_scheduler import Change, Nodes, StoredState
from gangline_schemas import facts as f
from gangline_schemas import inputs as i
from gangline_schemas.errors import GanglineError
from gangline_schemas.journal import Step
from gangline_sim.what_if.attempts import Attempts
from gangline_sim.what_if.tally import Tally


class Happening(NamedTuple):
    """A change that would have come at this time whatever was decided."""

    at_ms: int
    order: int
    # None when a gang's pod left room on a node, which has the scheduler look again.
    change: Change | None


class History:
    """The inputs of a period, in the form in which they are played again."""

    def __init__(self, state: StoredState, began_ms: int) -> None:
        self.opening, self.began_ms, self.ended_ms = state.copy(), began_ms, began_ms
        # The state at the end, once it has been read.
        self.closing = state
        self.happenings: list[Happening] = []
        self.attempts = Attempts()
        self.actual = Tally(state.ledger, began_ms)
        self.observed = state.ledger.policies.settings.observe
        self._last_seen = dict(state.cache.gangs)
        self._nodes = Nodes()
        for pod in state.cache.pods.values():
            self._nodes.set_pod(pod)
        for gang in state.ledger.gangs.values():
            if gang.grant:
                self.attempts.found(gang)

    def notice(self, step: Step, change: Change) -> None:
        match change:
            case Change(i.GangSeen() as old, None):
                # A gang of the ledger is withdrawn once the ledger lets go of it.
                if old.uid in self.closing.ledger.gangs:
                    return
                self._last_seen.pop(old.uid, None)
            case Change(old, i.GangSeen() as new):
                self._last_seen[new.uid] = new
                if isinstance(old, i.GangSeen) and not self._edited(step, old, new):
                    return
            case Change(_, i.SpecActiveSeen(active=False, deactivation=int())):
                return  # Our own deactivation.
            case Change(old, i.WorkloadSeen() as new):
                # Answers are played as part of an attempt, whenever that comes.
                change = Change(old, new.evolve(question=None, answers=()))
            case _ if isinstance(pod := change.new or change.old, i.PodSeen) and pod.member:
                self._notice_room(step, pod, gone=change.new is None)
                old_node, node = (getattr(each, "node", None) for each in change)
                if node != old_node and (gang := self.closing.ledger.gangs.get(pod.member.gang)):
                    self.attempts.bind(gang, pod, node, step.time_ms, step.number)
                return
        self.happenings.append(Happening(step.time_ms, step.number, change))

    def _notice_room(self, step: Step, pod: i.PodSeen, gone: bool) -> None:
        freed = self._nodes.drop_pod(pod.uid) if gone else self._nodes.set_pod(pod)
        happening = Happening(step.time_ms, step.number, None)
        if freed and self.happenings[-1:] != [happening]:
            self.happenings.append(happening)

    def _notice_orphan(self, step: Step, uid: str) -> None:
        """A pod that outlived its gang is charged as it really was, and joins no attempt."""
        pod = self.closing.cache.pods[uid.removeprefix(ORPHAN_PREFIX)]
        assert pod.member
        orphan = pod.model_copy(update={"member": pod.member.model_copy(update={"gang": uid})})
        self.happenings.append(Happening(step.time_ms, step.number, Change(None, orphan)))

    def _edited(self, step: Step, old: i.GangSeen, new: i.GangSeen) -> bool:
        before, after = old.status, new.status
        if before.evictable != after.evictable and new.uid in self.attempts.by_gang:
            attempt = self.attempts.by_gang[new.uid][-1]
            attempt.status_change(step.time_ms, step.number, evictable=after.evictable)
        gang = self.closing.ledger.gangs.get(new.uid)
        if gang and gang.elastic and old.spec == new.spec and before.needed != after.needed:
            # What it holds is the scheduler's choice, so only its status shows pods that finish.
            attempt = self.attempts.by_gang[new.uid][-1]
            attempt.status_change(step.time_ms, step.number, needed=after.needed)
        return (old.spec, before.held, before.release) != (new.spec, after.held, after.release)

    def follow(self, step: Step) -> None:
        ledger = self.closing.ledger
        for fact in step.facts:
            gang = ledger.gangs.get(fact.gang) if isinstance(fact, f.GangFact) else None
            if gang:
                settings = ledger.policies.settings
                self.attempts.follow(gang, fact, step.time_ms, step.number, settings)
            if isinstance(fact, f.GangQueued) and fact.gang.startswith(ORPHAN_PREFIX):
                self._notice_orphan(step, fact.gang)
            self.closing.apply(fact, step.time_ms)
            self.actual.count(fact, step.time_ms)
            if gang and gang.uid not in ledger.gangs:
                seen = self._last_seen.pop(gang.uid, None)
                if seen and not self.attempts.finished(gang.uid):
                    self.happenings.append(Happening(step.time_ms, step.number, Change(seen, None)))
        self.attempts.run_times.fold(step)
        self.observed |= ledger.policies.settings.observe
        self.ended_ms = self.attempts.until_ms = step.time_ms


async def read_history(log: Log, since_ms: int | None = None) -> History:
    """From a time, or from the earliest that the log has, to its last step."""
    since_ms = -1 if since_ms is None else since_ms
    async with replica(log, await snapshots.before(log, since_ms)) as copy:
        await copy.catch_up(since_ms)
        history = await _read_on(copy, max(since_ms, copy.fence.time_ms))
    if history is None:
        raise GanglineError("The log holds no history yet: let `gangline run` list the cluster.")
    if history.ended_ms == history.began_ms and not history.actual.gangs:
        raise GanglineError("The log holds no gangs in that time: look further back with --since.")
    history.attempts.close(copy.state.ledger)
    history.actual.close(history.ended_ms)
    return history


async def _read_on(copy: Replica, began_ms: int) -> History | None:
    cache = copy.state.cache
    history = None if cache.unlisted() else History(copy.state, began_ms)
    async with aclosing(copy.cursor.steps()) as steps:
        async for step in steps:
            for _, offset, record in await copy.inputs_of(step):
                for change in [] if isinstance(record, str) else cache.observe(record, offset):
                    if history:
                        history.notice(step, change)
            if history is None and not cache.unlisted():
                history = History(copy.state, step.time_ms)
            if history:
                history.follow(step)
            else:
                copy.state.replay((), step.facts, step.time_ms)
    return history
