"""What one arrival and one finish cost the scheduler, at two depths of backlog."""

import gc
import time
from collections.abc import Iterable, Iterator
from itertools import count
from random import Random
from statistics import median

from benchmarks import records
from benchmarks.figures import Figure
from gangline_ledger.gang import Phase
from gangline_scheduler import Input, Scheduler, StoredState
from gangline_schemas import facts as f
from gangline_schemas.inputs import AnyInput
from gangline_schemas.topics import Topic

SHALLOW, DEEP = 100, 1000
WAITING_A_QUEUE = 50
_GPUS = 64
_SAMPLES = 30
POLICIES = {
    "StrictFIFO": {"strategy": "StrictFIFO"},
    "BestEffortFIFO, many shapes": {},
    "cohorts with preemption": {
        "cohorts": True,
        "preempt_within": "LowerPriority",
        "reclaim": "Any",
    },
}


class Backlog:
    """Full queues, each with gangs of many sizes and priorities waiting."""

    def __init__(self, queues: int, policy: dict) -> None:
        self._scheduler, self._queues = Scheduler(StoredState()), queues
        self._rng, self._numbers = Random(0), count()
        self._feed(records.policy(queues, _GPUS, **policy))
        top = records.PRIORITIES - 1
        self._feed(
            records.waiting(next(self._numbers), n % queues, priority=top)
            for n in range(queues * 8)
        )
        self._feed(self._new_gang(n % queues) for n in range(queues * WAITING_A_QUEUE))

    def arrival_s(self) -> float:
        return self._feed([self._new_gang(self._rng.randrange(self._queues))])

    def finish_s(self) -> float:
        state = self._scheduler.reports
        running = [uid for uid, gang in state.gangs.items() if gang.phase is Phase.RUNNING]
        return self._feed([records.finished(state.workloads[self._rng.choice(running)])])

    def _new_gang(self, queue: int) -> AnyInput:
        size = {"pods": self._rng.randint(1, 8), "gpus": self._rng.randint(1, 8)}
        priority = self._rng.randrange(records.PRIORITIES)
        return records.waiting(next(self._numbers), queue, priority=priority, **size)

    def _feed(self, seen: Iterable[AnyInput]) -> float:
        """The processor time until the scheduler rests. Its starts and stops then take effect."""
        inputs = [Input(Topic.JOBS, next(self._numbers), record) for record in seen]
        began, facts = time.process_time(), self._scheduler.step(inputs, 0)
        while self._scheduler.busy:
            facts += self._scheduler.step((), 0)
        spent_s, gangs = time.process_time() - began, self._scheduler.reports.workloads
        effects = {f.GangAdmitted: records.running, f.StopOrdered: records.stopped}
        after = [effects[type(x)](gangs[x.gang], x.attempt) for x in facts if type(x) in effects]
        if after:
            self._feed(after)
        return spent_s


def figures(runs: int) -> Iterator[Figure]:
    for name, policy in POLICIES.items():
        gc.disable()  # Only while building, where collecting would be most of the time.
        shallow, deep = Backlog(SHALLOW, policy), Backlog(DEEP, policy)
        gc.enable()
        for _ in range(runs):
            for event, measure in (("arrival", Backlog.arrival_s), ("finish", Backlog.finish_s)):
                pairs = [(measure(shallow), measure(deep)) for _ in range(_SAMPLES)]
                shallow_s, deep_s = map(median, zip(*pairs, strict=True))
                yield Figure(f"One {event}, 50,000 waiting / 5,000: {name}", deep_s / shallow_s, 2)
                yield Figure(f"One {event}, 50,000 waiting, ms: {name}", deep_s * 1000)
