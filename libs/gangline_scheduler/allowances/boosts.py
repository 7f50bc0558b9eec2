"""How much quota each boost adds now.

If a boost vanished at its end, its gangs would become borrowers that the cohort could preempt. So
after its end, or its deletion, it keeps what the gangs admitted before then hold above the queue's
own quota. That only ever shrinks, and nothing new starts on it.
"""

from collections import Counter
from collections.abc import Iterator

from gangline_ledger.charges import FlavorResource, usage_of
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.facts import BoostChanged
from gangline_schemas.policy import Boost, ClusterQueue


class Boosts:
    """Starts, ends and winds down the boosts."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._standing = state, state.policies.allowances.boosts
        self.follow_policy()

    def follow_policy(self) -> None:
        self._unread = {boost.name for boost in self._state.policies.all(Boost)}
        # By ended boost, its queue's use and reservations when it was last wound down.
        self._wound_at: dict[str, object] = {}

    def facts(self, now_ms: int) -> Iterator[BoostChanged]:
        """Each must be recorded before the next is taken."""
        for name in sorted(self._unread | self._standing.keys()):
            self._unread.discard(name)
            old, boost = self._standing.get(name), self._state.policies.get(Boost, name)
            if boost and now_ms < boost.until_ms and any(each.amount for each in boost.extra):
                new = BoostChanged(
                    name=name,
                    cluster_queue=boost.cluster_queue,
                    extra=boost.extra,
                    until_ms=boost.until_ms,
                )
            elif old:
                new = old if old.ended else old.evolve(ended=True, until_ms=now_ms)
                new = self._wound_down(new)
            else:
                continue
            if new != old:
                yield new

    def _wound_down(self, boost: BoostChanged) -> BoostChanged:
        state, name = self._state, boost.cluster_queue
        own = state.policies.get(ClusterQueue, name)
        if own is None:
            return boost.evolve(extra=())
        # Others may have been evicted for a reservation, so it counts as held.
        held = [grant.slices for _, grant in state.reservations() if grant.cluster_queue == name]
        situation = dict(state.capacity.trees.queues[name].used), len(held)
        if self._wound_at.get(boost.name) == situation:
            return boost
        self._wound_at[boost.name] = situation
        held += (g.slices for g in state.capacity.holding(name) if g.admitted_ms <= boost.until_ms)
        needed: Counter[FlavorResource] = Counter()
        for slices in held:
            needed.update(usage_of(slices))
        for entry in (entry for group in own.groups for entry in group.flavors):
            needed.subtract({(entry.flavor, r): q.nominal for r, q in entry.quotas.items()})
        for other in self._standing.values():
            counts = not other.ended or other.name < boost.name
            if other.cluster_queue == name and other.name != boost.name and counts:
                needed.subtract({(each.flavor, each.resource): each.amount for each in other.extra})
        kept = (c.evolve(amount=min(c.amount, needed[c.flavor, c.resource])) for c in boost.extra)
        return boost.evolve(extra=tuple(each for each in kept if each.amount > 0))
