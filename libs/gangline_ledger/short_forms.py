"""Short forms for a table's cells and for messages."""

import itertools
from collections.abc import Mapping

_UNITS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
# There is no Ti, since most requests would be a small fraction of it.
_UNITS_BYTES = (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))
_PLACES_OF_A_BYTE = 10


def printable(text: str) -> str:
    """A control character is spelt out, so that a terminal does not obey it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def span(duration_ms: int) -> str:
    """In at most two units: 45s, 3m20s, 2d4h."""
    seconds = max(0, duration_ms) // 1000
    for (unit, size), (next_unit, next_size) in itertools.pairwise(_UNITS_S):
        if seconds >= size:
            rest = seconds % size // next_size
            return f"{seconds // size}{unit}" + (f"{rest}{next_unit}" if rest else "")
    return f"{seconds}s"


def relative(at_ms: int, now_ms: int) -> str:
    if abs(at_ms - now_ms) < 1000:
        return "now"
    return f"in {span(at_ms - now_ms)}" if at_ms > now_ms else f"{span(now_ms - at_ms)} ago"


def between(earliest_ms: int | None, latest_ms: int | None, now_ms: int) -> str | None:
    """A range of times to come, unless both of its ends read the same."""
    first, last = (span((at_ms or now_ms) - now_ms) for at_ms in (earliest_ms, latest_ms))
    return None if first == last else f"in {first} to {last}"


def short(resource: str) -> str:
    """A bare `gpu` is NVIDIA's, so another vendor's keeps its whole name."""
    name = resource.rpartition("/")[2]
    return resource if name == "gpu" and resource != "nvidia.com/gpu" else name


def alike(resource: str, *counts: int) -> list[str]:
    """Amounts that will be compared, in one unit. Bytes are rounded, but never to look equal."""
    if resource == "cpu":
        return [_decimal(count / 1000, 3) for count in counts]
    if resource not in ("memory", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return [str(count) for count in counts]
    unit, size = next((each for each in _UNITS_BYTES if max(counts) >= each[1]), ("", 1))
    distinct = {0, *counts}
    for places in range(1, _PLACES_OF_A_BYTE + 1):
        texts = {count: _decimal(count / size, places) for count in distinct}
        if len(set(texts.values())) == len(distinct):
            break
    return [texts[count] + unit if count else "0" for count in counts]


def _decimal(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").removesuffix(".")


def amount(resource: str, count: int) -> str:
    return alike(resource, count)[0]


def amounts(resources: Mapping[str, int], *, devices_only: bool = False) -> str:
    """With `devices_only`, cpu and memory are named only where there is no device."""
    devices = {name: count for name, count in resources.items() if "/" in name}
    chosen = devices if devices and devices_only else devices | dict(resources)
    return ", ".join(f"{amount(name, count)} {short(name)}" for name, count in chosen.items())
