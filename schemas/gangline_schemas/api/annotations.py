"""The gangline.io annotations that an administrator sets on a ClusterQueue or a flavor."""

import re
import reprlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gangline_schemas import keys
from gangline_schemas.api.base import OpenPart
from gangline_schemas.api.rules import Faults, rule
from gangline_schemas.api.values import DECIMAL, DurationMs
from gangline_schemas.policy import Capacity, PriceCorrection
from gangline_schemas.selectors import is_label_key
from gangline_schemas.times import parse_moment_ms

_MAX_CORRECTIONS = 100


def _prices(text: str) -> dict[str, str]:
    prices: dict[str, str] = {}
    for entry in text.split(","):
        resource, _, price = (part.strip() for part in entry.partition("="))
        if not is_label_key(resource) or not re.fullmatch(DECIMAL, price):
            raise ValueError(
                f"{reprlib.repr(entry)} is not a price; write such as nvidia.com/gpu=2.10,cpu=0.04"
            )
        if resource in prices:
            raise ValueError(f"{resource} has two prices; remove one")
        prices[resource] = price
    return prices


def _corrections(text: str) -> tuple[PriceCorrection, ...]:
    entries = [entry.strip() for entry in re.split(r"[;\n]", text) if entry.strip()]
    if len(entries) > _MAX_CORRECTIONS:
        raise ValueError(f"there are over {_MAX_CORRECTIONS}; remove those that are billed")
    return tuple(map(_correction, entries))


def _correction(entry: str) -> PriceCorrection:
    if not (parts := re.fullmatch(r"(\S{1,40}?) ?\.\. ?(\S{1,40})\s+(\S.*)", entry)):
        example = "2026-03-01..2026-03-15 nvidia.com/gpu=2.10"
        raise ValueError(f"{reprlib.repr(entry)} is not a correction; write such as {example}")
    from_ms, to_ms = parse_moment_ms(parts[1]), parse_moment_ms(parts[2])
    if from_ms >= to_ms:
        raise ValueError(f"{parts[1]}..{parts[2]} is empty; write an end that is after the start")
    return PriceCorrection(from_ms=from_ms, to_ms=to_ms, hourly_prices=_prices(parts[3]))


_LOWER = BeforeValidator(str.lower)
_Switch = Literal["true", "false"]


class QueueAnnotations(OpenPart):
    """A ClusterQueue's settings for its order and minimum runtime."""

    backfill: Annotated[_Switch, _LOWER, Field(alias=keys.BACKFILL)] = "false"
    shortest_first: Annotated[_Switch, _LOWER, Field(alias=keys.SHORTEST_FIRST)] = "false"
    max_wait_ms: Annotated[DurationMs | None, Field(alias=keys.MAX_WAIT)] = None
    max_bypass_ms: Annotated[DurationMs | None, Field(alias=keys.MAX_BYPASS)] = None
    default_time_limit_ms: Annotated[DurationMs | None, Field(alias=keys.DEFAULT_TIME_LIMIT)] = None
    min_runtime_ms: Annotated[DurationMs | None, Field(alias=keys.MIN_RUNTIME)] = None

    @rule(f"a queue has one order; remove this or {keys.BACKFILL}")
    def has_one_order(self) -> Faults:
        if self.backfill == self.shortest_first == "true":
            yield (keys.SHORTEST_FIRST,)


class LocalQueueAnnotations(OpenPart):
    """Whether a LocalQueue orders its users by their usage."""

    by_user: Annotated[_Switch, _LOWER, Field(alias=keys.SHARE_AMONG_USERS)] = "false"


class FlavorAnnotations(OpenPart):
    """Whether a flavor's nodes are fixed or elastic, and what its resources cost."""

    capacity: Annotated[Capacity | None, _LOWER, Field(alias=keys.CAPACITY)] = None
    hourly_prices: Annotated[
        dict[str, str], BeforeValidator(_prices), Field(alias=keys.HOURLY_PRICE)
    ] = {}
    price_corrections: Annotated[
        tuple[PriceCorrection, ...],
        BeforeValidator(_corrections),
        Field(alias=keys.PRICE_CORRECTIONS),
    ] = ()
