"""A gang's life: which fact may follow which phase, and what each one changes."""

from collections import Counter
from dataclasses import replace
from typing import Any, assert_never

from gangline_ledger.gang import EMPTYING, LEAVING, LIVE, STARTED, Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import Readiness
from gangline_schemas.reasons import Cause, Stop, Wait

_ANY = frozenset(Phase)
_WAITING = frozenset({Phase.WAITING})

# Fact: the phases it may follow, and the phase it leads to (None for the same).
TRANSITIONS: dict[type[f.GangFact], tuple[frozenset[Phase], Phase | None]] = {
    f.GangChanged: (_ANY, None),
    f.GangDeferred: (_WAITING, None),
    f.CapacityReserved: (_WAITING | STARTED, None),
    f.ReservationDropped: (_ANY, None),
    f.GangAdmitted: (_WAITING, Phase.ADMITTED),
    f.GangAdopted: (_WAITING, Phase.STARTING),
    f.GangStarted: (frozenset({Phase.ADMITTED}), Phase.STARTING),
    f.PodsPinned: (STARTED, None),
    f.GatesLifted: (STARTED, None),
    f.GangScheduled: (STARTED, None),
    f.GangReady: (frozenset({Phase.STARTING, Phase.RECOVERING}), Phase.RUNNING),
    f.GangUnready: (frozenset({Phase.RUNNING, Phase.RECOVERING}), Phase.RECOVERING),
    f.GangReshaped: (STARTED | LEAVING | EMPTYING, None),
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

Changes = dict[str, Any]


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
    changes = {"phase": leads_to or gang.phase, "attempt": fact.attempt}
    gang = replace(gang, **changes | _changes(gang, fact, now_ms, order, readiness))  # type: ignore[arg-type]
    return None if gang.outcome and gang.grant is None else gang


def _changes(  # noqa: C901 - one arm a fact
    gang: Gang, fact: f.AnyGangFact, now_ms: int, order: int, readiness: Readiness
) -> Changes:
    match fact:
        case f.GangChanged():
            return {"request": fact.request.shared()}
        case f.GangDeferred() if fact.reason.type is Wait.BACKOFF:
            return {"reason": fact.reason, "requeue_at_ms": fact.reason.until_ms}
        case f.GangDeferred():
            return {"reason": fact.reason.shared()}
        case f.CapacityReserved():
            preempted_ms = now_ms if fact.victims else gang.preempted_others_ms
            return {
                "reservation": fact.grant,
                "victims": fact.victims,
                "preempted_others_ms": preempted_ms,
            }
        case f.ReservationDropped():
            return {"reservation": None, "victims": ()}
        case f.GangAdmitted() | f.GangAdopted():
            return _charged(gang, fact, now_ms, order)
        case f.GangStarted():
            return {"started_ms": fact.started_ms, "clock_ms": now_ms}
        case f.PodsPinned():
            return {"pins": fact.pins, "gated_since_ms": fact.waiting_since_ms}
        case f.GatesLifted():
            waited_ms = max(0, now_ms - max(gang.gated_since_ms, gang.clock_ms))
            return {"pins": (), "clock_ms": gang.clock_ms + waited_ms}
        case f.GangScheduled() | f.GangReady():
            return {"scheduled": True}
        case f.GangUnready():
            return {"clock_ms": now_ms, "scheduled": False}
        case f.GangReshaped():
            return {"slices": fact.slices}
        case f.StopProposed():
            return {"cause": fact.cause, "proposed": True}
        case f.StopWithdrawn():
            resumed = Phase.RUNNING if gang.phase is Phase.STOPPING else gang.phase
            return {"proposed": False, "phase": resumed}
        case f.StopOrdered():
            return {"cause": fact.cause, "proposed": False, "pins": ()}
        case f.GangStopped():
            return _stopped(gang, fact.cause, now_ms, readiness)
        case f.PodsTerminating():
            return {"stuck_at_ms": fact.stuck_at_ms, "others_run_on": not fact.all_of_them}
        case f.PodsStuck(backoff_ms=int(wait_ms)):
            return {"requeue_at_ms": now_ms + wait_ms}
        case f.PodsStuck() | f.GangQueued():
            return {}
        case f.GangReleased():
            return {"grant": None, "slices": (), "stuck_at_ms": None, "proposed": False, "pins": ()}
        case f.GangRequeued(after="Backoff"):
            return {"requeue_at_ms": None}
        case f.GangRequeued():
            fresh = dict.fromkeys(("entered_ms", "queued_ms", "waiting_since_ms"), now_ms)
            return {"retries": gang.retries + 1, **fresh}
        case f.GangDeactivated():
            return _deactivated(gang, fact)
        case f.GangReactivated():
            return {"inactive": None, "waiting_since_ms": now_ms, "queued_ms": gang.entered_ms}
        case f.GangEnded():
            ended = {"outcome": fact.outcome, "finished_ms": fact.finished_ms}
            return ended | {"reservation": None, "victims": (), "proposed": False, "pins": ()}
        case _:
            assert_never(fact)


def _charged(gang: Gang, fact: f.GangAdmitted | f.GangAdopted, now_ms: int, order: int) -> Changes:
    grant = fact.grant.shared()
    return {
        "grant": grant,
        "slices": grant.slices,
        "admitted_ms": now_ms,
        "admitted_order": order,
        "started_ms": fact.billing.since_ms if isinstance(fact, f.GangAdopted) else None,
        "clock_ms": now_ms,
        "queued_ms": gang.entered_ms,
        "scheduled": False,
        "victims": (),
        **dict.fromkeys(("reason", "reservation", "cause", "requeue_at_ms")),
    }


def stopped(gang: Gang, cause: Cause, now_ms: int, readiness: Readiness) -> Gang:
    """The gang with a stop's failures and backoff."""
    return replace(gang, **_stopped(gang, cause, now_ms, readiness))


def _stopped(gang: Gang, cause: Cause, now_ms: int, readiness: Readiness) -> Changes:
    changes: Changes = {"cause": cause, "proposed": False, "pins": (), "reason": None}
    if gang.grant is None:
        return changes
    changes |= {
        "stopped_ms": now_ms,
        "stuck_at_ms": None,
        "others_run_on": False,
        "waiting_since_ms": now_ms,
        "stops": tuple(sorted((Counter(dict(gang.stops)) + Counter([cause.type])).items())),
    }
    if gang.inactive != "MaximumExecutionTimeExceeded":
        changes["ran_ms"] = gang.ran_ms + now_ms - gang.admitted_ms
    if cause.type is Stop.SPEC_CHANGED:
        changes |= {"entered_ms": now_ms, "queued_ms": now_ms}
    if cause.backoff_ms is not None and not gang.inactive:
        failed_on = sorted({name for piece in gang.slices for name in piece.flavors.values()})
        changes |= {
            "failures": gang.failures + 1,
            "requeue_at_ms": now_ms + cause.backoff_ms,
            "queued_ms": now_ms if readiness.requeue_by == "Eviction" else gang.entered_ms,
            "avoid": (*(name for name in gang.avoid if name not in failed_on), *failed_on),
        }
    return changes


def _deactivated(gang: Gang, fact: f.GangDeactivated) -> Changes:
    return {
        "inactive": fact.why,
        "deactivations": gang.deactivations + 1,
        "release": fact.release,
        "requeue_at_ms": None,
        "failures": 0,
        "retries": 0,
        "ran_ms": 0 if fact.why == "MaximumExecutionTimeExceeded" else gang.ran_ms,
    }
