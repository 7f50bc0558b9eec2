"""The cluster's GPUs, and those that pods of no gang hold, which `usage` sets beside the bill."""

from collections import Counter

from gangline_ledger.tally import Tally
from gangline_ledger.usage.hours import is_gpu
from gangline_scheduler.capacity.requests import pod_total
from gangline_scheduler.pieces import Costs
from gangline_scheduler.state.cache import Change
from gangline_scheduler.state.claimable import ClaimableGpus
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.base import Amounts
from gangline_schemas.facts import GpusCounted
from gangline_schemas.inputs import NodeSeen, PodSeen, Seen

_NONE = GpusCounted(installed={}, outside={})


class GpuCount:
    """Totals that follow each change of a node, a pod or a device."""

    def __init__(self, state: SchedulerState) -> None:
        self._cache = cache = state.cache
        self._claimable = ClaimableGpus(cache, state.capacity.nodes.inventory, state.policies)
        self._installed, self._outside = Counter[str](), Counter[str]()
        self._changed = True

    def load(self) -> Costs:
        """Counts what the cache has. Call it once, when the state has been loaded."""
        self._claimable.follow_policy()
        for seen in (*self._cache.nodes.values(), *self._cache.pods.values()):
            self._count(seen, 1)
            yield 5

    def warm(self) -> Costs:
        return self._claimable.count_stale()

    def notice(self, change: Change) -> None:
        self._count(change.old, -1)
        self._count(change.new, 1)
        for seen in change:
            self._claimable.notice(seen)

    def follow_policy(self) -> None:
        self._claimable.follow_policy()
        self._changed = True

    def news(self, tally: Tally) -> GpusCounted | None:
        if not (self._claimable.refresh() or self._changed):
            return None
        self._changed = False
        both = zip((self._installed, self._outside), self._claimable.totals(), strict=True)
        installed, outside = (
            dict(sorted((plain + claimable).items())) for plain, claimable in both
        )
        aliases = self._claimable.aliases() or None
        fact = GpusCounted(installed=installed, outside=outside, aliases=aliases)
        return None if fact == (tally.gpus.fact if tally.gpus else _NONE) else fact

    def _count(self, seen: Seen | None, sign: int) -> None:
        if isinstance(seen, NodeSeen):
            self._add(self._installed, seen.allocatable, sign)
        elif isinstance(seen, PodSeen) and seen.node and not seen.member:
            self._add(self._outside, pod_total(seen.shape), sign)

    def _add(self, totals: Counter[str], amounts: Amounts, sign: int) -> None:
        for name, amount in amounts.items():
            if is_gpu(name):
                totals[name] += sign * amount
                self._changed = True
