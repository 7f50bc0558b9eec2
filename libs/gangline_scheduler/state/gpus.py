"""The cluster's GPUs, and those that pods of no gang hold, which `usage` sets beside the bill."""

from collections import Counter

from gangline_ledger.tally import Tally
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.state.cache import Cache, Change
from gangline_schemas.base import Amounts
from gangline_schemas.facts import GpusCounted
from gangline_schemas.inputs import NodeSeen, PodSeen, Seen

_NONE = GpusCounted(installed={}, outside={})


class GpuCount:
    """Totals that follow each change of a node or a pod."""

    def __init__(self, cache: Cache) -> None:
        self._installed, self._outside = Counter[str](), Counter[str]()
        self._changed = True
        for seen in (*cache.nodes.values(), *cache.pods.values()):
            self._count(seen, 1)

    def notice(self, change: Change) -> None:
        self._count(change.old, -1)
        self._count(change.new, 1)

    def news(self, tally: Tally) -> GpusCounted | None:
        if not self._changed:
            return None
        self._changed = False
        installed, outside = (dict(sorted((+n).items())) for n in (self._installed, self._outside))
        fact = GpusCounted(installed=installed, outside=outside)
        return None if fact == (tally.gpus.fact if tally.gpus else _NONE) else fact

    def _count(self, seen: Seen | None, sign: int) -> None:
        if isinstance(seen, NodeSeen):
            self._add(self._installed, seen.allocatable, sign)
        elif isinstance(seen, PodSeen) and seen.node and not seen.member:
            self._add(self._outside, pod_total(seen.shape), sign)

    def _add(self, totals: Counter[str], amounts: Amounts, sign: int) -> None:
        for name, amount in amounts.items():
            if name.endswith("/gpu") or "/mig-" in name:
                totals[name] += sign * amount
                self._changed = True
