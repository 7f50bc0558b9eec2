"""When waiting gangs would start if nothing more arrived, and starts and stops took no time."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice
from math import inf
from sys import maxsize
from typing import Literal, NamedTuple

from gangline_ledger import lifecycle
from gangline_ledger.deadlines import planned_end_ms
from gangline_ledger.gang import LIVE, Gang, Phase
from gangline_ledger.wording import counted, timestamp
from gangline_scheduler.forecast.profiles import AttemptProfile, Lag
from gangline_scheduler.forecast.run_times import RunTimes
from gangline_scheduler.forecast.simulation import ForwardSimulation
from gangline_scheduler.queues.order import is_by_usage
from gangline_scheduler.state.stored import StoredState
from gangline_schemas import facts as f
from gangline_schemas.gangs import GangSpec, Ref
from gangline_schemas.inputs import GangSeen, GangStatus
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.reasons import Wait

# A gang takes about two steps, so this reaches the next thousand starts.
MAX_STEPS = 2000
# It ends sooner where starts are costly, after about a quarter of a second of counted work.
_MAX_WORK = 150_000

Basis = Literal["free", "limits", "history"]
_BASES: dict[Basis, str] = {
    "free": "no gang has to finish first",
    "limits": "going by time limits",
    "history": "going by past run times",
}
_NO_END = "the gangs in its way have no time limit, and past run times do not say when they end"
_IF_BLOCKED = ", once the gang that holds it up times out, or sooner if that gang's pods find nodes"
_IF_PASSED = ", unless later gangs go ahead of it"
_TOO_FAR = "it is further back than the forecast reaches"
_NEEDS_A_CHANGE = "it cannot start until something is changed"
_NEVER_FITS = f"it would not fit even if no other gang ran, so {_NEEDS_A_CHANGE}"
_WAITS_FOR_ROOM = {Wait.QUOTA, Wait.POOL, Wait.NODES, Wait.BEHIND_HEAD, Wait.WOULD_DELAY_HEAD}
_PASSING_WAITS = {*_WAITS_FOR_ROOM, Wait.OTHERS_NOT_READY, Wait.VICTIMS_STOPPING}
_SUBMITTED = "not-yet-submitted"


class Estimate(NamedTuple):
    """When one gang would start, and on what basis."""

    # Both None when there is no estimate.
    start_ms: int | None
    basis: Basis | None
    # The basis in words, or why there is no estimate.
    words: str
    preempts: tuple[Ref, ...] = ()
    # Going by past run times, the start is likely to be between these.
    earliest_ms: int | None = None
    latest_ms: int | None = None


def estimate_starts(
    state: StoredState,
    now_ms: int,
    run_times: RunTimes | None = None,
    *,
    only: Collection[str] | None = None,
    max_steps: int = MAX_STEPS,
) -> dict[str, Estimate]:
    """By uid, for every waiting gang, or sooner for `only` some. Give it a copy of the state."""
    waiting = (uid for uid, gang in state.ledger.gangs.items() if gang.phase is Phase.WAITING)
    wanted = {uid for uid in waiting if only is None or uid in only}
    return _Forecast(state, now_ms, run_times).run(wanted, max_steps) if wanted else {}


def estimate_submission(
    state: StoredState, now_ms: int, run_times: RunTimes | None, ref: Ref, spec: GangSpec
) -> tuple[int | None, Estimate]:
    """Its position in its queue (1 is first), if it would join one, and its estimate."""
    others, forecast = list(state.ledger.gangs.values()), _Forecast(state, now_ms, run_times)
    status = GangStatus(suspended=True, needed={each.name: each.count for each in spec.pod_sets})
    forecast.simulation.show(
        GangSeen(
            source=ref.kind,
            uid=_SUBMITTED,
            version=0,
            ref=ref,
            created_ms=now_ms,
            spec=spec,
            status=status,
        )
    )
    # Usage and waits change as the forecast runs, so its place is taken before that.
    reports = forecast.simulation.scheduler.reports
    request, key = reports.request(ref.namespace, spec), reports.order_key(now_ms)
    queued = f.GangQueued(
        gang=_SUBMITTED, ref=ref, attempt=0, created_ms=now_ms, position=maxsize, request=request
    )
    place = key(lifecycle.begin(queued, now_ms))
    ahead = sum(
        other.queued and key(other) < place and reports.is_admissible(other)
        for other in others
        if other.cluster_queue == request.cluster_queue
    )
    estimate = forecast.run({_SUBMITTED}, MAX_STEPS)[_SUBMITTED]
    joins = _SUBMITTED in forecast.queued and request.cluster_queue is not None
    return ahead + 1 if joins else None, estimate


class _Forecast:
    def __init__(self, state: StoredState, now_ms: int, run_times: RunTimes | None) -> None:
        self._copy, self._began_ms = state, now_ms
        self._run_times = run_times or RunTimes()
        self._unlisted = bool(state.cache.unlisted())
        # What each gang's end rests on, and by ClusterQueue what the ends so far have rested on.
        self._ends: dict[str, Basis] = {}
        self._relied_on: dict[str, set[Basis]] = {}
        self._victims: dict[str, dict[Ref, None]] = {}
        self._unready = {
            uid: gang.attempt
            for uid, gang in state.ledger.gangs.items()
            if gang.phase in (Phase.STARTING, Phase.RECOVERING)
        }
        gangs = state.ledger.gangs.values()
        self._backoffs_ms = {g.uid: g.requeue_at_ms for g in gangs if g.requeue_at_ms}
        self._held_up: set[str] = set()
        self._starts, self._reached_ms = 0, now_ms
        self.queued: dict[str, Gang] = {}
        self.simulation = ForwardSimulation(self._copy, now_ms, self._profile_of)
        self.simulation.scheduler.trust_the_ledger()
        self.simulation.after(now_ms, Lag(), self._become_ready)

    def run(self, wanted: set[str], max_steps: int) -> dict[str, Estimate]:
        if self._unlisted:
            return dict.fromkeys(wanted, Estimate(None, None, "the cluster is still being listed"))
        found: dict[str, Estimate] = {}
        steps, scheduler = self.simulation.steps(), self.simulation.scheduler
        work_before = scheduler.work
        for facts in islice(steps, max_steps):
            for fact in facts:
                self._follow(fact)
                if isinstance(fact, f.GangAdmitted) and fact.gang in wanted:
                    found.setdefault(fact.gang, self._estimate(fact))
            if len(found) == len(wanted):
                return found
            if scheduler.work - work_before > _MAX_WORK:
                break
        self._reached_ms = self.simulation.now_ms
        cut_short = next(steps, None) is not None
        rest = {uid: self._none(uid, cut_short) for uid in sorted(wanted - found.keys())}
        hopeless = self._hopeless(uid for uid, each in rest.items() if each.words == _NO_END)
        return found | rest | dict.fromkeys(hopeless, Estimate(None, None, _NEVER_FITS))

    def _hopeless(self, uids: Iterable[str]) -> list[str]:
        """Those that lack nodes, and would still lack them once every other gang had ended."""
        gangs = (self._copy.ledger.gangs[uid] for uid in uids)
        short = [gang for gang in gangs if gang.reason and gang.reason.type is Wait.NODES]
        reports, now_ms = self.simulation.scheduler.reports, self.simulation.now_ms
        return sorted(reports.never_fitting(short, now_ms)) if short else []

    def _profile_of(self, gang: Gang) -> AttemptProfile:
        now_ms = max(self._began_ms, gang.admitted_ms)
        end_ms = max(now_ms, planned_end_ms(gang, self._copy.ledger.policies))
        if gang.phase in LIVE:
            self._ends[gang.uid] = "history" if end_ms == inf else "limits"
        if gang.phase in LIVE and end_ms == inf:
            since_ms = gang.started_ms or gang.admitted_ms
            run_ms = self._run_times.typical_ms(gang.cluster_queue or "", now_ms - since_ms)
            end_ms = inf if run_ms is None else since_ms + run_ms
        profile = AttemptProfile(end=None if end_ms == inf else Lag(int(end_ms) - gang.admitted_ms))
        unready = self._unready.get(gang.uid) == gang.attempt
        return profile._replace(status_changes=()) if unready else profile

    def _become_ready(self) -> None:
        """Unready gangs become ready, but one that holds others up is taken to time out."""
        gangs, blockers = self._copy.ledger.gangs, set[Ref]()
        for uid, gang in gangs.items():
            if gang.reason and gang.reason.type is Wait.OTHERS_NOT_READY:
                self._held_up.add(uid)
                blockers.update(gang.reason.gangs)
        stuck = {uid for uid in self._unready if uid in gangs and gangs[uid].ref in blockers}
        for uid in sorted(self._unready.keys() - stuck):
            if uid in gangs and gangs[uid].phase in LIVE:
                self.simulation.report(uid, ready=True)
        if not stuck:
            self._held_up.clear()

    def _follow(self, fact: f.Fact) -> None:
        self._starts += isinstance(fact, f.GangAdmitted)
        match fact:
            case f.GangQueued() if fact.gang in self._copy.ledger.gangs:
                self.queued[fact.gang] = self._copy.ledger.gangs[fact.gang]
            case f.StopOrdered() if fact.cause.by:
                self._ends.pop(fact.gang, None)
                self._victims.setdefault(fact.cause.by.gang, {})[fact.ref] = None
            case f.GangReleased() if basis := self._ends.pop(fact.gang, None):
                self._relied_on.setdefault(fact.billing.cluster_queue, set()).add(basis)

    def _estimate(self, fact: f.GangAdmitted) -> Estimate:
        """Its basis is the weakest among the ends that could have made room for it."""
        near = self.simulation.scheduler.reports.neighbours(fact.grant.cluster_queue, on_nodes=True)
        bases = {basis for name in near for basis in self._relied_on.get(name, ())}
        basis: Basis = "history" if "history" in bases else "limits" if bases else "free"
        victims = tuple(self._victims.get(fact.gang, ()))
        words = _BASES[basis] + _IF_BLOCKED * (fact.gang in self._held_up)
        at_ms, began_ms = self.simulation.now_ms, self._began_ms
        if at_ms > began_ms and self._may_be_passed(fact.grant.cluster_queue):
            words += _IF_PASSED
        if basis != "history":
            return Estimate(at_ms, basis, words, victims)
        guessed = (name for name in near if "history" in self._relied_on.get(name, ()))
        least_ms, most_ms = self._run_times.range_of(at_ms - began_ms, guessed)
        earliest_ms = max(began_ms + least_ms, min(at_ms, self._backoffs_ms.get(fact.gang, 0)))
        return Estimate(at_ms, basis, words, victims, earliest_ms, began_ms + most_ms)

    def _may_be_passed(self, name: str) -> bool:
        policies = self._copy.ledger.policies
        queue = policies.get(ClusterQueue, name)
        return bool(queue and (queue.strategy == "ShortestFirst" or is_by_usage(queue, policies)))

    def _none(self, uid: str, cut_short: bool) -> Estimate:
        gang = self._copy.ledger.gangs.get(uid)
        if self._copy.ledger.policies.settings.observe:
            return Estimate(None, None, "Gangline only observes, and another controller decides")
        if gang and gang.inactive in ("StartingTimeout", "RequeueTimeout"):
            return Estimate(None, None, "its time to wait would run out first")
        if not gang or gang.inactive or (gang.reason and gang.reason.type not in _PASSING_WAITS):
            return Estimate(None, None, _NEEDS_A_CHANGE)
        if cut_short:
            reach = f"{counted(self._starts, 'start')}, up to {timestamp(self._reached_ms)}"
            return Estimate(None, None, f"{_TOO_FAR}: {reach}")
        return Estimate(None, None, _NO_END if self._any_left_running else _NEEDS_A_CHANGE)

    @cached_property
    def _any_left_running(self) -> bool:
        """Asked once the forecast is over."""
        return any(gang.grant for gang in self._copy.ledger.gangs.values())
