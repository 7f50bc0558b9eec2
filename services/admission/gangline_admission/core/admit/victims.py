"""What every kind of preemption shares: who may be a victim, and sparing those not needed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gangline_admission.core.admit.fitting import Fit, Fitter, Pick, Terms
from gangline_admission.core.cache import Cache
from gangline_admission.core.capacity import Capacity
from gangline_admission.core.suppose import Suppose
from gangline_ledger.deadlines import shielded_until_ms
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas.facts import StopOrdered
from gangline_schemas.gangs import Grant
from gangline_schemas.inputs import Timer
from gangline_schemas.reasons import Basis, Cause, Preemptor, Stop


@dataclass(frozen=True)
class Scene:
    """What a decision is made against."""

    capacity: Capacity
    cache: Cache
    now_ms: int
    # Every reservation added, and the gangs that are stopping for one taken away.
    planning: Suppose
    # By gang, its reservation's key in `planning`.
    _reservations: dict[str, str] = field(default_factory=dict)

    def add_reservation(self, gang: Gang, grant: Grant) -> None:
        self._reservations[gang.uid] = self.planning.add(gang, grant.cluster_queue, grant.slices)

    def drop_reservation(self, gang: Gang) -> None:
        self.planning.drop(self._reservations.pop(gang.uid))

    def can_remove(self, gang: Gang) -> bool:
        if gang.uid in self.planning.removed:
            return False
        if gang.phase not in LIVE:
            return gang.going
        seen = self.cache.gangs.get(gang.uid)
        now_ms = self.cache.notes(gang.uid).now_ms(self.now_ms, Timer.SHIELD)
        shielded = (shielded_until_ms(gang, self.capacity.policies) or 0) > now_ms
        return seen is not None and seen.status.evictable and not shielded


class Victim(NamedTuple):
    gang: Gang
    basis: Basis

    def stop_order(self, preemptor: Gang, queue: str, cloud: str) -> StopOrdered:
        by = Preemptor(
            gang=preemptor.uid,
            ref=preemptor.ref,
            cluster_queue=queue,
            cloud=cloud,
            project=preemptor.request.project,
            user=preemptor.request.spec.user,
            basis=self.basis,
        )
        gang, cause = self.gang, Cause(type=Stop.PREEMPTED, by=by)
        return StopOrdered(gang=gang.uid, ref=gang.ref, attempt=gang.attempt, cause=cause)


def dispensability(gang: Gang) -> tuple[int, int]:
    """Lowest priority first, and then the latest to be admitted."""
    return gang.request.priority, -gang.admitted_order


def outranked(victims: Iterable[Victim]) -> list[Gang]:
    """The victims that a pool's rules give up, whose machines count only where those rules say."""
    return [victim.gang for victim in victims if victim.basis == "InMachinePool"]


class Preemption(NamedTuple):
    fit: Fit
    victims: tuple[Victim, ...] = ()


class Attempt:
    """Victims taken away one at a time, until the preemptor fits. Nothing outlasts `suppose`."""

    def __init__(
        self,
        fitter: Fitter,
        picks: Sequence[Pick],
        suppose: Suppose,
        terms: Terms,
        taken: Iterable[Victim] = (),
    ) -> None:
        self._fitter, self._picks, self._suppose, self._terms = fitter, picks, suppose, terms
        self._victims: list[Victim] = []
        self.last = Fit()
        for victim in taken:
            self.take(victim)

    def take(self, victim: Victim) -> None:
        self._suppose.remove(victim.gang)
        self._victims.append(victim)

    def fits(self) -> bool:
        self.last = self._fitter.fit(self._picks, self._present_terms())
        return not self.last.shortfalls

    def take_until_it_fits(self, candidates: Iterable[Victim]) -> bool:
        for victim in candidates:
            self.take(victim)
            if self.fits():
                return True
        return False

    def spare(self) -> Preemption:
        """Give back, from the last but one, each victim that the preemptor can still fit beside."""
        for index in reversed(range(len(self._victims) - 1)):
            victim = self._victims.pop(index)
            self._suppose.restore(victim.gang)
            if not self._fitter.accepts(self.last.slices, self._present_terms()):
                self._suppose.remove(victim.gang)
                self._victims.insert(index, victim)
        return Preemption(self.last, tuple(self._victims))

    def _present_terms(self) -> Terms:
        pooled = self._fitter.capacity.pools.types
        return self._terms._replace(victims=outranked(self._victims)) if pooled else self._terms
