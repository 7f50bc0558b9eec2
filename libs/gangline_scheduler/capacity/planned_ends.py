"""The gangs that hold quota, in the order in which they should end."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from gangline_ledger.deadlines import planned_end_ms
from gangline_ledger.gang import Gang
from gangline_ledger.ledger import Ledger


class PlannedEnds:
    """It is good until policy changes."""

    def __init__(self, ledger: Ledger, gangs: Iterable[Gang] = ()) -> None:
        self._ledger = ledger
        self._entries = {gang.uid: self._entry(gang) for gang in gangs if gang.grant}
        self._ordered = sorted(self._entries.values())

    def update(self, old: Gang | None, new: Gang | None) -> None:
        if old and (entry := self._entries.pop(old.uid, None)):
            del self._ordered[bisect_left(self._ordered, entry)]
        if new and new.grant:
            self._entries[new.uid] = self._entry(new)
            insort(self._ordered, self._entries[new.uid])

    def in_order(self, now_ms: int) -> Iterator[tuple[float, Gang]]:
        """One that should have ended counts as ending now. Ties go by the order of admission."""
        late = bisect_left(self._ordered, (now_ms, inf))
        for _, uid in sorted(entry[1:] for entry in self._ordered[:late]):
            yield now_ms, self._ledger.gangs[uid]
        for at_ms, _, uid in islice(self._ordered, late, None):
            yield at_ms, self._ledger.gangs[uid]

    def _entry(self, gang: Gang) -> tuple[float, int, str]:
        return planned_end_ms(gang, self._ledger.policies), gang.admitted_order, gang.uid
