"""Where a gang's pods are, as each pod set's `topologyAssignment` on its Workload."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from gangline_kube.cluster import Object
from gangline_ledger.gang import Gang
from gangline_scheduler import Reports
from gangline_schemas.gangs import Slice

_FIELD = "topologyAssignment"


def with_topology(status: Object, gang: Gang, reports: Reports) -> Object:
    """An ended gang keeps what it last showed."""
    if not (gang.grant and "admission" in status and _pods(gang.grant.slices)):
        return status
    entries = []
    for entry in status["admission"].get("podSetAssignments", ()):
        slices = _shown(gang.grant.slices, gang.slices, entry["name"])
        levels, domains = reports.domains(gang, slices)
        keep = not domains or (gang.outcome and _FIELD in entry)
        entries.append(entry if keep else entry | {_FIELD: _encoded(levels, domains)})
    return status | {"admission": status["admission"] | {"podSetAssignments": entries}}


def _shown(granted: Sequence[Slice], held: Sequence[Slice], pod_set: str) -> Sequence[Slice]:
    """Finished pods stay in it, as they do in the count, unless others have moved since."""
    granted, held = ([p for p in slices if p.pod_set == pod_set] for slices in (granted, held))
    return granted if _pods(held) <= _pods(granted) else held


def _pods(slices: Sequence[Slice]) -> Counter[str]:
    return sum((Counter(p.placement.nodes) for p in slices if p.placement), Counter[str]())


def _encoded(levels: Sequence[str], domains: dict[tuple[str, ...], int]) -> Object:
    counts = list(domains.values())
    piece = {
        "domainCount": len(domains),
        "valuesPerLevel": [_values(list(values)) for values in zip(*domains, strict=True)],
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
    }
    return {"levels": list(levels), "slices": [piece]}


def _values(values: list[str]) -> Object:
    """One value for all, or each one's root between the ends that they share."""
    if len(set(values)) == 1:
        return {"universal": values[0]}
    suffix = _shared_start([value[::-1] for value in values])[::-1]
    heads = [value.removesuffix(suffix) for value in values]
    prefix = _shared_start(heads)
    ends = {name: text for name, text in (("prefix", prefix), ("suffix", suffix)) if text}
    return {"individual": ends | {"roots": [head.removeprefix(prefix) for head in heads]}}


def _shared_start(values: list[str]) -> str:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*values, strict=False))
    return "".join(column[0] for column in columns)
