"""The options that a submitter sets with labels and annotations."""

from collections.abc import Callable
from typing import Any

from gangline_kube.objects import UNREADABLE
from gangline_schemas import keys
from gangline_schemas.base import Amounts
from gangline_schemas.durations import parse_duration_ms
from gangline_schemas.gangs import InadmissibleReason, Options
from gangline_schemas.quantities import to_amounts

MAX_SHOWN = 80


def invalid_value(key: str, value: str, fix: str) -> InadmissibleReason:
    return InadmissibleReason(type="Invalid", message=f"{key} is {value[:MAX_SHOWN]!r}; {fix}.")


def whole_number(text: str, least: int = 0) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 11 and int(text) >= least):
        raise ValueError(text)
    return int(text)


def positive_number(text: str | None) -> int | None:
    try:
        return whole_number((text or "").strip(), 1)
    except ValueError:
        return None


def _workload_type(text: str) -> str:
    if text not in ("job", "service", "workspace"):
        raise ValueError(text)
    return text


def _duration_ms(text: str, least_ms: int = 1) -> int:
    if (duration_ms := parse_duration_ms(text)) < least_ms:
        raise ValueError(text)
    return duration_ms


def _resources(text: str) -> Amounts:
    pairs = [entry.split("=") for entry in text.split(",")]
    amounts = to_amounts({name.strip(): quantity.strip() for name, quantity in pairs})
    if "" in amounts or min(amounts.values()) <= 0:
        raise ValueError(text)
    return amounts


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if "" in names or len(set(names)) < len(names):
        raise ValueError(text)
    return names


_DURATION = "a duration above zero, such as 90s or 30m"
# Key to the field of Options, its parser, and what a good value looks like.
OPTIONS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    keys.WORKLOAD_TYPE: ("workload_type", _workload_type, "job, service or workspace"),
    keys.MAX_EXEC_SECONDS: (
        "max_execution_ms",
        lambda text: whole_number(text, 1) * 1000,
        "a whole number of seconds above zero",
    ),
    keys.READY_TIMEOUT: ("ready_timeout_ms", _duration_ms, _DURATION),
    keys.RECOVERY_TIMEOUT: (
        "recovery_timeout_ms",
        lambda text: _duration_ms(text, 0),
        "a duration such as 3m, or 0s for none",
    ),
    keys.STARTING_TIMEOUT: ("starting_timeout_ms", _duration_ms, _DURATION),
    keys.REQUEUE_TIMEOUT: ("requeue_timeout_ms", _duration_ms, _DURATION),
    keys.MAX_RETRIES: ("max_retries", whole_number, "a whole number, such as 3"),
    keys.MIN_RESOURCES: ("min_resources", _resources, "amounts such as cpu=64,memory=256Gi"),
    keys.FLAVOR_ORDER: ("flavor_order", _names, "distinct flavors, such as reserved,spot"),
    keys.ALLOWED_FLAVORS: ("allowed_flavors", _names, "distinct flavors, such as reserved,spot"),
    keys.REPLACE_AFTER: ("replace_after_ms", _duration_ms, _DURATION),
}


def read_options(
    marks: dict[str, str], values: dict[str, Any]
) -> tuple[Options, InadmissibleReason | None]:
    inadmissible = None
    for key, (field, parse, wanted) in OPTIONS.items():
        if key in marks:
            try:
                values[field] = parse(marks[key].strip())
            except UNREADABLE:
                inadmissible = inadmissible or invalid_value(key, marks[key], f"write {wanted}")
    return Options(**values), inadmissible
