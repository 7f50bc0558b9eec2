"""The answer of the `trends` route."""

from typing import Literal

from gangline_schemas.base import Model

Period = Literal["day", "week", "month"]


class Figures(Model):
    """What happened in a stretch of time. `waiting` and `gpus` are means over it."""

    since_ms: int
    until_ms: int
    starts: int
    wait_median_ms: int | None = None
    wait_p95_ms: int | None = None
    evictions: dict[str, int]
    waiting: float
    gpus: dict[str, float]


class Trend(Model):
    """One queue's figures, or those of all queues together."""

    cluster_queue: str | None = None
    total: Figures
    # Of the period before, if the log has all of it.
    previous: Figures | None = None
    # Oldest first, from when the log's trends begin.
    points: tuple[Figures, ...]


class Trends(Model):
    """Waits, starts, evictions and GPU use through a day, a week or a month."""

    at_ms: int
    period: Period
    since_ms: int
    # The length of a point. The first and the last may be shorter.
    point_ms: int
    overall: Trend
    # Those with the longest waits first.
    queues: tuple[Trend, ...]
    queue_count: int
