"""How long each queue's latest gangs ran, folded from the journal."""

from collections import deque
from collections.abc import Iterable
from statistics import median_low

from gangline_schemas import facts as f
from gangline_schemas.journal import Step

KEPT_PER_QUEUE = 500
# Fewer than this say too little about the next gang.
MIN_SAMPLES = 3
# A wait is a sum of many runs, so it varies less than one does. On the Philly trace, whose runs
# last from seconds to weeks, four waits in five are within these multiples of the forecast.
_SHORTEST, _LONGEST = 0.5, 8


class RunTimes:
    """It may begin at any step."""

    def __init__(self) -> None:
        self._by_queue: dict[str, deque[int]] = {}
        self._ended: set[str] = set()

    def fold(self, step: Step) -> None:
        for fact in step.facts:
            if isinstance(fact, f.GangEnded) and fact.outcome != "Stray":
                self._ended.add(fact.gang)
            elif isinstance(fact, f.GangReleased) and fact.gang in self._ended:
                self._ended.remove(fact.gang)
                billing = fact.billing
                if not fact.evicted and billing.at_ms > billing.since_ms:
                    self.add(billing.cluster_queue, billing.at_ms - billing.since_ms)

    def add(self, queue: str, run_ms: int) -> None:
        self._by_queue.setdefault(queue, deque(maxlen=KEPT_PER_QUEUE)).append(run_ms)

    def typical_ms(self, queue: str, longer_than_ms: int = 0) -> int | None:
        """The whole run time to expect of a gang that has already run for a while."""
        past = self._by_queue.get(queue, ())
        longer = [run_ms for run_ms in past if run_ms > longer_than_ms]
        return median_low(longer) if longer and len(past) >= MIN_SAMPLES else None

    def range_of(self, wait_ms: int, queues: Iterable[str]) -> tuple[int, int]:
        """The likely range of a wait that was forecast from these queues' median runs."""
        runs = sorted(run_ms for queue in queues for run_ms in self._by_queue.get(queue, ()))
        if not runs:
            return wait_ms, wait_ms
        # A few very long runs hold most of the GPUs, so the late end goes by the far tail.
        short_ms, usual_ms, long_ms = (runs[len(runs) * percent // 100] for percent in (10, 50, 99))
        in_a_row = max(1, wait_ms / usual_ms)
        return (
            round(max(wait_ms * _SHORTEST, wait_ms - in_a_row * (usual_ms - short_ms))),
            round(min(wait_ms * _LONGEST, wait_ms + in_a_row * (long_ms - usual_ms))),
        )
