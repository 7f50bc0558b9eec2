"""What slices cost in quota."""

from collections import Counter
from collections.abc import Iterable

from gangline_schemas.gangs import Charge, Slice

# A flavor and a resource.
FlavorResource = tuple[str, str]
Usage = dict[FlavorResource, int]


def usage_of(slices: Iterable[Slice]) -> Usage:
    usage: Usage = {}
    for piece in slices:
        for resource, flavor in piece.flavors.items():
            amount = piece.count * piece.amounts.get(resource, 0)
            if piece.extra:
                amount += piece.extra.get(resource, 0)
            usage[flavor, resource] = usage.get((flavor, resource), 0) + amount
    return usage


def difference(before: Iterable[Slice], after: Iterable[Slice]) -> tuple[Charge, ...]:
    old, new = usage_of(before), usage_of(after)
    return tuple(
        Charge(flavor=flavor, resource=resource, amount=amount)
        for flavor, resource in sorted(old.keys() | new.keys())
        if (amount := new.get((flavor, resource), 0) - old.get((flavor, resource), 0))
    )


def flavors_of(slices: Iterable[Slice]) -> tuple[str, ...]:
    """In the order in which the gang took them."""
    names = (name for piece in slices for name in sorted(piece.flavors.values()))
    return tuple(dict.fromkeys(names))


def pod_counts(slices: Iterable[Slice]) -> Counter[str]:
    total: Counter[str] = Counter()
    for piece in slices:
        total[piece.pod_set] += piece.count
    return total
