"""Spares a dry run for a pod whose cpu and memory lie between those of accepted ones.

Real templates nearly all differ in those two, and the rules about them are minima and maxima.
"""

from typing import NamedTuple

from gangline_kube.cluster import Object
from gangline_schemas.quantities import to_amount
from gangline_workloads.dry_run import likeness

_COMPUTE, _SIDES = ("cpu", "memory"), ("requests", "limits")


class Size(NamedTuple):
    """A pod's cpu and memory, and a hash of all else that bears on its dry run."""

    rest: int
    amounts: tuple[float, ...]


def size_of(pod: Object) -> Size:
    """Each container's amounts, and then the pod's totals and their ratio, as a LimitRange has."""
    amounts: list[float] = []
    totals = {(name, side): 0 for name in _COMPUTE for side in _SIDES}
    containers = []
    for container in pod["spec"].get("containers") or ():
        resources = dict(container.get("resources") or {})
        for name, side in totals:
            if name in (resources.get(side) or ()):
                amounts.append(amount := to_amount(name, resources[side][name]))
                totals[name, side] += amount
                resources[side] = resources[side] | {name: None}
        containers.append(container | {"resources": resources})
    amounts += totals.values()
    amounts += (totals[name, "limits"] / (totals[name, "requests"] or 1) for name in _COMPUTE)
    return Size(likeness(pod | {"spec": pod["spec"] | {"containers": containers}}), tuple(amounts))


class _Range(NamedTuple):
    least: tuple[float, ...]
    most: tuple[float, ...]
    until_s: float


class AcceptedSizes:
    """The least and the most that has lately been accepted of pods that are otherwise alike."""

    def __init__(self) -> None:
        self._ranges: dict[int, _Range] = {}

    def covers(self, size: Size, now_s: float) -> bool:
        known = self._ranges.get(size.rest)
        if known is None or known.until_s <= now_s:
            return False
        bounds = zip(known.least, size.amounts, known.most, strict=True)
        return all(least <= amount <= most for least, amount, most in bounds)

    def accept(self, size: Size, now_s: float, for_s: float) -> None:
        """A range lasts from its first answer, so none of its answers is older than `for_s`."""
        known = self._ranges.get(size.rest)
        if known is None or known.until_s <= now_s:
            known = _Range(size.amounts, size.amounts, now_s + for_s)
        least, most = map(min, known.least, size.amounts), map(max, known.most, size.amounts)
        self._ranges[size.rest] = _Range(tuple(least), tuple(most), known.until_s)

    def refuse(self, size: Size) -> None:
        self._ranges.pop(size.rest, None)

    def expire(self, now_s: float) -> None:
        self._ranges = {key: each for key, each in self._ranges.items() if now_s < each.until_s}
