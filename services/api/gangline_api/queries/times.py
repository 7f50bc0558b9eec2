"""Times as people type them."""

from contextlib import suppress
from datetime import UTC, datetime

from gangline_api.questions import BadQuestion
from gangline_schemas.durations import parse_duration_ms

# Thirteen digits, or twelve before 2001: a shorter number is a mistake, such as seconds.
_MILLISECOND_DIGITS = (12, 13)


def parse_time_ms(text: str, now_ms: int) -> int:
    """RFC 3339 (UTC unless it says otherwise), a duration ago, or milliseconds since 1970."""
    text = text.strip()
    if text.isascii() and text.isdigit() and len(text) in _MILLISECOND_DIGITS:
        return int(text)
    with suppress(ValueError):
        return max(0, now_ms - parse_duration_ms(text.removesuffix(" ago").removeprefix("-")))
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper())
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    raise BadQuestion(
        f"{text[:60]!r} is not a time; write one such as 2026-03-01T14:30:00Z, or 90m for"
        " 90 minutes ago"
    )
