"""Plays a history to the real core, with some objects changed throughout."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gangline_ledger.gang import Gang
from gangline_scheduler import AttemptProfile, Change, ForwardSimulation, Lag
from gangline_schemas import inputs as i
from gangline_schemas.errors import GanglineError
from gangline_schemas.policy import LocalQueue, OtherController, Settings
from gangline_sim.what_if.changes import Changeable, Changes, Key, key_of
from gangline_sim.what_if.history import History
from gangline_sim.what_if.tally import Tally


def known_objects(history: History) -> set[Key]:
    """Every policy object, node and ResourceSlice that existed at some time in the history."""
    return set(map(key_of, _every_version(history)))


def _every_version(history: History) -> Iterator[Changeable]:
    cache = history.opening.cache
    later = (happening.change.new for happening in history.happenings if happening.change)
    everything = (*cache.policies.values(), *cache.nodes.values(), *cache.devices.values(), *later)
    return (seen for seen in everything if isinstance(seen, Changeable))


def passing_queues(history: History, changes: Changes) -> set[Key]:
    """The changed ClusterQueues that come and go when they really did.

    Otherwise any edit of one would also give it, and its cohort, quota that it never had. That is
    meant only where the change leads a LocalQueue to it afresh.
    """
    happened = (happening.change for happening in history.happenings if happening.change)
    ends = (old or new for old, new in happened if not (old and new))
    passing = {key_of(seen) for seen in ends if isinstance(seen, i.PolicySeen)}
    led_to: dict[Key, set[str]] = {}
    for seen in _every_version(history):
        if queue := _leads_to(seen):
            led_to.setdefault(key_of(seen), set()).add(queue)
    afresh = {
        _leads_to(seen) for key, seen in changes.items() if led_to.get(key) != {_leads_to(seen)}
    }
    return {
        (kind, name)
        for kind, name in passing
        if kind == "ClusterQueue" and changes.get((kind, name)) and name not in afresh
    }


def _leads_to(seen: Changeable | None) -> str | None:
    policy = seen.policy if isinstance(seen, i.PolicySeen) else None
    return policy.cluster_queue if isinstance(policy, LocalQueue) else None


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
        self._passing = passing_queues(history, changes)
        for key, changed in changes.items():
            if changed and (key not in self._passing or key in cache.policies):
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
        if isinstance(seen, Changeable) and (key := key_of(seen)) in self._changes:
            if key not in self._passing or (change.old and change.new):
                return
            seen = self._changes[key] or seen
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
