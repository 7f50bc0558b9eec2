"""What every kind of preemption shares: who may be a victim, and sparing those not needed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity import spares
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.fitting import (
    PLAIN,
    Choices,
    Fit,
    FitOptions,
    Fitter,
)
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.capacity.spares import Spare
from gangline_schemas.facts import ShrinkOrdered, StopOrdered
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Basis, Cause, Preemptor, Stop


class Victim(NamedTuple):
    """A gang to preempt, or some of its spare pods, and the rule that allows it."""

    gang: Gang
    basis: Basis

    def stop_order(self, preemptor: Gang, queue: str, cloud: str) -> StopOrdered | ShrinkOrdered:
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
        if not isinstance(gang, Spare):
            return StopOrdered(**gang.about, cause=cause)
        whole, pods = gang.whole, tuple(pod.uid for pod in gang.pods)
        taken, kept = spares.split(whole.usable_slices, spares.slots_of(gang.slices))
        earlier = (piece for piece in whole.slices if piece.leaving)
        slices = (*kept, *earlier, *(piece.evolve(leaving=True) for piece in taken))
        return ShrinkOrdered(**whole.about, cause=cause, slices=slices, pods=pods)


def dispensability(gang: Gang) -> tuple[int, bool, int]:
    """Lowest priority first, then spare pods before whole gangs, then the latest to be admitted."""
    return gang.request.priority, not isinstance(gang, Spare), -gang.admitted_order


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
    victims, options = list(taken), options._replace(words=False)

    def present() -> FitOptions:
        pooled = fitter.capacity.pools.types
        return options._replace(victims=outranked(victims)) if pooled else options

    with Overlay(fitter.capacity, without=(victim.gang for victim in taken)) as overlay:
        for candidate in candidates:
            overlay.remove(candidate.gang)
            victims.append(candidate)
            if (fit := fitter.fit(choices, present())).shortfalls:
                continue
            offered = victims.copy()
            # From the last but one, since it did not fit without the last.
            for index in reversed(range(len(victims) - 1)):
                victim = victims.pop(index)
                overlay.restore(victim.gang)
                if not fitter.accepts(fit.slices, present(), nodes_of(victim.gang.slices)):
                    overlay.remove(victim.gang)
                    victims.insert(index, victim)
            if is_for_machines(fitter, fit, victims):
                return Preemption(fit, _one_a_gang(victims))
            victims = offered
            for victim in victims:
                overlay.remove(victim.gang)
    return None


def is_for_machines(fitter: Fitter, fit: Fit, victims: Iterable[Victim]) -> bool:
    """A pool's rules give up nobody for what it holds elsewhere, which it could take back."""

    def partitions(slices: Iterable[Slice]) -> set[object]:
        return {part for part, _, _ in fitter.capacity.pools.machines(slices)}

    return all(partitions(gang.slices) & partitions(fit.slices) for gang in outranked(victims))


def _one_a_gang(victims: Sequence[Victim]) -> tuple[Victim, ...]:
    """A gang that is stopped gives up everything, and one that is not gets a single order."""
    by_gang: dict[str, list[Victim]] = {}
    for victim in victims:
        by_gang.setdefault(spares.whole_of(victim.gang).uid, []).append(victim)
    result = []
    for own in by_gang.values():
        parts = [each.gang for each in own if isinstance(each.gang, Spare)]
        whole = next((each for each in own if not isinstance(each.gang, Spare)), None)
        result.append(whole or own[0]._replace(gang=spares.joined(parts)))
    return tuple(result)
