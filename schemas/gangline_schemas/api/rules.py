"""A rule across fields is written once in CEL and once in Python, side by side."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from gangline_schemas.documents import FieldPath

Faults = Iterable[FieldPath]
Check = Callable[[Any], Faults]


@dataclass(frozen=True)
class Rule:
    """A constraint between fields, stated in CEL for the API server and in Python for us."""

    message: str
    # None when the API server does not check it.
    cel: str | None
    faults: Check


def rule(message: str, cel: str | None = None) -> Callable[[Check], Rule]:
    """Marks a method that yields the paths, from its own object, that break the rule."""
    return lambda faults: Rule(message, cel, faults)


def rules_of(model: type[BaseModel]) -> list[Rule]:
    return [each for cls in model.__mro__ for each in vars(cls).values() if isinstance(each, Rule)]


def add_rules(schema: dict[str, Any], model: type[BaseModel]) -> None:
    if rules := [{"rule": r.cel, "message": r.message} for r in rules_of(model) if r.cel]:
        schema["x-kubernetes-validations"] = rules


def repeats(values: Iterable[tuple[FieldPath, str]]) -> Faults:
    """The paths of the values that were seen before."""
    seen: set[str] = set()
    for path, value in values:
        if value in seen:
            yield path
        seen.add(value)
