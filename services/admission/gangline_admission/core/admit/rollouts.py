"""A rolling update in a full queue: the new replica needs quota that only an old one can free.

Its controller may be waiting for the new one before it removes the old. So once the new one has
waited a while, and nothing else in the rollout moves, it takes the place of one old replica.
"""

from collections.abc import Sequence

from gangline_admission.core.admit.fitting import Fitter, Pick, Terms
from gangline_admission.core.admit.victims import Attempt, Preemption, Scene, Victim
from gangline_admission.core.suppose import Suppose
from gangline_ledger.deadlines import ROLLOUT_PATIENCE_MS
from gangline_ledger.gang import Phase
from gangline_schemas.inputs import Timer
from gangline_schemas.policy import Revision


def preempt(scene: Scene, fitter: Fitter, picks: Sequence[Pick]) -> Preemption | None:
    gang, policies = fitter.gang, scene.capacity.policies
    ours = policies.get(Revision, gang.request.spec.revision)
    now_ms = scene.cache.notes(gang.uid).now_ms(scene.now_ms, Timer.ROLLOUT)
    if ours is None or now_ms < gang.waiting_since_ms + ROLLOUT_PATIENCE_MS:
        return None
    family = [
        (revision.number, -other.admitted_order, other)
        for other in scene.capacity.holding(fitter.queue.name)
        if (revision := policies.get(Revision, other.request.spec.revision))
        and revision.family == ours.family
    ]
    older = [other for number, _, other in sorted(family) if number < ours.number]
    # An old replica that is not ready is no loss, and must not hold up its own repair.
    moving = [
        other
        for number, _, other in family
        if other.going or (number >= ours.number and other.phase is not Phase.RUNNING)
    ]
    if moving:
        return None
    for victim in sorted(filter(scene.can_remove, older), key=lambda g: g.phase is Phase.RUNNING):
        with Suppose(scene.capacity) as suppose:
            attempt = Attempt(fitter, picks, suppose, Terms())
            if attempt.take_until_it_fits([Victim(victim, "InRollout")]):
                return attempt.spare()
    return None
