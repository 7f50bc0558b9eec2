"""Durations in Go's syntax (90s, 1h30m), with `d` added for days."""

import math
import re
import reprlib
from fractions import Fraction

from gangline_schemas.errors import GanglineError

MAX_LENGTH = 100
# Go's own limit, about 292 years.
MAX_MS = (2**63 - 1) // 10**6

_WHOLE_UNITS_MS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNITS_MS: dict[str, int | Fraction] = {
    "d": 86_400_000,
    **_WHOLE_UNITS_MS,
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), Fraction(1, 1000)),
    "ns": Fraction(1, 10**6),
}
_PART = re.compile(
    rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(sorted(_UNITS_MS, key=len, reverse=True))})"
)
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)")


class InvalidDuration(GanglineError, ValueError):
    """A text is not a duration."""


def parse_duration_ms(text: str) -> int:
    """Rounded up, so that a very short duration is not taken for zero. Never negative."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH or not _DURATION.fullmatch(text):
        raise InvalidDuration(
            f"{reprlib.repr(text)} is not a duration; "
            "write a number and a unit, such as 90s, 5m, 1h30m or 7d"
        )
    total_ms = math.ceil(sum(Fraction(n) * _UNITS_MS[unit] for n, unit in _PART.findall(text)))
    if total_ms and text.startswith("-"):
        raise InvalidDuration(f"{text!r} is negative; write a duration of 0s or more")
    if total_ms > MAX_MS:
        raise InvalidDuration(f"{text!r} is too long; write a duration under 292 years")
    return total_ms


def format_duration(duration_ms: int) -> str:
    """Exact, and readable by Go too: 5m, 1h30m, 48h, 1s500ms."""
    text, left_ms = "", abs(duration_ms)
    for unit, unit_ms in _WHOLE_UNITS_MS.items():
        count, left_ms = divmod(left_ms, unit_ms)
        text += f"{count}{unit}" if count else ""
    return ("-" if duration_ms < 0 else "") + (text or "0s")
