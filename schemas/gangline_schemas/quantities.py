"""Kubernetes quantities (500m, 36Gi, 1e3), and the whole amounts that Gangline counts in."""

import math
import re
import reprlib
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from gangline_schemas.base import Amounts
from gangline_schemas.errors import GanglineError

Quantity = str | int | float

MAX_AMOUNT = 2**63 - 1
MAX_LENGTH = 100
# With the name of a DeviceClass, the extended resource that every class backs.
DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
_PATTERN = r"^([+-]?([0-9]+\.?[0-9]*|\.[0-9]+))([KMGTPE]i|[numkMGTPE]|[eE]([+-]?[0-9]+))?$"

_QUANTITY = re.compile(_PATTERN)
_NANO = 10**9
_DECIMAL = {"E": 10**18, "P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3}
_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_SMALL = {"m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, _NANO)}
_FACTORS: dict[str, int | Fraction] = {"": 1, **_DECIMAL, **_BINARY, **_SMALL}


class InvalidQuantity(GanglineError, ValueError):
    """A text is not a Kubernetes quantity."""

    def __init__(self, quantity: object) -> None:
        super().__init__(f"{reprlib.repr(quantity)} is not a quantity; {_advice(quantity)}")


def _advice(quantity: object) -> str:
    if isinstance(quantity, str) and (
        near := re.fullmatch(r"([0-9.]{1,20}) ?([kmgtpe])(i?)b?", quantity, re.IGNORECASE)
    ):
        return f"did you mean {near[1]}{near[2].upper()}i?"
    return "write a number with an optional suffix, such as 8, 500m or 36Gi"


def parse_quantity(quantity: Quantity) -> Fraction:
    """The value as Kubernetes defines it: rounded up to a billionth, and capped at 2^63 - 1."""
    if isinstance(quantity, bool) or not isinstance(quantity, Quantity):
        raise InvalidQuantity(quantity)
    if isinstance(quantity, int):
        return Fraction(max(-MAX_AMOUNT, min(quantity, MAX_AMOUNT)))
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None:
        raise InvalidQuantity(quantity)
    _, digits, suffix, exponent = match.groups()
    if exponent is None:
        factor = _FACTORS[suffix or ""]
    else:
        # Beyond this bound every number is capped or rounded alike, so spare the arithmetic.
        factor = Fraction(10) ** max(-2 * MAX_LENGTH, min(int(exponent), 2 * MAX_LENGTH))
    size = Fraction(min(math.ceil(Fraction(digits) * factor * _NANO), MAX_AMOUNT * _NANO), _NANO)
    return -size if text.startswith("-") else size


@lru_cache(maxsize=4096, typed=True)
def _scaled(quantity: Quantity, scale: int) -> int:
    return max(-MAX_AMOUNT, min(math.ceil(parse_quantity(quantity) * scale), MAX_AMOUNT))


def to_amount(resource: str, quantity: Quantity) -> int:
    """Millicores for cpu and whole units for the rest, rounded up."""
    if not isinstance(quantity, Quantity):
        raise InvalidQuantity(quantity)
    return _scaled(quantity, 1000 if resource == "cpu" else 1)


def thousandths(quantity: str) -> int:
    return _scaled(quantity, 1000)


def to_amounts(quantities: Mapping[str, Quantity] | None) -> Amounts:
    return {name: to_amount(name, quantity) for name, quantity in (quantities or {}).items()}


def format_amount(resource: str, amount: int) -> str:
    """The amount as Kubernetes would print it: 1500m, 3Gi, 8, 20k."""
    if resource == "cpu":
        if amount % 1000:
            return f"{amount}m"
        amount //= 1000
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    spellings = [_with_suffix(amount, _BINARY)] if in_bytes else []
    return min([*spellings, _with_suffix(amount, _DECIMAL)], key=len)


def _with_suffix(amount: int, factors: Mapping[str, int]) -> str:
    for suffix, factor in factors.items():
        if amount and amount % factor == 0:
            return f"{amount // factor}{suffix}"
    return str(amount)


def is_device(resource: str) -> bool:
    return "/" in resource and (
        "kubernetes.io/" not in resource or resource.startswith(DEVICE_CLASS_PREFIX)
    )
