"""A gang is charged what its pods really request, once a resize or a webhook has changed that."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from gangline_scheduler.capacity.requests import charged_requests, pod_total, with_defaults
from gangline_scheduler.lifecycle.context import GangContext
from gangline_schemas import facts as f
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import PodShape, Slice
from gangline_schemas.inputs import PodSeen


def pods_resized(ctx: GangContext) -> f.Fact | None:
    """Like adoption, this may pass a limit: the pods already have what they are charged for."""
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
        piece.model_copy(update={"extra": extra})
        for piece, extra in zip(gang.slices, extras, strict=True)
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
        if _requests(pod.shape.encode()) == admitted:
            continue
        charged = charged_requests(with_defaults(pod.shape, ()), ctx.settings, piece.flavors)
        for resource in piece.flavors:
            more = charged.get(resource, 0) - piece.amounts.get(resource, 0)
            extra[resource] += more if may_shrink else max(0, more)
    return {resource: amount for resource, amount in sorted(extra.items()) if amount} or None


@lru_cache(maxsize=1024)
def _requests(shape: bytes) -> Amounts:
    return pod_total(PodShape.model_validate_json(shape))
