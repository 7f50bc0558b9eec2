"""Short forms for a table's cells and for messages."""

import itertools
from collections.abc import Mapping

_UNITS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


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


def amount(resource: str, count: int) -> str:
    """Memory is rounded, since nodes and sums seldom come to a whole unit."""
    from gangline_schemas.quantities import format_amount

    exact = format_amount(resource, count)
    if resource == "cpu":
        return f"{count / 1000:.10g}"
    if resource not in ("memory", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return str(count)
    unwieldy = exact.isdigit() or len(exact) > 6
    return f"{count / 2**30:.1f}Gi" if unwieldy and count >= 2**20 else exact


def amounts(resources: Mapping[str, int], *, devices_only: bool = False) -> str:
    """With `devices_only`, cpu and memory are named only where there is no device."""
    devices = {name: count for name, count in resources.items() if "/" in name}
    chosen = devices if devices and devices_only else devices | dict(resources)
    return ", ".join(f"{amount(name, count)} {short(name)}" for name, count in chosen.items())
