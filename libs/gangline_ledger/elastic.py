"""What the facts of growing and shrinking change in a gang."""

from collections import Counter
from dataclasses import replace

from gangline_ledger.charges import pod_counts
from gangline_ledger.gang import Gang
from gangline_schemas import facts as f


def changed(gang: Gang, request: f.Request, now_ms: int) -> Gang:
    sizes = _sizes(request)
    if gang.elastic and not sizes <= _sizes(gang.request):
        gang = replace(gang, scaled_up_ms=now_ms)
    # Pods that it is scaled back up by are growth too, though the old ones still hold their quota.
    # One must still come up, or a gang that was scaled to zero could hold quota for nothing.
    fewest = tuple((name, min(count, max(sizes[name], 1))) for name, count in gang.fewest)
    return replace(gang, request=request, fewest=fewest)


def requested(gang: Gang, growth: f.Growth, now_ms: int) -> Gang:
    since_ms = gang.waiting_since_ms if gang.growth else now_ms
    return replace(gang, growth=growth, waiting_since_ms=since_ms)


def without_growth(gang: Gang) -> Gang:
    if gang.growth is None:
        return gang
    return replace(gang, growth=None, reason=None, reservation=None, victims=())


def shrinking(gang: Gang, fact: f.ShrinkOrdered) -> Gang:
    gang = replace(without_growth(gang), slices=fact.slices, shrinks=gang.shrinks + 1)
    return replace(gang, surrendered=(*gang.surrendered, *fact.pods))


def reshaped(gang: Gang, fact: f.GangReshaped, now_ms: int) -> Gang:
    before, gang = gang.slices, replace(gang, slices=fact.slices)
    if fact.added:
        gang = without_growth(gang)
    if not gang.elastic:
        # The pods that came back waited for us until now.
        return replace(gang, clock_ms=now_ms) if fact.added else gang
    held = pod_counts(fact.slices)
    fewest = held & Counter(dict(gang.fewest)) if pod_counts(before).total() else held
    return replace(
        gang,
        fewest=tuple(fewest.items()),
        # Its checks' controllers go on reading the Workload that they answered.
        growths=gang.growths + bool(fact.added and not gang.checks),
        surrendered=gang.surrendered if gang.shrinking else (),
    )


def charged(gang: Gang) -> Gang:
    """The gang as an attempt begins."""
    if not (gang.elastic or gang.fewest):
        return gang
    fewest = tuple(pod_counts(gang.slices).items()) if gang.elastic else ()
    return replace(gang, fewest=fewest, surrendered=(), scaled_up_ms=None)


def _sizes(request: f.Request) -> Counter[str]:
    return Counter({pod_set.name: pod_set.count for pod_set in request.spec.pod_sets})
