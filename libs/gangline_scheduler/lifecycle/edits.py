"""What users change while a gang waits or runs."""

from gangline_ledger.charges import pod_counts
from gangline_ledger.deadlines import limit_of, stated_limit_ms
from gangline_ledger.gang import Phase
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.timeouts import deactivate
from gangline_scheduler.lifecycle.workload_edits import edited_spec
from gangline_scheduler.queues.eligibility import priority_of, resolve
from gangline_schemas import facts as f
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, Options, PodSet
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.reasons import Stop


def edited_while_waiting(ctx: GangContext) -> f.Fact | None:
    if not ctx.reread:
        return None
    gang, old = ctx.gang, ctx.gang.request
    spec = edited_spec(ctx.state.cache, ctx.seen)
    new = resolve(gang.ref.namespace, spec, ctx.status.needed, ctx.state.capacity)
    if new == old:
        ctx.reread = False
        return None
    if gang.reservation and _asks_for(new) != _asks_for(old):
        return f.ReservationDropped(**ctx.about)
    return _changed(ctx, new)


def _asks_for(request: f.Request) -> object:
    options = request.spec.options
    shape = request.demands, request.spec.pod_sets
    return request.cluster_queue, shape, options.allowed_flavors, options.elastic


def edited_while_live(ctx: GangContext) -> f.Fact | None:
    """A gang gets nothing that it was not admitted for. Priority and timeouts may change."""
    if not ctx.reread:
        return None
    gang, spec, old = ctx.gang, ctx.seen.spec, ctx.gang.request
    if gang.phase in (Phase.RESERVED, Phase.ADMITTED):
        changed = not admits(old.spec, spec)
    else:
        # Even if it is inadmissible, what it needs is still compared with what it was granted.
        differs = not spec.inadmissible and _differs(spec, old.spec, counts=not gang.elastic)
        changed = differs or (not gang.elastic and _outgrown(ctx))
    if changed:
        return ctx.stop(Stop.SPEC_CHANGED)
    if gang.elastic and (scaled := _scaled(ctx)) != old:
        return f.GangChanged(**ctx.about, request=scaled)
    spec = edited_spec(ctx.state.cache, ctx.seen)
    priority = priority_of(spec, ctx.state.policies)
    if (options := _within_admitted_limit(ctx, spec.options)) is not spec.options:
        spec = spec.evolve(options=options)
    same = (priority, _editable(spec)) == (old.priority, _editable(old.spec))
    if spec.inadmissible or priority is None or same:
        return None
    edited = old.spec.evolve(**_editable(spec))
    return _changed(ctx, old.evolve(priority=priority, spec=edited))


def _within_admitted_limit(ctx: GangContext, options: Options) -> Options:
    """Where a short limit earns a place, raising it afterwards must gain nothing."""
    gang = ctx.gang
    queue = ctx.state.policies.get(ClusterQueue, gang.cluster_queue)
    if (
        not (queue and queue.strategy == "ShortestFirst")
        or (was_ms := stated_limit_ms(gang)) is None
    ):
        return options
    limit_ms = limit_of(options, gang.ran_ms)
    if limit_ms is not None and limit_ms <= was_ms:
        return options
    return options.evolve(max_execution_ms=gang.ran_ms + was_ms)


def _changed(ctx: GangContext, request: f.Request) -> f.Fact:
    reclassed = request.spec.priority_class != ctx.gang.request.spec.priority_class
    by = _manager(ctx, keys.PRIORITY_CLASS) if reclassed else None
    return f.GangChanged(**ctx.about, request=request, by=by)


def _manager(ctx: GangContext, key: str) -> str | None:
    return (ctx.seen.managers or {}).get(key)


def _editable(spec: GangSpec) -> dict[str, object]:
    names = ("options", "priority_class", "priority", "boost", "declaration")
    return {name: getattr(spec, name) for name in names}


def admits(admitted: GangSpec, live: GangSpec) -> bool:
    """Whether a start decided for one spec may be written on another."""
    elastic = admitted.options.elastic
    ours, theirs = (_unsized(x) if elastic else x.pod_sets for x in (admitted, live))
    same = (live.queue, live.options.elastic) == (admitted.queue, elastic) and ours == theirs
    return same and live.inadmissible is None


def _unsized(spec: GangSpec) -> tuple[PodSet, ...]:
    return tuple(pod_set.evolve(count=0, min_count=None) for pod_set in spec.pod_sets)


def _scaled(ctx: GangContext) -> f.Request:
    """An elastic gang's request at its present size. A pod costs what it did when admitted."""
    old, spec = ctx.gang.request, ctx.seen.spec
    new = resolve(ctx.gang.ref.namespace, spec, {}, ctx.state.capacity)
    if _differs(new.spec, old.spec, counts=False):
        return old.evolve(problem=new.problem)
    pod_sets = tuple(
        ours.evolve(count=theirs.count, min_count=theirs.min_count)
        for ours, theirs in zip(old.spec.pod_sets, spec.pod_sets, strict=True)
    )
    demands = tuple(
        ours.evolve(count=theirs.count, min_count=theirs.min_count)
        for ours, theirs in zip(old.demands, new.demands, strict=True)
    )
    return old.evolve(spec=old.spec.evolve(pod_sets=pod_sets), demands=demands, problem=new.problem)


def _differs(live: GangSpec, admitted: GangSpec, *, counts: bool) -> bool:
    """One that has only lost its queue label gains nothing by it, so it runs on, charged."""
    # A gang that 0.1.0 found running was stored without its claims.
    blank = {"claims": None} if admitted.inadmissible else {}
    ours, theirs = (
        [(s.name, counts and s.count, s.shape.evolve(**blank)) for s in x.pod_sets]
        for x in (admitted, live)
    )
    return ours != theirs or live.queue not in (admitted.queue, "")


def _outgrown(ctx: GangContext) -> bool:
    granted = pod_counts(ctx.gang.grant.slices if ctx.gang.grant else ())
    return any(needed > granted[name] for name, needed in ctx.status.needed.items())


def active_changed(ctx: GangContext) -> f.Fact | None:
    """`spec.active` and `gangline hold`. Our own `false` bears a mark, and a user's does not."""
    gang, view = ctx.gang, ctx.state.cache.spec_active.get(ctx.gang.job_uid)
    if view and view.namespace not in (None, gang.ref.namespace):
        view = None
    if view and view.deactivation and view.gang not in (None, gang.uid):
        view = None
    # A mark that this log did not make, as after losing the last one, is respected as a user's.
    ours = view and view.deactivation and gang.deactivations and gang.inactive != "User"
    if ctx.status.held or (view and not view.active and not ours):
        by = view.manager if view and not ctx.status.held else _manager(ctx, keys.HOLD)
        return None if gang.inactive else deactivate(ctx, "User").evolve(by=by)
    if gang.inactive is None:
        return None
    turned_on = view and view.active and view.deactivation == gang.deactivations
    if gang.inactive == "User" or turned_on or ctx.status.release != gang.release:
        by = view.manager if view and turned_on else None
        released = ctx.status.release != gang.release
        return f.GangReactivated(**ctx.about, by=_manager(ctx, keys.RELEASE) if released else by)
    return None


def reservation_void(ctx: GangContext) -> f.Fact | None:
    gang = ctx.gang
    if gang.reservation is None:
        return None
    unwanted = gang.phase is Phase.RUNNING and gang.growth is None
    void = gang.inactive or unwanted or ctx.state.inadmissible_reason(gang)
    return f.ReservationDropped(**ctx.about) if void else None
