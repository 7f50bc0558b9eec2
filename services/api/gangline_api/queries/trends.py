"""Trends: the hours that the tables have published, if any, and the journal folded over them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from gangline_api import trend_answers as answers
from gangline_api.naming import no_such
from gangline_api.queries.source import Source
from gangline_api.questions import AskTrends
from gangline_ledger.ledger import Ledger
from gangline_ledger.trends import Trends, Window, hour_of, percentile_ms
from gangline_log import snapshots
from gangline_log.journal import Cursor
from gangline_log.snapshots import Snapshot
from gangline_log.tables import stored
from gangline_log.trends import published_base
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.topics import Topic
from gangline_schemas.trends import HOUR_MS, TRENDS_KEPT_MS, QueueHour

# The hours in a point, and the points in a period.
_PERIODS = {"day": (1, 24), "week": (6, 28), "month": (24, 30)}
_STEPS_PER_TURN = 20


class _Hours:
    """Every queue's hours from some time on, which later questions bring up to date."""

    def __init__(self, source: Source, base: Snapshot, from_ms: int) -> None:
        self.from_ms, self.kept_from_ms = from_ms, source.kept_from_ms
        self.values: dict[Window, bytes] = {}
        self.ledger, self.cursor = Ledger.load(base), Cursor(source.log, base.fence)
        self.trends = Trends(self.ledger, base.fence, self.values.get)

    @classmethod
    async def read(cls, source: Source, from_ms: int) -> "_Hours":
        if (base := await published_base(source.log)) is None:
            return cls(source, await snapshots.before(source.log, from_ms - 1), from_ms)
        hours, steps = cls(source, base, from_ms), dict[Window, int]()
        async for _, value in stored(source.log, Topic.TRENDS, QueueHour):
            if value.step > steps.get(window := Window.of(value), 0):
                steps[window], hours.values[window] = value.step, value.encode()
        return hours

    async def catch_up(self) -> None:
        async for step in self.cursor.steps():
            with self.cursor.folding():
                self.trends.take(step)
            if not step.number % _STEPS_PER_TURN:
                await asyncio.sleep(0)
        self.values.update((Window.of(value), value.encode()) for value in self.trends.changes())

    def between(self, from_ms: int, until_ms: int, now_ms: int) -> Iterator[QueueHour]:
        running = {Window.of(value): value for value in self.trends.supposing(now_ms)}
        for window in self.values.keys() | running.keys():
            if from_ms <= window.hour_ms < until_ms:
                yield running.get(window) or QueueHour.model_validate_json(self.values[window])


_KEPT: WeakKeyDictionary[Source, _Hours] = WeakKeyDictionary()


class _Sum:
    def __init__(self) -> None:
        self.waits, self.evictions, self.gpu_ms = Counter[int](), Counter[str](), Counter[str]()
        self.waiting_ms = 0

    def add(self, value: QueueHour) -> None:
        self.waits.update(dict(value.waits))
        self.evictions.update(value.evictions)
        self.gpu_ms.update(value.gpu_ms)
        self.waiting_ms += value.waiting_ms

    def figures(self, since_ms: int, until_ms: int) -> answers.Figures:
        length_ms = max(1, until_ms - since_ms)
        return answers.Figures(
            since_ms=since_ms,
            until_ms=until_ms,
            starts=self.waits.total(),
            wait_median_ms=percentile_ms(self.waits, 50),
            wait_p95_ms=percentile_ms(self.waits, 95),
            evictions=dict(sorted(self.evictions.items())),
            waiting=round(self.waiting_ms / length_ms, 3),
            gpus={name: round(ms / length_ms, 3) for name, ms in sorted(self.gpu_ms.items())},
        )


