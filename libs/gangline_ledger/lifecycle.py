"""A gang's life: which fact may follow which phase, and what each one changes."""

from collections import Counter
from dataclasses import replace
from typing import assert_never

from gangline_ledger import elastic
from gangline_ledger.checks import question_for
from gangline_ledger.gang import EMPTYING, LEAVING, LIVE, STARTED, Check, Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.checks import Answer
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import Readiness
from gangline_schemas.reasons import Cause, Stop, Wait

_ANY = frozenset(Phase)
_WAITING = frozenset({Phase.WAITING})
_RESERVED = frozenset({Phase.RESERVED})

# Fact: the phases it may follow, and the phase it leads to (None for the same).
TRANSITIONS: dict[type[f.GangFact], tuple[frozenset[Phase], Phase | None]] = {
    f.GangChanged: (_ANY, None),
    f.GangDeferred: (_WAITING | _RESERVED | STARTED, None),
    f.CapacityReserved: (_WAITING | STARTED, None),
    f.ReservationDropped: (_ANY, None),
    # To Reserved, if it has admission checks.
    f.GangAdmitted: (_WAITING, Phase.ADMITTED),
    f.ChecksChanged: (LIVE, None),
    f.CheckAnswered: (LIVE, None),
    f.ChecksPassed: (_RESERVED, Phase.ADMITTED),
    f.WorkloadTakenOver: (_WAITING, None),
    f.GangAdopted: (_WAITING, Phase.STARTING),
    f.GangStarted: (frozenset({Phase.ADMITTED}), Phase.STARTING),
    f.PodsPinned: (STARTED, None),
    f.GatesLifted: (STARTED, None),
    f.GangScheduled: (STARTED, None),
    f.GangReady: (frozenset({Phase.STARTING, Phase.RECOVERING}), Phase.RUNNING),
    f.GangUnready: (frozenset({Phase.RUNNING, Phase.RECOVERING}), Phase.RECOVERING),
    f.TimeoutExtended: (STARTED, None),
    f.CleanupOrdered: (frozenset({Phase.ENDING}), None),
    f.GangReshaped: (STARTED | LEAVING | EMPTYING, None),
    f.GrowthRequested: (STARTED, None),
    f.GrowthWithdrawn: (STARTED, None),
    f.ShrinkOrdered: (LIVE, None),
    f.StopProposed: (STARTED, None),
    f.StopWithdrawn: (STARTED | {Phase.STOPPING}, None),
    f.StopOrdered: (LIVE | _WAITING, Phase.STOPPING),
    f.GangStopped: (LIVE | {Phase.STOPPING}, Phase.DRAINING),
    f.PodsTerminating: (STARTED | EMPTYING, None),
    f.PodsStuck: (EMPTYING, None),
    # From a live phase only when the cluster shows a later attempt, as after a stale restore.
    f.GangReleased: (LIVE | LEAVING | EMPTYING, Phase.WAITING),
    f.GangRequeued: (_WAITING, None),
    f.GangDeactivated: (_ANY, None),
    f.GangReactivated: (_ANY, None),
    f.GangEnded: (_ANY, Phase.ENDING),
}


class ImpossibleFact(GanglineError):
    """The journal holds a fact that cannot follow the ones before it."""


def begin(fact: f.GangQueued, now_ms: int) -> Gang:
    return Gang(
        uid=fact.gang,
        ref=fact.ref,
        request=fact.request.shared(),
        attempt=fact.attempt,
        created_ms=fact.created_ms,
        entered_ms=fact.created_ms,
        queued_ms=fact.created_ms,
        position=fact.position,
        waiting_since_ms=now_ms,
    )


def advance(
    gang: Gang, fact: f.AnyGangFact, now_ms: int, order: int, readiness: Readiness
) -> Gang | None:
    """The gang after a fact, or None once it has ended and holds nothing."""
    after, leads_to = TRANSITIONS.get(type(fact), (frozenset(), None))
    if gang.phase not in after:
        raise ImpossibleFact(f"{fact.type} cannot follow phase {gang.phase} of {gang.ref}")
    gang = _changed(gang, fact, now_ms, order, readiness)
    if leads_to is Phase.ADMITTED and gang.awaits_checks:
        leads_to = Phase.RESERVED
    if leads_to or gang.attempt != fact.attempt:
        gang = replace(gang, phase=leads_to or gang.phase, attempt=fact.attempt)
    if gang.growth and gang.phase not in STARTED:
        gang = elastic.without_growth(gang)
    return None if gang.outcome and gang.grant is None else gang


