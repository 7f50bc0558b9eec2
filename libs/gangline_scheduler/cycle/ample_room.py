"""A bound that spares blockAdmission from placing every missing pod for each start of a burst.

Take a pod that is as large in each resource as a gang's own and as any missing one. A missing pod
uses up the room of at most one such pod, wherever it lands. So if the nodes could hold one for each
missing pod and each of the gang's, the gang fits whatever the others do.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import coming_slices, pods_in
from gangline_scheduler.capacity.nodes import Misfit
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.gangs import Slice
from gangline_schemas.policy import Packing
from gangline_schemas.topology import required_levels

# Fewer are as quick to place.
_MANY_PODS = 16


class AmpleRoom:
    """It counts every pod of a gang that is not ready as missing, and is good for one step."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._counted: dict[str, Gang] = {}
        self._pods, self._largest = 0, Counter[str]()

    def is_there_for(self, gang: Gang, slices: Sequence[Slice]) -> bool:
        self._count_others()
        capacity = self._state.capacity
        # A share of a card can keep several pods off it.
        if len(slices) > 1 or self._pods < _MANY_PODS or capacity.nodes.has_cards():
            return False
        need = capacity.need_of(gang, slices[0])
        if need.devices or need.exclusive or required_levels(need.constraints):
            return False
        real = {name: n and max(n, self._largest[name]) for name, n in need.real.items()}
        largest, pods = replace(need, real=real), self._pods + pods_in(slices)
        found = capacity.nodes.place(gang.uid, largest, pods, Packing(), words=False)
        return not isinstance(found, Misfit)

    def _count_others(self) -> None:
        reserved = (gang for gang, _ in self._state.reservations())
        for gang in chain(self._state.unready_gangs(), reserved):
            if self._counted.get(gang.uid) is not gang:
                self._counted[gang.uid] = gang
                self._pods += pods_in(coming_slices(gang))
                for demand in gang.request.demands:
                    for name, amount in demand.real.items():
                        self._largest[name] = max(amount, self._largest[name])
