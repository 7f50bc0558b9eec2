"""A running gang that wants more pods than it holds.

The difference is a request of its own in the gang's queue, and only the admission cycle grants it.
An elastic gang's pods are born gated, and a gate is lifted only within its slices, so the extra
ones wait for as long as it takes. Any other gang asks only for finished pods that its own restart
has brought back. It cannot run without them, so it is stopped if the cycle says no.
"""

from collections import Counter

from gangline_ledger.charges import pod_counts
from gangline_ledger.checks import checked_counts
from gangline_ledger.gang import Gang, Phase
from gangline_scheduler.capacity.spares import merged
from gangline_scheduler.lifecycle import release
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.queues.growth import admitted_slices
from gangline_schemas import facts as f
from gangline_schemas.gangs import PodSet, Slice
from gangline_schemas.inputs import PodSeen
from gangline_schemas.reasons import Stop


def asked(ctx: GangContext) -> f.Fact | None:
    gang, wanted = ctx.gang, _wanted(ctx)
    if wanted is None:
        return f.GrowthWithdrawn(**ctx.about) if gang.growth else None
    if wanted == gang.growth:
        return None
    if gang.reservation and not pod_counts(gang.reservation.slices) <= _counts(gang, wanted):
        return f.ReservationDropped(**ctx.about)
    return f.GrowthRequested(**ctx.about, growth=wanted)


def _wanted(ctx: GangContext) -> f.Growth | None:
    gang, needed = ctx.gang, ctx.status.needed
    held = pod_counts(gang.slices)
    if all(count <= held[name] for name, count in needed.items()):
        return None
    if gang.grant is None or gang.inactive or gang.shrinking or ctx.state.pause():
        return None
    granted, demands = checked_counts(gang), []
    # What its admission checks passed for is asked for first, since more may not be granted.
    bounded = not gang.elastic or bool(gang.checks and (granted & Counter(needed)) - held)
    for pod_set, demand in zip(gang.request.spec.pod_sets, gang.request.demands, strict=True):
        name = pod_set.name
        most = granted[name] if bounded else pod_set.count
        count = max(0, min(needed.get(name, 0), most) - held[name])
        if count and held[name] and not _is_anchored(ctx, pod_set):
            count = 0
        least = None
        if count and gang.elastic and demand.min_count is not None:
            least = min(count, max(1, demand.min_count - held[name]))
        demands.append(demand.evolve(count=count, min_count=least))
    if not any(demand.count for demand in demands):
        return None
    queued_ms = gang.growth.queued_ms if gang.growth else gang.scaled_up_ms or gang.queued_ms
    return f.Growth(demands=tuple(demands), queued_ms=queued_ms)


def _is_anchored(ctx: GangContext, pod_set: PodSet) -> bool:
    """New pods find the domain that a pod set requires only through the pods that are in it."""
    if not (ctx.gang.elastic and pod_set.constraints.required_topology):
        return True
    return any(_pod_set(pod) == pod_set.name and (pod.node or pod.pinned_to) for pod in ctx.pods)


def _counts(gang: Gang, growth: f.Growth) -> Counter[str]:
    pairs = zip(gang.request.spec.pod_sets, growth.demands, strict=True)
    return Counter({pod_set.name: demand.count for pod_set, demand in pairs})


def refused(ctx: GangContext) -> f.Fact | None:
    """Asked after the admission cycle."""
    gang = ctx.gang
    if gang.growth is None or gang.elastic or (gang.reservation and gang.gated):
        return None
    return ctx.stop(Stop.SPEC_CHANGED, "it restarted pods whose share it had returned")


def found_ungated(ctx: GangContext) -> f.Fact | None:
    """Charge the pods that another controller, or a late write, has let go beyond the slices.

    Like adoption, this may pass a limit: the pods already have what they are charged for.
    """
    gang = ctx.gang
    if not (gang.elastic or ctx.state.pause()) or (gang.shrinking and not gang.outcome):
        return None
    loose = Counter(_role(pod) for pod in ctx.pods if not pod.gated and pod.gone_by_ms is None)
    for piece in gang.slices:
        loose[piece.pod_set, piece.span] -= piece.count
    added = [more for role, n in loose.items() if n > 0 and (more := _unplanned(gang, role, n))]
    if not added:
        return None
    slices = merged(gang.slices, added)
    return f.GangReshaped(**ctx.about, slices=slices, billing=ctx.step.billing(gang, slices))


def _unplanned(gang: Gang, role: tuple[str, str | None], count: int) -> Slice | None:
    """A slice that lists no nodes, since its pods hold theirs already."""
    name, span = role
    for piece in admitted_slices(gang, name)[:1]:
        flavors = {r: span if span and f == piece.span else f for r, f in piece.flavors.items()}
        placement = piece.placement and piece.placement.evolve(nodes={})
        if bool(span) == bool(piece.span):
            return piece.evolve(count=count, flavors=flavors, span=span, placement=placement)
    return None


def surrendered(ctx: GangContext) -> f.Fact | None:
    """What a preemptor was promised is returned once its pods have gone."""
    gang = ctx.gang
    if not gang.shrinking:
        return None
    told = set(gang.surrendered)
    if any(pod.uid in told for pod in ctx.pods):
        return release.time_some(ctx)
    kept = gang.usable_slices
    return f.GangReshaped(**ctx.about, slices=kept, billing=ctx.returning(kept))


def slot_awaited(ctx: GangContext) -> f.Fact | None:
    """A terminating pod keeps its slot and counts as ready, and it may never go."""
    return release.time_some(ctx) if ctx.gang.elastic else None


def required(ctx: GangContext) -> Counter[str]:
    """By pod set, the pods that must come up. Those that a gang has grown by never time it out."""
    gang, needed = ctx.gang, Counter(ctx.status.needed)
    if not gang.elastic:
        return needed
    spec = gang.request.spec
    needed &= Counter(dict(gang.fewest)) & pod_counts(gang.usable_slices)
    for index, (pod_set, demand) in enumerate(
        zip(spec.pod_sets, gang.request.demands, strict=True)
    ):
        if spec.templates and spec.templates[index].late:
            del needed[pod_set.name]
        elif demand.min_count is not None:
            needed[pod_set.name] = min(needed[pod_set.name], demand.min_count)
    return needed


def has_enough_ready(ctx: GangContext) -> bool:
    """An elastic workload's own status counts its gated pods as unready."""
    gang = ctx.gang
    if not gang.elastic:
        return False
    # A terminating pod keeps its replacement gated, which is our delay and not the gang's.
    excused = gang.phase is not Phase.STARTING
    ready = Counter(
        _pod_set(pod)
        for pod in ctx.pods
        if not pod.gated and (excused if pod.gone_by_ms else pod.health and pod.health.ready)
    )
    return required(ctx) <= ready


def _pod_set(pod: PodSeen) -> str:
    return pod.member.pod_set if pod.member else ""


def _role(pod: PodSeen) -> tuple[str, str | None]:
    return _pod_set(pod), pod.member.span if pod.member else None
