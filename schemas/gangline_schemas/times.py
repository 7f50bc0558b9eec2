"""Moments as people write them in manifests."""

import re
import reprlib
from contextlib import suppress
from datetime import UTC, datetime


def parse_moment_ms(text: object) -> int:
    """A date or an RFC 3339 time, in UTC unless it says otherwise."""
    if isinstance(text, str) and re.match(r"(19[7-9]|2[0-9]{2})[0-9]-", text.strip()):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.strip().upper())
            return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    raise ValueError(
        f"{reprlib.repr(text)} is not a time; write one such as 2026-03-01 or 2026-03-01T14:30:00Z"
    )
