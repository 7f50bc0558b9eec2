"""What users change while a gang waits or runs."""

from gangline_admission.core.eligibility import priority_of, resolve
from gangline_admission.core.rules.case import Case
from gangline_admission.core.rules.timeouts import deactivate
from gangline_ledger.gang import Phase
from gangline_schemas import facts as f
from gangline_schemas.gangs import GangSpec
from gangline_schemas.reasons import Stop


def edited_while_waiting(case: Case) -> f.Fact | None:
    if not case.reread:
        return None
    gang, old = case.gang, case.gang.request
    new = resolve(gang.ref.namespace, case.seen.spec, case.status.needed, case.books.policies)
    if new == old:
        case.reread = False
        return None
    if gang.reservation and _asks_for(new) != _asks_for(old):
        return f.ReservationDropped(**case.about)
    return f.GangChanged(**case.about, request=new)


def _asks_for(request: f.Request) -> object:
    return request.cluster_queue, request.demands, request.spec.pod_sets


def edited_while_live(case: Case) -> f.Fact | None:
    """A gang gets nothing that it was not admitted for. Priority and timeouts may change."""
    if not case.reread:
        return None
    gang, spec, old = case.gang, case.seen.spec, case.gang.request
    if gang.phase is Phase.ADMITTED:
        changed = not admits(old.spec, spec)
    else:
        # An obstacle hides nothing: what it needs is still compared with what it was granted.
        changed = _outgrown(case) or (not spec.obstacle and _differs(spec, old.spec))
    if changed:
        return case.stop(Stop.SPEC_CHANGED)
    priority = priority_of(spec, case.books.policies)
    if (
        spec.obstacle
        or priority is None
        or (priority, spec.options) == (old.priority, old.spec.options)
    ):
        return None
    editable = {"options": spec.options, "priority_class": spec.priority_class}
    new = old.model_copy(
        update={"priority": priority, "spec": old.spec.model_copy(update=editable)}
    )
    return f.GangChanged(**case.about, request=new)


def admits(admitted: GangSpec, live: GangSpec) -> bool:
    """Whether a start decided for one spec may be written on another."""
    return (live.queue, live.pod_sets, live.obstacle) == (admitted.queue, admitted.pod_sets, None)


def _differs(live: GangSpec, admitted: GangSpec) -> bool:
    """One that has only lost its queue label gains nothing by it, so it runs on, charged."""
    ours, theirs = ([(s.name, s.count, s.shape) for s in x.pod_sets] for x in (admitted, live))
    return ours != theirs or live.queue not in (admitted.queue, "")


def _outgrown(case: Case) -> bool:
    granted = case.gang.grant.slices if case.gang.grant else ()
    return any(
        needed > sum(piece.count for piece in granted if piece.pod_set == name)
        for name, needed in case.status.needed.items()
    )


def switched(case: Case) -> f.Fact | None:
    """`spec.active` and `gangline hold`. Our own `false` bears a mark, and a user's does not."""
    gang, switch = case.gang, case.books.cache.switches.get(case.gang.uid)
    if switch and switch.namespace not in (None, gang.ref.namespace):
        switch = None
    # A mark that this log did not make, as after losing the last one, is respected as a user's.
    ours = switch and switch.deactivation and gang.deactivations and gang.inactive != "User"
    if case.status.held or (switch and not switch.active and not ours):
        return None if gang.inactive else deactivate(case, "User")
    if gang.inactive is None:
        return None
    turned_on = switch and switch.active and switch.deactivation == gang.deactivations
    if gang.inactive == "User" or turned_on or case.status.release != gang.release:
        return f.GangReactivated(**case.about)
    return None


def reservation_void(case: Case) -> f.Fact | None:
    gang = case.gang
    if gang.reservation is None:
        return None
    void = gang.inactive or gang.phase is Phase.RUNNING or case.books.barrier(gang)
    return f.ReservationDropped(**case.about) if void else None
