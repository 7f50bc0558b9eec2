"""What each real attempt did, and from that, what an attempt that never happened would do."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from gangline_ledger.charges import pod_counts
from gangline_ledger.deadlines import TIMEOUTS, timeout_ms
from gangline_ledger.gang import LIVE, STARTED, Gang, Phase
from gangline_ledger.ledger import Ledger
from gangline_scheduler import AttemptProfile, Binding, Lag, RunTimes, StatusChange, Verdict
from gangline_schemas import facts as f
from gangline_schemas.gangs import Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.policy import Settings
from gangline_schemas.reasons import Cause, Stop

# Stops that are the gang's own doing, and would come under any policy.
_FAILURES = {
    Stop.READY_TIMEOUT,
    Stop.UNSCHEDULED_TIMEOUT,
    Stop.RECOVERY_TIMEOUT,
    Stop.FAILED_TO_START,
}
_ENDS_A_WAIT = f.GangReady | f.GangEnded | f.StopOrdered | f.StopProposed
_UNDER_WAY = {
    Phase.ADMITTED: "start",
    Phase.STOPPING: "stop",
    Phase.DRAINING: "drain",
    Phase.ENDING: "linger",
}


@dataclass(slots=True)
class Attempt:
    """What one real attempt did, and when."""

    admitted_ms: int
    # How long the gang had run in earlier attempts.
    earlier_ms: int
    profile: AttemptProfile = field(default_factory=lambda: AttemptProfile(status_changes=()))
    bindings: list[Binding] = field(default_factory=list)
    ready: bool = False
    failed: bool = False
    # Whether its end came from outside, and so at that time however long it had run.
    withdrawn: bool = False
    # When its stop was ordered, and when it was seen to stop or end.
    ordered_ms: int | None = None
    over_ms: int | None = None

    def note(self, **fields: object) -> None:
        self.profile = self.profile._replace(**fields)  # type: ignore[arg-type]

    def status_change(
        self, at_ms: int, order: int, remaining: tuple[Slice, ...] = (), **status: object
    ) -> None:
        change = StatusChange(Lag(at_ms - self.admitted_ms, order), status, remaining)
        self.note(status_changes=(*self.profile.status_changes, change))
        self.ready = bool(status.get("ready", self.ready))


class Attempts:
    """The real attempts of one gang."""

    def __init__(self) -> None:
        self.by_gang: defaultdict[str, list[Attempt]] = defaultdict(list)
        self.run_times = RunTimes()
        self.until_ms = 0

    def found(self, gang: Gang) -> None:
        """An attempt that was under way when the history began."""
        attempt = Attempt(gang.admitted_ms, gang.ran_ms)
        self.by_gang[gang.uid].append(attempt)
        if gang.phase is Phase.RUNNING:
            attempt.status_change(gang.admitted_ms, 0, ready=True)
        if gang.phase is Phase.DRAINING:
            attempt.over_ms = gang.stopped_ms

    def follow(self, gang: Gang, fact: f.Fact, at_ms: int, order: int, settings: Settings) -> None:
        """`gang` is as it was before the fact."""
        if isinstance(fact, f.GangAdmitted | f.GangAdopted):
            self.by_gang[gang.uid].append(_begun(gang, fact, at_ms))
        if not gang.grant:
            return
        attempt = self.by_gang[gang.uid][-1]
        since_admission = Lag(at_ms - attempt.admitted_ms, order)
        if isinstance(fact, _ENDS_A_WAIT):
            _leave_out_our_delay(attempt, gang, fact, at_ms, settings)
        match fact:
            case f.CheckAnswered() | f.ChecksPassed() if gang.awaits_checks:
                _note_checks(attempt, fact, since_admission)
            case f.GangStarted():
                attempt.note(start=since_admission)
            case f.GangReady() | f.GangUnready():
                attempt.status_change(at_ms, order, ready=isinstance(fact, f.GangReady))
            case f.GangReshaped() if gang.phase in STARTED and not gang.elastic:
                needed = dict.fromkeys(pod_counts(gang.grant.slices), 0) | pod_counts(fact.slices)
                attempt.status_change(at_ms, order, fact.slices, needed=needed)
            case f.StopOrdered() | f.StopProposed():
                attempt.ordered_ms = at_ms
                if fact.cause.type in (Stop.SUSPENDED, Stop.NODE_DRAINING):
                    attempt.status_change(at_ms, order, suspended=True)
            case f.GangStopped():
                attempt.note(stop=Lag(at_ms - (attempt.ordered_ms or at_ms), order))
                attempt.over_ms = at_ms
                _note_cause(attempt, gang, fact.cause, settings)
            case f.GangEnded() if gang.phase is not Phase.DRAINING:
                attempt.note(end=since_admission)
                attempt.withdrawn = _is_withdrawn(attempt, gang, fact)
                attempt.over_ms = at_ms
                if gang.phase not in LIVE:
                    attempt.note(stop=Lag(at_ms - (attempt.ordered_ms or at_ms) + 1))
            case f.GangReleased():
                _note_release(attempt, gang, at_ms, order)

    def bind(self, gang: Gang, pod: PodSeen, node: str | None, at_ms: int, order: int) -> None:
        """A pod of the gang got a node, or with None left it."""
        if gang.phase in LIVE and pod.member and gang.owns(pod):
            attempt, member = self.by_gang[gang.uid][-1], pod.member
            after = Lag(at_ms - attempt.admitted_ms, order)
            attempt.bindings.append(Binding(after, pod.uid, member.pod_set, member.span, node))

    def finished(self, uid: str) -> bool:
        return any(a.profile.end and not a.withdrawn for a in self.by_gang.get(uid, [])[-1:])

    def close(self, ledger: Ledger) -> None:
        """Whatever was still under way at the end takes just longer than it had so far."""
        for gang in (gang for gang in ledger.gangs.values() if gang.grant):
            last = self.by_gang[gang.uid][-1]
            so_far = Lag(self.until_ms + 1 - (last.over_ms or last.ordered_ms or last.admitted_ms))
            if gang.phase in _UNDER_WAY:
                last.note(**{_UNDER_WAY[gang.phase]: so_far})
            elif not last.ready:
                last.failed = self._length_ms(last) > ledger.policies.settings.readiness.timeout_ms

    def profile(self, gang: Gang, number: int) -> AttemptProfile:
        """For the gang's attempt of this number, counting from 0 where the history begins."""
        real = self.by_gang.get(gang.uid)
        if not real:
            run_ms = self.run_times.typical_ms(gang.cluster_queue or "")
            limits = (run_ms, gang.request.spec.options.active_deadline_ms)
            return AttemptProfile(end=min((Lag(ms) for ms in limits if ms), default=None))
        like, last = real[min(number, len(real) - 1)], real[-1]
        if like.failed:
            return like.profile._replace(bindings=like.bindings)
        profile = like.profile._replace(
            bindings=like.bindings or last.bindings,
            status_changes=tuple(_within_grant(each, gang) for each in self._beats(like, last)),
            end=self._end(gang, real),
            linger=last.profile.linger,
        )
        if like.ordered_ms is None and last.profile.linger:
            # It was never stopped, so its pods take as long to go as they did at its end.
            return profile._replace(drain=Lag(last.profile.linger.ms))
        return profile

    def keeps_progress(self, real: list[Attempt]) -> bool:
        """One that finished in less time than an earlier attempt ran cannot have started over."""
        end = None if real[-1].withdrawn else real[-1].profile.end
        return bool(end and any(not a.failed and self._length_ms(a) >= end.ms for a in real[:-1]))

    def _beats(self, like: Attempt, last: Attempt) -> tuple[StatusChange, ...]:
        """Past the point where it was really cut short, it goes on as the last attempt did."""
        changes = like.profile.status_changes
        if like.withdrawn:
            # Its pods turned unready as they were deleted, which also came at its real time.
            return changes[:-1] if changes and changes[-1].status == {"ready": False} else changes
        if like.profile.end:
            return changes
        length_ms = self._length_ms(like)
        later = [each for each in last.profile.status_changes if each.after.ms > length_ms]
        if not (like.ready or any(each.status.get("ready") for each in later)):
            later.append(StatusChange(Lag(length_ms + 1), {"ready": True}))
        return (*changes, *later)

    def _end(self, gang: Gang, real: list[Attempt]) -> Lag | None:
        last = real[-1]
        if (end := last.profile.end) is None:
            limit_ms = gang.request.spec.options.active_deadline_ms
            return Lag(max(limit_ms, *(self._length_ms(a) + 1 for a in real))) if limit_ms else None
        if last.withdrawn:
            return end._replace(ms=last.admitted_ms + end.ms - gang.admitted_ms)
        if self.keeps_progress(real):
            return end._replace(ms=max(0, last.earlier_ms + end.ms - gang.ran_ms))
        return end

    def _length_ms(self, attempt: Attempt) -> int:
        return (attempt.over_ms or self.until_ms) - attempt.admitted_ms


