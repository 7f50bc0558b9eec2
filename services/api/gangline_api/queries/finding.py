"""Finds the gang that a question names, and reads no more of the journal than it must."""

from contextlib import aclosing
from typing import Any, NamedTuple

import orjson

from gangline_api.naming import no_such_gang, pick, pod_in
from gangline_api.queries.gang_history import GangHistory, Life
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AboutGang, NotFound
from gangline_ledger.wording import timestamp
from gangline_log.journal import decode_entry
from gangline_log.name_index import records_holding
from gangline_schemas.facts import GangFact, GangQueued
from gangline_schemas.gangs import Ref
from gangline_schemas.journal import Step

# A gang's creation is by the API server's clock, and the journal is by ours.
_SKEW_MS = 600_000
# How far back a name that was misspelt gets its suggestions from.
_SUGGESTED_MS = 3_600_000


class _Member(NamedTuple):
    uid: str
    ref: Ref


async def find_life(
    source: Source, state_at: StateAt, ask: AboutGang[Any], *, with_earlier: bool = False
) -> tuple[GangHistory, Life]:
    """`with_earlier` has the history hold the earlier gangs of the same name too."""
    present = sorted(state_at.gangs.values(), key=lambda gang: gang.position)
    text = _gang_of_pod(state_at, ask) or ask.gang
    gang, now_ms = pick(text, ask.namespace, ask.home, present), state_at.now_ms
    if gang and _settles(ask, text, _Member(gang.uid, gang.ref)):
        past = await source.history_of(gang.ref.name, min(gang.created_ms - _SKEW_MS, now_ms))
        return past, past.lives[gang.uid]
    name, since_ms = await _latest_arrival(source, ask, now_ms)
    past = await source.history_of(name, 0 if with_earlier else since_ms)
    if life := pick(ask.gang, ask.namespace, ask.home, past.lives_at(now_ms)):
        return past, life
    if later := pick(ask.gang, ask.namespace, ask.home, reversed(past.lives.values())):
        queued = timestamp(later.turns[0].at_ms + 999)
        raise NotFound(f"{later.ref} was not queued until {queued}; name that time or a later one")
    past = await source.gang_history(now_ms - _SUGGESTED_MS)
    raise no_such_gang(ask.gang, ask.namespace, past.lives_at(now_ms))


def _settles(ask: AboutGang[Any], text: str, gang: _Member) -> bool:
    """Whether no gang of another namespace could be the one that is meant."""
    spelt = text.startswith(f"{gang.ref.namespace}/") or gang.uid == text
    return bool(spelt or ask.namespace or ask.home in (None, gang.ref.namespace))


async def _latest_arrival(source: Source, ask: AboutGang[Any], now_ms: int) -> tuple[str, int]:
    """The gang's name, and a time before it was queued. It searches from the journal's end."""
    name = ask.gang.rpartition("/")[2]
    async with aclosing(records_holding(source.log, orjson.dumps(name))) as records:
        async for record in records:
            step = decode_entry(record)
            for fact in step.facts if isinstance(step, Step) and step.time_ms <= now_ms else ():
                if not isinstance(fact, GangFact):
                    continue
                if gang := pick(ask.gang, ask.namespace, None, [_Member(fact.gang, fact.ref)]):
                    name = gang.ref.name
                    if isinstance(fact, GangQueued) and _settles(ask, ask.gang, gang):
                        return name, step.time_ms - 1
    return name, 0


def _gang_of_pod(state_at: StateAt, ask: AboutGang[Any]) -> str | None:
    """The uid of the gang that a started pod is part of, if the question names one."""
    members = (
        _Member(uid, Ref(kind="Pod", namespace=pod.namespace, name=pod.name))
        for uid, pods in state_at.state.cache.members.items()
        if uid in state_at.gangs and state_at.gangs[uid].ref.kind != "Pod"
        for pod in pods.values()
    )
    member = pick(ask.gang, ask.namespace, ask.home, members) if pod_in(ask.gang) else None
    return member.uid if member else None
