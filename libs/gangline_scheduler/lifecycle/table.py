"""Which rules apply in each phase, in order. The first that has a fact to give is followed."""

from collections.abc import Callable

from gangline_ledger.gang import Phase
from gangline_scheduler.lifecycle import (
    adoption,
    checks,
    edits,
    gates,
    growth,
    release,
    resizing,
    stops,
    timeouts,
)
from gangline_scheduler.lifecycle.context import GangContext
from gangline_schemas.facts import Fact

Rule = Callable[[GangContext], Fact | None]

_HOLDING: tuple[Rule, ...] = (
    release.ended,
    adoption.overtaken,
    stops.stop_seen,
    edits.active_changed,
    edits.reservation_void,
)
_STOPS: tuple[Rule, ...] = (
    checks.follow_checks,
    stops.deactivated,
    stops.queue_drains,
    stops.write_refused,
    timeouts.out_of_time,
)
_STARTED: tuple[Rule, ...] = (
    *_HOLDING,
    edits.edited_while_live,
    stops.suspended_by_another,
    timeouts.readiness,
    *_STOPS,
    growth.surrendered,
    growth.found_ungated,
    resizing.resized,
    growth.asked,
    checks.outgrown,
    growth.slot_awaited,
    resizing.pods_resized,
    gates.lifted,
    gates.pin,
    timeouts.scheduled,
    stops.node_drains,
    timeouts.timed_out,
)

RULES: dict[Phase, tuple[Rule, ...]] = {
    Phase.WAITING: (
        release.ended,
        edits.edited_while_waiting,
        adoption.found_running,
        edits.active_changed,
        edits.reservation_void,
        timeouts.owner_backs_off,
        timeouts.backoff_over,
    ),
    Phase.RESERVED: (
        *_HOLDING,
        checks.started_already,
        stops.started_by_another,
        edits.edited_while_live,
        checks.queue_holds,
        checks.follow_checks,
        stops.deactivated,
        checks.timed_out,
    ),
    Phase.ADMITTED: (
        *_HOLDING,
        adoption.started_by_another_log,
        stops.start_seen,
        stops.started_by_another,
        edits.edited_while_live,
        *_STOPS,
    ),
    Phase.STARTING: _STARTED,
    Phase.RUNNING: _STARTED,
    Phase.RECOVERING: _STARTED,
    Phase.STOPPING: (*_HOLDING, stops.no_longer_evictable, resizing.scaled_up),
    Phase.DRAINING: (
        release.ended,
        adoption.overtaken,
        stops.no_longer_evictable,
        timeouts.out_of_retries,
        edits.active_changed,
        edits.reservation_void,
        resizing.scaled_up,
        release.pods_gone,
    ),
    Phase.ENDING: (
        release.pods_gone,
        release.pods_left_over,
        growth.found_ungated,
        resizing.orphans_left,
    ),
}


def next_fact(ctx: GangContext) -> Fact | None:
    return next(filter(None, (rule(ctx) for rule in RULES[ctx.gang.phase])), None)
