"""Victims under a machine pool's rules: the lowest priority first, and then the newest."""

from collections.abc import Iterator, Sequence

from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.capacity.fitting import Choices, FitOptions, Fitter
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.spares import Spare
from gangline_scheduler.preempt import domains
from gangline_scheduler.preempt.victims import (
    Preemption,
    Victim,
    choose_victims,
    is_for_machines,
    outranked,
)
from gangline_scheduler.state.snapshot import Snapshot


def preempt(snapshot: Snapshot, fitter: Fitter, choices: Choices) -> Preemption | None:
    """The victims that free enough machines, or else all that it outranks.

    Where they are not enough, the fit has shortfalls, and the queue's policy may add to them.
    """
    pools = snapshot.capacity.pools
    flavors = {pools.flavor_in(option.flavors.values()) for p in choices for option in p.options}
    if flavors == {None}:
        return None
    spanning = any(len(choice.options) > 1 for choice in choices)
    # Quota only caps a pool's users: nobody is evicted to make quota.
    if not spanning and not fitter.fit(choices, FitOptions(quota=False)).shortfalls:
        return None
    ranked = sorted(_outranked(snapshot, fitter.gang, flavors), key=lambda entry: entry[0])
    victims = tuple(Victim(gang, "InMachinePool") for _, gang in ranked)
    if not victims:
        return None

    def search(indexes: Sequence[int]) -> Preemption | None:
        in_turn = (victims[index] for index in indexes)
        return choose_victims(fitter, choices, in_turn, FitOptions(quota=spanning))

    standings = (key[:-1] for key, _ in ranked)
    found = domains.cheapest(fitter, choices, [gang for _, gang in ranked], standings, search)
    gone = outranked(found.victims if found else victims)
    with Overlay(snapshot.capacity, without=gone):
        if found is None:
            found = Preemption(fitter.fit(choices, FitOptions(gone, quota=spanning)), victims)
        elif not fitter.accepts(found.fit.slices, FitOptions(gone)):
            found = found._replace(fit=fitter.fit(choices, FitOptions(gone)))
    fair = found.fit.shortfalls or is_for_machines(fitter, found.fit, found.victims)
    return found if fair else None


def _outranked(
    snapshot: Snapshot, gang: Gang, flavors: set[str | None]
) -> Iterator[tuple[tuple[bool, int, bool, int], Gang]]:
    pools = snapshot.capacity.pools
    for uid in pools.owners():
        other = snapshot.capacity.ledger.gangs.get(uid)
        if other is None or not snapshot.can_remove(other):
            continue
        parts = {part for part, _, _ in pools.machines(other.slices)}
        theirs = [
            priority
            for part in parts
            if part[0] in flavors
            and (priority := pools.priority(other, part)) < pools.priority(gang, part)
        ]
        if theirs and not (len(parts) > 1 and _has_preempted_since(other, gang)):
            for part in snapshot.victims_in(other):
                whole = not isinstance(part, Spare)
                yield (other.phase in LIVE, min(theirs), whole, -other.admitted_order), part


def _has_preempted_since(other: Gang, evicted: Gang) -> bool:
    """Three gangs that each span two partitions could otherwise evict each other in a cycle."""
    if not (evicted.cause and evicted.cause.by) or other.preempted_others_ms is None:
        return False
    return other.preempted_others_ms >= (evicted.stopped_ms or 0)
