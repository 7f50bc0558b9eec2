"""Second lives, which the first core journalled and which are not billed.

That core could forget a Job between FailureTarget and Failed (or SuccessCriteriaMet and Complete),
adopt the same attempt again, and charge it from its start once more. No Job is rightly adopted
into an attempt that has been billed.
"""

from gangline_schemas import facts as f
from gangline_schemas.journal import Step
from gangline_schemas.totals import UsageRow

LAST_CORE = 1


class SecondLives:
    """Tell it of every row, in order."""

    def __init__(self) -> None:
        self._billed: set[tuple[str, int]] = set()
        # A second life may outlast an upgrade.
        self.open: set[str] = set()

    def saved(self, row: UsageRow) -> None:
        """Take a row whose step has been trimmed."""
        if row.ref.kind == "Job":
            self._billed.add((row.gang, row.attempt))

    def among(self, step: Step, rows: list[UsageRow]) -> list[UsageRow]:
        """Those of a step's rows that belong to a second life."""
        if step.core > LAST_CORE and not self.open:
            return []
        by_index, found = {row.index: row for row in rows}, []
        for index, fact in enumerate(step.facts):
            if isinstance(fact, f.GangAdopted) and (fact.gang, fact.attempt) in self._billed:
                self.open.add(fact.gang)
            elif (row := by_index.get(index)) and row.gang in self.open:
                found.append(row)
            elif row:
                self.saved(row)
            if isinstance(fact, f.GangReleased):
                self.open.discard(fact.gang)
        return found
