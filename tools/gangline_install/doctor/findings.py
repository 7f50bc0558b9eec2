"""The doctor's answer, as public JSON."""

from collections.abc import Sequence
from typing import Literal

from gangline_schemas.base import Model

_LISTED = 5


class Check(Model):
    """The result of one of the doctor's checks."""

    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None


class Report(Model):
    """The results of all of the doctor's checks."""

    healthy: bool
    checks: tuple[Check, ...]


class Failed(Exception):
    """A check returns words for what is well, or raises this."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


class Warned(Failed):
    """It may be what the administrator wants, so the installation still counts as healthy."""


class Skipped(Exception):
    """The check does not apply, or this user cannot make it."""


def listed(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more} more" if more > 0 else "")
