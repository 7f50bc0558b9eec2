"""Makes a suspended workload inadmissible while the API server would refuse its pods.

Templates that are alike share one dry run. A new workload waits for the answer before it is
logged, so that it is never admitted first, but the watch gives only a share of its time to such
waits. Answers are asked for again in the background, and a workload whose answer has changed is
logged again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import nsmallest
from math import inf

import structlog

from gangline_kube.cluster import ClusterError, Object, Unreachable
from gangline_kube.objects import UNREADABLE
from gangline_schemas.gangs import InadmissibleReason
from gangline_schemas.inputs import GangSeen
from gangline_watcher.accepted_sizes import AcceptedSizes, Size, size_of
from gangline_watcher.feed import Feed, Relay
from gangline_watcher.workloads import is_managed
from gangline_workloads.dry_run import Refusal, trial_pod
from gangline_workloads.kinds import Kind
from gangline_workloads.kinds.suspendable import Suspendable

logger = structlog.get_logger()

Ask = Callable[[Object], Awaitable[Refusal | None]]

# How long an answer stands for a new workload, and for those that already wait.
_ACCEPTED_FRESH_S, _ACCEPTED_AGAIN_S = 10.0, 60.0
_REFUSED_FRESH_S, _REFUSED_AGAIN_S = 1.0, 3.0
_ROUND_S = 1.0
_MAX_ASKED_A_ROUND = 10
# The watch waits at most this long at a stretch, and this share of its time.
_MAX_WAIT_S = 2.0
_WAIT_SHARE = 0.1


@dataclass(slots=True)
class _Trial:
    pod: Object
    size: Size
    gangs: set[str] = field(default_factory=set)
    refusal: Refusal | None = None
    fresh_until_s: float = -inf
    due_s: float = -inf
    # The last error that proved nothing, so that it is logged once.
    doubt: str = ""


class DryRuns(Relay):
    """A relay that goes before the kind's own, whose records pass through `amend`."""

    def __init__(self, ask: Ask, feed: Feed, kind: Kind) -> None:
        self._ask, self._feed, self._kind = ask, feed, kind
        self._now_s = asyncio.get_running_loop().time
        self._trials: dict[Size, _Trial] = {}
        # For each suspended workload, the trial of each pod set and its last record.
        self._pod_sets: dict[str, dict[str, _Trial]] = {}
        self._records: dict[str, GangSeen] = {}
        self._outdated: set[str] = set()
        self._accepted = AcceptedSizes()
        self._may_wait_s, self._waited_at_s = _MAX_WAIT_S, self._now_s()

    def begin_listing(self) -> None:
        for uid in list(self._pod_sets):
            self._forget(uid)

    async def changed(self, obj: Object, deleted: bool) -> None:
        uid = obj["metadata"]["uid"]
        made = {} if deleted else self._new_trials(obj)
        trials = {name: self._trials.setdefault(each.size, each) for name, each in made.items()}
        joined = [trial for trial in trials.values() if uid not in trial.gangs]
        self._forget(uid)
        if trials:
            self._pod_sets[uid] = trials
        for trial in trials.values():
            trial.gangs.add(uid)
        for trial in joined:
            if trial.fresh_until_s <= self._now_s() and not self._is_covered(trial):
                await self._wait_for(trial)

    def amend(self, seen: GangSeen) -> GangSeen:
        trials = self._pod_sets.get(seen.uid)
        if trials is None or seen.spec.inadmissible or seen.status.outcome:
            self._forget(seen.uid)
            return seen
        self._records[seen.uid] = seen.model_copy(update={"spec": seen.spec.shared()})
        for pod_set in seen.spec.pod_sets:
            if pod_set.count and (trial := trials.get(pod_set.name)) and trial.refusal:
                inadmissible = InadmissibleReason(type="Invalid", message=trial.refusal.message)
                spec = seen.spec.model_copy(update={"inadmissible": inadmissible})
                return seen.model_copy(update={"spec": spec})
        return seen

    async def run(self) -> None:
        """Keep the answers up to date, until cancelled."""
        while True:
            await asyncio.sleep(_ROUND_S)
            self._accepted.expire(now_s := self._now_s())
            self._trials = {
                key: trial
                for key, trial in self._trials.items()
                if trial.gangs or now_s < trial.fresh_until_s
            }
            due = (each for each in self._trials.values() if each.gangs and each.due_s <= now_s)
            for trial in nsmallest(_MAX_ASKED_A_ROUND, due, key=lambda each: each.due_s):
                if not self._is_covered(trial):
                    await self._try(trial)
            while self._outdated:
                if seen := self._records.get(self._outdated.pop()):
                    await self._feed.send(self.amend(seen))

    def _new_trials(self, obj: Object) -> dict[str, _Trial]:
        kind = self._kind
        with suppress(*UNREADABLE):
            if isinstance(kind, Suspendable) and kind.is_suspended(obj) and is_managed(obj):
                pods = {name: trial_pod(obj, each) for name, each in kind.templates(obj).items()}
                return {name: _Trial(pod, size_of(pod)) for name, pod in pods.items()}
        return {}

    def _forget(self, uid: str) -> None:
        self._records.pop(uid, None)
        for trial in self._pod_sets.pop(uid, {}).values():
            trial.gangs.discard(uid)

    def _is_covered(self, trial: _Trial) -> bool:
        now_s = self._now_s()
        if covered := trial.refusal is None and self._accepted.covers(trial.size, now_s):
            trial.due_s = now_s + _ACCEPTED_AGAIN_S
        return covered

    async def _wait_for(self, trial: _Trial) -> None:
        began_s = self._now_s()
        earned_s = (began_s - self._waited_at_s) * _WAIT_SHARE
        self._may_wait_s = min(_MAX_WAIT_S, self._may_wait_s + earned_s)
        if self._may_wait_s >= _MAX_WAIT_S * _WAIT_SHARE:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._may_wait_s):
                    await self._try(trial)
        self._waited_at_s = self._now_s()
        self._may_wait_s -= self._waited_at_s - began_s

    async def _try(self, trial: _Trial) -> None:
        answered = True
        try:
            refusal = await self._ask(trial.pod)
        except Unreachable:
            refusal, answered = trial.refusal, False
        except ClusterError as error:
            refusal, doubt = None, str(error).rpartition("forbidden: ")[2]
            if doubt != trial.doubt and not doubt.startswith("exceeded quota"):
                namespace = trial.pod["metadata"]["namespace"]
                logger.info("a dry run proved nothing", namespace=namespace, error=str(error))
            trial.doubt = doubt
        if refusal != trial.refusal:
            self._outdated |= trial.gangs
        accepted, now_s = answered and refusal is None, self._now_s()
        trial.refusal = refusal
        if accepted:
            self._accepted.accept(trial.size, now_s, _ACCEPTED_FRESH_S)
        else:
            self._accepted.refuse(trial.size)
        trial.fresh_until_s = now_s + (_ACCEPTED_FRESH_S if accepted else _REFUSED_FRESH_S)
        trial.due_s = now_s + (_ACCEPTED_AGAIN_S if accepted else _REFUSED_AGAIN_S)
