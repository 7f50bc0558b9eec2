"""A gang's device claims, in words."""

from collections import Counter
from collections.abc import Iterator

from gangline_ledger.gang import Gang


def claims_of(gang: Gang) -> Iterator[str]:
    request = gang.request
    for pod_set, demand in zip(request.spec.pod_sets, request.demands, strict=True):
        counts: Counter[str] = Counter()
        for claim in demand.devices.claims if demand.devices else ():
            for each in claim.requests:
                counts[each.device_class] += each.count
        if counts:
            devices = ", ".join(f"{count} {name}" for name, count in counts.items())
            pod = "each pod" if len(request.demands) == 1 else f"each pod of {pod_set.name}"
            yield f"{devices} for {pod}, by {', '.join(pod_set.shape.claims or ())}"


def why_unpinned(gang: Gang) -> str | None:
    request = gang.request
    loose = {p.pod_set for p in gang.slices if p.placement and not p.placement.pinned}
    for pod_set, demand in zip(request.spec.pod_sets, request.demands, strict=True):
        cause = pod_set.constraints.unmodelled or (demand.devices and demand.devices.unmodelled)
        if pod_set.name in loose and cause:
            return f"the scheduler chooses its nodes, because of {cause}"
    return None
