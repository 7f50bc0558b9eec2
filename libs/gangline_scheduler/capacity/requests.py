"""What a pod requests: as the scheduler sees it, and as quota is charged for it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from math import ceil

from gangline_scheduler.capacity import shares
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Container, PodShape
from gangline_schemas.policy import Limits, Settings, Transformation

# Exact until the whole pod is added up, so that rounding happens once.
Exact = Mapping[str, int | Fraction]

_CARD_TOTALS = {
    "nvidia.com/gpucores": "nvidia.com/total-gpucores",
    "nvidia.com/gpumem": "nvidia.com/total-gpumem",
}
_NO_AMOUNTS = (shares.PERCENTAGE, shares.PRIORITY)


def pod_total(shape: PodShape) -> Amounts:
    """The effective requests of a pod that the API server has already given its defaults."""
    return _add_up(shape, lambda container: container.limits | container.requests)


def with_defaults(shape: PodShape, ranges: Sequence[Limits]) -> PodShape:
    """A template's pod as the API server completes it: its own limits beat a LimitRange."""
    limits: Amounts = {}
    requests: Amounts = {}
    for rule in ranges:
        if rule.type == "Container":
            limits, requests = rule.default_limits | limits, rule.default_requests | requests
    containers = tuple(
        Container(
            role=each.role,
            requests=limits | requests | each.limits | each.requests,
            limits=limits | each.limits,
        )
        for each in shape.containers
    )
    if whole := shape.pod_level:
        # The pod's own limit stands in for its request only where no container requests any.
        named = {r for each in containers for r in each.requests} & {"cpu", "memory"}
        implied = {r: n for r, n in whole.limits.items() if r not in named}
        whole = Container(requests=implied | whole.requests, limits=whole.limits)
    return shape.evolve(containers=containers, pod_level=whole)


def total_requests(pod: PodShape) -> Amounts:
    """What a pod from `with_defaults` requests."""
    return _add_up(pod, lambda container: container.requests)


def total_limits(pod: PodShape) -> Amounts:
    """The limits of a pod from `with_defaults`, without overhead."""
    return _add_up(pod.evolve(overhead=None), lambda container: container.limits)


def charged_requests(
    pod: PodShape, settings: Settings, covered: Collection[str], card_mib: int | None = None
) -> Amounts:
    """What a pod from `with_defaults` costs, on HAMi's cards of a size if one is given."""

    def transformed(amounts: Amounts) -> Exact:
        kept = {r: n for r, n in amounts.items() if not r.startswith(settings.excluded_prefixes)}
        return _transform(kept, settings.transformations or _card_rules(kept, covered))

    def charge(amounts: Amounts) -> Exact:
        named = {
            r: n for r, n in transformed(amounts).items() if r in covered or r not in _NO_AMOUNTS
        }
        if card_mib is None:
            return named
        # A queue need not cover what the pod gets without asking.
        given = transformed(shares.as_given(amounts, card_mib))
        return named | {r: n for r, n in given.items() if r in covered}

    total = _add_up(pod, lambda container: container.requests, charge)
    return total | {"pods": 1} if "pods" in covered else total


def _add_up(
    shape: PodShape,
    amounts_of: Callable[[Container], Amounts],
    convert: Callable[[Amounts], Exact] = lambda amounts: amounts,
) -> Amounts:
    sidecars: dict[str, int | Fraction] = {}
    mains: dict[str, int | Fraction] = {}
    init_peak: dict[str, int | Fraction] = {}
    for container in shape.containers:
        amounts = convert(amounts_of(container))
        if container.role == "init":
            _raise_to(init_peak, _add(dict(sidecars), amounts))
        else:
            _add(sidecars if container.role == "sidecar" else mains, amounts)
    total = _raise_to(_add(mains, sidecars), init_peak)
    if shape.pod_level:
        whole = amounts_of(shape.pod_level)
        pod_level = (r for r in whole if r in ("cpu", "memory") or r.startswith("hugepages-"))
        total.update(convert({resource: whole[resource] for resource in pod_level}))
    if shape.overhead:
        _add(total, convert(shape.overhead))
    return {resource: ceil(amount) for resource, amount in sorted(total.items())}


def _add(into: dict[str, int | Fraction], amounts: Exact) -> dict[str, int | Fraction]:
    for resource, amount in amounts.items():
        into[resource] = into.get(resource, 0) + amount
    return into


def _raise_to(into: dict[str, int | Fraction], amounts: Exact) -> dict[str, int | Fraction]:
    for resource, amount in amounts.items():
        into[resource] = max(into.get(resource, 0), amount)
    return into


def _card_rules(amounts: Amounts, covered: Collection[str]) -> list[Transformation]:
    """With no transformations, a queue that covers HAMi's totals is charged value times cards."""
    return [
        Transformation(
            input=per_card,
            replace=per_card not in covered,
            multiply_by=next((name for name in shares.COUNTS if name in amounts), None),
            outputs={total: "1"},
        )
        for per_card, total in _CARD_TOTALS.items()
        if per_card in amounts and total in covered
    ]


def _transform(amounts: Amounts, rules: Iterable[Transformation]) -> Exact:
    """Applied to each container, since multiplying after summing would overcharge."""

    def units(resource: str) -> Fraction:
        return Fraction(amounts[resource], 1000 if resource == "cpu" else 1)

    result: dict[str, int | Fraction] = dict(amounts)
    gained: dict[str, int | Fraction] = {}
    for rule in rules:
        if rule.input not in amounts:
            continue
        times = units(rule.multiply_by) if rule.multiply_by and rule.multiply_by in amounts else 1
        for output, factor in rule.outputs.items():
            scale = 1000 if output == "cpu" else 1
            _add(gained, {output: units(rule.input) * times * Fraction(factor) * scale})
        if rule.replace:
            result.pop(rule.input, None)
    return _add(result, gained)