def _changed(  # noqa: C901 - one arm a fact
    gang: Gang, fact: f.AnyGangFact, now_ms: int, order: int, readiness: Readiness
) -> Gang:
    match fact:
        case f.GangChanged():
            return elastic.changed(gang, fact.request.shared(), now_ms)
        case f.GangDeferred() if fact.reason.type is Wait.BACKOFF:
            return replace(gang, reason=fact.reason, requeue_at_ms=fact.reason.until_ms)
        case f.GangDeferred():
            return replace(gang, reason=fact.reason.shared())
        case f.CapacityReserved():
            gang = replace(gang, reservation=fact.grant, victims=fact.victims)
            return replace(gang, preempted_others_ms=now_ms) if fact.victims else gang
        case f.ReservationDropped():
            return replace(gang, reservation=None, victims=())
        case f.GangAdmitted() | f.GangAdopted():
            return elastic.charged(_charged(gang, fact, now_ms, order))
        case f.ChecksChanged():
            return _with_checks(gang, fact.checks, fact.attempt, now_ms)
        case f.CheckAnswered():
            checks = (_answered(check, fact.answer, now_ms) for check in gang.checks)
            return replace(gang, checks=tuple(checks))
        case f.ChecksPassed():
            gang = replace(gang, grant=fact.grant, slices=fact.grant.slices, awaits_checks=False)
            return replace(gang, admitted_ms=now_ms, clock_ms=now_ms, reason=None)
        case f.WorkloadTakenOver():
            return replace(gang, entered_ms=fact.since_ms, queued_ms=fact.since_ms)
        case f.GangStarted():
            return replace(gang, started_ms=fact.started_ms, clock_ms=now_ms)
        case f.PodsPinned():
            return replace(gang, pins=fact.pins, gated_since_ms=fact.waiting_since_ms)
        case f.GatesLifted():
            waited_ms = max(0, now_ms - max(gang.gated_since_ms, gang.clock_ms))
            return replace(gang, pins=(), clock_ms=gang.clock_ms + waited_ms)
        case f.GangScheduled():
            return replace(gang, scheduled=True)
        case f.GangReady():
            gang = replace(gang, scheduled=True, extended_ms=None, unready_ms=fact.unready_ms)
            return gang if fact.unready_ms is None else replace(gang, clock_ms=now_ms)
        case f.GangUnready():
            clock_ms = now_ms - (fact.unready_ms or 0)
            return replace(gang, clock_ms=clock_ms, scheduled=False, unready_ms=None)
        case f.TimeoutExtended():
            return replace(gang, extended_ms=(gang.extended_ms or 0) + fact.by_ms)
        case f.CleanupOrdered():
            return replace(gang, cleanup=True)
        case f.GangReshaped():
            return elastic.reshaped(gang, fact, now_ms)
        case f.GrowthRequested():
            return elastic.requested(gang, fact.growth, now_ms)
        case f.GrowthWithdrawn():
            return elastic.without_growth(gang)
        case f.ShrinkOrdered():
            return elastic.shrinking(gang, fact)
        case f.StopProposed():
            return replace(gang, cause=fact.cause, proposed=True)
        case f.StopWithdrawn():
            resumed = Phase.RUNNING if gang.phase is Phase.STOPPING else gang.phase
            return replace(gang, proposed=False, phase=resumed)
        case f.StopOrdered():
            return replace(gang, cause=fact.cause, proposed=False, pins=())
        case f.GangStopped():
            return stopped(gang, fact.cause, now_ms, readiness)
        case f.PodsTerminating():
            return replace(gang, stuck_at_ms=fact.stuck_at_ms, others_run_on=not fact.all_of_them)
        case f.PodsStuck(backoff_ms=int(wait_ms)):
            return replace(gang, requeue_at_ms=now_ms + wait_ms)
        case f.PodsStuck() if gang.cause and gang.cause.type is Stop.REPLACED:
            return replace(gang, stuck_in_a_move=True)
        case f.PodsStuck() | f.GangQueued():
            return gang
        case f.GangReleased():
            return replace(gang, grant=None, slices=(), stuck_at_ms=None, proposed=False, pins=())
        case f.GangRequeued(after="Backoff"):
            return replace(gang, requeue_at_ms=None)
        case f.GangRequeued():
            gang = replace(gang, entered_ms=now_ms, queued_ms=now_ms, waiting_since_ms=now_ms)
            return replace(gang, retries=gang.retries + 1)
        case f.GangDeactivated():
            return replace(_deactivated(gang, fact), deactivated_ms=now_ms)
        case f.GangReactivated():
            return replace(gang, inactive=None, waiting_since_ms=now_ms, queued_ms=gang.entered_ms)
        case f.GangEnded():
            gang = replace(gang, reservation=None, victims=(), proposed=False, pins=())
            return replace(gang, outcome=fact.outcome, finished_ms=fact.finished_ms)
        case _:
            assert_never(fact)


