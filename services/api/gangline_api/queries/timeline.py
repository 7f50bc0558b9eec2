"""Gangs as bars over a window of time."""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from gangline_api import answers as a
from gangline_api.queries.filters import absent, unknown_namespace
from gangline_api.queries.gang_history import Life
from gangline_api.queries.source import Source
from gangline_api.queries.times import parse_time_ms
from gangline_api.questions import AskTimeline, BadQuestion
from gangline_ledger.wording import describe_cause, timestamp
from gangline_schemas.policy import ClusterQueue

_WAITING = ("Waiting", "BackingOff", "Inactive")


async def timeline(source: Source, ask: AskTimeline) -> a.Timeline:
    to_ms = source.time_ms(ask.at) or source.clock.now_ms()
    from_ms = max(parse_time_ms(ask.since, to_ms), source.kept_from_ms)
    if from_ms > to_ms:
        raise BadQuestion(f"the window ends at {timestamp(to_ms)}; let it begin before that")
    lives = [
        life
        for life in (await source.gang_history(from_ms)).lives_at(to_ms)
        if (life.ended_ms is None or life.ended_ms >= from_ms)
        and ask.namespace in (None, life.ref.namespace)
        and ask.queue in (None, life.cluster_queue)
    ]

    preempted = {
        uid
        for life in lives
        for stop in life.stops
        if stop.cause.by and from_ms <= stop.at_ms <= to_ms
        for uid in (life.uid, stop.cause.by.gang)
    }

    shown = set(islice(_by_interest(lives, preempted, to_ms), ask.limit))
    bars = tuple(_bar(life, from_ms, to_ms) for life in lives if life.uid in shown)
    return a.Timeline(
        from_ms=from_ms,
        to_ms=to_ms,
        bars=a.Some(items=bars, total=len(lives)),
        unmatched=None if lives else await _unmatched(source, ask),
    )


def _by_interest(lives: list[Life], preempted: set[str], to_ms: int) -> Iterator[str]:
    """Waiting and ended gangs take turns, so that neither a backlog nor a sweep hides the other."""
    first, waiting, ended = (list[tuple[bool, bool, int, str]]() for _ in range(3))
    for life in lives:
        last = next(turn for turn in reversed(life.turns) if turn.at_ms <= to_ms)
        over = life.ended_ms is not None and life.ended_ms <= to_ms
        holds = not over and last.state not in _WAITING
        if holds or life.uid in preempted:
            first.append((life.uid not in preempted, not holds, -last.at_ms, life.uid))
        elif over:
            ended.append((False, not last.attempt, -last.at_ms, life.uid))
        else:
            waiting.append((False, not last.attempt, last.at_ms, life.uid))
    turns = chain.from_iterable(zip_longest(sorted(waiting), sorted(ended)))
    return (each[-1] for each in chain(sorted(first), turns) if each)


async def _unmatched(source: Source, ask: AskTimeline) -> str | None:
    if not (ask.queue or ask.namespace):
        return None
    state_at = await source.state_at(ask.at)
    if ask.queue and state_at.reports.queue(ask.queue) is None:
        return str(await absent(source, ask, state_at, ClusterQueue, ask.queue))
    return unknown_namespace(state_at, ask.namespace)


def _bar(life: Life, from_ms: int, to_ms: int) -> a.Bar:
    return a.Bar(
        uid=life.uid,
        ref=life.ref,
        cluster_queue=life.cluster_queue,
        outcome=life.outcome if life.ended_ms is not None and life.ended_ms <= to_ms else None,
        spans=tuple(_spans(life, from_ms, to_ms)),
        preemptions=tuple(
            a.Preemption(
                at_ms=stop.at_ms, by_uid=by.gang, by=by.ref, message=describe_cause(stop.cause)
            )
            for stop in life.stops
            if (by := stop.cause.by) and from_ms <= stop.at_ms <= to_ms
        ),
    )


def _spans(life: Life, from_ms: int, to_ms: int) -> Iterator[a.Span]:
    turns = life.turns if life.ended_ms is None else life.turns[:-1]
    for turn, after in zip_longest(turns, life.turns[1:]):
        start_ms = max(turn.at_ms, from_ms)
        end_ms = after.at_ms if after and after.at_ms <= to_ms else None
        if start_ms <= to_ms and (end_ms is None or end_ms > start_ms):
            yield a.Span(state=turn.state, attempt=turn.attempt, from_ms=start_ms, to_ms=end_ms)
