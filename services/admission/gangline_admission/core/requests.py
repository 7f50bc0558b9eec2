"""What a pod requests: as the scheduler sees it, and as quota is charged for it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from math import ceil

from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Container, PodShape
from gangline_schemas.policy import Limits, Settings, Transformation
from gangline_schemas.quantities import format_amount

# Exact until the whole pod is added up, so that rounding happens once.
Exact = Mapping[str, int | Fraction]

_CARD_COUNTS = ("nvidia.com/gpualloc", "nvidia.com/gpu")
_CARD_TOTALS = {
    "nvidia.com/gpucores": "nvidia.com/total-gpucores",
    "nvidia.com/gpumem": "nvidia.com/total-gpumem",
}


def pod_total(shape: PodShape) -> Amounts:
    """The effective requests of a pod that the API server has already given its defaults."""
    return _add_up(shape, lambda container: container.limits | container.requests)


def real_requests(shape: PodShape, ranges: Sequence[Limits]) -> Amounts:
    """What a pod made from this template will request: its own limits beat a LimitRange."""
    limits, requests = _defaults(ranges)

    def asked(container: Container) -> Amounts:
        return limits | requests | container.limits | container.requests

    if whole := shape.pod_level:
        # The pod's own limit stands in for its request only where no container requests any.
        named = {r for c in shape.containers for r in asked(c)} & {"cpu", "memory"}
        rest = {r: n for r, n in whole.limits.items() if r not in named}
        shape = shape.model_copy(update={"pod_level": whole.model_copy(update={"limits": rest})})
    return _add_up(shape, asked)


def charged_requests(
    shape: PodShape, ranges: Sequence[Limits], settings: Settings, covered: Collection[str]
) -> Amounts:
    """What one pod costs. As in Kueue, a LimitRange's default request beats a limit."""
    limits, requests = _defaults(ranges)

    def charge(amounts: Amounts) -> Exact:
        kept = {r: n for r, n in amounts.items() if not r.startswith(settings.excluded_prefixes)}
        return _transform(kept, settings.transformations or _card_rules(kept, covered))

    total = _add_up(shape, lambda c: limits | c.limits | requests | c.requests, charge)
    return total | {"pods": 1} if "pods" in covered else total


def limit_violation(shape: PodShape, ranges: Sequence[Limits]) -> str | None:
    """Why the API server would refuse this template's pods."""
    limits, requests = _defaults(ranges)
    for container in shape.containers:
        ceiling = limits | container.limits
        asked = limits | requests | container.limits | container.requests
        if "pods" in asked:
            return "a container requests `pods`, which only a queue may count: remove it"
        if problem := _outside(asked, {}, ceiling, "a container's own limit"):
            return problem
        for rule in ranges:
            if rule.type == "Container" and (
                problem := _outside(asked, rule.minimum, rule.maximum, "a LimitRange")
            ):
                return problem
    for rule in ranges:
        if rule.type == "Pod" and (
            problem := _outside(
                real_requests(shape, ranges), rule.minimum, rule.maximum, "a pod LimitRange"
            )
        ):
            return problem
    return None


def _outside(asked: Amounts, minimum: Amounts, maximum: Amounts, whose: str) -> str | None:
    for resource, amount in asked.items():
        bound = max(min(amount, maximum.get(resource, amount)), minimum.get(resource, 0))
        if bound != amount:
            side = "above" if amount > bound else "below"
            have, allowed = format_amount(resource, amount), format_amount(resource, bound)
            return f"the request for {have} {resource} is {side} the {allowed} set by {whose}"
    return None


def _defaults(ranges: Sequence[Limits]) -> tuple[Amounts, Amounts]:
    limits: Amounts = {}
    requests: Amounts = {}
    for rule in ranges:
        if rule.type == "Container":
            limits, requests = rule.default_limits | limits, rule.default_requests | requests
    return limits, requests


def _add_up(
    shape: PodShape,
    requests_of: Callable[[Container], Amounts],
    convert: Callable[[Amounts], Exact] = lambda amounts: amounts,
) -> Amounts:
    sidecars: dict[str, int | Fraction] = {}
    mains: dict[str, int | Fraction] = {}
    init_peak: dict[str, int | Fraction] = {}
    for container in shape.containers:
        amounts = convert(requests_of(container))
        if container.role == "init":
            _raise_to(init_peak, _add(dict(sidecars), amounts))
        else:
            _add(sidecars if container.role == "sidecar" else mains, amounts)
    total = _raise_to(_add(mains, sidecars), init_peak)
    if shape.pod_level:
        whole = shape.pod_level.limits | shape.pod_level.requests
        total.update(convert({r: n for r, n in whole.items() if _is_pod_level(r)}))
    if shape.overhead:
        _add(total, convert(shape.overhead))
    return {resource: ceil(amount) for resource, amount in sorted(total.items())}


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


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
            multiply_by=next((name for name in _CARD_COUNTS if name in amounts), None),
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
