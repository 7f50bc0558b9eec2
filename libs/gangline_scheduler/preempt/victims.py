"""What every kind of preemption shares: who may be a victim, and sparing those not needed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.fitting import (
    PLAIN,
    Choices,
    Fit,
    FitOptions,
    Fitter,
)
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
        return StopOrdered(**self.gang.about, cause=Cause(type=Stop.PREEMPTED, by=by))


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


def choose_victims(
    fitter: Fitter,
    choices: Choices,
    candidates: Iterable[Victim],
    options: FitOptions = PLAIN,
    taken: Sequence[Victim] = (),
) -> Preemption | None:
    """Take candidates away until the preemptor fits, and then spare those that it does not need."""
    victims = list(taken)

    def present() -> FitOptions:
        pooled = fitter.capacity.pools.types
        return options._replace(victims=outranked(victims)) if pooled else options

    with Overlay(fitter.capacity, without=(victim.gang for victim in taken)) as overlay:
        for victim in candidates:
            overlay.remove(victim.gang)
            victims.append(victim)
            if not (fit := fitter.fit(choices, present())).shortfalls:
                break
        else:
            return None
        # From the last but one, since it did not fit without the last.
        for index in reversed(range(len(victims) - 1)):
            victim = victims.pop(index)
            overlay.restore(victim.gang)
            if not fitter.accepts(fit.slices, present()):
                overlay.remove(victim.gang)
                victims.insert(index, victim)
    return Preemption(fit, tuple(victims))
