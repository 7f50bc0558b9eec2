"""Plays a history to the real core, with some objects changed throughout."""

from collections import Counter
from functools import partial

from gangline_ledger.gang import Gang
from gangline_scheduler import AttemptProfile, Change, ForwardSimulation, Lag
from gangline_schemas import inputs as i
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import OtherController, Settings
from gangline_sim.what_if.changes import Changeable, Changes, Key, key_of
from gangline_sim.what_if.history import History
from gangline_sim.what_if.tally import Tally


def known_objects(history: History) -> set[Key]:
    """Every policy object, node and ResourceSlice that existed at some time in the history."""
    cache = history.opening.cache
    later = (happening.change.new for happening in history.happenings if happening.change)
    everything = (*cache.policies.values(), *cache.nodes.values(), *cache.devices.values(), *later)
    return {key_of(seen) for seen in everything if isinstance(seen, Changeable)}


def play(history: History, changes: Changes) -> Tally:
    player = _Player(history, changes)
    simulation = player.simulation
    tally = Tally(history.opening.ledger, history.began_ms)
    for facts in simulation.steps(history.ended_ms):
        for fact in facts:
            tally.count(fact, simulation.now_ms)
    refused = simulation.state.ledger.policies.refused
    for key in sorted(refused.keys() & changes.keys()):
        raise GanglineError(f"{' '.join(key)} would be refused: {refused[key]}")
    tally.close(history.ended_ms)
    return tally


class _Player:
    def __init__(self, history: History, changes: Changes) -> None:
        self._history, self._changes = history, changes
        self._attempts: Counter[str] = Counter()
        self.simulation = ForwardSimulation(
            history.opening.copy(), history.began_ms, self._profile_of
        )
        cache = history.opening.cache
        for seen in (*cache.policies.values(), *cache.nodes.values(), *cache.devices.values()):
            if isinstance(seen, Changeable) and key_of(seen) in changes:
                self.simulation.remove(seen)
            elif history.observed and isinstance(seen, i.PolicySeen):
                self._show(seen)
        for changed in filter(None, changes.values()):
            self.simulation.show(changed)
        for at_ms, order, change in history.happenings:
            action = partial(self._happen, change) if change else self.simulation.ask_again
            self.simulation.after(at_ms, Lag(0, order), action)

    def _profile_of(self, gang: Gang) -> AttemptProfile:
        self._attempts[gang.uid] += 1
        return self._history.attempts.profile(gang, self._attempts[gang.uid] - 1)

    def _happen(self, change: Change) -> None:
        seen = change.new or change.old
        assert seen
        if isinstance(seen, Changeable) and key_of(seen) in self._changes:
            return
        match change:
            case Change(i.GangSeen(), None):
                self.simulation.delete(seen.uid)
            case Change(_, None):
                self.simulation.remove(seen)
            case Change(i.GangSeen() as old, i.GangSeen(spec=spec, status=status)):
                self.simulation.edit(seen.uid, spec=spec)
                self.simulation.report(seen.uid, held=status.held, release=status.release)
                if old.spec.pod_sets != spec.pod_sets:
                    self.simulation.report(seen.uid, needed=status.needed)
            case _:
                self._show(seen)

    def _show(self, seen: i.Observation) -> None:
        """In an observed history, Gangline takes the other controller's place."""
        match seen if self._history.observed else None:
            case i.PolicySeen(policy=OtherController()):
                self.simulation.remove(seen)
                return
            case i.PolicySeen(policy=Settings() as settings):
                deciding = settings.model_copy(update={"observe": False})
                seen = seen.model_copy(update={"policy": deciding})
            case i.GangSeen(status=status):
                unstarted = i.GangStatus(suspended=True, needed=status.needed, held=status.held)
                seen = seen.model_copy(update={"status": unstarted})
        self.simulation.show(seen)