def _begun(gang: Gang, fact: f.GangAdmitted | f.GangAdopted, at_ms: int) -> Attempt:
    attempt = Attempt(at_ms, gang.ran_ms)
    if isinstance(fact, f.GangAdmitted) and fact.checks:
        attempt.note(verdict=None)
    return attempt


def _note_checks(attempt: Attempt, fact: f.CheckAnswered | f.ChecksPassed, lag: Lag) -> None:
    if isinstance(fact, f.ChecksPassed):
        attempt.note(verdict=Verdict(lag))
        attempt.admitted_ms += lag.ms
    elif fact.answer.state in ("Retry", "Rejected"):
        attempt.note(verdict=Verdict(lag, fact.answer.state, fact.answer.requeue_after_ms))


def _is_withdrawn(attempt: Attempt, gang: Gang, ended: f.GangEnded) -> bool:
    """A service has no work to finish, and one that was never ready had done none."""
    if gang.request.spec.options.workload_type == "service":
        return ended.outcome != "Succeeded"
    was_ready = any(each.status.get("ready") for each in attempt.profile.status_changes)
    return ended.outcome == "Deleted" and not was_ready


def _leave_out_our_delay(
    attempt: Attempt, gang: Gang, fact: f.Fact, at_ms: int, settings: Settings
) -> None:
    """Begin a wait for readiness late enough that only time which really counted runs it out.

    A timeout does not count time behind our gate or in an outage, and a replay has neither.
    """
    if settings.observe or gang.phase not in LIVE - {Phase.RESERVED, Phase.RUNNING}:
        return
    timed = replace(gang, pins=(), phase=Phase.STARTING if gang.started_ms is None else gang.phase)
    allowed = (timeout_ms(timed, timer, settings.readiness) for timer in TIMEOUTS)
    allowed_ms = min(filter(None, allowed), default=at_ms)
    began_ms = max(gang.clock_ms, at_ms - allowed_ms + (not isinstance(fact, f.StopProposed)))
    lag, profile = Lag(began_ms - attempt.admitted_ms), attempt.profile
    if gang.phase is not Phase.RECOVERING:
        attempt.note(start=max(profile.start, lag))
    elif profile.status_changes and (last := profile.status_changes[-1]).status == {"ready": False}:
        delayed = last._replace(after=max(last.after, lag))
        attempt.note(status_changes=(*profile.status_changes[:-1], delayed))


