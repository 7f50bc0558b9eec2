"""The only state that effects read."""

from gangline_ledger.gang import Gang
from gangline_ledger.policies import Policies
from gangline_scheduler import Reports, Scheduler
from gangline_schemas.facts import GangFact
from gangline_schemas.journal import Step


class CommittedState:
    """The gangs as the journal has accepted them. The scheduler may be a step ahead."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.gangs: dict[str, Gang] = dict(scheduler.reports.gangs)
        # Its reports are accepted too whenever `in_flight` is false.
        self.scheduler = scheduler
        self.in_flight = False
        self.step_seconds = 0.0  # How long the latest step took to decide.

    @property
    def reports(self) -> Reports:
        return self.scheduler.reports

    @property
    def policies(self) -> Policies:
        return self.reports.policies

    def publish(self, step: Step) -> dict[str, Gang | None]:
        """Returns how each gang that the step names stood before it."""
        before: dict[str, Gang | None] = {}
        for fact in step.facts:
            if isinstance(fact, GangFact) and fact.gang not in before:
                before[fact.gang] = self.gangs.pop(fact.gang, None)
                if gang := self.reports.gangs.get(fact.gang):
                    self.gangs[fact.gang] = gang
        self.in_flight = False
        return before
