"""Feeds the scheduler what a cluster and an evictor would answer to its decisions.

It has no policy: who starts and who is stopped is the scheduler's business, and how long things
take is the caller's. It makes few pods, since planned slots hold a gang's nodes without them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import count

from gangline_ledger.allowances import Standing
from gangline_ledger.deadlines import deadlines
from gangline_ledger.gang import LIVE, ORPHAN_PREFIX, Gang, Phase
from gangline_ledger.tally import key_of
from gangline_scheduler.forecast import stand_ins
from gangline_scheduler.forecast.profiles import AttemptProfile, Binding, Lag, StatusChange, Verdict
from gangline_scheduler.scheduler import Scheduler
from gangline_scheduler.state.stored import Input, StoredState
from gangline_schemas import facts as f
from gangline_schemas import inputs as i
from gangline_schemas.gangs import Stamp
from gangline_schemas.topics import Topic

# Above every real resourceVersion and offset, so that the cache takes our records as the newest.
_FIRST_VERSION = 1 << 62
_MOST_EXPIRIES = 100

Action = Callable[[], object]


class ForwardSimulation:
    """A scheduler with an agenda of what its decisions will cause."""

    def __init__(
        self, state: StoredState, now_ms: int, profile_of: Callable[[Gang], AttemptProfile]
    ) -> None:
        """It changes `state`, so give it a copy. `profile_of` is asked once for each attempt."""
        self.state, self.now_ms = state, now_ms
        self.scheduler = Scheduler(state)
        self._gangs, self._profile_of = state.ledger.gangs, profile_of
        self._versions = count(_FIRST_VERSION)
        self._agenda: list[tuple[int, int, int, Action]] = []
        self._inputs: list[Input] = []
        self._nudged = False
        self._workloads = dict(state.cache.gangs)
        self._pods = {uid: dict(sorted(pods.items())) for uid, pods in state.cache.members.items()}
        self._profiles: dict[str, AttemptProfile] = {}
        # The attempt of each workload that has been neither stopped nor ended.
        self._running: dict[str, int] = {}
        self._expiries: Counter[str] = Counter()
        self._timers: dict[str, set[i.Due]] = {}
        self._send(i.Watching(cluster="", session=_FIRST_VERSION, sources=()))
        for gang in self._gangs.values():
            if gang.phase is not Phase.WAITING:
                self._take_over(gang)
            self._set_timers(gang)
        for standing in state.ledger.policies.allowances:
            self._plan_expiry(standing)

    def steps(self, until_ms: int | None = None) -> Iterator[list[f.Fact]]:
        """Each step's facts, until nothing more would happen. `now_ms` is that step's time."""
        while True:
            while not (self._inputs or self._nudged or self.scheduler.busy):
                if not self._agenda or (until_ms is not None and self._agenda[0][0] > until_ms):
                    return
                moment = self._agenda[0][:2]
                self.now_ms = moment[0]
                while self._agenda and self._agenda[0][:2] == moment:
                    heappop(self._agenda)[-1]()
            inputs, self._inputs, self._nudged = self._inputs, [], False
            facts = self.scheduler.step(inputs, self.now_ms)
            self._answer(facts)
            yield facts

    def after(self, from_ms: int, lag: Lag, action: Action) -> None:
        at_ms = max(self.now_ms, from_ms + lag.ms)
        heappush(self._agenda, (at_ms, lag.order, next(self._versions), action))

    def show(self, seen: i.Observation) -> None:
        if isinstance(seen, i.GangSeen):
            self._workloads[seen.uid] = seen
        elif isinstance(seen, i.PodSeen) and seen.member:
            self._pods.setdefault(seen.member.gang, {})[seen.uid] = seen
        self._send(seen.evolve(version=next(self._versions)))

    def remove(self, seen: i.Observation) -> None:
        version = next(self._versions)
        self._send(i.Gone(source=seen.source, uid=seen.uid, version=version, at_ms=self.now_ms))

    def edit(self, uid: str, **fields: object) -> None:
        if seen := self._workloads.get(uid):
            self.show(seen.model_copy(update=fields))

    def report(self, uid: str, **status: object) -> None:
        if seen := self._workloads.get(uid):
            self.edit(uid, status=seen.status.model_copy(update=status))

    def delete(self, uid: str) -> None:
        if seen := self._workloads.pop(uid, None):
            self._running.pop(uid, None)
            self.remove(seen)
            self._drop_pods(uid)

    def ask_again(self) -> None:
        """As when a pod leaves a node: gangs that wait for room are considered anew."""
        self._nudged = self.scheduler.notice_room()

    def _send(self, record: i.AnyInput) -> None:
        # The scheduler reads the topic only to report an unreadable record.
        self._inputs.append(Input(Topic.JOBS, next(self._versions), record))

    def _answer(self, facts: list[f.Fact]) -> None:
        touched = dict.fromkeys(fact.gang for fact in facts if isinstance(fact, f.GangFact))
        for fact in facts:
            if isinstance(fact, f.PolicyChanged):
                touched |= dict.fromkeys(self._gangs)
            elif isinstance(fact, Standing):
                self._plan_expiry(fact)
            elif gang := isinstance(fact, f.GangFact) and self._gangs.get(fact.gang):
                if isinstance(fact, f.GangAdmitted | f.GangAdopted):
                    self._take_over(gang)
                elif isinstance(fact, f.ChecksPassed):
                    self._run(gang, self._profiles[gang.uid])
                elif isinstance(fact, f.StopOrdered | f.StopProposed):
                    self._plan_stop(gang)
                elif isinstance(fact, f.ShrinkOrdered):
                    self._plan_shrink(gang)
        for uid in touched:
            if uid in self._gangs:
                self._set_timers(self._gangs[uid])
            else:
                for table in (self._profiles, self._running, self._timers, self._workloads):
                    table.pop(uid, None)

    def _take_over(self, gang: Gang) -> None:
        profile = self._profiles[gang.uid] = self._profile_of(gang)
        if gang.phase is Phase.ENDING:
            if profile.end:
                self.after(gang.admitted_ms, profile.end, partial(self._drop_pods, gang.uid))
            return
        if gang.phase is Phase.DRAINING:
            self.after(gang.stopped_ms or 0, profile.drain, partial(self._drain, gang.uid))
            return
        self._running[gang.uid] = gang.attempt
        if gang.phase is not Phase.RESERVED:
            self._run(gang, profile)
        elif verdict := profile.verdict:
            self._while_running(gang, verdict.after, partial(self._answer_checks, gang, verdict))
        elif profile.end:
            self._while_running(gang, profile.end, partial(self._end, gang, profile))

    def _answer_checks(self, gang: Gang, verdict: Verdict) -> None:
        said = {"state": verdict.state, "requeue_after_ms": verdict.requeue_after_ms}
        answers = tuple(check.answer.evolve(**said) for check in gang.checks)
        real = next(iter(self.state.cache.workloads_of(gang)), None)
        seen = real or i.WorkloadSeen(
            source="Forecast", uid=f"{gang.uid}-checks", version=0, gang=gang.uid,
            namespace=gang.ref.namespace, name="",
        )  # fmt: skip
        self.show(seen.evolve(question=gang.question, answers=answers))

    def _run(self, gang: Gang, profile: AttemptProfile) -> None:
        if gang.phase is Phase.ADMITTED:
            self._while_running(gang, profile.start, partial(self._start, gang, profile))
        for change in profile.status_changes:
            self._while_running(gang, change.after, partial(self._change_status, gang.uid, change))
        for binding in profile.bindings:
            self._while_running(gang, binding.after, partial(self._bind, gang.uid, binding))
        if profile.end:
            self._while_running(gang, profile.end, partial(self._end, gang, profile))
        if gang.shrinking:
            self._plan_shrink(gang)
        if gang.phase not in LIVE or gang.proposed:
            self._plan_stop(gang)

    def _while_running(self, gang: Gang, lag: Lag, action: Action) -> None:
        def guarded() -> None:
            if self._running.get(gang.uid) == gang.attempt:
                action()

        self.after(gang.admitted_ms, lag, guarded)

    def _start(self, gang: Gang, profile: AttemptProfile) -> None:
        if profile.refusal is not None:
            self._send(i.WriteRefused(gang=gang.uid, attempt=gang.attempt, message=profile.refusal))
            return
        stamp = Stamp(attempt=gang.attempt, phase="start")
        self.report(gang.uid, suspended=False, stamp=stamp, settled=False, started_ms=self.now_ms)
        if gang.grant and gang.grant.reduced and (seen := self._workloads.get(gang.uid)):
            self.report(gang.uid, needed=seen.status.needed | gang.grant.reduced)

    def _change_status(self, uid: str, change: StatusChange) -> None:
        self.report(uid, **change.status)
        if "needed" not in change.status:
            return
        stay = list(stand_ins.remaining_pods(self._gangs[uid], change.remaining, self.now_ms))
        self._drop_pods(uid, None if stay else Counter(self._workloads[uid].status.needed))
        for pod in stay:
            self.show(pod)

    def _bind(self, uid: str, binding: Binding) -> None:
        gang, pods = self._gangs[uid], self._pods.get(uid, {})
        if binding.node is None:
            if gone := pods.pop(binding.pod, None) or pods.pop(stand_ins.moved(binding), None):
                self.remove(gone)
        elif pod := stand_ins.bound_pod(gang, binding, pods.values()):
            self.show(pod)

    def _end(self, gang: Gang, profile: AttemptProfile) -> None:
        del self._running[gang.uid]
        self.report(gang.uid, outcome="Succeeded", finished_ms=self.now_ms)
        self._workloads.pop(gang.uid, None)
        if profile.linger:
            self._terminate_pods(gang.uid, profile.linger)
            self.after(self.now_ms, profile.linger, partial(self._drop_pods, gang.uid))
        else:
            self._drop_pods(gang.uid)

    def _terminate_pods(self, uid: str, lag: Lag) -> None:
        self._drop_pods(uid)
        for pod in stand_ins.terminating_pods(self._gangs[uid], self.now_ms + lag.ms):
            self.show(pod)

    def _plan_stop(self, gang: Gang) -> None:
        profile = self._profiles.get(gang.uid, AttemptProfile())
        self.after(self.now_ms, profile.stop, partial(self._stop, gang.uid, gang.attempt, profile))

    def _plan_shrink(self, gang: Gang) -> None:
        def drop() -> None:
            for uid in gang.surrendered:
                if pod := self._pods.get(gang.uid, {}).pop(uid, None):
                    self.remove(pod)

        self.after(self.now_ms, self._profiles.get(gang.uid, AttemptProfile()).drain, drop)

    def _stop(self, uid: str, attempt: int, profile: AttemptProfile) -> None:
        gang = self._gangs.get(uid)
        if gang and gang.attempt == attempt and (gang.proposed or gang.phase is Phase.STOPPING):
            self._running.pop(uid, None)
            stamp = Stamp(attempt=attempt, phase="stop")
            self.report(uid, suspended=True, stamp=stamp, ready=False, settled=False, grant=None)
            if profile.drain.ms:
                self._terminate_pods(uid, profile.drain)
            self.after(self.now_ms, profile.drain, partial(self._drain, uid))

    def _drain(self, uid: str) -> None:
        self.report(uid, settled=True, active=0, terminating=0, started_ms=None)
        self._drop_pods(uid)

    def _drop_pods(self, uid: str, keep: Counter[str] | None = None) -> None:
        """All of them, or all but a number from each pod set."""
        if uid.startswith(ORPHAN_PREFIX):
            orphan = self.state.cache.pods.get(uid.removeprefix(ORPHAN_PREFIX))
            self._pods[uid] = {orphan.uid: orphan} if orphan else {}
        keep = keep or Counter()
        for pod in self._pods.pop(uid, {}).values():
            assert pod.member
            keep[pod.member.pod_set] -= 1
            if keep[pod.member.pod_set] < 0:
                self.remove(pod)
            else:
                self._pods.setdefault(uid, {})[pod.uid] = pod

    def _set_timers(self, gang: Gang) -> None:
        binds = self._profiles.get(gang.uid, AttemptProfile()).binds
        standing = [
            i.Due(gang=gang.uid, attempt=gang.attempt, timer=timer, at_ms=at_ms)
            for timer, at_ms in deadlines(gang, self.state.ledger.policies).items()
            if not (binds and timer is i.Timer.UNSCHEDULED)
        ]
        for due in standing:
            if due not in self._timers.get(gang.uid, ()):
                self.after(due.at_ms, Lag(), partial(self._fall_due, due))
        self._timers[gang.uid] = set(standing)

    def _plan_expiry(self, fact: Standing) -> None:
        if isinstance(fact, f.BoostChanged) and fact.ended:
            return
        due = i.Due(gang=key_of(fact), attempt=0, timer=i.Timer.ALLOWANCE, at_ms=fact.until_ms)
        # A budget of nothing is spent again in every period, so the steps would never end.
        if self._expiries[due.gang] < _MOST_EXPIRIES:
            self._expiries[due.gang] += 1
            self.after(due.at_ms, Lag(), partial(self._send, due))

    def _fall_due(self, due: i.Due) -> None:
        if due in self._timers.get(due.gang, ()):
            self._send(due)
