"""The stage of a step that journals what time and use have done to budgets and boosts."""

from collections.abc import Iterable

from gangline_ledger.gang import Phase
from gangline_ledger.usage.spending import scopes_of
from gangline_scheduler.allowances.boosts import Boosts
from gangline_scheduler.allowances.budgets import Budgets
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.indexed import SchedulerState
from gangline_schemas.facts import BudgetSpent


class TimedLimits:
    """It runs before each admission cycle, so no gang starts on a limit that has run out."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._budgets, self._boosts = state, Budgets(state.ledger), Boosts(state)
        # The evictor's clock may be ahead of ours, and it reports a deadline only once.
        self._reported_ms = 0

    def notice_due(self, at_ms: int) -> None:
        self._reported_ms = max(self._reported_ms, at_ms)

    def follow_policy(self, kinds: Iterable[str]) -> None:
        if not {"Budget", "QuotaBoost", "ClusterQueue"}.isdisjoint(kinds):
            self._budgets.follow_policy()
            self._boosts.follow_policy()

    def run(self, step: StepBuffer) -> list[str]:
        """Returns the waiting gangs to review. It stops early if the step is full."""
        state, now_ms = self._state, max(step.now_ms, self._reported_ms)
        before, scopes = len(step.facts), set[str]()
        for boost in self._boosts.facts(now_ms):
            step.record(boost)
            if step.full:
                break
        if len(step.facts) > before:
            state.capacity.rebuild()
            state.pending.follow(state.capacity.trees)
        for fact in self._budgets.facts(now_ms):
            both = fact, state.policies.allowances.spent.get(fact.name)
            scopes.update(each.budget.scope for each in both if isinstance(each, BudgetSpent))
            step.record(fact)
            if step.full:
                break
        return [
            uid
            for uid, gang in (state.ledger.gangs.items() if scopes else ())
            if (gang.phase is Phase.WAITING or gang.growth)
            and not scopes.isdisjoint(scopes_of(gang.cluster_queue, gang.request.project))
        ]
