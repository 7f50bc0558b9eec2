"""The records on the `trends` topic."""

from typing import Literal

from pydantic import Field

from gangline_schemas.base import Amounts, Model

HOUR_MS = 3_600_000
# A month, and the days at its two ends.
TRENDS_KEPT_MS = 32 * 24 * HOUR_MS


class QueueHour(Model):
    """One UTC hour of one ClusterQueue. An hour in which it was empty has no record."""

    format: Literal[1] = 1
    cluster: str
    cluster_queue: str
    hour_ms: int = Field(description="When the hour begins.")
    step: int = Field(description="The last journal step that it counts.")
    until_ms: int = Field(description="How far into the hour it counts.")
    starts: int
    waits: tuple[tuple[int, int], ...] = Field(
        description="Each wait in seconds, rounded by at most 5%, and how many starts had it."
    )
    wait_median_ms: int | None = None
    wait_p95_ms: int | None = None
    evictions: dict[str, int] = Field(description="By the type of their cause.")
    waiting: int = Field(description="The gangs that wait at `untilMs`.")
    waiting_ms: int = Field(description="Waiting gangs times milliseconds.")
    gpus: Amounts = Field(description="By resource, the GPUs that are charged at `untilMs`.")
    gpu_ms: Amounts = Field(description="By resource, charged GPUs times milliseconds.")
