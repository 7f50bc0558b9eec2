"""Victims under a machine pool's rules: the lowest priority first, and then the newest."""

from collections.abc import Iterator, Sequence

from gangline_admission.core.admit.fitting import Fitter, Pick, Terms
from gangline_admission.core.admit.victims import Attempt, Preemption, Scene, Victim, outranked
from gangline_admission.core.suppose import Suppose
from gangline_ledger.gang import LIVE, Gang


def preempt(scene: Scene, fitter: Fitter, picks: Sequence[Pick]) -> Preemption | None:
    """The victims that free enough machines, or else all that it outranks.

    Where they are not enough, the fit has shortfalls, and the queue's policy may add to them.
    """
    pools = scene.capacity.pools
    flavors = {pools.flavor_in(option.flavors.values()) for p in picks for option in p.options}
    if flavors == {None}:
        return None
    spanning = any(len(pick.options) > 1 for pick in picks)
    # Quota only caps a pool's users: nobody is evicted to make quota.
    if not spanning and not fitter.fit(picks, Terms(quota=False)).shortfalls:
        return None
    ranked = sorted(_outranked(scene, fitter.gang, flavors), key=lambda entry: entry[0])
    victims = tuple(Victim(gang, "InMachinePool") for _, gang in ranked)
    if not victims:
        return None
    with Suppose(scene.capacity) as suppose:
        attempt = Attempt(fitter, picks, suppose, Terms(quota=spanning))
        if not attempt.take_until_it_fits(victims):
            return Preemption(attempt.last, victims)
        found = attempt.spare()
        terms = Terms(outranked(found.victims))
        if fitter.accepts(found.fit.slices, terms):
            return found
        return found._replace(fit=fitter.fit(picks, terms))


def _outranked(
    scene: Scene, gang: Gang, flavors: set[str | None]
) -> Iterator[tuple[tuple[bool, int, int], Gang]]:
    pools = scene.capacity.pools
    for uid in pools.owners():
        other = scene.capacity.ledger.gangs.get(uid)
        if other is None or not scene.can_remove(other):
            continue
        parts = {part for part, _, _ in pools.machines(other.slices)}
        theirs = [
            priority
            for part in parts
            if part[0] in flavors
            and (priority := pools.priority(other, part)) < pools.priority(gang, part)
        ]
        if theirs and not (len(parts) > 1 and _has_preempted_since(other, gang)):
            yield (other.phase in LIVE, min(theirs), -other.admitted_order), other


def _has_preempted_since(other: Gang, evicted: Gang) -> bool:
    """Three gangs that each span two partitions could otherwise evict each other in a ring."""
    if not (evicted.cause and evicted.cause.by) or other.preempted_others_ms is None:
        return False
    return other.preempted_others_ms >= (evicted.stopped_ms or 0)
