"""Giving each gated pod its node, or its flavor, once all the pods that are needed exist."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gangline_scheduler.capacity.spares import rank_order
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.slots import nodes_for
from gangline_scheduler.sizes import fits_one_decision
from gangline_schemas import facts as f
from gangline_schemas.gangs import MADE_IN_TURN, Pin, Slice
from gangline_schemas.inputs import PodSeen

# One fact's pins must fit in a record. A larger gang is released in several goes.
_MAX_PINS = 2000


def lifted(ctx: GangContext) -> f.Fact | None:
    pods, pins = ctx.state.cache.pods, ctx.gang.pins
    waiting = any(pin.uid in pods and _awaits(pods[pin.uid]) for pin in pins)
    return f.GatesLifted(**ctx.about) if pins and not waiting else None


def pin(ctx: GangContext) -> f.Fact | None:
    gang = ctx.gang
    if gang.pins or ctx.settings.observe or not any(piece.gated for piece in gang.slices):
        return None
    if not any(map(_awaits, ctx.all_pods)):
        return None
    pins: list[Pin] = []
    for group, placed, gated in _turns(ctx):
        nodes = nodes_for(ctx, group, placed, gated)
        if isinstance(nodes, f.GangReshaped):
            return nodes
        pod_set, span = group[0].pod_set, group[0].span
        pins += (
            Pin(uid=pod.uid, name=pod.name, pod_set=pod_set, node=node, span=span)
            for pod, node in zip(gated, nodes, strict=False)
        )
    return _pinned(ctx, pins) if pins else None


class _Turn(NamedTuple):
    """The slices of one pod set on one flavor, the pods that they have, and those they take now."""

    group: list[Slice]
    placed: list[PodSeen]
    gated: list[PodSeen]


def _turns(ctx: GangContext) -> Iterator[_Turn]:
    slices, surrendered = ctx.gang.usable_slices, set(ctx.gang.surrendered)
    kept = [pod for pod in ctx.pods if pod.uid not in surrendered]
    live = [pod for pod in kept if pod.gone_by_ms is None]
    # Or scaling down and up again would run new pods beside the old, past its quota.
    held = (p.member for p in kept if ctx.gang.elastic and p.gone_by_ms and not p.gated)
    ending = Counter((member.pod_set, member.span) for member in held if member)
    spec = ctx.gang.request.spec
    late = {each.name for each in spec.pod_sets if each.constraints.unmodelled == MADE_IN_TURN}
    for name in dict.fromkeys(piece.pod_set for piece in slices if piece.gated):
        pieces = [piece for piece in slices if piece.pod_set == name]
        pods = [pod for pod in live if pod.member and pod.member.pod_set == name]
        gated = sorted(filter(_awaits, pods), key=rank_order)
        in_turn = spec.options.in_turn or name in late
        if not in_turn and len(gated) == len(pods) < sum(piece.count for piece in pieces):
            continue
        for span in dict.fromkeys(piece.span for piece in pieces):
            group = [piece for piece in pieces if piece.span == span]
            placed = [p for p in pods if not p.gated and p.member and p.member.span == span]
            room = max(0, sum(piece.count for piece in group) - len(placed) - ending[name, span])
            taking, gated = gated[:room], gated[room:]
            if taking:
                yield _Turn(group, placed, taking)


def _pinned(ctx: GangContext, pins: list[Pin]) -> f.Fact:
    # A creation time is in whole seconds, so only what follows that second is surely our delay.
    newest_ms = max(ctx.state.cache.pods[pin.uid].created_ms for pin in pins) + 1000
    del pins[_MAX_PINS:]
    while not fits_one_decision(pins):
        del pins[len(pins) // 2 :]
    since_ms = min(newest_ms, ctx.now_ms)
    return f.PodsPinned(**ctx.about, pins=tuple(pins), waiting_since_ms=since_ms)


def _awaits(pod: PodSeen) -> bool:
    return pod.gated and pod.gone_by_ms is None
