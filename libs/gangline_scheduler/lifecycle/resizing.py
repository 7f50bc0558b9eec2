"""A gang's charge follows its pods: finished ones return their share, and extra ones add to it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from gangline_ledger.charges import pod_counts
from gangline_scheduler.capacity.requests import charged_requests, pod_total, with_defaults
from gangline_scheduler.lifecycle import release
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.queues.claims import with_claims
from gangline_schemas import facts as f
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import PodShape, Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.reasons import Stop


def resized(ctx: GangContext) -> f.Fact | None:
    gang, needed = ctx.gang, ctx.status.needed
    if gang.pins or gang.shrinking:
        return None  # A pin that is on its way needs its slice, and so does a pod that is leaving.
    held = pod_counts(gang.slices)
    if all(needed.get(name, count) >= count for name, count in held.items()):
        return None
    kept = {name: needed.get(name, count) for name, count in held.items()}
    # A terminating pod holds back a finished one's share, and may never go.
    return _shrunk(ctx, kept, gang.slices) or release.time_some(ctx)


def scaled_up(ctx: GangContext) -> f.Fact | None:
    """Its controller made more pods before our stop landed, and they hold quota until they go."""
    gang = ctx.gang
    if gang.elastic or not (gang.cause and gang.cause.type is Stop.SPEC_CHANGED):
        return None
    loose = Counter(pod.member.pod_set for pod in ctx.pods if pod.member and not pod.gated)
    extra = loose - pod_counts(gang.slices)
    slices = tuple(
        piece.evolve(count=piece.count + extra.pop(piece.pod_set, 0)) for piece in gang.slices
    )
    if slices == gang.slices:
        return None
    return f.GangReshaped(**ctx.about, slices=slices, billing=ctx.step.billing(gang, slices))


def orphans_left(ctx: GangContext) -> f.Fact | None:
    running_on = ctx.gang.outcome == "Deleted" and any(p.gone_by_ms is None for p in ctx.pods)
    if not (running_on and ctx.gang.grant):
        return None
    # The pod watch may have been behind when it shrank, and what is seen late is charged again.
    late = not ctx.gang.elastic and len(ctx.pods) > pod_counts(ctx.gang.slices).total()
    return _shrunk(ctx, {}, ctx.gang.grant.slices if late else ctx.gang.slices)


def _shrunk(ctx: GangContext, needed: Mapping[str, int], whole: Sequence[Slice]) -> f.Fact | None:
    gang = ctx.gang
    pods = [pod for pod in ctx.pods if not (pod.gated and gang.elastic)]
    slices: list[Slice] = []
    for name in pod_counts(whole):
        own = [pod for pod in pods if pod.member and pod.member.pod_set == name]
        pieces = [piece for piece in whole if piece.pod_set == name]
        slices += _keep(pieces, own, max(needed.get(name, 0), len(own)))
    if pod_counts(slices).total() == pod_counts(gang.slices).total():
        return None
    billing = ctx.returning(tuple(slices))
    return f.GangReshaped(**ctx.about, slices=tuple(slices), billing=billing)


def _keep(pieces: Sequence[Slice], pods: Sequence[PodSeen], count: int) -> list[Slice]:
    """The slots where pods still are, and then the earliest, up to a count."""
    slots: Counter[tuple[int, str | None]] = Counter()
    for index, piece in enumerate(pieces):
        nodes = piece.placement.nodes if piece.placement else {}
        slots.update({(index, node): n for node, n in nodes.items()})
        slots[index, None] = piece.count - sum(nodes.values())
    present = Counter((pod.member and pod.member.span, pod.node or pod.pinned_to) for pod in pods)
    by_span = Counter(pod.member and pod.member.span for pod in pods)
    kept: Counter[tuple[int, str | None]] = Counter()
    for (index, node), size in slots.items():
        span = pieces[index].span
        kept[index, node] = here = min(size, present[span, node] if node else by_span[span])
        by_span[span] -= here
    left = count - kept.total()
    for slot, size in slots.items():
        more = max(0, min(left, size - kept[slot]))
        kept[slot], left = kept[slot] + more, left - more
    result = []
    for index, piece in enumerate(pieces):
        own = {node: n for (owner, node), n in kept.items() if owner == index and n}
        nodes = {node: n for node, n in own.items() if node}
        placement = piece.placement and piece.placement.evolve(nodes=nodes)
        if own:
            result.append(piece.evolve(count=sum(own.values()), placement=placement))
    return result


def pods_resized(ctx: GangContext) -> f.Fact | None:
    """Charge what its pods really request, once a resize or a webhook has changed that.

    Like adoption, this may pass a limit: the pods already have what they are charged for.
    """
    gang = ctx.gang
    if not (ctx.all_pods or any(piece.extra for piece in gang.slices)):
        return None
    by_role: dict[tuple[str, str | None], list[PodSeen]] = {}
    for pod in ctx.pods:
        if pod.member and not pod.gated:
            by_role.setdefault((pod.member.pod_set, pod.member.span), []).append(pod)
    # Slices of one role differ only in their partition, so the first takes all of the difference.
    extras = [_extra(ctx, p, by_role.pop((p.pod_set, p.span), ())) for p in gang.slices]
    if extras == [piece.extra for piece in gang.slices]:
        return None
    slices = tuple(
        piece.evolve(extra=extra) for piece, extra in zip(gang.slices, extras, strict=True)
    )
    return f.GangReshaped(**ctx.about, slices=slices, billing=ctx.step.billing(gang, slices))


def _extra(ctx: GangContext, piece: Slice, pods: Sequence[PodSeen]) -> Amounts | None:
    request = ctx.gang.request
    names = [pod_set.name for pod_set in request.spec.pod_sets]
    if not pods or piece.pod_set not in names:
        return None
    admitted, extra = request.demands[names.index(piece.pod_set)].real, Counter[str]()
    # A smaller pod returns nothing if a controller could replace it with one of the full size.
    may_shrink = ctx.gang.ref.kind == "Pod"
    for pod in pods:
        card_mib = _card_mib(ctx, pod)
        if card_mib is None and _requests(pod.shape.encode()) == admitted:
            continue
        shape = with_defaults(pod.shape, ())
        charged = charged_requests(shape, ctx.settings, piece.flavors, card_mib)
        charged = with_claims(charged, request.demands[names.index(piece.pod_set)].devices)
        for resource in piece.flavors:
            more = charged.get(resource, 0) - piece.amounts.get(resource, 0)
            extra[resource] += more if may_shrink else max(0, more)
    return {resource: amount for resource, amount in sorted(extra.items()) if amount} or None


def _card_mib(ctx: GangContext, pod: PodSeen) -> int | None:
    """The size of the cards that HAMi gave a pod, or may yet give it."""
    node = ctx.state.cache.nodes.get(pod.node or pod.pinned_to or "")
    if node is None or not node.cards:
        return None
    given = {use.card for use in pod.cards or ()}
    sizes = [card.memory_mib for card in node.cards if card.id in given]
    return max(sizes) if sizes else min(card.memory_mib for card in node.cards)


@lru_cache(maxsize=1024)
def _requests(shape: bytes) -> Amounts:
    return pod_total(PodShape.model_validate_json(shape))
