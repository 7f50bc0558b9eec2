"""What every kind of preemption shares: who may be a victim, and sparing those not needed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.fitting import Fit, FitOptions, Fitter, PodSetAssignment
from gangline_scheduler.capacity.overlay import Overlay
from gangline_schemas.facts import StopOrdered
from gangline_schemas.reasons import Basis, Cause, Preemptor, Stop


class Victim(NamedTuple):
    """A gang to preempt, and the rule that allows it."""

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
    """Victims, and how the preemptor fits once they have gone."""

    fit: Fit
    victims: tuple[Victim, ...] = ()


class VictimSearch:
    """Victims taken away one at a time, until the preemptor fits. Nothing outlasts `overlay`."""

    def __init__(
        self,
        fitter: Fitter,
        choices: Sequence[PodSetAssignment],
        overlay: Overlay,
        options: FitOptions,
        taken: Iterable[Victim] = (),
    ) -> None:
        self._fitter, self._choices = fitter, choices
        self._overlay, self._options = overlay, options
        self._victims: list[Victim] = []
        self.last = Fit()
        for victim in taken:
            self.take(victim)

    def take(self, victim: Victim) -> None:
        self._overlay.remove(victim.gang)
        self._victims.append(victim)

    def fits(self) -> bool:
        self.last = self._fitter.fit(self._choices, self._present_options())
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
            self._overlay.restore(victim.gang)
            if not self._fitter.accepts(self.last.slices, self._present_options()):
                self._overlay.remove(victim.gang)
                self._victims.insert(index, victim)
        return Preemption(self.last, tuple(self._victims))

    def _present_options(self) -> FitOptions:
        pooled = self._fitter.capacity.pools.types
        return self._options._replace(victims=outranked(self._victims)) if pooled else self._options