class _Period:
    """Adds up hours by queue and point. The queue None is all of them."""

    def __init__(self, period: answers.Period, until_ms: int) -> None:
        hours, points = _PERIODS[period]
        self.point_ms, self.until_ms = hours * HOUR_MS, until_ms
        self.since_ms = ((until_ms - 1) // self.point_ms + 1 - points) * self.point_ms
        self.previous_ms = self.since_ms - points * self.point_ms
        self.totals, self._previous = (defaultdict[str | None, _Sum](_Sum) for _ in range(2))
        self._points = defaultdict[tuple[str | None, int], _Sum](_Sum)

    def add(self, value: QueueHour) -> None:
        for queue in (None, value.cluster_queue):
            if value.hour_ms < self.since_ms:
                self._previous[queue].add(value)
            else:
                self.totals[queue].add(value)
                self._points[queue, value.hour_ms // self.point_ms].add(value)

    def trend(self, queue: str | None, known_ms: int) -> answers.Trend:
        first_ms = min(max(self.since_ms, known_ms), self.until_ms)
        previous = self._previous[queue].figures(self.previous_ms, self.since_ms)
        return answers.Trend(
            cluster_queue=queue,
            total=self.totals[queue].figures(first_ms, self.until_ms),
            previous=previous if known_ms <= self.previous_ms else None,
            points=tuple(
                self._points[queue, ms // self.point_ms].figures(
                    max(ms, first_ms), min(ms + self.point_ms, self.until_ms)
                )
                for ms in range(first_ms - first_ms % self.point_ms, self.until_ms, self.point_ms)
            ),
        )

    def rank(self, queue: str) -> tuple[int, int, str]:
        total = self.totals[queue]
        return -(percentile_ms(total.waits, 95) or 0), -total.waiting_ms, queue


async def trends(source: Source, ask: AskTrends) -> answers.Trends:
    now_ms, at_ms = source.clock.now_ms(), source.time_ms(ask.at)
    # Hours are whole, so a past moment is taken with the rest of its hour.
    period = _Period(ask.period, min(now_ms + 1, hour_of(at_ms or now_ms) + HOUR_MS))
    # Two months are not kept, so a month is compared with nothing.
    from_ms = period.since_ms if ask.period == "month" else period.previous_ms
    hours = await _hours(source, from_ms)
    if ask.queue and ask.queue not in (known := _queues(hours)):
        raise no_such("ClusterQueue", ask.queue, known)
    for value in hours.between(from_ms, period.until_ms, now_ms + 1):
        if ask.queue in (None, value.cluster_queue):
            period.add(value)
    known_ms = max(from_ms, _known_from_ms(source, hours, now_ms))
    queues = sorted(filter(None, period.totals), key=period.rank)
    return answers.Trends(
        at_ms=at_ms or now_ms,
        period=ask.period,
        since_ms=period.since_ms,
        point_ms=period.point_ms,
        overall=period.trend(ask.queue, known_ms),
        queues=tuple(period.trend(queue, known_ms) for queue in queues[: ask.limit]),
        queue_count=len(queues),
    )


async def _hours(source: Source, from_ms: int) -> _Hours:
    """It is out of `_KEPT` while it changes, so that a failure leaves nothing half folded."""
    hours = _KEPT.pop(source, None)
    first, end = await source.log.bounds(Topic.JOURNAL)
    if not (
        hours
        and hours.from_ms <= from_ms
        and hours.kept_from_ms == source.kept_from_ms
        and first <= hours.cursor.fence.offset <= end
    ):
        hours = await _Hours.read(source, from_ms)
    await hours.catch_up()
    _KEPT[source] = hours
    return hours


def _known_from_ms(source: Source, hours: _Hours, now_ms: int) -> int:
    """The topic may go further back than the journal."""
    first_ms = min((window.hour_ms for window in hours.values), default=now_ms)
    if first_ms >= hour_of(source.kept_from_ms) or not source.log.has_tables:
        return source.kept_from_ms or now_ms
    return max(first_ms, hour_of(now_ms) - TRENDS_KEPT_MS)


def _queues(hours: _Hours) -> set[str]:
    present = {queue.name for queue in hours.ledger.policies.all(ClusterQueue)}
    return present | {each.queue for each in hours.values}
