"""The gangline.io annotations that an administrator sets on a ClusterQueue or a flavor."""

import re
import reprlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gangline_schemas import keys
from gangline_schemas.api.base import OpenPart
from gangline_schemas.api.values import DurationMs
from gangline_schemas.policy import Capacity
from gangline_schemas.selectors import is_label_key


def _prices(text: str) -> dict[str, str]:
    prices: dict[str, str] = {}
    for entry in text.split(","):
        resource, _, price = (part.strip() for part in entry.partition("="))
        if not is_label_key(resource) or not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", price):
            raise ValueError(
                f"{reprlib.repr(entry)} is not a price; write such as nvidia.com/gpu=2.10,cpu=0.04"
            )
        if resource in prices:
            raise ValueError(f"{resource} has two prices; remove one")
        prices[resource] = price
    return prices


_LOWER = BeforeValidator(str.lower)


class QueueAnnotations(OpenPart):
    """A ClusterQueue's settings for backfill and minimum runtime."""

    backfill: Annotated[Literal["true", "false"], _LOWER, Field(alias=keys.BACKFILL)] = "false"
    max_bypass_ms: Annotated[DurationMs | None, Field(alias=keys.MAX_BYPASS)] = None
    default_time_limit_ms: Annotated[DurationMs | None, Field(alias=keys.DEFAULT_TIME_LIMIT)] = None
    min_runtime_ms: Annotated[DurationMs | None, Field(alias=keys.MIN_RUNTIME)] = None


class FlavorAnnotations(OpenPart):
    """Whether a flavor's nodes are fixed or elastic, and what its resources cost."""

    capacity: Annotated[Capacity | None, _LOWER, Field(alias=keys.CAPACITY)] = None
    hourly_prices: Annotated[
        dict[str, str], BeforeValidator(_prices), Field(alias=keys.HOURLY_PRICE)
    ] = {}