def _charged(gang: Gang, fact: f.GangAdmitted | f.GangAdopted, now_ms: int, order: int) -> Gang:
    grant = fact.grant.shared()
    checks = fact.checks if isinstance(fact, f.GangAdmitted) else None
    gang = replace(
        gang,
        grant=grant,
        slices=grant.slices,
        admitted_ms=now_ms,
        admitted_order=order,
        started_ms=fact.billing.since_ms if isinstance(fact, f.GangAdopted) else None,
        clock_ms=now_ms,
        queued_ms=gang.entered_ms,
        extended_ms=None,
        unready_ms=None,
        scheduled=False,
        victims=(),
        reason=None,
        reservation=None,
        cause=None,
        requeue_at_ms=None,
        checks=(),
        question=None,
        awaits_checks=bool(checks),
    )
    return _with_checks(gang, checks, fact.attempt, now_ms) if checks else gang


def _with_checks(gang: Gang, names: tuple[str, ...], attempt: int, now_ms: int) -> Gang:
    assert gang.grant
    known = {check.answer.check: check for check in gang.checks}
    return replace(
        gang,
        checks=tuple(known.get(name) or Check(Answer(check=name), now_ms) for name in names),
        question=gang.question or question_for(gang.request.spec, attempt, gang.grant),
    )


def _answered(check: Check, answer: Answer, now_ms: int) -> Check:
    if check.answer.check != answer.check:
        return check
    return Check(answer, check.since_ms if check.answer.state == answer.state else now_ms)


def retries_after_stop(gang: Gang) -> tuple[tuple[str, int], ...]:
    """A Retry counts only if the gang is stopped for it. Ready and Rejected end the run."""
    counts = dict(gang.check_retries)
    for_it = gang.cause is not None and gang.cause.type is Stop.ADMISSION_CHECK
    for answer, _ in gang.checks:
        if answer.state == "Retry" and for_it:
            counts[answer.check] = counts.get(answer.check, 0) + 1
        elif answer.state in ("Ready", "Rejected"):
            counts.pop(answer.check, None)
    return tuple(sorted(counts.items()))


def stopped(gang: Gang, cause: Cause, now_ms: int, readiness: Readiness) -> Gang:
    """The gang with a stop's failures and backoff."""
    gang = replace(gang, cause=cause, proposed=False, pins=(), reason=None)
    if gang.grant is None:
        return gang
    stops = tuple(sorted((Counter(dict(gang.stops)) + Counter([cause.type])).items()))
    gang = replace(gang, stopped_ms=now_ms, waiting_since_ms=now_ms, stops=stops)
    gang = replace(gang, stuck_at_ms=None, others_run_on=False)
    if gang.checks:
        gang = replace(gang, check_retries=retries_after_stop(gang))
    if gang.inactive != "MaximumExecutionTimeExceeded" and not gang.awaits_checks:
        gang = replace(gang, ran_ms=gang.ran_ms + now_ms - gang.admitted_ms)
    entered_ms = gang.entered_ms
    if cause.type in (Stop.SPEC_CHANGED, Stop.ADMISSION_CHECK):
        gang = replace(gang, entered_ms=now_ms, queued_ms=now_ms)
    if cause.backoff_ms is None or gang.inactive:
        return gang
    if cause.type is Stop.ADMISSION_CHECK:
        # Its controller keeps its own count and limit.
        return replace(gang, requeue_at_ms=now_ms + cause.backoff_ms)
    failed_on = sorted({name for piece in gang.slices for name in piece.flavors.values()})
    return replace(
        gang,
        failures=gang.failures + 1,
        requeue_at_ms=now_ms + cause.backoff_ms,
        queued_ms=now_ms if readiness.requeue_by == "Eviction" else entered_ms,
        avoid=(*(name for name in gang.avoid if name not in failed_on), *failed_on),
    )


def _deactivated(gang: Gang, fact: f.GangDeactivated) -> Gang:
    ran_ms = 0 if fact.why == "MaximumExecutionTimeExceeded" else gang.ran_ms
    gang = replace(gang, requeue_at_ms=None, failures=0, retries=0, ran_ms=ran_ms)
    deactivations = gang.deactivations + 1
    return replace(gang, inactive=fact.why, deactivations=deactivations, release=fact.release)