def _note_cause(attempt: Attempt, gang: Gang, cause: Cause, settings: Settings) -> None:
    # An observer is not told why another controller stops a gang.
    attempt.failed = not attempt.ready if settings.observe else cause.type in _FAILURES
    attempt.note(binds=cause.type is not Stop.UNSCHEDULED_TIMEOUT)
    if cause.type is Stop.FAILED_TO_START and gang.started_ms is None:
        attempt.note(refusal=cause.detail or "")


def _note_release(attempt: Attempt, gang: Gang, at_ms: int, order: int) -> None:
    lag = Lag(at_ms - (attempt.over_ms or at_ms), order)
    if gang.outcome == "Stray" or (gang.outcome and attempt.over_ms is None):
        attempt.note(end=Lag(at_ms - attempt.admitted_ms, order))
    elif attempt.profile.end and attempt.profile.end.order != order:
        attempt.note(linger=lag)
    elif not attempt.profile.end:
        attempt.note(drain=lag)


def _within_grant(status_change: StatusChange, gang: Gang) -> StatusChange:
    """A gang admitted in part may have fewer pods than it really had."""
    needed = status_change.status.get("needed")
    if not isinstance(needed, dict) or not gang.grant:
        return status_change
    fewer = Counter(needed) & pod_counts(gang.grant.slices)
    return status_change._replace(status={"needed": {name: fewer[name] for name in needed}})
