"""What would have happened: what did happen, moved by the effect of the change.

The effect is the difference between a replay with the change and one without it. What a replay
cannot know, such as an outage or a slow write, is missing from both, so it stays as it really was
and is not put down to the change.
"""

from copy import copy
from dataclasses import replace

from gangline_sim.what_if.changes import Changes
from gangline_sim.what_if.history import History
from gangline_sim.what_if.play import play
from gangline_sim.what_if.tally import Fate, Level, Levels, Tally

_COUNTS = ("waited_ms", "preemptions", "stops")
_STATES = ("queue", "waiting_since_ms", "starts_ms", "ended_ms")


def under(history: History, changes: Changes) -> Tally:
    changed = play(history, changes)
    if history.observed:
        return changed  # Another controller decided, so the replay itself is a change.
    actual, unchanged = history.actual, play(history, {})
    result = copy(changed)
    tallies = actual, unchanged, changed
    fates = {
        uid: _moved_fate(*(tally.gangs.get(uid) for tally in tallies))
        for uid in actual.gangs | changed.gangs
    }
    result.gangs = {uid: fate for uid, fate in fates.items() if fate}
    result.waiting = _moved_level(actual.waiting, unchanged.waiting, changed.waiting)
    result.used = _moved_levels(actual.used, unchanged.used, changed.used)
    result.quota = _moved_levels(actual.quota, unchanged.quota, changed.quota)
    return result


def _moved_fate(actual: Fate | None, unchanged: Fate | None, changed: Fate | None) -> Fate | None:
    if not (actual and unchanged and changed):
        # A change can take a gang out of Gangline's hands, or put one in them.
        return actual if changed == unchanged else changed
    moved = replace(actual, inexact=changed != unchanged and actual.differs_from(unchanged))
    for name in _COUNTS:
        effect = getattr(changed, name) - getattr(unchanged, name)
        setattr(moved, name, max(0, getattr(actual, name) + effect))
    for name in _STATES:
        if getattr(changed, name) != getattr(unchanged, name):
            setattr(moved, name, getattr(changed, name))
    return moved


def _moved_levels(actual: Levels, unchanged: Levels, changed: Levels) -> Levels:
    result = copy(actual)
    for key in unchanged | changed:
        levels = (each.get(key, Level()) for each in (actual, unchanged, changed))
        if (moved := _moved_level(*levels)).points:
            result[key] = moved
    return result


def _moved_level(actual: Level, unchanged: Level, changed: Level) -> Level:
    if changed.points == unchanged.points:
        return actual
    undone = ((at_ms, -amount) for at_ms, amount in unchanged.steps())
    moved = Level()
    for at_ms, amount in sorted((*actual.steps(), *undone, *changed.steps())):
        moved.add(at_ms, amount)
    return moved
