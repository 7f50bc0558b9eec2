"""The records on the `quotas`, `usage`, `attempts` and `progress` topics."""

from typing import Literal

from pydantic import Field

from gangline_schemas.base import Model
from gangline_schemas.gangs import Charge, Ref

# The longest that thirteen months can be.
USAGE_KEPT_MS = 397 * 86_400_000


class QuotaUse(Model):
    """What one ClusterQueue is charged now: millicores for cpu, whole units for the rest."""

    format: Literal[1] = 1
    cluster: str
    cluster_queue: str
    used: tuple[Charge, ...]


class UsageLine(Model):
    """One resource of one flavor at one price. Decimals are strings, rounded to six places."""

    flavor: str
    resource: str
    hourly_price: str | None = None
    amount_ms: int = Field(description="Amount times milliseconds held, exactly.")
    lost_amount_ms: int = Field(description="The part of it that ended in an eviction.")
    hours: str = Field(description="Core-hours, GiB-hours or device-hours.")
    lost_hours: str
    cost: str | None = None


class DayUsage(Model):
    """What a project held through one queue on one UTC day, and has since returned."""

    format: Literal[1] = 1
    cluster: str
    day: str
    project: str
    cluster_queue: str
    step: int = Field(description="The last journal step that added to it.")
    lines: tuple[UsageLine, ...]
    revision: int = Field(
        default=0, description="Of two records with one step, the higher revision counts."
    )


class Span(Model):
    """An amount held at one price. A negative one is a stretch in which it had been returned."""

    flavor: str
    resource: str
    amount: int
    from_ms: int
    to_ms: int
    hourly_price: str | None = None
    # True for the part of a whole machine that its pods did not request.
    unrequested: bool | None = None


class UsageRow(Model):
    """What an attempt held to its end. Pods that return their share early get a row apart."""

    format: Literal[1] = 1
    # The step and the place in it of the fact that gave the row.
    step: int
    index: int
    time_ms: int
    gang: str
    ref: Ref
    attempt: int
    cluster_queue: str
    project: str
    user: str
    namespace_labels: dict[str, str]
    evicted: bool
    spans: tuple[Span, ...]
    # If its pods went unseen, the most that it can have held after `spans`. It is not billed.
    unknown: tuple[Span, ...] | None = None
    # The part of the attempt's spans that was above its queue's nominal quota.
    borrowed: tuple[Span, ...] | None = None
    # A row of no gang has only these: the nodes' GPUs, and those that pods of no gang held.
    installed: tuple[Span, ...] | None = None
    outside: tuple[Span, ...] | None = None


class Reached(Model):
    """A journal step and its time."""

    step: int
    time_ms: int


class Progress(Model):
    """The tables have published everything up to and including this journal step."""

    format: Literal[1] = 1
    step: int
    time_ms: int
    # The same for `trends`, which follows at its own pace.
    trends: Reached | None = None
