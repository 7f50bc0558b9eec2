"""Times as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from gangline_api.questions import BadQuestion
from gangline_schemas.durations import parse_duration_ms

# Thirteen digits, or twelve before 2001: a shorter number is a mistake, such as seconds.
_MILLISECOND_DIGITS = (12, 13)
# It means the last time that a clock in UTC showed it.
_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_DAY_MS = 86_400_000


def parse_time_ms(text: str, now_ms: int) -> int:
    """RFC 3339 (UTC unless it says otherwise), a time of day, a duration ago, or milliseconds."""
    text = text.strip()
    if text.isascii() and text.isdigit() and len(text) in _MILLISECOND_DIGITS:
        return int(text)
    with suppress(ValueError):
        duration = re.sub(r"(?<=[a-z]) +", "", text.removesuffix(" ago").removeprefix("-"))
        return max(0, now_ms - parse_duration_ms(duration))
    if found := _TIME_OF_DAY.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return now_ms - (now_ms - ((hours * 60 + minutes) * 60 + seconds) * 1000) % _DAY_MS
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper())
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    raise BadQuestion(
        f"{text[:60]!r} is not a time; write one such as 2026-03-01T14:30:00Z, or 90m for"
        " 90 minutes ago"
    )
