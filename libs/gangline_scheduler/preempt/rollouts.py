"""A rolling update in a full queue: the new replica needs quota that only an old one can free.

Its controller may be waiting for the new one before it removes the old. So once the new one has
waited a while, and nothing else in the rollout moves, it takes the place of one old replica.
"""

from gangline_ledger.deadlines import ROLLOUT_PATIENCE_MS
from gangline_ledger.gang import Phase
from gangline_scheduler.capacity.fitting import Choices, Fitter
from gangline_scheduler.preempt.victims import Preemption, Victim, choose_victims
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas.inputs import Timer
from gangline_schemas.policy import Revision


def preempt(snapshot: Snapshot, fitter: Fitter, choices: Choices) -> Preemption | None:
    gang, policies = fitter.gang, snapshot.capacity.policies
    ours = policies.get(Revision, gang.request.spec.revision)
    now_ms = snapshot.cache.notes(gang.uid).now_ms(snapshot.now_ms, Timer.ROLLOUT)
    if ours is None or now_ms < gang.waiting_since_ms + ROLLOUT_PATIENCE_MS:
        return None
    family = [
        (revision.number, -other.admitted_order, other)
        for other in snapshot.capacity.holding(fitter.queue.name)
        if (revision := policies.get(Revision, other.request.spec.revision))
        and revision.family == ours.family
    ]
    older = [other for number, _, other in sorted(family) if number < ours.number]
    # An old replica that is not ready is no loss, and must not hold up its own repair.
    if any(g.going or (n >= ours.number and g.phase is not Phase.RUNNING) for n, _, g in family):
        return None
    removable = filter(snapshot.can_remove, older)
    for victim in sorted(removable, key=lambda g: g.phase is Phase.RUNNING):
        if found := choose_victims(fitter, choices, [Victim(victim, "InRollout")]):
            return found
    return None
