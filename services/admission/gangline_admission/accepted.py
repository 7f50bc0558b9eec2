"""What the journal has accepted. The core may be a step ahead of it, so effects read only this."""

from gangline_admission.core.books import Books
from gangline_admission.core.core import Core
from gangline_ledger.gang import Gang
from gangline_schemas.facts import GangFact
from gangline_schemas.journal import Step


class Accepted:
    def __init__(self, core: Core) -> None:
        self.gangs: dict[str, Gang] = dict(core.state.ledger.gangs)
        # Its books are accepted too whenever `in_flight` is false.
        self.core = core
        self.in_flight = False

    @property
    def books(self) -> Books:
        return self.core.books

    def publish(self, step: Step) -> dict[str, Gang | None]:
        """Returns how each gang that the step names stood before it."""
        before: dict[str, Gang | None] = {}
        for fact in step.facts:
            if isinstance(fact, GangFact) and fact.gang not in before:
                before[fact.gang] = self.gangs.pop(fact.gang, None)
                if gang := self.books.ledger.gangs.get(fact.gang):
                    self.gangs[fact.gang] = gang
        self.in_flight = False
        return before
