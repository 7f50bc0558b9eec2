"""Follows accepted steps into the objects that people read. No decision waits for any of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gangline_admission.committed import CommittedState
from gangline_admission.views.events import Events
from gangline_admission.views.expiry import Expiry
from gangline_admission.views.notices import notice_of
from gangline_admission.views.pace import Pace
from gangline_admission.views.queues import Queues
from gangline_admission.views.workloads import Workloads
from gangline_kube.cluster import Cluster
from gangline_ledger.gang import Gang, Phase
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_scheduler import Input
from gangline_schemas import facts as f
from gangline_schemas.inputs import SpecActiveSeen
from gangline_schemas.journal import Step
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.topics import Topic


class Views:
    """Keeps Workloads, Events and queue statuses up to date."""

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        committed: CommittedState,
        applier_is_busy: Callable[[], bool],
    ) -> None:
        self._committed = committed
        pace = self._pace = Pace(applier_is_busy)
        self._events = Events(cluster, clock, committed, pace)
        self._workloads = Workloads(cluster, clock, committed, pace, self._events.repair)
        self._queues = Queues(cluster, clock, committed, pace)
        self._expiry = Expiry(cluster, clock, committed, pace)

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None:
        for uid, old in before.items():
            self._queues.follow(old, self._committed.gangs.get(uid))
        self._wake_or_fall_silent()
        if not self._pace.silent:
            self._notice_gangs(step, before)
            self._notice_facts(step, before)
            self._notice_inputs(inputs)
        self._queues.between_steps()
        self._expiry.check()

    async def run(self) -> None:
        await run_together(
            self._workloads.run(), self._events.run(), self._queues.run(), self._expiry.run()
        )

    def _wake_or_fall_silent(self) -> None:
        """While another controller decides, these objects are its own."""
        reports, was_silent = self._committed.reports, self._pace.silent
        if was_silent and reports.unlisted():
            return
        self._pace.silent = reports.pause() is not None
        if was_silent and not self._pace.silent:
            for view in (self._workloads, self._events, self._queues):
                view.check_all()

    def _notice_gangs(self, step: Step, before: Mapping[str, Gang | None]) -> None:
        endings = {fact.gang: fact for fact in step.facts if isinstance(fact, f.GangEnded)}
        lively = 0
        for uid, old in before.items():
            gang = self._committed.gangs.get(uid)
            if gang is None and old and (end := endings.get(uid)):
                gang = replace(
                    old, phase=Phase.ENDING, outcome=end.outcome, finished_ms=end.finished_ms
                )
            if gang and gang.outcome != "Stray" and not (old and old.outcome):
                self._workloads.follow(gang, step.time_ms)
                lively += old is None or gang.phase is Phase.ADMITTED
        self._pace.count(lively)

    def _notice_facts(self, step: Step, before: Mapping[str, Gang | None]) -> None:
        for fact in step.facts:
            if isinstance(fact, f.PolicyChanged | f.PolicyRefused | f.AllowanceFact):
                self._queues.check_policy(fact.kind, fact.name)
                self._events.check_policy(fact.kind, fact.name)
                if isinstance(fact, f.PolicyChanged) and _changes_checks(fact):
                    self._workloads.check_queue(fact.name)
            elif isinstance(fact, f.GangFact):
                gang = self._committed.gangs.get(fact.gang) or before[fact.gang]
                if gang and gang.outcome != "Stray" and (notice := notice_of(fact, gang)):
                    self._events.tell(gang, notice, step.time_ms)

    def _notice_inputs(self, inputs: Sequence[Input]) -> None:
        for topic, _, record in inputs:
            if isinstance(record, SpecActiveSeen):
                self._workloads.check(record.gang or record.uid)
            elif topic is Topic.NODES:
                self._queues.check_pools()


def _changes_checks(fact: f.PolicyChanged) -> bool:
    return any(isinstance(each, ClusterQueue) and each.checks for each in (fact.old, fact.new))
