"""What happened beside what would have: figures, assumptions and a plot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from gangline_schemas.policy import Flavor
from gangline_sim.figures import levels, percentile, two_panels
from gangline_sim.what_if.changes import Changes
from gangline_sim.what_if.history import History
from gangline_sim.what_if.play import passing_queues
from gangline_sim.what_if.tally import NOTICEABLE_MS, Fate, Tally

MOST_AFFECTED = 10
_HOUR_MS = 3_600_000

Row = dict[str, Any]


def compare(history: History, changes: Changes, changed: Tally) -> Row:
    actual = history.actual
    queues = {fate.queue for tally in (actual, changed) for fate in tally.gangs.values()}
    return {
        "sinceMs": history.began_ms,
        "untilMs": history.ended_ms,
        "changes": [
            {"kind": kind, "name": name, "deleted": seen is None}
            for (kind, name), seen in changes.items()
        ],
        "total": _side_by_side(actual, changed, None),
        "queues": [
            {"name": name, **_side_by_side(actual, changed, name)} for name in sorted(queues)
        ],
        **_affected(actual, changed),
        "assumptions": list(_assumptions(history, changes, changed)),
    }


def _side_by_side(actual: Tally, changed: Tally, queue: str | None) -> Row:
    resource = _main_resource(actual, changed, queue)
    return {
        "resource": resource,
        "actual": _figures(actual, queue, resource),
        "whatIf": _figures(changed, queue, resource),
    }


def _main_resource(actual: Tally, changed: Tally, queue: str | None) -> str | None:
    """Of those in use, a GPU, else another device, else cpu."""
    names = {name for owner, name in (*actual.used, *changed.used) if queue in (None, owner)}
    return min(
        names, key=lambda n: (not n.endswith("/gpu"), "/" not in n, n != "cpu", n), default=None
    )


def _figures(tally: Tally, queue: str | None, resource: str | None) -> Row:
    fates = [fate for fate in tally.gangs.values() if queue in (None, fate.queue)]
    waits_s = sorted(fate.waited_ms / 1000 for fate in fates) or [0]
    used, quota = (
        sum(
            max(0, level.area)
            for (owner, name), level in by_owner.items()
            if name == resource and queue in (None, owner)
        )
        for by_owner in (tally.used, tally.quota)
    )
    return {
        "gangs": len(fates),
        "stillWaiting": sum(fate.waiting_since_ms is not None for fate in fates),
        "meanWaitSeconds": round(fmean(waits_s), 3),
        "p95WaitSeconds": percentile(waits_s, 95),
        "maxWaitSeconds": waits_s[-1],
        "resourceHours": round(used / _HOUR_MS / _unit(resource), 3),
        "utilisation": round(used / quota, 4) if quota else None,
        "preemptions": sum(fate.preemptions for fate in fates),
        "stops": sum(fate.stops for fate in fates),
    }


def _affected(actual: Tally, changed: Tally) -> Row:
    def outline(fate: Fate) -> Row:
        waiting = fate.waiting_since_ms is not None
        return {"waitSeconds": fate.waited_ms / 1000, "stillWaiting": waiting, "stops": fate.stops}

    pairs = [(old, changed.gangs[uid]) for uid, old in actual.gangs.items() if uid in changed.gangs]
    pairs = [(old, new) for old, new in pairs if old.differs_from(new)]
    pairs.sort(key=lambda pair: (-abs(pair[0].waited_ms - pair[1].waited_ms), str(pair[0].ref)))
    return {
        "affected": len(pairs),
        "mostAffected": [
            {
                "gang": str(old.ref),
                "clusterQueue": new.queue,
                "actual": outline(old),
                "whatIf": outline(new),
            }
            for old, new in pairs[:MOST_AFFECTED]
        ],
    }


def _assumptions(history: History, changes: Changes, changed: Tally) -> Iterator[str]:
    yield "People submit, edit and withdraw gangs at the same times, however long they wait."
    yield "A gang takes as long to start, run and stop as it really did, on any flavor or node."
    for text, count in Counter(_guesses(history, changed)).items():
        yield f"{text} ({count} gang{'' if count == 1 else 's'})."
    for kind, name in sorted(passing_queues(history, changes)):
        yield f"{kind} {name} exists only while it really did, which is part of this time."
    if history.observed:
        yield (
            "Another controller made the real decisions. Gangline replaces it, under the"
            " configuration that the observer had or the one given. The log does not say which"
            " real stops were preemptions."
        )
    if any(kind == "Node" for kind, _ in changes):
        yield "Gangs already running keep running, even on a node that is deleted."
        policies = history.closing.ledger.policies
        default = policies.settings.default_capacity
        if any((flavor.capacity or default) != "fixed" for flavor in policies.all(Flavor)):
            yield "Nodes make a difference only to fixed flavors. On an elastic one, quota decides."


def _guesses(history: History, changed: Tally) -> Iterator[str]:
    """Each once for every gang that it bears on."""
    attempts = history.attempts
    for uid, fate in changed.gangs.items():
        real = attempts.by_gang.get(uid, [])
        if not real and fate.starts_ms:
            known = attempts.run_times.typical_ms(fate.queue) is not None
            runs = "its queue's median time, or its limit" if known else "to its limit, or the end"
            yield f"One that never really started runs {runs}"
        elif real and real[-1].failed:
            yield "One whose last attempt never became or stayed ready fails in every attempt"
        elif real and real[-1].withdrawn:
            yield "A service, or one deleted before it was ready, goes when it really did"
        elif real and not attempts.finished(uid):
            yield "One that had not finished runs to its limit, or the end"
        if fate.inexact:
            yield "One whose history the replay misses, as after an outage, is only estimated"
        if real and attempts.keeps_progress(real):
            yield "One whose last attempt was shorter than an earlier one resumes its work"
        elif fate.stops or len(real) > 1:
            yield "One that is stopped starts its work over"


def plot(actual: Tally, changed: Tally, path: Path) -> None:
    resource = _main_resource(actual, changed, None)
    with two_panels(path) as (used, waiting):
        for label, tally in (("What happened", actual), ("What if", changed)):
            for axes, points in ((used, _in_use(tally, resource)), (waiting, tally.waiting.points)):
                line = {_time(at_ms): max(0, amount) for at_ms, amount in _lasting([*points])}
                axes.step([*line], [*line.values()], where="post", linewidth=1, label=label)
        used.set_ylabel(f"{resource or 'Nothing'} in use", parse_math=False)
        used.legend()
        waiting.set(ylabel="Gangs waiting", xlabel="Time (UTC)")


def _lasting(points: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    """Leaves out the spikes where a replay and the history are a moment apart."""
    kept = [this for this, after in pairwise(points) if after[0] - this[0] >= NOTICEABLE_MS]
    return [*kept, *points[-1:]]


def _in_use(tally: Tally, resource: str | None) -> Iterable[tuple[int, float]]:
    return levels(
        (at_ms, amount / _unit(resource))
        for (_, name), level in tally.used.items()
        if name == resource
        for at_ms, amount in level.steps()
    ).items()


def _unit(resource: str | None) -> int:
    return 1000 if resource == "cpu" else 1


def _time(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, UTC)
