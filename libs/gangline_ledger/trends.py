"""Each queue's hours, folded from the journal. The Faust app and the query share this.

An hour's value names the last step that it counts, and takes only later ones. So the journal may
be folded again, from any earlier snapshot, over whichever values were stored: one that is up to
date stays as it is, and one that missed a write gains exactly what it lacks.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gangline_ledger.fence import Fence
from gangline_ledger.gang import Gang, Phase
from gangline_ledger.ledger import Ledger
from gangline_ledger.usage.hours import is_gpu
from gangline_schemas import facts as f
from gangline_schemas.journal import Step
from gangline_schemas.trends import HOUR_MS, TRENDS_KEPT_MS, QueueHour

# Among a queue's levels, beside its GPUs. No resource has this name.
_WAITING = ""
# By queue and resource.
_Levels = dict[tuple[str, str], int]


class Window(NamedTuple):
    """One hour of one queue."""

    hour_ms: int
    queue: str

    @classmethod
    def of(cls, value: QueueHour) -> "Window":
        return cls(value.hour_ms, value.cluster_queue)


def hour_of(at_ms: int) -> int:
    return at_ms - at_ms % HOUR_MS


def percentile_ms(waits: Mapping[int, int], percent: int) -> int | None:
    """By nearest rank, of counts by seconds."""
    short = percent * sum(waits.values())
    for seconds in sorted(waits):
        if (short := short - 100 * waits[seconds]) <= 0:
            return seconds * 1000
    return None


class _Hour:
    """A value while steps are added to it."""

    def __init__(self, stored: bytes | None, from_ms: int) -> None:
        self.step, self.until_ms = 0, from_ms
        self.waits, self.evictions = Counter[int](), Counter[str]()
        self.levels, self.level_ms = dict[str, int](), Counter[str]()
        if stored:
            value = QueueHour.model_validate_json(stored)
            self.step, self.until_ms = value.step, value.until_ms
            self.waits.update(dict(value.waits))
            self.evictions.update(value.evictions)
            self.level_ms.update(value.gpu_ms | {_WAITING: value.waiting_ms})
        self.stored_step = self.step

    def value(self, cluster: str, window: Window) -> QueueHour:
        return QueueHour(
            cluster=cluster,
            cluster_queue=window.queue,
            hour_ms=window.hour_ms,
            step=self.step,
            until_ms=self.until_ms,
            starts=self.waits.total(),
            waits=tuple(sorted(self.waits.items())),
            wait_median_ms=percentile_ms(self.waits, 50),
            wait_p95_ms=percentile_ms(self.waits, 95),
            evictions=dict(sorted(self.evictions.items())),
            waiting=self.levels.get(_WAITING, 0),
            waiting_ms=self.level_ms[_WAITING],
            gpus=_gpus(self.levels),
            gpu_ms=_gpus(self.level_ms),
        )


class Trends:
    """Takes the steps after a ledger's. `stored` gives a window's encoded value, if it has one."""

    def __init__(
        self, ledger: Ledger, fence: Fence, stored: Callable[[Window], bytes | None]
    ) -> None:
        self._ledger, self._stored = ledger, stored
        self._cluster, self._step = fence.cluster, fence.number
        self._from_ms = self._now_ms = fence.time_ms
        self._hours: dict[Window, _Hour] = {}
        self._levels: dict[str, dict[str, int]] = {}
        self._gpu_names = _gpu_names(ledger)
        for (queue, name), amount in self._all_levels().items():
            self._shift(queue, name, amount)

    def take(self, step: Step) -> None:
        self._cluster, self._step = step.cluster, step.number
        self._pass_time(step.time_ms)
        for fact in step.facts:
            if isinstance(fact, f.GangFact):
                self._take_fact(fact, step.time_ms)
            else:
                self._ledger.apply(fact, step.time_ms)
                if isinstance(fact, f.GpusCounted):
                    self._follow_gpu_names()

    def changes(self) -> list[QueueHour]:
        """Store them before the next step."""
        hours, self._hours = self._hours, {}
        return [
            hour.value(self._cluster, window)
            for window, hour in sorted(hours.items())
            if hour.step > hour.stored_step
        ]

    def supposing(self, now_ms: int) -> list[QueueHour]:
        """The changes that an empty step would make now. Store the real ones first."""
        assert not self._hours
        before = self._step, self._now_ms
        self._step += 1
        self._pass_time(now_ms)
        for queue in self._levels:
            self._open(queue, hour_of(self._now_ms), self._now_ms)
        self._step, self._now_ms = before
        return self.changes()

    def _pass_time(self, now_ms: int) -> None:
        last_ms, self._now_ms = hour_of(self._now_ms), max(self._now_ms, now_ms)
        if self._levels and hour_of(self._now_ms) > last_ms:
            first_ms = max(last_ms, hour_of(now_ms) - TRENDS_KEPT_MS)
            for hour_ms in range(first_ms, now_ms + 1, HOUR_MS):
                for queue in self._levels:
                    self._open(queue, hour_ms, min(now_ms, hour_ms + HOUR_MS))

    def _open(self, queue: str, hour_ms: int, at_ms: int) -> _Hour | None:
        """The hour, brought up to a time. None if it has counted this step already."""
        window = Window(hour_ms, queue)
        if (hour := self._hours.get(window)) is None:
            hour = self._hours[window] = _Hour(self._stored(window), max(hour_ms, self._from_ms))
        if self._step <= hour.stored_step:
            return None
        hour.levels = self._levels.get(queue, {})
        for name, amount in hour.levels.items():
            hour.level_ms[name] += amount * (at_ms - hour.until_ms)
        hour.step, hour.until_ms = self._step, at_ms
        return hour

    def _present(self, queue: str | None) -> _Hour | None:
        return self._open(queue, hour_of(self._now_ms), self._now_ms) if queue else None

    def _take_fact(self, fact: f.AnyGangFact, at_ms: int) -> None:
        if gang := self._ledger.gangs.get(fact.gang):
            self._count(gang, fact, at_ms)
        before = self._levels_of(fact.gang)
        self._ledger.apply(fact, at_ms)
        self._move(before, self._levels_of(fact.gang))

    def _follow_gpu_names(self) -> None:
        if (names := _gpu_names(self._ledger)) != self._gpu_names:
            before, self._gpu_names = self._all_levels(), names
            self._move(before, self._all_levels())

    def _move(self, before: _Levels, after: _Levels) -> None:
        for queue, name, change in _differences(before, after):
            hour = self._present(queue)
            self._shift(queue, name, change)
            if hour:
                hour.levels = self._levels.get(queue, {})

    def _count(self, gang: Gang, fact: f.AnyGangFact, at_ms: int) -> None:
        match fact:
            case f.GangAdmitted(checks=None | ()) | f.ChecksPassed():
                if hour := self._present(fact.grant.cluster_queue):
                    again = gang.stopped_ms is not None or gang.deactivations
                    since_ms = gang.waiting_since_ms if again else gang.created_ms
                    hour.waits[_rounded_s(at_ms - since_ms)] += 1
                return
            case f.GangStopped():
                cause = fact.cause
            # The stop deletes a pod, which may be gone before the stop is seen on it.
            case f.GangEnded(outcome="Deleted") if gang.cause and gang.phase is Phase.STOPPING:
                cause = gang.cause
            case _:
                return
        if gang.grant and (hour := self._present(gang.grant.cluster_queue)):
            hour.evictions[cause.type.value] += 1

    def _all_levels(self) -> _Levels:
        levels = Counter[tuple[str, str]]()
        for uid in self._ledger.gangs:
            levels.update(self._levels_of(uid))
        return levels

    def _levels_of(self, uid: str) -> _Levels:
        levels: _Levels = {}
        gang = self._ledger.gangs.get(uid)
        if gang is None or not (queue := gang.cluster_queue):
            return levels
        if gang.phase in (Phase.WAITING, Phase.RESERVED) and not gang.inactive:
            levels[queue, _WAITING] = 1
        if holding := self._ledger.tally.holdings.get(uid):
            for charge in holding.charges:
                if is_gpu(charge.resource) or charge.resource in self._gpu_names:
                    key = queue, self._gpu_names.get(charge.resource, charge.resource)
                    levels[key] = levels.get(key, 0) + charge.amount
        return levels

    def _shift(self, queue: str, name: str, change: int) -> None:
        """It makes a new mapping, since earlier hours keep the old one."""
        old = self._levels.pop(queue, {})
        if new := {k: n for k, n in (old | {name: old.get(name, 0) + change}).items() if n}:
            self._levels[queue] = new


def _gpu_names(ledger: Ledger) -> dict[str, str]:
    """Each name that claimed GPUs may be charged as, with the one that `usage` shows."""
    count = ledger.tally.gpus
    aliases = (count.fact.aliases if count else None) or {}
    return {name: name for name in aliases.values()} | aliases


def _differences(before: _Levels, after: _Levels) -> Iterator[tuple[str, str, int]]:
    for key in before | after:
        if change := after.get(key, 0) - before.get(key, 0):
            yield *key, change


def _rounded_s(wait_ms: int) -> int:
    """To two figures of its largest unit, which bounds a value's size and lets hours be merged."""
    seconds = max(0, wait_ms) // 1000
    unit = next((unit for unit in (86_400, 3600, 60) if seconds >= unit), 1)
    grain = max(1, unit // 10 if seconds < 10 * unit else unit)
    return round(seconds / grain) * grain


def _gpus(levels: Mapping[str, int]) -> dict[str, int]:
    return {name: n for name, n in sorted(levels.items()) if n and name != _WAITING}
