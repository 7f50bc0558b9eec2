"""Kubernetes' functions for quantities and versions, as selectors call them.

The library passes only CEL's own types, so each of these is a map with one key.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from gangline_schemas.quantities import MAX_AMOUNT, parse_quantity

Boxed = dict[str, str]

_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")


def quantity(text: str) -> Boxed:
    return {"quantity": str(parse_quantity(text))}


def semver(text: str, normalize: bool = False) -> Boxed:
    if normalize and (loose := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})([-+].*)?", text)):
        numbers = [*map(int, loose[1].split(".")), 0, 0][:3]
        text = ".".join(map(str, numbers)) + (loose[2] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return {"semver": text.partition("+")[0]}


def _amount(value: Boxed | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _precedence(value: Boxed) -> tuple[Any, ...]:
    release, _, before = value["semver"].partition("-")
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in before.split(".")]
    return *map(int, release.split(".")), not before, parts


def _compare(first: Boxed, second: Boxed) -> int:
    key: Callable[[Boxed], Any] = _precedence if "semver" in first else _amount
    return int(key(first) > key(second)) - int(key(first) < key(second))


def _as_integer(value: Boxed) -> int:
    if (amount := _amount(value)).denominator != 1 or abs(amount) > MAX_AMOUNT:
        raise ValueError("the quantity is not an integer")
    return int(amount)


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return test


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": quantity,
    "isQuantity": _succeeds(quantity),
    "semver": semver,
    "isSemver": _succeeds(semver),
    "compareTo": _compare,
    "isGreaterThan": lambda first, second: _compare(first, second) > 0,
    "isLessThan": lambda first, second: _compare(first, second) < 0,
    "add": lambda first, second: {"quantity": str(_amount(first) + _amount(second))},
    "sub": lambda first, second: {"quantity": str(_amount(first) - _amount(second))},
    "sign": lambda value: _compare(value, quantity("0")),
    "asInteger": _as_integer,
    "isInteger": _succeeds(_as_integer),
    "asApproximateFloat": lambda value: float(_amount(value)),
    "major": lambda value: _precedence(value)[0],
    "minor": lambda value: _precedence(value)[1],
    "patch": lambda value: _precedence(value)[2],
}
